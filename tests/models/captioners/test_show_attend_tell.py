from itertools import product

import pytest
import torch

from models.captioners.batch import END, START
from tests.models.captioners.toys import additive, batch_of, mix, network_of, videos_for


def by_loops(network, grid, sentence, locations=None):
    """Each word's log-likelihood and attention. With `locations`, attention is hard and looks there."""
    cells = [network.project(cell) for cell in grid]
    hidden, memory = network.initial(sum(cells) / len(cells)).chunk(2)
    likelihoods, alphas = [], []
    for t, (previous, target) in enumerate(zip([START, *sentence], [*sentence, END], strict=True)):
        alpha, word = additive(network.attention, cells, hidden), network.embedding.weight[previous]
        context = network.gate(hidden).sigmoid() * (
            mix(alpha, cells) if locations is None else cells[locations[t]]
        )
        hidden, memory = network.lstm(torch.cat([word, context]), (hidden, memory))
        deep = torch.tanh(word + network.from_hidden(hidden) + network.from_context(context))
        likelihoods.append(network.output(deep).log_softmax(0)[target])
        alphas.append(alpha)
    return torch.stack(likelihoods), torch.stack(alphas)


def test_soft_loss_has_the_doubly_stochastic_penalty():
    network = network_of("sat-soft", coverage=0.4)
    videos, sentences = videos_for(network), [[4, 5, 6], [7, 8]]
    total = 0
    for grid, sentence in zip(videos.inputs["2d"].values[:2, 0], sentences, strict=True):
        likelihoods, alphas = by_loops(network, grid, sentence)
        total += -likelihoods.sum() + 0.4 * sum((1 - alphas[:, i].sum()) ** 2 for i in range(len(grid)))
    torch.testing.assert_close(network.loss(batch_of(videos, sentences)), total / 7)


def test_hard_attention_with_tails_is_soft_with_an_entropy_bonus():
    network = network_of("sat-hard", sample_share=0.0, entropy=0.3)
    videos = videos_for(network)
    likelihoods, alphas = by_loops(network, videos.inputs["2d"].values[0, 0], [4, 5])
    expected = -likelihoods.mean() + 0.3 * (alphas * alphas.log()).sum(1).mean()
    torch.testing.assert_close(network.loss(batch_of(videos, [[4, 5]])), expected)


@pytest.mark.parametrize("caption_baseline", [False, True])
def test_the_expected_reinforce_gradient_is_the_gradient_of_the_expected_likelihood(caption_baseline):
    # The loss is a mean over the 3 words, and so is the reward: lambda_r = 3 makes the estimate unbiased.
    network = network_of(
        "sat-hard", sample_share=1.0, entropy=0.0, reinforce=3.0, caption_baseline=caption_baseline
    )
    videos, sentence, parameters = videos_for(network), [4, 5], list(network.parameters())
    batch = batch_of(videos, [sentence])
    exact, estimated = 0, 0
    offset = (
        by_loops(network, videos.inputs["2d"].values[0, 0], sentence)[0].mean() if caption_baseline else 0
    )
    for locations in product(range(4), repeat=3):
        likelihoods, alphas = by_loops(network, videos.inputs["2d"].values[0, 0], sentence, locations)
        probability = alphas[range(3), locations].prod()
        exact -= probability * likelihoods.mean()
        forced = iter(locations)
        network.draw = lambda alpha, forced=forced: torch.tensor([[next(forced)]])
        network.baseline = torch.tensor(-1.7).double()
        estimated += probability.detach() * network.loss(batch)
        torch.testing.assert_close(network.baseline, 0.9 * -1.7 + 0.1 * (likelihoods.mean() - offset))
    torch.testing.assert_close(
        torch.autograd.grad(estimated, parameters), torch.autograd.grad(exact, parameters)
    )


@pytest.mark.parametrize("inference", ["arg-max", "sampled"])
def test_hard_inference_reads_one_cell_with_its_probability(inference):
    network = network_of("sat-hard", inference=inference)
    network.uniforms = (torch.arange(1000) + 0.5) / 1000
    cells = torch.randn(1, 4, 10).double().expand(1000, -1, -1)
    alpha = torch.tensor([0.1, 0.5, 0.15, 0.25]).double()
    state = {"position": torch.arange(1000)[:, None]}
    context, kept = network.attend({"cells": cells}, state, alpha.log().expand(1000, -1))
    torch.testing.assert_close(context, kept["attention"] @ cells[0])
    assert kept["attention"].mean(0).tolist() == pytest.approx(
        alpha.tolist() if inference == "sampled" else [0, 1, 0, 0]
    )

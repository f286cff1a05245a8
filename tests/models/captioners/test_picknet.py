from dataclasses import replace
from itertools import combinations, product

import pytest
import torch

from models.captioners.batch import START, Features
from models.captioners.frame_choice import k_means_picks, random_subsets
from models.captioners.picknet import cosine_diversity, deviation_diversity
from models.captioners.search import greedy_search
from tests.models.captioners.toys import batch_of, forced, network_of, overlap, videos_for

AS_IN_THE_PAPER = {"accumulate": False, "picker_prior": False, "graded_penalty": False}


def probability_of(network, glances, picks):
    probability, last = 1, glances[0]
    for glance, picked in zip(glances[1:], picks[1:], strict=True):
        probability = probability * network.picker.policy(glance - last).softmax(0)[int(picked)]
        last = glance if picked else last
    return probability


def test_the_likelier_action_is_taken_and_only_picks_reach_the_encoder():
    network = network_of("picknet", seed=2, **AS_IN_THE_PAPER)
    videos = videos_for(network, (9, 9, 9, 9))
    words, found = batch_of(videos).words, network.pick(videos)
    assert len({tuple(picks) for picks in found.tolist()}) > 1
    for video in range(4):
        glances, frames = (videos.inputs[name].values[video] for name in ("glances", "2d"))
        picks = [0]
        for t in range(1, 9):
            if network.picker.policy(glances[t] - glances[picks[-1]]).argmax() == 1:
                picks.append(t)
        assert found[video].nonzero().flatten().tolist() == picks
        summary = network.encoder(network.project(frames[picks]))[0][-1]
        hidden = network.decoder(torch.cat([summary, network.embedding.weight[START]]))
        torch.testing.assert_close(
            forced(network, videos, words)[video, 0], network.output(hidden).log_softmax(0)
        )


def test_both_forms_of_diversity():
    features = torch.randn(1, 5, 4, generator=torch.Generator().manual_seed(0))
    picks, chosen = torch.tensor([[True, False, True, True, False]]), features[0, [0, 2, 3]]
    distances = [1 - a @ b / (a.norm() * b.norm()) for a, b in combinations(chosen, 2)]
    torch.testing.assert_close(cosine_diversity(features, picks)[0], sum(distances) / 3)
    deviations = [(sum((x[j] - chosen[:, j].mean()) ** 2 for x in chosen) / 3).sqrt() for j in range(4)]
    torch.testing.assert_close(deviation_diversity(features, picks)[0], sum(deviations))


def test_reward_and_its_limits():
    network = network_of(
        "picknet", min_picks=2, language_reward=1.5, diversity_reward=0.3, penalty=2.0, **AS_IN_THE_PAPER
    )
    batch = batch_of(videos_for(network, (5, 5, 5, 1)))
    picks = torch.arange(5) < torch.tensor([[1], [3], [4], [1]])
    sentences = greedy_search(network, network.encode_picks(batch.videos, picks), 6)
    within = 1.5 * overlap(torch.arange(4), sentences) + 0.3 * cosine_diversity(
        batch.videos.inputs["2d"].values, picks
    )
    # The last video has a single frame, and is not blamed for that.
    assert network.reward(batch, picks, most=3).tolist() == pytest.approx(
        [-2, within[1].item(), -2, within[3].item()]
    )


def test_a_graded_penalty_grows_with_the_distance_from_the_limits():
    network = network_of("picknet", min_picks=3, penalty=2.0, graded_penalty=True)
    picks = torch.arange(9) < torch.tensor([[1], [2], [5], [9]])
    assert network.reward(batch_of(videos_for(network, (9,) * 4)), picks, most=4).tolist() == [
        -4,
        -2,
        -2,
        -10,
    ]


def test_with_the_prior_accumulated_picks_start_in_the_middle_of_the_limits():
    network = network_of("picknet", picker_prior=True, accumulate=True)
    network.picker.policy[2].weight.data.zero_()
    picks = network.pick(videos_for(network, (30,)))
    assert picks[0].nonzero().flatten().tolist() == [0, 4, 11, 19, 26]  # 1/2 + 4t/29 passes 1, 2, 3 and 4


def test_the_other_draws_as_a_baseline_leave_the_gradient_unbiased(monkeypatch):
    network = network_of("picknet", min_picks=2, draws=2, **AS_IN_THE_PAPER)
    batch, picker = batch_of(videos_for(network, (3,)), [[4, 5]]), network.picker
    every = [torch.tensor([[True, *actions]]) for actions in product([False, True], repeat=2)]
    chances = [
        probability_of(network, batch.videos.inputs["glances"].values[0], choice[0]) for choice in every
    ]
    exact = -sum(p * network.reward(batch, choice, 3)[0] for p, choice in zip(chances, every, strict=True))
    estimated = 0
    for (p, first), (q, second) in product(zip(chances, every, strict=True), repeat=2):
        drawn = [first, second, first]
        monkeypatch.setattr(picker, "forward", lambda _, sample=False, drawn=drawn: drawn.pop(0))
        estimated += (p * q).detach() * network.reinforce(batch, 3)[0]
    gradients = [torch.autograd.grad(loss, list(picker.parameters())) for loss in (estimated, exact)]
    assert gradients[1][0].any()
    torch.testing.assert_close(*gradients)


def test_the_expected_reinforce_gradient_is_the_gradient_of_the_expected_reward(monkeypatch):
    network = network_of("picknet", min_picks=2, draws=1, **AS_IN_THE_PAPER)
    batch, picker = batch_of(videos_for(network, (5,)), [[4, 5]]), network.picker
    greedy = picker(batch.videos.inputs["glances"])
    exact, estimated = 0, 0
    for actions in product([False, True], repeat=4):
        picks = torch.tensor([[True, *actions]])
        probability = probability_of(network, batch.videos.inputs["glances"].values[0], picks[0])
        exact -= probability * network.reward(batch, picks, 4)[0]
        monkeypatch.setattr(
            picker, "forward", lambda _, sample=False, sampled=picks: sampled if sample else greedy
        )
        estimated += probability.detach() * network.reinforce(batch, 4)[0]
    gradients = [torch.autograd.grad(loss, list(picker.parameters())) for loss in (estimated, exact)]
    assert gradients[1][0].any()
    torch.testing.assert_close(*gradients)


def test_the_limit_shrinks_from_half_the_frames(monkeypatch):
    network = network_of("picknet")
    monkeypatch.setattr(network, "reinforce", lambda batch, most: (most, None))
    batch = batch_of(videos_for(network))
    assert [network.picker_loss(replace(batch, progress=p)) for p in (0, 0.25, 0.5, 0.99)] == [15, 11, 7, 7]


def test_a_stored_threshold_decides_the_picks_unless_they_accumulate():
    network = network_of("picknet", accumulate=False)
    videos = videos_for(network, (30,))
    assert network.pick(videos).sum() == 1
    network.load_state_dict(network.state_dict() | {"picker.threshold": torch.tensor(-9.0)})
    assert network.pick(videos).sum() == 30


@pytest.mark.parametrize("variant", ["random", "even", "k-means"])
def test_baselines_pick_as_many_real_frames_as_the_picker(variant):
    network = network_of("picknet", seed=2, **AS_IN_THE_PAPER)
    videos = videos_for(network, (9, 7, 9, 2))
    learned = network.pick(videos)
    network.variant = variant
    picks = network.pick(videos)
    assert torch.equal(picks.sum(1), learned.sum(1))
    assert not torch.equal(picks, learned)
    assert not (picks & ~videos.inputs["2d"].mask).any()


def test_k_means_takes_the_middle_of_each_scene():
    frames = Features(
        torch.tensor([0.0, 1, 2, 3, 4, 50, 51, 52]).view(1, 8, 1), torch.ones(1, 8, dtype=torch.bool)
    )
    assert k_means_picks(frames, torch.tensor([2]))[0].nonzero().flatten().tolist() == [2, 6]


def test_scheduled_sampling_feeds_back_the_networks_own_words():
    network = network_of("picknet")
    network.output.bias.data[9] = 100  # it always says 9
    batch = batch_of(videos_for(network))
    encoded, nines = network.encode(batch.videos), torch.where(batch.words == 0, 0, 9)
    torch.testing.assert_close(
        network.unroll(encoded, batch.words, sampling=1.0), network.unroll(encoded, nines)
    )


@pytest.mark.parametrize("accumulate", [False, True])
def test_streaming_ends_where_the_whole_video_does_and_asks_only_for_picked_frames(accumulate):
    network = network_of("picknet", seed=2, category=True, accumulate=accumulate)
    videos = videos_for(network, (9,))
    videos, asked = replace(videos, category=videos.category * 0), []

    def frame(t):
        return t, lambda name: asked.append((name, t)) or videos.inputs[name].values[:, t]

    times, so_far = zip(*network.watch(map(frame, range(9))), strict=True)
    assert list(times) == network.pick(videos)[0].nonzero().flatten().tolist()
    assert [t for name, t in asked if name == "2d"] == list(times)
    torch.testing.assert_close(so_far[-1].encoded["video"], network.encode(videos)["video"])
    picked = videos.inputs["2d"].values[:, list(times)]
    torch.testing.assert_close(so_far[-1].inputs["2d"].values, picked.mean(1, keepdim=True))


def test_subsets_are_of_every_size_and_hold_the_first_frame_and_no_padding():
    torch.manual_seed(0)
    kept = random_subsets((torch.arange(30) < 20).expand(2000, -1))
    assert kept[:, 0].all()
    assert set(kept.sum(1).tolist()) == set(range(1, 21))
    assert not kept[:, 20:].any()


def test_the_lstm_stays_out_of_autocast():
    """cuDNN's would run in float16 under bfloat16 autocast, where the loss is not scaled."""
    network, seen = network_of("picknet").float(), []
    network.encoder.register_forward_pre_hook(
        lambda _, inputs: seen.append((inputs[0].dtype, torch.is_autocast_enabled("cpu")))
    )
    with torch.autocast("cpu", torch.bfloat16):
        network.encode(videos_for(network, dtype=torch.float32))
    assert seen == [(torch.float32, False)]

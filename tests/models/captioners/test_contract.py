"""What must hold of every captioner, in each of its forms."""

import pytest
import torch

from data import vocabulary
from models.captioners import batch as tokens
from models.captioners.batch import END, PAD, Features, Videos, take
from models.captioners.interface import GenerationOptions, is_part
from models.captioners.loops import has_loop
from models.captioners.paper_specs import CAM_FORMS
from models.captioners.registry import CAPTIONERS
from models.captioners.search import beam_search, stratified_samples
from pipeline.trained.metadata import Metadata
from pipeline.trained.networks import load_network, save_network
from tests.models.captioners.toys import (
    SENTENCES,
    VOCABULARY,
    WORDS,
    batch_of,
    forced,
    network_of,
    videos_for,
)

SINGLE = [name for name, spec in CAPTIONERS.items() if spec.is_word_level and not spec().members()]
FORMS = [
    *((name, {}) for name in SINGLE),
    (
        "transformer",
        {"cells": 2, "motion_backbone": "c3d", "streams": "detr+whisper-tiny", "category": False},
    ),
    *(("cam-rnn", {"form": form, "motion_backbone": "none"}) for form in CAM_FORMS[:-1]),
    ("marn", {"cell": "lstm", "motion_backbone": "none", "memory_context": False}),
    ("saat", {"verb_guidance": False, "boxes": False, "self_attention": False, "motion_backbone": "none"}),
    ("picknet", {"category": True, "diversity": "deviation"}),
    *((name, {"normalise": True, "zipf_start": True}) for name in ("cam-rnn", "marn", "picknet")),
    ("sat-soft", {"project": False, "gate": False}),
]
every_form = pytest.mark.parametrize(("name", "settings"), FORMS, ids=str)
every_captioner = pytest.mark.parametrize("name", SINGLE)


def whole(name, **settings):
    """A network with every part in play."""
    network = network_of(name, **settings)
    if hasattr(network, "build_memory"):
        network.build_memory([batch_of(videos_for(network))])
        network.mix.fill_(0.4)
    return network


def test_data_and_models_agree_on_the_special_words():
    for name in ("PAD", "START", "END", "UNKNOWN"):
        assert getattr(tokens, name) == getattr(vocabulary, name)


@every_captioner
def test_learns_a_tiny_set(name):
    network = network_of(name, width=24, embedding=24)
    batch = batch_of(videos_for(network))
    for phase in network.spec.phases():
        if phase.objective == "loss" and phase.kind == "fit":
            network.train().variant = phase.variant
            optimiser = torch.optim.Adam(network.parameters(), 0.02)
            for _ in range(70):
                optimiser.zero_grad()
                network.loss(batch).backward()
                optimiser.step()
            written = beam_search(network.eval(), network.encode(batch.videos), 3, 6)
            assert [words[: words.index(END)] for words in written.tolist()] == SENTENCES


@every_form
def test_padding_and_the_rest_of_the_batch_change_nothing(name, settings):
    network = whole(name, **settings)
    videos, lengths = videos_for(network), (5, 3, 4, 1)
    words = batch_of(videos).words
    for variant in ["", *network.spec.variants()]:
        network.variant = variant
        together = forced(network, videos, words)
        for row, length in enumerate(lengths):
            one = slice(row, row + 1)
            inputs = {
                stream: Features(*(None if part is None else part[one, :length] for part in features))
                for stream, features in videos.inputs.items()
            }
            alone = forced(network, Videos(inputs, videos.category[one]), words[one])
            torch.testing.assert_close(alone[0], together[row])


@every_form
def test_step_by_step_equals_teacher_forcing(name, settings):
    network = whole(name, **settings)
    batch = batch_of(videos_for(network))
    all_at_once = network.predict(
        network.unroll(take(network.encode(batch.videos), batch.video_index), batch.words)
    )
    step_by_step = forced(network, batch.videos, batch.words).transpose(0, 1)[batch.words.T != PAD]
    torch.testing.assert_close(all_at_once, step_by_step)
    torch.testing.assert_close(all_at_once.exp().sum(1), torch.ones(len(all_at_once)).double())


@every_form
def test_saving_and_loading_keep_the_output(name, settings, tmp_path):
    network = whole(name, seed=5, **settings).float().double()
    videos = videos_for(network)
    assert len(VOCABULARY) == WORDS
    save_network(network, Metadata(VOCABULARY, ("x", "y", "z"), network.dims.features), tmp_path)
    loaded = load_network(network.spec, tmp_path)[0].double()
    assert torch.equal(*(forced(each, videos, batch_of(videos).words) for each in (network, loaded)))


@every_form
def test_every_parameter_gets_a_gradient_from_a_phase_that_trains_it(name, settings):
    network = whole(name, **settings | ({"min_picks": 1} if name == "picknet" else {}))
    batch, untouched = batch_of(videos_for(network)), dict(network.named_parameters())
    for phase in network.spec.phases():
        if phase.kind == "fit":
            network.train().variant = phase.variant
            network.zero_grad()
            getattr(network, phase.objective)(batch).backward()
            for key, parameter in network.named_parameters():
                if (
                    parameter.grad is not None
                    and parameter.grad.any()
                    and (not phase.trains or is_part(key, phase.trains))
                ):
                    untouched.pop(key, None)
    assert not list(untouched)


@every_captioner
def test_self_critical_training_raises_the_reward(name):
    network = whole(name, max_words=3)

    def share_of_sevens(video_rows, sentences):
        return (sentences == 7).double().mean(1) * sentences.shape[1] / 3

    batch = batch_of(videos_for(network), [[4, 5]] * 16, [0, 1, 2, 3] * 4, share_of_sevens)
    before = forced(network, batch.videos, batch.words[:4])[:, 0, 7].exp().mean()
    optimiser = torch.optim.Adam(network.train().parameters(), 0.02)
    for _ in range(30):
        optimiser.zero_grad()
        network.self_critical_loss(batch).backward()
        optimiser.step()
    assert before < 0.3
    assert forced(network.eval(), batch.videos, batch.words[:4])[:, 0, 7].exp().mean() > 0.5


@every_captioner
def test_running_out_of_memory_in_a_loss_leaves_the_network_as_a_retry_needs_it(name, monkeypatch):
    network = whole(name, self_critical_epochs=1, **({"sample_share": 1.0} if name == "sat-hard" else {}))
    batch = batch_of(videos_for(network))

    def exhausted(*_):
        raise torch.OutOfMemoryError

    def modes():
        return [(module.training, getattr(module, "is_sampling", False)) for module in network.modules()]

    for module in network.modules():
        if hasattr(module, "advance"):
            monkeypatch.setattr(module, "advance", exhausted)
            monkeypatch.setattr(module, "decode", exhausted, raising=False)
    for phase in network.spec.phases():
        if phase.kind == "fit" and phase.objective != "memory_loss":  # which sets a mode itself, each time
            network.eval().variant = phase.variant
            for part in phase.trains or [""]:
                network.get_submodule(part).train()
            before = modes()
            with pytest.raises(torch.OutOfMemoryError):
                getattr(network, phase.objective)(batch)
            assert modes() == before, phase.name


def test_only_a_copy_to_cuda_goes_unawaited(monkeypatch):
    """MPS would read the source after it is freed."""
    network, to, asked = whole("picknet"), torch.Tensor.to, []
    batch = batch_of(videos_for(network))
    encoded = network.encode_captions(batch)[0]
    monkeypatch.setattr(torch.Tensor, "to", lambda *args, **kw: asked.append(kw) or to(*args, **kw))
    network.unroll(encoded, batch.words, sampling=0.5)
    assert asked and not any(kw.get("non_blocking") for kw in asked)


@every_captioner
def test_every_loss_runs_in_mixed_precision(name):
    network = whole(name, self_critical_epochs=1).float().train()
    batch = batch_of(videos_for(network, dtype=torch.float32))
    for phase in network.spec.phases():
        if phase.kind == "fit":
            network.variant = phase.variant
            with torch.autocast("cpu", torch.bfloat16):
                loss = getattr(network, phase.objective)(batch)
            loss.backward()
            assert loss.isfinite()


@every_captioner
def test_a_cold_sample_is_the_greedy_sentence_whatever_is_sampled_beside_it(name):
    network = whole(name)
    encoded = network.encode(videos_for(network))
    drawn = stratified_samples(network, take(encoded, slice(1, 2)), torch.tensor([5, 1e-6, 5, 5]), 6)
    greedy = beam_search(network, encoded, 1, 6)[1, :6]
    assert drawn[1, : len(greedy)].tolist() == greedy.tolist()
    assert len(drawn.unique(dim=0)) > 2


@every_captioner
@torch.no_grad()
def test_no_caption_loops_and_the_others_are_those_of_plain_beam_search(name):
    network = whole(name)
    videos = videos_for(network)
    plain = [
        VOCABULARY.decode(words) for words in beam_search(network, network.encode(videos), 3, 6).tolist()
    ]
    for before, [after] in zip(plain, network.generate(videos, GenerationOptions(3)), strict=True):
        assert not has_loop(after.text.split())
        assert has_loop(before.split()) or after.text == before

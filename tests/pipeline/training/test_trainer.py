import json
import math
from dataclasses import replace
from itertools import count

import pytest
import torch

from models.tensors import load_tensors
from pipeline.runtime.errors import PipelineError
from pipeline.trained.metadata import checkpoints_in
from pipeline.trained.networks import new_network
from pipeline.training.batches import CaptionDataset
from pipeline.training.trainer import Trainer
from tests.pipeline.toys import METADATA, SPEC


def train(split, folder, scores, spec=SPEC, interval=math.inf):
    """Validation gives `scores` in turn, and running out of them stands for a kill."""
    network, seen = new_network(spec, METADATA).to(split.device), []

    def validate(network):
        seen.append(network.output.weight.detach().clone())
        return scores[len(seen) - 1]

    folder.mkdir(exist_ok=True)
    trainer = Trainer(network, spec.phases()[0], CaptionDataset(split, spec), folder, "test", interval)
    result = trainer.fit(validate)
    return result, network.output.weight, seen


def test_it_stops_early_and_keeps_the_best_epoch(split_with, tmp_path):
    result, weight, seen = train(split_with(), tmp_path, [1, 5, 4, 3, 9], replace(SPEC, patience=2))
    assert result == {"epochs": 4, "epoch": 2, "val_cider": 5}
    assert torch.equal(weight, seen[1])
    assert not torch.equal(weight, seen[3])


def test_progress_names_the_epoch(split_with, tmp_path, monkeypatch):
    shown = []
    monkeypatch.setattr("tqdm.tqdm.set_description_str", lambda _, text, **options: shown.append(text))
    train(split_with(), tmp_path, [1, 2], replace(SPEC, epochs=2))
    assert shown == ["test, epoch 1 of 2", "test, epoch 2 of 2"]


@pytest.mark.parametrize(("optimiser", "ending"), [("adamw", b""), ("rmsprop", b""), ("adamw", b"\1" * 9)])
def test_a_cut_or_changed_checkpoint_costs_one_epoch_and_no_more(split_with, tmp_path, optimiser, ending):
    spec = replace(SPEC, optimiser=optimiser)
    with pytest.raises(IndexError):
        train(split_with(), tmp_path / "broken", [1, 2, 3], spec)
    newest = checkpoints_in(tmp_path / "broken")[0]
    newest.write_bytes(newest.read_bytes()[:-9] + ending)
    _, resumed, seen = train(split_with(), tmp_path / "broken", [3, 4, 5], spec)
    assert len(seen) == 3
    assert torch.equal(resumed, train(split_with(), tmp_path / "whole", [1, 2, 3, 4, 5], spec)[1])


@pytest.mark.parametrize("killed_at", [1, 2, 5, 8])
def test_a_kill_in_mid_epoch_costs_no_saved_batch_and_changes_nothing(
    split_with, tmp_path, monkeypatch, killed_at
):
    spec, step, steps = replace(SPEC, epochs=3, averaging=1), Trainer.train_step, []
    whole = train(split_with(), tmp_path / "whole", [1] * 3, spec)[1]

    def counted(*arguments):
        steps.append(None)
        if len(steps) == killed_at + 1:
            raise KeyboardInterrupt
        return step(*arguments)

    monkeypatch.setattr(Trainer, "train_step", counted)
    with pytest.raises(KeyboardInterrupt):
        train(split_with(), tmp_path / "broken", [1] * 3, spec, interval=0)
    assert torch.equal(train(split_with(), tmp_path / "broken", [1] * 3, spec)[1], whole)
    assert len(steps) == 3 * 3 + 1
    histories = ((tmp_path / name / "history.jsonl").read_text().splitlines() for name in ("whole", "broken"))
    assert len({tuple(json.loads(line)["loss"] for line in lines) for lines in histories}) == 1


def test_what_is_validated_and_kept_is_the_ema(split_with, tmp_path, monkeypatch):
    step, weights = Trainer.train_step, []

    def watched(self, *arguments):
        loss = step(self, *arguments)
        weights.append(self.network.output.weight.detach().clone())
        return loss

    monkeypatch.setattr(Trainer, "train_step", watched)
    _, kept, seen = train(split_with(), tmp_path, [1] * 5, replace(SPEC, averaging=1))
    mean = weights[0]
    for number, weight in enumerate(weights):
        mean = mean + (weight - mean) / max(1, min(3, number / 4))
    torch.testing.assert_close(kept, mean)
    assert torch.equal(kept, seen[-1])
    assert not torch.allclose(kept, weights[-1])


def test_a_loss_that_is_not_finite_stops_the_run_and_keeps_the_last_good_checkpoint(
    split_with, tmp_path, monkeypatch
):
    with pytest.raises(IndexError):
        train(split_with(), tmp_path, [1, 2])
    before = checkpoints_in(tmp_path)
    monkeypatch.setattr("models.captioners.marn.word_loss", lambda log_probs, _: log_probs.sum() * torch.nan)
    with pytest.raises(PipelineError, match="no longer finite in epoch 3"):
        train(split_with(), tmp_path, [1] * 5, interval=0)
    assert checkpoints_in(tmp_path) == before
    assert all(tensor.isfinite().all() for tensor in load_tensors(before[0], 2)[0].values())


@pytest.mark.parametrize("room", [0, 1, 2])
def test_out_of_memory_the_same_gradient_is_accumulated_in_micro_batches(split_with, tmp_path, room):
    spec = replace(SPEC, batch_size=3, dropout=0, feature_dropout=0)
    dataset, indices = CaptionDataset(split_with(), spec), [(0, [0, 2]), (1, [0]), (2, [1])]
    whole, in_parts = (
        Trainer(new_network(spec, METADATA), spec.phases()[0], dataset, tmp_path) for _ in range(2)
    )
    forward = in_parts.network.forward

    def cramped(batch, objective):
        if len(batch.videos) > room:
            forward(batch, objective).backward()  # it may run out half-way through the gradient
            raise torch.OutOfMemoryError
        return forward(batch, objective)

    in_parts.network.forward = cramped
    if not room:
        with pytest.raises(PipelineError, match="even one of the videos"):
            in_parts.train_step(indices, 0)
        return
    torch.testing.assert_close(in_parts.train_step(indices, 0), whole.train_step(indices, 0))
    assert in_parts.micro_batch.size == room
    torch.testing.assert_close([p.grad for p in in_parts.parameters], [p.grad for p in whole.parameters])


@pytest.mark.parametrize(
    ("has_bfloat16", "settings", "expected"),
    [
        (True, {"width": 512}, torch.bfloat16),
        (True, {"width": 256}, torch.float32),
        (True, {"width": 512, "mixed_precision": False}, torch.float32),
        (False, {"width": 512}, torch.float32),
    ],
)
def test_a_wide_network_trains_in_bfloat16_on_a_cpu_that_has_it(
    split_with, tmp_path, monkeypatch, has_bfloat16, settings, expected
):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": has_bfloat16})
    spec = replace(SPEC, **settings)
    network, dataset, seen = new_network(spec, METADATA), CaptionDataset(split_with(), spec), []
    network.output.register_forward_hook(lambda layer, inputs, logits: seen.append(logits.dtype))
    loss = Trainer(network, spec.phases()[0], dataset, tmp_path).train_step(next(dataset.whole_videos(2)), 0)
    assert seen == [expected] and loss.isfinite()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_mixed_precision_on_cuda(split_with, tmp_path):
    _, weight, seen = train(split_with(device="cuda"), tmp_path, [1, 2, 3, 4, 5])
    assert weight.isfinite().all()
    assert not torch.equal(weight, seen[0])


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
@pytest.mark.parametrize("has_bfloat16", [True, False])
def test_on_cuda_training_goes_on_in_mid_epoch_as_it_would_have(
    split_with, tmp_path, monkeypatch, has_bfloat16
):
    """On the last card, which is not the current one where there are several."""
    if not has_bfloat16:
        monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: False)
    split = split_with(device=f"cuda:{torch.cuda.device_count() - 1}")
    spec, step, steps = replace(SPEC, epochs=3, averaging=1, learning_rate=0.02), Trainer.train_step, count()
    whole = train(split, tmp_path / "whole", [1] * 3, spec)[1]

    def interrupted(*arguments):
        if next(steps) == 4:
            raise KeyboardInterrupt
        return step(*arguments)

    monkeypatch.setattr(Trainer, "train_step", interrupted)
    with pytest.raises(KeyboardInterrupt):
        train(split, tmp_path / "broken", [1] * 3, spec, interval=0)
    resumed = train(split, tmp_path / "broken", [1] * 3, spec)[1]
    assert next(steps) == 3 * 3 + 1
    torch.testing.assert_close(resumed.cpu(), whole.cpu(), rtol=0, atol=1e-3)  # a GPU adds in any order

"""Named runs, sweeps, seeds, starting from a model, and the maintenance commands."""

import json
import re
from pathlib import Path
from statistics import mean, stdev

import pytest
import torch
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from pipeline.upkeep.command_log import CommandLogFile
from tasks import RunAll, Train
from tests.tasks.folders import build, copy_of, newest, read, stages_in, to_do


@pytest.fixture
def run(tiny_run, tmp_path):
    return copy_of(tiny_run, tmp_path)


def test_a_sweep_over_seeds_shares_features_and_reports_mean_and_spread(run, luigi):
    flags = [*run.flags, "--captioners", "sat-soft", "--sweep", "beam_size=1,2", "--seeds", "1,2"]
    flags += ["--run", "b"]
    done = luigi("RunAll", *flags)
    assert [title for title in stages_in(done.stderr) if "-cross-" in title or "Extract" in title] == [
        "Train sat-soft-cross-entropy"
    ]
    each = [read(run.work / "runs" / f"b,beam_size=2,seed={seed}" / "results.json") for seed in (1, 2)]
    ciders = [results["captioners"]["sat-soft"]["CIDEr"] for results in each]
    summary = read(run.work / "summary.json")["runs"]["b,beam_size=2"]["sat-soft"]["CIDEr"]
    assert summary == {"mean": mean(ciders), "deviation": stdev(ciders), "values": ciders}
    assert f"{mean(ciders):.1f} ± {stdev(ciders):.1f}" in done.stdout
    assert read(run.work / "results.json") == each[1]
    assert stages_in(luigi("RunAll", *flags).stderr) == []


@pytest.mark.parametrize("name", ["marn", "picknet"])
def test_starting_from_a_model_keeps_its_weights_and_adds_words(run, tiny_run, name):
    table = run.dataset / "captions.csv"
    table.write_text(table.read_text().replace(" red ", " crimson "))
    start = tiny_run.work / "models" / name
    still = "learning_rate=1e-9,memory_rate=1e-9,picker_rate=1e-9,adaptation_rate=1e-9,epochs=1,min_steps=0"
    build(Train, run, still, init_from=start)
    assert len(list(run.work.glob("shards/[!.]*"))) == 8  # the model's backbones give the same features
    model = newest(run.work, f"trained/{name}-*")
    assert read(model / "vocabulary.json")["words"] == [*read(start / "vocabulary.json")["words"], "crimson"]
    new = load_file(model / "weights.safetensors")
    for key, old in load_file(start / "weights.safetensors").items():
        if old.ndim and not key.startswith("memory."):  # the memory is built from the new clips
            torch.testing.assert_close(new[key][: len(old)], old, atol=1e-5, rtol=0)


def test_clean_frees_what_nothing_uses_and_spares_named_runs(run, luigi, reelcap):
    flags = [*run.flags, "--captioners", "sat-soft"]
    build(RunAll, run, "beam_size=1", captioners="sat-soft", run_name="kept")
    build(RunAll, run, "sat-soft.grid=1", captioners="sat-soft")
    dropped = [
        newest(run.work, f"{subdirectory}/[!.]*") for subdirectory in ("features", "training", "trained")
    ]
    build(RunAll, run, captioners="sat-soft")
    (run.work / "training" / "my notes").mkdir()

    listing = reelcap("clean", "--work-dir", run.work, "--dry-run").stdout
    assert all(str(folder) in listing and folder.exists() for folder in dropped)
    live = CommandLogFile.named(run.work, "kind", "0a1b2c3d").begin("Train", "")
    assert "Train is running" in reelcap("clean", "--work-dir", run.work, "--yes", check=False).stderr
    live.close()

    reelcap("clean", "--work-dir", run.work, "--yes")
    assert not any(folder.exists() for folder in dropped)
    assert len(list(run.work.glob("shards/[!.]*"))) == 8
    assert (run.work / "training" / "my notes").exists()
    for kept in ([], ["--set", "beam_size=1"]):
        assert to_do(luigi("RunAll", *flags, *kept, "--dry-run").stdout) == []
    assert "nothing to free" in reelcap("clean", "--work-dir", run.work, "--yes").stdout


def test_status_counts_stages_and_shards(tiny_run, reelcap):
    status = json.loads(reelcap("status", "--work-dir", tiny_run.work, "--json").stdout)
    [command] = status["commands"]
    assert {stage["state"] for stage in command["stages"]} == {"done"}
    assert "BuildMemory marn-memory" in [stage["stage"] for stage in command["stages"]]
    assert [(cache["items"], cache["shards"]) for cache in status["shards"]] == [(30, 4)] * 8


def test_curves_go_to_tensorboard(tiny_run):
    folder = newest(tiny_run.work, "training/marn-base-*")
    losses = [json.loads(line)["loss"] for line in (folder / "history.jsonl").read_text().splitlines()]
    events = EventAccumulator(str(folder / "tensorboard")).Reload().Scalars("loss")
    assert [event.value for event in events] == pytest.approx(losses)


def test_doctor_tries_the_decoders_and_finds_the_weights(tiny_run, reelcap):
    found = reelcap("doctor", "--work-dir", tiny_run.work, env={"PATH": "", "JAVA_HOME": ""}).stdout
    assert "pyav     ok" in found
    assert re.search(r"int8     ok +a layer takes [\d.]+ ms, and [\d.]+ ms in float32, on .+ cores", found)
    assert "Java     absent" in found
    assert "cells, grey, inflated-resnet18, resnet18" in found


def test_lists(reelcap):
    listed = reelcap("list").stdout
    assert all(f"\n  {name}" in listed for name in ("c3d", "picknet", "msr-vtt", "paper"))
    assert reelcap("list", "settings").stdout == (Path(__file__).parents[2] / "luigi.cfg").read_text()

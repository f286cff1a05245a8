"""What a release wrote opens in this one. The release's own code writes it, from the repository's history."""

import io
import os
import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from models.captioners.loops import has_loop
from models.captioners.registry import CAPTIONERS
from pipeline.settings.presets import FIXES
from tasks import RunAll
from tests.conftest import PAPERS, TINY, TinyRun
from tests.pipeline.decoding.clips import numbered, write_video
from tests.tasks.folders import newest, read, stages_in, to_do
from tests.tasks.pictures import Pictures, write_features, write_pictures, write_weights
from tests.tasks.test_best import assert_captions_as_predicted, best
from tests.tasks.test_kills import kill_when, start

RELEASES = ["e6274a8", "b899683", "bc5c87d"]
ROOT = Path(__file__).parents[1]

# The phases that the presets train again in a release's work folder, each with a part of the logged reason.
CORRECTED = {
    "Train marn-mix": "marn.mix_by changed from cider to likelihood",
    "Train picknet-reinforcement": "picknet.accumulate changed from false to true",
    "Train picknet-adaptation": "follows Train picknet-reinforcement",
    "Train sat-soft-cross-entropy": "sat-soft.averaging changed from 0",
    "Train sat-hard-cross-entropy": "sat-hard.reinforce changed from 0.1 to",
}

# The releases pass options that av 19 and numpy below 2.2 do not have. Their processes start with this.
SITECUSTOMIZE = """
import av
import numpy

def without(option, function):
    return lambda *arguments, **options: function(
        *arguments, **{name: value for name, value in options.items() if name != option}
    )

if int(av.__version__.partition(".")[0]) >= 19:
    av.open = without("metadata_errors", av.open)
if numpy.lib.NumpyVersion(numpy.__version__) < "2.2.0":
    numpy.savez = without("allow_pickle", numpy.savez)
"""

# Each preset keeps its own backbones. Random weights spare the downloads, and PyTorch the exports to ONNX.
PRESETS = {
    "cpu": "weights.resnet50=random,weights.detr=random,weights.dinov2-small=random,frame_size=56,frames=2",
    "best": "weights.siglip-base=random,frame_size=32,frames=2,best.samples=12",
}


@pytest.fixture(scope="module")
def release(request, tmp_path_factory):
    """The environment in which the commands are the release's."""
    packages = ["data", "models", "pipeline", "tasks"]
    archive = subprocess.run(["git", "-C", ROOT, "archive", request.param, *packages], capture_output=True)
    if archive.returncode:
        pytest.skip(f"the history of this checkout lacks {request.param}")
    folder = tmp_path_factory.mktemp("release")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    (folder / "sitecustomize.py").write_text(SITECUSTOMIZE)
    environment = {"PYTHONPATH": str(folder)}
    probe = [sys.executable, "-P", "-c", "import data; print(data.__file__)"]
    assert subprocess.check_output(probe, env=os.environ | environment, text=True).startswith(str(folder))
    return environment


def assert_found_done(luigi, command):
    listing = luigi(*command, "--dry-run").stdout
    assert f"done   {'Report' if command[0] == 'RunAll' else command[0]}" in listing
    assert to_do(listing) == []
    assert stages_in(luigi(*command).stderr) == []


def without_fixes(flags):
    """The flags with which a preset is the releases'. What they set themselves stays."""
    *rest, typed = flags
    names = {key: key.partition(".")[::2] for key in FIXES if f"{key.partition('.')[2]}=" not in typed}
    old = {key: getattr(CAPTIONERS[captioner], name) for key, (captioner, name) in names.items()}
    if "cpu" in flags:  # in which soft attention now has hard attention's recipe
        old |= {"sat-soft.consensus": False, "sat-soft.averaging": 0, "sat-soft.label_smoothing": 0}
    return [*rest, ",".join([typed, *(f"{key}={value}" for key, value in old.items())])]


def assert_only_the_corrected_phases_are_trained(luigi, flags):
    log = luigi("RunAll", *flags).stderr
    reasons = dict(re.findall(r"^Starting ((?:Train|Extract|Build|Detect).+?): (.+)$", log, re.M))
    assert {title for title in reasons if title.split()[-1] not in PAPERS} == CORRECTED.keys()
    assert all(reason in reasons[title] for title, reason in CORRECTED.items())


def assert_predicts_as_it_did(luigi, work, flags, count):
    before = {path: read(path) for path in work.glob("predictions/*/predictions*.json")}
    assert len(stages_in(luigi("Predict", *flags, "--rerun").stderr)) == count
    for path, entries in before.items():
        for old, new in zip(entries, read(path), strict=True):
            assert not has_loop(new["caption"].split())
            assert new == old or has_loop(old["caption"].split())  # the releases let a caption loop


@pytest.mark.parametrize("release", RELEASES, indirect=True)
def test_its_work_folder_is_still_done_and_its_models_caption_as_they_did(
    release, tiny_run, tmp_path, luigi, reelcap, monkeypatch
):
    run = TinyRun(tiny_run.dataset, tmp_path / "work")
    luigi("RunAll", *run.flags, env=release)
    assert_found_done(luigi, ["RunAll", *without_fixes(run.flags)])

    assert_predicts_as_it_did(luigi, run.work, without_fixes(run.flags), len(PAPERS))
    [entry, *_] = read(newest(run.work, "predictions/marn-*") / "predictions.json")
    clip = next(run.dataset.rglob(f"{entry['image_id']}.mp4"))
    assert entry["caption"] in reelcap("caption", "--model", run.work / "models/marn", clip).stdout

    command = ["Train", "--captioner", "sat-soft", *run.flags, "--set", "epochs=8,patience=8"]
    with monkeypatch.context() as patch:
        patch.setenv("PYTHONPATH", release["PYTHONPATH"])
        training = start(*command, cwd=tmp_path)
    kill_when(training, lambda: any(run.work.glob("training/*.partial/epoch-00002.safetensors")))
    assert "going on after epoch" in luigi(*command).stderr
    assert len((newest(run.work, "training/sat-soft-*") / "history.jsonl").read_text().splitlines()) == 8


def flags_of(preset, dataset, work):
    settings = f"{TINY},engine=torch,epochs=1,{PRESETS[preset]}"
    return ["--dataset", dataset, "--work-dir", work, "--preset", preset, "--set", settings]


@pytest.mark.parametrize("release", ["bc5c87d"], indirect=True)
def test_its_cpu_preset_predicts_as_it_did_and_trains_only_what_was_corrected(
    release, tiny_run, tmp_path, luigi
):
    flags = flags_of("cpu", tiny_run.dataset, tmp_path)
    luigi("RunAll", *flags, env=release)
    assert_found_done(luigi, ["RunAll", *without_fixes(flags)])
    assert_predicts_as_it_did(luigi, tmp_path, without_fixes(flags), len(PAPERS))
    assert_only_the_corrected_phases_are_trained(luigi, flags)


@pytest.mark.parametrize("release", ["bc5c87d"], indirect=True)
def test_its_best_preset_is_still_done_and_captions_as_it_did(release, tiny_run, tmp_path, luigi):
    command = ["RunAll", *flags_of("best", tiny_run.dataset, tmp_path)]
    luigi(*command, env=release)
    assert_found_done(luigi, command)
    assert_captions_as_predicted(tmp_path / "models/best", tmp_path, tiny_run.dataset)


@pytest.mark.parametrize("release", ["b899683"], indirect=True)  # its preset had other settings
def test_its_best_model_decodes_with_mbr_as_it_did(release, tiny_run, tmp_path, luigi):
    luigi(*best(tiny_run.dataset, tmp_path), env=release)
    assert_captions_as_predicted(tmp_path / "models/best", tmp_path, tiny_run.dataset)


@pytest.fixture
def released(release, tmp_path, luigi):
    """A release's run on local weights and imported features, and the settings that name them in a folder."""

    def settings(folder=tmp_path):
        network = f"backbone=timm/test_resnet,frame_size=32,weights.timm/test_resnet={folder}/net.safetensors"
        return f"{network},motion_backbone=z,features.z={folder}/z"

    pictures = Pictures(write_pictures(tmp_path / "pictures"), tmp_path / "work")
    write_weights(tmp_path / "net.safetensors", 0), write_features(tmp_path / "z")
    luigi("RunAll", *pictures.flags(settings()), env=release)
    return pictures, settings


@pytest.mark.parametrize("release", ["bc5c87d"], indirect=True)
def test_its_run_on_the_users_files_is_done_until_one_of_them_changes(released, tmp_path, luigi):
    run, settings = released
    assert_found_done(luigi, ["RunAll", *run.flags(settings())])
    write_features(tmp_path / "z", shift=1)  # with the sizes and times that they had
    assert "Train marn-base" in run.run(RunAll, settings()).stages


@pytest.mark.parametrize("release", ["bc5c87d"], indirect=True)
def test_a_copy_of_its_run_and_files_is_neither_extracted_nor_trained_again(released, tmp_path):
    run, settings = released
    copy = run.copy_to(tmp_path / "copy")
    shutil.copyfile(tmp_path / "net.safetensors", tmp_path / "copy/net.safetensors")
    shutil.copytree(tmp_path / "z", tmp_path / "copy/z", copy_function=shutil.copyfile)
    stages = copy.run(RunAll, settings(tmp_path / "copy")).stages
    assert stages == ["FetchWeights timm-test_resnet", "ExtractFeatures z-pooled-x2"]  # each is read once


@pytest.mark.parametrize("release", ["bc5c87d"], indirect=True)
def test_its_published_files_are_replaced_and_its_outputs_cleaned(released):
    run, settings = released
    old = run.only("trained/marn-*")
    assert "kept" not in run.run(RunAll, f"{settings()},width=4").log
    assert read(run.work / "models/marn/model.json")["settings"]["width"] == 4
    run.clean()
    assert not old.exists()
    assert run.run(RunAll, f"{settings()},width=4").stages == []


@pytest.mark.parametrize("release", ["bc5c87d"], indirect=True)
def test_only_the_files_that_it_misread_are_extracted_again(release, tmp_path, luigi):
    (clips := tmp_path / "clips").mkdir()
    part = write_video(clips / "plain.ts", numbered(20)).read_bytes()
    write_video(clips / "plain.mp4", numbered(20))
    command = ["ExtractFeatures", "--dataset", clips, "--backbone", "grey", "--work-dir", tmp_path / "work"]
    luigi(*command, env=release)
    assert_found_done(luigi, command)

    (clips / "joined.ts").write_bytes(part * 2)
    luigi(*command, env=release)
    log = luigi(*command).stderr
    assert "1 file that this release decodes differently" in log and "3 items; decoded 1 " in log
    assert_found_done(luigi, command)

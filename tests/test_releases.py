"""What a release wrote opens in this one. The release's own code writes it, from the repository's history."""

import io
import json
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from tests.conftest import TinyRun
from tests.tasks.folders import newest, stages_in
from tests.tasks.test_best import assert_captions_as_predicted, best
from tests.tasks.test_kills import kill_when, start

RELEASES = ["e6274a8", "b899683"]
ROOT = Path(__file__).parents[1]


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
    environment = {"PYTHONPATH": str(folder)}
    probe = [sys.executable, "-P", "-c", "import data; print(data.__file__)"]
    assert subprocess.check_output(probe, env=os.environ | environment, text=True).startswith(str(folder))
    return environment


@pytest.mark.parametrize("release", RELEASES, indirect=True)
def test_its_work_folder_is_still_done_and_its_models_caption_as_they_did(
    release, tiny_run, tmp_path, luigi, reelcap, monkeypatch
):
    run = TinyRun(tiny_run.dataset, tmp_path / "work")
    luigi("RunAll", *run.flags, env=release)
    assert stages_in(luigi("RunAll", *run.flags).stderr) == []

    before = {path: json.loads(path.read_text()) for path in run.work.glob("predictions/*/predictions*.json")}
    assert len(stages_in(luigi("Predict", *run.flags, "--rerun").stderr)) == 6
    assert {path: json.loads(path.read_text()) for path in before} == before
    [entry, *_] = json.loads((run.work / "marn.predictions.json").read_text())
    clip = next(run.dataset.rglob(f"{entry['image_id']}.mp4"))
    assert entry["caption"] in reelcap("caption", "--model", run.work / "models/marn", clip).stdout

    command = ["Train", "--captioner", "sat-soft", *run.flags, "--set", "epochs=8,patience=8"]
    with monkeypatch.context() as patch:
        patch.setenv("PYTHONPATH", release["PYTHONPATH"])
        training = start(*command, cwd=tmp_path)
    kill_when(training, lambda: any(run.work.glob("training/*.partial/epoch-00002.safetensors")))
    assert "going on after epoch" in luigi(*command).stderr
    assert len((newest(run.work, "training/sat-soft-*") / "history.jsonl").read_text().splitlines()) == 8


@pytest.mark.parametrize("release", RELEASES[1:], indirect=True)  # the first has no ensembles
def test_its_best_model_chooses_as_it_did(release, tiny_run, tmp_path, luigi):
    luigi(*best(tiny_run.dataset, tmp_path), env=release)
    assert_captions_as_predicted(tmp_path / "models/best", tmp_path, tiny_run.dataset)

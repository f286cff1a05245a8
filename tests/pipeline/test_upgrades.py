"""Upgrades of single files. tests/test_releases.py opens what the releases themselves write."""

import json

import pytest

from pipeline import upgrades
from pipeline.runtime.errors import PipelineError
from pipeline.storage.checksums import CHECKSUMS_FILE, damaged_files
from pipeline.storage.files import read_json, write_json
from pipeline.trained.folder import check_model, read_model

MODEL = {"imported": [], "decoder": "pyav", "precision": "float32"}


def store(path, version=1, **content):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps({"format_version": version, **content}))


@pytest.mark.parametrize("name", ["record.json", "receipt.json", "model.json", "run.json", "corpus.json"])
def test_a_later_version_is_refused_and_left_unchanged(tmp_path, name):
    write_json(path := tmp_path / name, {"key": 1})
    assert read_json(path) == {"key": 1}
    store(path, later := json.loads(path.read_text())["format_version"] + 1)
    with pytest.raises(PipelineError, match=f"{name} has format version {later}.*Upgrade reelcap"):
        read_json(path)
    assert json.loads(path.read_text()) == {"format_version": later}


def test_only_the_steps_after_the_stored_version_are_applied(tmp_path):
    steps = [lambda content: content | {"second": True}, lambda content: content | {"third": True}]
    upgraded = upgrades.Format(steps).upgrade({"format_version": 2}, tmp_path)
    assert upgraded == {"format_version": 3, "third": True}


def test_a_model_keeps_the_behavior_that_it_was_trained_with(tmp_path):
    store(
        tmp_path / "model.json", captioner="picknet", settings={"picker_width": 8, "calibrate": True}, **MODEL
    )
    spec = read_model(tmp_path).spec
    assert (spec.picker_width, spec.accumulate, spec.draws, spec.even_picks) == (8, False, 1, False)

    settings = {"of": "picknet+sat-hard", "picknet.picker_width": 8, "picknet.calibrate": True}
    settings |= {"picknet.draws": 3, "sat-hard.width": 8}
    store(tmp_path / "model.json", captioner="best", settings=settings, **MODEL)
    picknet, hard = (member.spec for member in read_model(tmp_path).spec.members().values())
    assert (picknet.accumulate, picknet.draws, hard.caption_baseline) == (False, 3, False)


@pytest.mark.parametrize(
    ("name", "marker"), [("record.json", ".reelcap"), ("receipt.json", "../.decoding-2")]
)
def test_only_a_folder_of_the_first_releases_may_have_no_checksums(tmp_path, name, marker):
    folder = tmp_path / "folder"
    store(folder / name, version=2)
    assert damaged_files(folder) == [CHECKSUMS_FILE]
    store(folder / name, version=1)
    assert damaged_files(folder) == []
    (folder / marker).touch()
    assert damaged_files(folder) == [CHECKSUMS_FILE]


@pytest.mark.parametrize(("version", "settings"), [(1, {"whole_sentences": False}), (2, {})])
def test_only_a_model_of_the_first_releases_may_have_no_checksums(tmp_path, version, settings):
    store(tmp_path / "model.json", captioner="marn", settings={}, **MODEL)
    check_model(read_model(tmp_path))
    store(tmp_path / "model.json", version, captioner="marn", settings=settings, **MODEL)
    with pytest.raises(PipelineError, match="SHA256SUMS is missing or damaged"):
        check_model(read_model(tmp_path))

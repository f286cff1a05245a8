"""Fingerprints stay as they are, so that upgrading reelcap leaves a work folder done.

A value in fingerprints.json that changes makes every user run that stage, and all after it, again. Change one
only on purpose, when the same inputs now give another output. A failing test shows the new values.
"""

import json
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

import tasks
from models.backbones.card import BackboneCard, Preprocessing
from models.backbones.registry import BACKBONES
from models.captioners.spec import Stream
from pipeline.features.recipes import Recipe
from pipeline.features.weights import hash_weights
from pipeline.planning.config import RunConfig
from pipeline.planning.stage import Stage
from pipeline.settings.paper import BY_FORMAT
from pipeline.settings.presets import PRESET_CAPTIONERS, PRESETS, DataKind
from pipeline.storage.files import digest
from tests.conftest import PAPERS

PINNED = json.loads(Path(__file__).with_name("fingerprints.json").read_text())

# This stands in for the preprocessing of the backbones that read theirs from a checkpoint.
PREPROCESSING = Preprocessing(235, (224, 224), "bicubic", (1.0, 2.0, 3.0), (4.0, 5.0, 6.0), False, 16, 2)

RUNS = {
    **{preset: (preset, DataKind()) for preset in PRESETS},
    **{f"{preset}, images": (preset, DataKind("", is_images=True)) for preset in ("cpu", "best")},
    **{f"paper, {name}": ("paper", DataKind(name, is_images=name == "flickr8k")) for name in BY_FORMAT},
}
PARTS = ("train", "val", "test", "test inputs", "media", "ids", "weights")


def card_of(name):
    spec = BACKBONES[name]
    return BackboneCard(name, spec.weights, f"the hash of {name}", spec.preprocessing or PREPROCESSING)


def cache_name(card, folder):
    card.save(folder)
    stream = Stream(card.name, BACKBONES[card.name].layers[0], count=4)
    return Recipe(stream, folder, weights_hash=hash_weights(card)).name


@pytest.fixture
def stand_ins(monkeypatch):
    """Make each stage done, with a record that depends only on its name."""

    def find_record(stage):
        name = f"{stage.subdirectory}/{stage.label()}"
        if stage.subdirectory == "weights":
            stage.folder.mkdir(parents=True, exist_ok=True)
            card_of(stage.backbone).save(stage.folder)
        partial_hashes = {part: f"{name}: {part}" for part in PARTS}
        return SimpleNamespace(output_hash=name, partial_hashes=partial_hashes, details={"copies": 0})

    monkeypatch.setattr(Stage, "find_record", find_record)


def stage_folders(run, work):
    preset, data_kind = RUNS[run]
    captioners = PRESET_CAPTIONERS.get(preset, ",".join(PAPERS))
    flags = {"preset": preset, "captioners": captioners, "set": "java=false", "skip_checks": True}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(RunConfig, "data_kind", data_kind)
        commands = [command(work_dir=work, **flags) for command in (tasks.Report, tasks.DecodeVideos)]
        stages = [
            stage for command in commands for stage in command.stages() if stage.subdirectory != "corpus"
        ]
        return sorted({stage.folder.relative_to(work).as_posix() for stage in stages})


@pytest.mark.parametrize("name", BACKBONES)
def test_each_backbone_has_its_cache(name, tmp_path):
    assert cache_name(card_of(name), tmp_path) == PINNED["backbones"].get(name)


def test_only_the_values_of_weights_count_and_whether_they_are_random(tmp_path):
    card, pinned = card_of("resnet18"), PINNED["backbones"]["resnet18"]
    assert cache_name(replace(card, weights="elsewhere", revision="0a1b2c"), tmp_path) == pinned
    assert cache_name(replace(card, weights="random"), tmp_path) != pinned
    assert cache_name(replace(card, weights_sha256="other"), tmp_path) != pinned
    assert cache_name(replace(card, preprocessing=replace(PREPROCESSING, bgr=True)), tmp_path) != pinned


@pytest.mark.parametrize("run", RUNS)
def test_each_stage_has_its_folder(run, stand_ins, tmp_path):
    folders = stage_folders(run, tmp_path)
    assert digest(folders) == PINNED["stages"].get(run), folders


def users_files_folders(folder):
    (folder / "captions.csv").write_text("video,caption,split\na.mp4,a cat,train\n")
    for name in ("a.mp4", "net.safetensors", "z.h5"):
        (folder / name).write_text(name)
    sources = f"weights.resnet18={folder}/net.safetensors,features.z={folder}/z.h5"
    flags = {"dataset": folder / "captions.csv", "set": sources, "work_dir": folder / "work"}
    corpus = tasks.ReadCorpus(**flags).requires()
    corpus.run()
    [weights] = tasks.FetchWeights(backbone="resnet18", **flags).requires()
    [store] = tasks.ExtractFeatures(backbone="z", **flags).requires()
    return [stage.folder.name for stage in (corpus, weights, store)]


def test_the_stages_that_read_a_users_files_have_their_folders(tmp_path):
    assert users_files_folders(tmp_path) == PINNED["users' files"]

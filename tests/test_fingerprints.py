"""Fingerprints are what the releases computed, so that an upgrade leaves a work folder done.

A value in fingerprints.json that changes makes every user do that stage, and all after it, again. Change one
only together with its stage's version, when the same inputs now give another output. A new backbone or
stage adds its values, which the failing test shows.
"""

import json
import sys
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from types import SimpleNamespace

import pytest

import tasks
from data.corpus import Item
from models.backbones.card import BackboneCard, Preprocessing
from models.backbones.registry import BACKBONES
from models.captioners.spec import WEIGHTS_FILE, Stream
from pipeline.corpus.text import VOCABULARY_FILE
from pipeline.decoding.views import SoundView, View
from pipeline.features.fingerprints import fingerprint_fields
from pipeline.features.frames import KeptFrames
from pipeline.features.recipes import Recipe
from pipeline.features.weights import fetch_weights
from pipeline.settings.paper import BY_FORMAT
from pipeline.settings.presets import PRESET_CAPTIONERS, PRESETS, DataKind
from pipeline.trained.metadata import METADATA_FILE
from tasks.base import Stage
from tasks.plan import Plan
from tests.conftest import PAPERS

PINNED = json.loads(Path(__file__).with_name("fingerprints.json").read_text())

# For the backbones that read theirs from a checkpoint.
PREPROCESSING = Preprocessing(235, (224, 224), "bicubic", (1.0, 2.0, 3.0), (4.0, 5.0, 6.0), False, 16, 2)

RUNS = {
    **{preset: (preset, DataKind()) for preset in PRESETS},
    **{f"{preset}, images": (preset, DataKind("", is_images=True)) for preset in ("cpu", "best")},
    **{f"paper, {name}": ("paper", DataKind(name, is_images=name == "flickr8k")) for name in BY_FORMAT},
    "finetune, float32": ("finetune", DataKind(), "precision=float32"),  # as the releases ran it
}

CORPUS_HASHES = ("train", "val", "test", "test inputs", "media", "ids")


def card_of(name):
    spec = BACKBONES[name]
    return BackboneCard(name, spec.weights, f"the hash of {name}", spec.preprocessing or PREPROCESSING)


def backbone_fingerprints(card, folder):
    card.save(folder)
    with pytest.MonkeyPatch.context() as patch:
        fetching = SimpleNamespace(fetch_backbone=lambda *arguments, **options: card)
        patch.setitem(sys.modules, "models.backbones.weights", fetching)
        partial_hash = fetch_weights(card.name, "", folder).partial_hashes["weights"]
    recipe = Recipe(
        Stream(card.name, BACKBONES[card.name].layers[0], count=4), folder, weights_hash=partial_hash
    )
    return [partial_hash, recipe.name, KeptFrames(folder, "pyav").path("key", recipe.view).parent.name]


@pytest.fixture
def stand_ins(monkeypatch):
    """Each stage is done, with a record that depends on nothing but its name."""

    def find_record(stage):
        name = f"{stage.subdirectory}/{stage.label()}"
        if stage.subdirectory == "weights":
            stage.folder.mkdir(parents=True, exist_ok=True)
            card_of(stage.backbone).save(stage.folder)
        partial_hashes = {part: f"{name}: {part}" for part in (*CORPUS_HASHES, "weights")}
        return SimpleNamespace(output_hash=name, partial_hashes=partial_hashes, details={})

    monkeypatch.setattr(Stage, "find_record", find_record)


def command(kind, work, **flags):
    # With an invocation it is not the typed command, and so does not ask whether the weights can be had.
    return kind(work_dir=work, invocation=str(work), **flags)


def stage_folders(run, work):
    preset, data_kind, *settings = RUNS[run]
    captioners = PRESET_CAPTIONERS.get(preset, ",".join(PAPERS))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Plan, "data_kind", data_kind)
        commands = [
            command(kind, work, preset=preset, captioners=captioners, set=",".join(["java=false", *settings]))
            for kind in (tasks.Report, tasks.DecodeVideos)
        ]
        stages = [stage for task in commands for stage in task.stages() if stage.subdirectory != "corpus"]
        return sorted({stage.folder.relative_to(work).as_posix() for stage in stages})


def write_model(folder, card):
    saved = {"format_version": 1, "captioner": "marn", "settings": {}, "imported": []}
    (folder / "backbones" / card.name).mkdir(parents=True)
    (folder / "model.json").write_text(json.dumps({**saved, "decoder": "pyav", "precision": "float32"}))
    for name in (METADATA_FILE, VOCABULARY_FILE, WEIGHTS_FILE):
        (folder / name).write_text(name)
    card.save(folder / "backbones" / card.name)
    return folder


def captions_folder(card, folder):
    task = command(tasks.CaptionFiles, folder / "work", model=write_model(folder / "model", card))
    item = Item("clip", "clip.mp4", "test", ())
    task.reading.catalogue = SimpleNamespace(corpus=SimpleNamespace(items=[item]))
    return task.folder.name


@pytest.mark.parametrize("name", BACKBONES)
def test_a_backbone_has_its_partial_hash_its_recipe_and_its_kept_frames(name, tmp_path):
    assert backbone_fingerprints(card_of(name), tmp_path) == PINNED["backbones"].get(name)


def test_random_weights_have_their_own(tmp_path):
    card = replace(card_of("resnet18"), weights="random")
    assert backbone_fingerprints(card, tmp_path) == PINNED["random weights"]


@pytest.mark.parametrize("run", RUNS)
def test_each_stage_has_its_folder(run, stand_ins, tmp_path):
    assert stage_folders(run, tmp_path) == PINNED["stages"].get(run)


def test_captions_have_their_folder(stand_ins, tmp_path):
    assert captions_folder(card_of("resnet18"), tmp_path) == PINNED["captions"]


def test_the_stages_that_read_a_users_files_have_their_folders(tmp_path):
    (tmp_path / "captions.csv").write_text("video,caption,split\na.mp4,a cat,train\n")
    for name in ("a.mp4", "net.safetensors", "z.h5"):
        (tmp_path / name).write_text(name)
    own = f"weights.resnet18={tmp_path}/net.safetensors,features.z={tmp_path}/z.h5"
    flags = {"dataset": tmp_path / "captions.csv", "set": own}
    corpus = command(tasks.ReadCorpus, tmp_path / "work", **flags)
    corpus.run()
    [weights] = command(tasks.FetchWeights, tmp_path / "work", backbone="resnet18", **flags).requires()
    [store] = command(tasks.ExtractFeatures, tmp_path / "work", backbone="z", **flags).requires()
    assert [stage.folder.name for stage in (corpus, weights, store)] == PINNED["users' files"]


@pytest.mark.parametrize(
    "old", [card_of("resnet18"), PREPROCESSING, View(4, 64, (64, 64)), SoundView(4, (80, 500), (80, 500))]
)
def test_a_new_field_counts_only_once_it_is_changed(old):
    @dataclass(frozen=True)
    class Later(type(old)):
        flip: bool = False
        steps: list = field(default_factory=list)

    before = fingerprint_fields(old)
    assert fingerprint_fields(Later(**vars(old))) == before
    assert fingerprint_fields(Later(**vars(old), flip=True)) == {**before, "flip": True}
    assert fingerprint_fields(Later(**vars(old), steps=[1])) == {**before, "steps": [1]}


def test_a_revision_and_new_fields_of_a_card_outdate_nothing(stand_ins, tmp_path, monkeypatch):
    @dataclass(frozen=True)
    class LaterPreprocessing(Preprocessing):
        pad: int = 0

    @dataclass(frozen=True)
    class LaterCard(BackboneCard):
        revision: str = ""
        quantised: bool = False

    preprocessing = LaterPreprocessing(**asdict(PREPROCESSING))
    card = LaterCard(**vars(card_of("resnet18")) | {"preprocessing": preprocessing, "revision": "0a1b2c"})
    monkeypatch.setattr(BackboneCard, "load", lambda folder: card)
    assert backbone_fingerprints(card, tmp_path) == PINNED["backbones"]["resnet18"]
    assert captions_folder(card, tmp_path) == PINNED["captions"]

    card = replace(card, preprocessing=replace(preprocessing, pad=8))
    assert backbone_fingerprints(card, tmp_path)[0] != PINNED["backbones"]["resnet18"][0]
    assert captions_folder(card, tmp_path / "padded") != PINNED["captions"]

"""A scored run whose captions the test chooses, with no training."""

import json

import numpy as np

from data.corpus import Corpus, Item
from models.captioners.registry import CAPTIONERS
from pipeline.corpus.left_out import write_left_out
from pipeline.evaluation.results import Predicted, ScoreInputs, score_run
from pipeline.features.store import STORE, write_store
from pipeline.report.inputs import ReportInputs, StageOutput, TrainedCaptioner
from pipeline.settings.general import General
from pipeline.storage.outputs import Record
from pipeline.trained.folder import ModelCard
from pipeline.trained.metadata import predictions_file

ANIMALS = ("dog", "cat", "horse", "bird", "fox", "goat", "duck", "seal", "mole", "hare", "wolf", "bear")
TRAINING = [Item(f"train {name}", f"{name}.mp4", "train", (f"a {name} is walking",)) for name in ANIMALS]
TEST = [Item(name, f"{name}.mp4", "test", (f"a {name} is running home",)) for name in ANIMALS]
RIGHT = {item.id: item.captions[0] for item in TEST}
SAME = dict.fromkeys(RIGHT, "something is there")


def output(folder, stage, seconds, **details):
    return StageOutput(folder, Record(stage, {}, "", "", {}, {}, "", details, seconds))


def scored_run(folder, models, items=(*TRAINING, *TEST), left_out=None):
    """`models` has each captioner's validation CIDEr and captions. `left_out` has causes by id."""
    corpus, left_out = Corpus("table", folder, tuple(items)), left_out or {}
    ids = [item.id for item in items if item.id not in left_out]
    vectors = np.random.default_rng(0).random((len(ids), 1, 4), np.float32)
    rows = [{"features": vector, "mask": np.array([True])} for vector in vectors]
    recipe = {"backbone": "mine", "layer": "pooled", "imported_from": "mine.h5"}
    store = output(folder / "features", "ExtractFeatures", 75, items=len(ids), recipe=recipe)
    write_store(store.folder / STORE, ids, rows[0], recipe, 64, rows)
    write_left_out(store.folder, left_out)

    predicted, trained = [], {}
    for name, (validation, captions) in models.items():
        spec = CAPTIONERS[name](backbone="mine")
        imported = tuple(stream.backbone for stream in spec.inputs().values())
        card = ModelCard(folder / name, name, spec, "pyav", "float32", imported)
        phase = output(folder / name, "Train", 4000, epoch=1)
        phase.folder.mkdir()
        (phase.folder / "history.jsonl").write_text(
            json.dumps({"epoch": 1, "loss": 2, "val_cider": validation})
        )
        entries = [{"image_id": item_id, "caption": caption} for item_id, caption in captions.items()]
        for variant in ["", *spec.variants()]:
            (card.folder / predictions_file(variant)).write_text(json.dumps(entries))
        predicted.append(
            Predicted(
                card.captioner, card.folder, list(card.spec.variants()), validation, card.random_weights
            )
        )
        trained[name] = TrainedCaptioner(card, {"cross-entropy": phase}, [store])
    (folder / "scores").mkdir()
    score_run(ScoreInputs(predicted, corpus, None, store.folder, False), folder / "scores")
    outputs = [store, *(phase for model in trained.values() for phase in model.phases.values())]
    return ReportInputs(corpus, folder / "scores", trained, outputs, General())

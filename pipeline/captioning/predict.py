"""The Predict stage: a caption for each test item, in the COCO results format."""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from data.corpus import Corpus
from pipeline.cache.jobs import Job, fill
from pipeline.cache.shards import Attempt, ItemCache, JsonEncoding
from pipeline.captioning.files import Captions
from pipeline.corpus.catalogue import Catalogue
from pipeline.corpus.failures import report_failures
from pipeline.executors.worker_cache import clear_worker_cache
from pipeline.features.store import Store
from pipeline.storage.files import remove_folder, write_text
from pipeline.storage.locks import locked
from pipeline.storage.outputs import Outcome
from pipeline.trained.metadata import predictions_file

if TYPE_CHECKING:
    from pipeline.captioning.stored import StoreCaptioner

SHARDS = "shards"  # This subfolder of the stage's output holds the captions until all are made.


def _write_predictions(path: Path, predictions: Mapping[str, Mapping[str, Any]]) -> None:
    entries = ({"image_id": item_id, **fields} for item_id, fields in predictions.items())
    lines = ",\n".join(json.dumps(entry, ensure_ascii=False) for entry in entries)
    write_text(path, f"[\n{lines}\n]\n")


def predict(
    captioner: "StoreCaptioner", variants: Mapping[str, Path], corpus: Corpus, folder: Path
) -> Outcome:
    """Write the captions of a model and of its variants. `variants` has the folder of each one's weights."""
    from pipeline.features.splits import items_with_features  # It imports torch.

    stores = {name: Store(path) for name, path in captioner.stores.items()}
    items = {item.id: item for item in items_with_features(corpus, "test", stores)}
    with locked(folder):  # A worker that is considered lost may still be running.
        for variant, weights in {"": None, **variants}.items():
            name = predictions_file(variant)
            cache = ItemCache(folder / SHARDS / name, JsonEncoding(), captioner.spec.search_batch)
            caption = replace(captioner, variant=variant, variant_weights=weights).caption
            try:
                with fill(Job.for_each("Captioning", cache, caption), items, None, Attempt("")) as filled:
                    results = filled.results()
            finally:
                clear_worker_cache()  # The next variant needs the device's memory.
            _write_predictions(folder / name, {item_id: results[item_id] for item_id in items})
        remove_folder(folder / SHARDS)
    return Outcome(f"{len(items):,} test captions")


def write_clip_predictions(
    captions: Captions, catalogue: Catalogue, max_failures: float, folder: Path
) -> Outcome:
    """Write a clip captioner's captions of the test split, and the list of the items that were left out."""
    failed = report_failures(catalogue, captions.failures, max_failures, folder, "captioned")
    predictions = {item_id: {"caption": text} for item_id, text in captions.texts.items()}
    _write_predictions(folder / predictions_file(), predictions)
    return Outcome(f"{len(predictions):,} test captions", {"failed": failed, "pool": captions.cache_name})

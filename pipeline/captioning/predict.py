"""The Predict stage: a caption for each test item, in COCO result form."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from data.corpus import Corpus, Item
from models.captioners.batch import Caption
from models.captioners.spec import ZERO_SHOT, Spec
from pipeline.captioning.job import CaptioningJob
from pipeline.features.splits import Split, items_with_features
from pipeline.features.store import Store
from pipeline.runtime.devices import AdaptiveBatch, choose_device
from pipeline.storage.files import remove_folder, write_text
from pipeline.storage.locks import locked
from pipeline.storage.outputs import Outcome
from pipeline.trained.datastore import load_datastore
from pipeline.trained.generation import caption_split
from pipeline.trained.metadata import predictions_file
from pipeline.trained.networks import load_network

SHARDS = "shards"  # the part of the stage's folder that keeps the captions until all are there


@dataclass(frozen=True)
class PredictInputs:
    spec: Spec
    model: Path
    variants: Mapping[str, Path]  # for each, the folder of the phase whose weights it takes
    corpus: Corpus
    stores: Mapping[str, Path]  # by the name of the input
    device: str
    pretrained: Mapping[str, Path] = field(default_factory=dict)  # the backbones that the network reads


def _caption_items(inputs: PredictInputs, variant: str, items: Sequence[Item]) -> Iterator[Caption]:
    folder = inputs.variants.get(variant, inputs.model)
    network, metadata = load_network(inputs.spec, folder, inputs.pretrained)
    device, corpus = choose_device(inputs.device), replace(inputs.corpus, items=tuple(items))
    network.to(device).variant = variant
    split = Split(corpus, "test", inputs.stores, metadata.categories, device)
    batch = AdaptiveBatch(inputs.spec.search_batch, "videos in the search")
    datastore = None if variant == ZERO_SHOT else load_datastore(inputs.spec, inputs.model)
    return caption_split(network, split, batch, datastore)


def predict(inputs: PredictInputs, folder: Path) -> Outcome:
    """Write the model's captions, and then those of each of its variants."""
    stores = {name: Store(own) for name, own in inputs.stores.items()}
    items = {item.id: item for item in items_with_features(inputs.corpus, "test", stores)}
    with locked(folder):  # a worker that was given up for lost may not have stopped yet
        for variant in ("", *inputs.variants):
            name = predictions_file(variant)
            caption = partial(_caption_items, inputs, variant)
            job = CaptioningJob(items, caption, folder / SHARDS / name, inputs.spec.search_batch)
            if lacking := job.lacking(list(items)):
                job.call(lacking).run()
            captions, _ = job.results()
            entries = (
                {"image_id": key, "caption": captions[key].text, **captions[key].notes} for key in items
            )
            lines = ",\n".join(json.dumps(entry, ensure_ascii=False) for entry in entries)
            write_text(folder / name, f"[\n{lines}\n]\n")
        remove_folder(folder / SHARDS)
    return Outcome(f"{len(items):,} test captions")

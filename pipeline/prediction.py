"""The Predict stage: a caption for each test item, in COCO result form."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch

from data.corpus import Corpus
from data.vocabulary import Vocabulary
from models.captioners.base import Captioner
from models.captioners.batch import Rows, Videos
from models.captioners.search import beam_search
from pipeline.choice.candidates import propose
from pipeline.choice.library import Library, load_library
from pipeline.devices import Batching, choose_device
from pipeline.files import write_text
from pipeline.model_folder import read_model
from pipeline.outputs import Outcome
from pipeline.progress import progress
from pipeline.results import predictions_file
from pipeline.training.checkpoints import load_network
from pipeline.training.splits import Split

SEARCH_BATCH = 128  # videos. Their sentences end at different times, and the last few fill no batch


@dataclass(frozen=True)
class Author:
    """A trained network, and all else that it takes to turn features into a sentence."""

    network: Captioner
    vocabulary: Vocabulary
    library: Library | None = None  # with one it draws sentences and chooses, and without it searches

    def sentences(self, videos: Videos, encoded: Rows) -> list[list[int]]:
        network, spec, library = self.network, self.network.spec, self.library
        if library is None:
            return beam_search(network, encoded, spec.beam_size, spec.max_words, spec.length_penalty).tolist()
        candidates = propose(network, self.vocabulary, library, videos, encoded)
        return [own.sentences[own.best(library.share)] for own in candidates]

    @torch.no_grad()
    def captions(self, videos: Videos) -> list[dict[str, Any]]:
        """For each video its "caption", and whatever else the network notes of it."""
        encoded = self.network.encode(videos)
        notes = self.network.notes(encoded, self.vocabulary.words)
        return [
            {"caption": self.vocabulary.decode(words), **note}
            for words, note in zip(self.sentences(videos, encoded), notes, strict=True)
        ]

    def caption_split(self, split: Split, size: int) -> list[dict[str, Any]]:
        batches = progress(list(split.in_order(size)), "Predict", "batch")
        return [entry for indices in batches for entry in self.captions(split.videos(indices))]


def predict(
    model: Path,
    links: Mapping[str, Path],
    corpus: Corpus,
    stores: Mapping[str, Path],
    device_name: str,
    folder: Path,
) -> Outcome:
    """The model's captions, then those of each of its variants. `links` are the folders of its training."""
    card, device = read_model(model), choose_device(device_name)
    spec, library = card.spec, load_library(card.spec, model)
    batching = Batching(SEARCH_BATCH, "videos in the search")
    forms = {"": (spec.links()[-1].name, model)}
    forms |= {variant: (link, links[link]) for variant, link in spec.variants().items()}
    for variant, (link, weights) in forms.items():
        network, shape = load_network(spec, link, weights)
        network.to(device).variant = variant
        split = Split(corpus, "test", stores, shape.categories, device)
        written = batching.run(partial(Author(network, shape.vocabulary, library).caption_split, split))
        entries = [{"image_id": item.id, **entry} for item, entry in zip(split.items, written, strict=True)]
        lines = ",\n".join(json.dumps(entry, ensure_ascii=False) for entry in entries)
        write_text(folder / predictions_file(variant), f"[\n{lines}\n]\n")
    return Outcome(f"{len(split):,} test captions")

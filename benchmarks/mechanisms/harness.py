"""Training on generated features, with the pipeline's phases."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from tempfile import mkdtemp
from typing import Any

import numpy as np
import torch

from data.corpus import SPLITS, Corpus, Item
from models.captioners.batch import Caption, Videos
from models.captioners.interface import Captioner
from models.captioners.registry import CAPTIONERS
from pipeline.corpus.text import TRIPLES_FILE, VOCABULARY_FILE, write_corpus_triples, write_vocabulary
from pipeline.features.splits import Split
from pipeline.features.store import write_store
from pipeline.settings.general import General
from pipeline.trained.generation import generate_captions
from pipeline.trained.networks import load_network
from pipeline.training.inputs import TrainInputs
from pipeline.training.phases import run_phase

WIDTH = 32  # of the generated features
SMALL = {
    "width": 48,
    "embedding": 32,
    "attention_width": 32,
    "dropout": 0.1,
    "feature_dropout": 0.1,
    "learning_rate": 5e-3,
    "epochs": 4,
    "keep_last": True,
    "beam_size": 1,
    "max_words": 10,
}
ANIMALS = ("cat", "dog", "horse", "bird", "monkey", "rabbit", "tiger", "lion")


@dataclass(frozen=True)
class Example:
    caption: str
    inputs: Mapping[str, np.ndarray]  # each (sample, feature) or (sample, cell, feature)
    boxes: np.ndarray | None = None  # of the input "regions"
    truth: Sequence[int] = field(default_factory=list)  # the frames or regions that hold the answer


class Experiment:
    """A generated data set in stores, and the captioners that are trained on it."""

    def __init__(self, folder: Path, seed: int, splits: Sequence[Sequence[Example]]) -> None:
        self.folder, self.seed, self.test = folder, seed, splits[-1]
        examples = [(split, example) for split, part in zip(SPLITS, splits, strict=True) for example in part]
        items = tuple(
            Item(str(n), "", split, (example.caption,)) for n, (split, example) in enumerate(examples)
        )
        self.corpus = Corpus("table", folder, items)
        self.stores = {name: folder / name for name in self.test[0].inputs}
        for name, store in self.stores.items():
            rows = [self.row(example, name) for _, example in examples]
            write_store(store, [item.id for item in items], rows[0], {}, len(rows), rows)
        write_vocabulary(self.corpus, 1, folder)

    @staticmethod
    def row(example: Example, name: str) -> dict[str, np.ndarray]:
        values = example.inputs[name].astype(np.float32)
        row = {"features": values, "mask": np.ones(len(values), bool)}
        return row | ({"boxes": example.boxes} if name == "regions" and example.boxes is not None else {})

    def train(
        self, captioner: str, after_phase: Callable[[Path], None] = lambda _: None, **settings: Any
    ) -> Captioner:
        spec = CAPTIONERS[captioner](**{**SMALL, "seed": self.seed, **settings})
        triples, previous = self.folder / TRIPLES_FILE if spec.needs_triples else None, None
        if triples:
            write_corpus_triples(self.corpus, "rules", self.folder)
        for phase in spec.phases():
            data = (self.corpus, self.stores, self.folder / VOCABULARY_FILE, triples, previous)
            previous = Path(mkdtemp(prefix=f"{phase.name}-", dir=self.folder))
            run_phase(TrainInputs(captioner, spec, phase, General(device="cpu"), *data), previous)
            after_phase(previous)
        assert previous
        return load_network(spec, previous)[0]

    def videos(self, count: int | None = None, start: int = 0) -> Videos:
        """The test split's."""
        split = Split(self.corpus, "test", self.stores, (), torch.device("cpu"))
        return split.videos(np.arange(len(split))[start:][:count])

    def captions(self, network: Captioner, variant: str = "") -> list[Caption]:
        network.variant = variant
        return generate_captions(network, self.videos())

    def right(self, network: Captioner, variant: str = "") -> float:
        """The percentage of test captions that are right in every word."""
        pairs = zip(self.captions(network, variant), self.test, strict=True)
        return 100 * fmean(found.text == example.caption for found, example in pairs)


def drawn(example: Callable[[], Example], sizes: Sequence[int] = (600, 30, 200)) -> list[list[Example]]:
    return [[example() for _ in range(size)] for size in sizes]

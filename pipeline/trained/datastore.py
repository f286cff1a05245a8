"""The datastore for MBR decoding: training items' captions, with a vector to find each item by."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from data.tokens import tokenize
from models.captioners.batch import Videos
from models.captioners.layers import floored
from models.captioners.spec import EMBEDDINGS, Spec
from models.tensors import load_tensors, serialise
from pipeline.features.neighbours import nearest_neighbours
from pipeline.features.splits import BLOCK, Split
from pipeline.labels.rules import is_sentence
from pipeline.scoring.cider import CiderD
from pipeline.storage.files import write_bytes
from pipeline.trained.metadata import DATASTORE_FILE

MAX_ITEMS, MAX_CAPTIONS = 10_000, 150_000  # These limits keep a model small and quick to open.
CATEGORY_SHARE = 0.05  # The category makes up this share of two videos' similarity.
SENTENCE_SHARE = 1 / 3  # If a smaller share of the captions are sentences, phrases are their style.
SHARPNESS, RIDGE = 2.0, 1.0  # The regression's kernel is exp(SHARPNESS * (similarity - 1)).

Neighbours = tuple[list[list[str]], np.ndarray]  # tokenised captions, and the weight of each


def means_of(videos: Videos, streams: Sequence[str]) -> dict[str, Tensor]:
    """Return each stream's mean over samples and cells; NaN for a video that has none, as a silent one."""
    means = {}
    for name in streams:
        values, mask, _ = videos.inputs[name]
        samples = values.mean(2) if values.ndim == 4 else values
        means[name] = ((samples * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)).float().cpu()
    return means


def directions(means: dict[str, Tensor], category: Tensor, moments: dict[str, Tensor]) -> Tensor:
    """Vectors whose inner product is two videos' similarity: the streams' mean cosine, and the category."""
    parts = [
        functional.normalize(((means[name] - centre) / deviation).nan_to_num(0))
        for name, (centre, deviation) in sorted(moments.items())
    ]
    share = CATEGORY_SHARE if category.shape[1] else 0
    features = torch.cat(parts, 1) * ((1 - share) / len(parts)) ** 0.5
    return torch.cat([features, category.cpu() * share**0.5], 1)


@dataclass(frozen=True)
class Datastore:
    captions: list[list[list[str]]]  # The indices are item, caption and word.
    vectors: Tensor  # (item, feature): their `directions`
    moments: dict[str, Tensor]  # (2, feature) for each stream: its means' centre and deviation
    neighbour_weight: float = 0.0  # The neighbours' weight in the expected CIDEr-D. Samples have the rest.
    whole_sentences: bool = False  # Whether MBR prefers whole sentences.

    @cached_property
    def cider(self) -> CiderD:
        """A scorer with the n-gram frequencies of these captions."""
        return CiderD(self.captions)

    def neighbours(self, videos: Videos, count: int) -> Iterator[Neighbours | None]:
        """Yield the captions of each video's nearest items, with weights that estimate its own captions.

        The weights are those of kernel ridge regression. Unlike a vote's they may be negative, which takes
        out what the neighbours share with one another but not with the video.
        """
        if not count:
            yield from [None] * len(videos)
            return
        queries = directions(means_of(videos, list(self.moments)), videos.category, self.moments)
        found = nearest_neighbours(queries.numpy(), [self.vectors.numpy()], count)
        for similarity, nearest in zip(*map(torch.from_numpy, found), strict=True):
            near = self.vectors[nearest]
            kernel = torch.exp(SHARPNESS * (near @ near.T - 1)) + RIDGE * torch.eye(len(near))
            weights = torch.linalg.solve(kernel, torch.exp(SHARPNESS * (similarity - 1))).numpy()
            items = [self.captions[item] for item in nearest.tolist()]
            sizes = [len(captions) for captions in items]
            yield [caption for captions in items for caption in captions], np.repeat(weights / sizes, sizes)

    def save(self, folder: Path) -> None:
        text = "\n".join("\t".join(" ".join(caption) for caption in captions) for captions in self.captions)
        tensors = {
            "vectors": self.vectors.half(),
            "captions": torch.tensor(np.frombuffer(text.encode(), np.uint8)),
        }
        moments = {f"moments/{name}": values for name, values in self.moments.items()}
        notes: dict[str, Any] = {"share": self.neighbour_weight}
        notes |= {"sentences": True} if self.whole_sentences else {}
        write_bytes(folder / DATASTORE_FILE, serialise(tensors | moments, **notes))


def build_datastore(split: Split, spec: Spec) -> Datastore:
    """Build it from the training split, or from evenly spaced items of a large one."""
    captions = sum(len(item.captions) for item in split.items)
    kept = np.arange(0, len(split), int(np.ceil(max(len(split) / MAX_ITEMS, captions / MAX_CAPTIONS))))
    streams = [
        name for name, stream in spec.inputs().items() if stream.layer != "pixels" and name != EMBEDDINGS
    ]
    blocks = [
        means_of(split.videos(kept[start : start + BLOCK]), streams) for start in range(0, len(kept), BLOCK)
    ]
    means, moments = {name: torch.cat([block[name] for block in blocks]) for name in streams}, {}
    for name, values in means.items():
        deviation = (values - values.nanmean(0)).square().nanmean(0).sqrt()
        moments[name] = torch.stack([values.nanmean(0), floored(deviation)])
    vectors = directions(means, split.category[kept], moments).half().float()  # They are saved as float16.
    texts = [split.items[item].captions for item in kept]
    prefers = (
        spec.whole_sentences and fmean(is_sentence(item_texts[0]) for item_texts in texts) >= SENTENCE_SHARE
    )
    return Datastore(
        [list(map(tokenize, item_texts)) for item_texts in texts], vectors, moments, whole_sentences=prefers
    )


def load_datastore(spec: Spec, folder: Path) -> Datastore | None:
    """Return the model's datastore, or None if it does not decode by MBR."""
    if not spec.samples:
        return None
    tensors, notes = load_tensors(folder / DATASTORE_FILE)
    lines = tensors.pop("captions").numpy().tobytes().decode().split("\n")
    captions = [[caption.split() for caption in line.split("\t")] for line in lines]
    vectors = tensors.pop("vectors").float()
    moments = {name.removeprefix("moments/"): values for name, values in tensors.items()}
    return Datastore(captions, vectors, moments, notes["share"], notes.get("sentences", False))

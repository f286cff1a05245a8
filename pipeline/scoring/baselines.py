"""Two baselines that any captioner should beat: a constant caption, and the nearest neighbour's."""

import math
from collections import Counter
from collections.abc import Sequence
from statistics import mean
from typing import TypeVar

import numpy as np

from data.corpus import Item
from data.tokens import tokenize
from pipeline.features.neighbours import nearest_neighbours
from pipeline.features.store import Store
from pipeline.scoring.cider import CiderD

CANDIDATES = 100  # This many sentences are tried as the constant caption.
SAMPLE = 300  # This many training items are used to score the candidates and to centre the features.
READ_BLOCK = 64
QUERY_BLOCK = 4096  # This many test items share one pass over the training items' features.

T = TypeVar("T")


def _subsample(values: Sequence[T]) -> Sequence[T]:
    return values[:: math.ceil(len(values) / SAMPLE)]


def _cider(items: Sequence[Item]) -> CiderD:
    return CiderD([[tokenize(caption) for caption in item.captions] for item in items])


def constant_sentence(training: Sequence[Item]) -> str:
    """Return the common training caption that has the best CIDEr when it is used for every item."""
    counts = Counter(caption for item in training for caption in item.captions)
    words = Counter(word for caption in counts for word in tokenize(caption))

    def commonness(caption: str) -> tuple[int, float]:
        # Among captions that are equally frequent, those made of common words are the best guesses.
        return counts[caption], mean([words[word] for word in set(tokenize(caption))] or [0])

    candidates = sorted(counts, key=commonness, reverse=True)[:CANDIDATES]
    sample = _subsample(training)
    cider = _cider(sample)
    return max(
        candidates, key=lambda text: cider.score(range(len(sample)), [tokenize(text)] * len(sample)).sum()
    )


def _vectors(store: Store, ids: Sequence[str]) -> np.ndarray:
    """Return each item's features, averaged over its frames and grid cells."""
    vectors = []
    for start in range(0, len(ids), READ_BLOCK):
        rows = [store.rows[item_id] for item_id in ids[start : start + READ_BLOCK]]
        for features, mask in zip(store.read(rows), store.small["mask"][rows], strict=True):
            valid = features[mask].reshape(-1, features.shape[-1])
            vectors.append(valid.sum(axis=0, dtype=np.float32) / max(len(valid), 1))
    return np.stack(vectors)


def nearest_items(store: Store, known: Sequence[str], ids: Sequence[str]) -> list[int]:
    """Return the index in `known` of the item nearest to each of `ids`, by the cosine of centred features."""
    centre = _vectors(store, _subsample(known)).mean(axis=0)

    def directions(item_ids: Sequence[str]) -> np.ndarray:
        vectors = _vectors(store, item_ids) - centre
        return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)

    nearest: list[int] = []
    for first in range(0, len(ids), QUERY_BLOCK):
        queries = directions(ids[first : first + QUERY_BLOCK])
        blocks = (directions(known[start : start + READ_BLOCK]) for start in range(0, len(known), READ_BLOCK))
        nearest += nearest_neighbours(queries, blocks, 1)[1][:, 0].tolist()
    return nearest


def nearest_captions(training: Sequence[Item], store: Store, ids: Sequence[str]) -> dict[str, str]:
    """Return, for each id, the consensus caption of the nearest training item."""
    known = [item for item in training if item.id in store]
    nearest = [known[index] for index in nearest_items(store, [item.id for item in known], ids)]
    # The subsample is added only for CIDEr's document frequencies.
    items = list(dict.fromkeys([*nearest, *_subsample(known)]))
    consensus = {
        item.id: item.captions[agreement.argmax()]
        for item, agreement in zip(items, _cider(items).consensus(), strict=True)
    }
    return {item_id: consensus[item.id] for item_id, item in zip(ids, nearest, strict=True)}

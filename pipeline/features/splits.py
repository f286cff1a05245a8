"""A split's videos as tensors, read from the stores within a budget of memory."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from data.corpus import Corpus, Item
from models.captioners.batch import Features, Videos
from pipeline.corpus.left_out import LEFT_OUT_FILE
from pipeline.features.store import Store
from pipeline.runtime.errors import PipelineError

BLOCK = 64  # This many rows are read at a time when their order does not matter.


def as_features(
    values: np.ndarray, mask: np.ndarray, boxes: np.ndarray | None, device: torch.device
) -> Features:
    return Features(
        torch.from_numpy(values).to(device).float(),
        torch.from_numpy(mask).to(device),
        None if boxes is None else torch.from_numpy(boxes).to(device),
    )


def one_hot(categories: Sequence[str | None], known: Sequence[str]) -> Tensor:
    return torch.tensor([[float(category == name) for name in known] for category in categories])


class CachedRows:
    """Some rows of a store. The first `capacity` stay in memory, and the rest are read on demand."""

    def __init__(self, store: Store, ids: Sequence[str], capacity: int) -> None:
        self.store = store
        self.rows = np.array([store.rows[item_id] for item_id in ids])
        self.kept = np.empty((min(capacity, len(ids)), *store.features.shape[1:]), store.features.dtype)
        in_store_order = np.argsort(self.rows[: len(self.kept)])
        for start in range(0, len(self.kept), BLOCK):
            block = in_store_order[start : start + BLOCK]
            self.kept[block] = store.read(self.rows[block])

    def features(self, indices: np.ndarray, device: torch.device) -> Features:
        rows, at_hand = self.rows[indices], indices < len(self.kept)
        if at_hand.all():
            values = self.kept[indices]
        else:
            values = np.empty((len(indices), *self.kept.shape[1:]), self.kept.dtype)
            values[at_hand], values[~at_hand] = self.kept[indices[at_hand]], self.store.read(rows[~at_hand])
        small = self.store.small
        return as_features(
            values, small["mask"][rows], small["boxes"][rows] if "boxes" in small else None, device
        )


def items_with_features(corpus: Corpus, split: str, stores: Mapping[str, Store]) -> list[Item]:
    """Return the items of a split that are in every store. Outside `test`, they need a caption too."""
    wanted = [item for item in corpus.split(split) if item.captions or split == "test"]
    if items := [item for item in wanted if all(item.id in store for store in stores.values())]:
        return items
    emptiest = min(stores.values(), key=lambda store: sum(item.id in store for item in wanted))
    raise PipelineError(
        f"The {split} split is empty: none of its {len(wanted):,} items has features. "
        f"{emptiest.path.parent / LEFT_OUT_FILE} says why; fix those items."
    )


class Split:
    """One split's items, with their features."""

    def __init__(
        self,
        corpus: Corpus,
        name: str,
        stores: Mapping[str, Path],
        categories: Sequence[str],
        device: torch.device,
        cache_bytes: float = 0,
    ) -> None:
        opened = {stream: Store(folder) for stream, folder in stores.items()}
        self.items = items_with_features(corpus, name, opened)
        row_bytes = sum(store.features.nbytes / len(store) for store in opened.values())
        ids, capacity = [item.id for item in self.items], int(cache_bytes / row_bytes)
        self.inputs = {stream: CachedRows(store, ids, capacity) for stream, store in opened.items()}
        self.cached_bytes = sum(rows.kept.nbytes for rows in self.inputs.values())
        self.category = one_hot([item.category for item in self.items], categories)
        self.device = device

    def __len__(self) -> int:
        return len(self.items)

    def videos(self, indices: np.ndarray) -> Videos:
        inputs = {stream: rows.features(indices, self.device) for stream, rows in self.inputs.items()}
        return Videos(inputs, self.category[indices].to(self.device))

    def in_order(self, size: int = BLOCK) -> Iterator[np.ndarray]:
        return (np.arange(start, min(start + size, len(self))) for start in range(0, len(self), size))

    def moments(self, stream: str) -> tuple[Tensor, Tensor]:
        """Return each feature's mean and standard deviation, padding aside."""
        count, sums, squares = 0, torch.zeros(1).double(), torch.zeros(1).double()
        for indices in self.in_order():
            values, mask, _ = self.inputs[stream].features(indices, torch.device("cpu"))
            real = values[mask].flatten(0, -2)
            count, sums, squares = count + len(real), sums + real.sum(0), squares + real.square_().sum(0)
        mean = sums / max(count, 1)
        deviation = (squares / max(count, 1) - mean**2).clamp_min(0).sqrt()
        return mean.float(), deviation.float() if deviation.any() else torch.ones_like(deviation).float()

"""Embeddings at two bits a value, by which a million shots are scored roughly in little memory."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

PER_BYTE, LEVELS = 4, 4
STEP = 1.0  # With four levels, this step in standard deviations loses least of a normal distribution.
BLOCK = 1024  # This many rows fit in a CPU's cache.


def read_blocks(path: Path) -> Iterator[np.ndarray]:
    """Yield a .npy file's rows in blocks. The file is mapped for each, so that none stays in memory."""
    for first in range(0, len(np.load(path, mmap_mode="r")), BLOCK):
        yield np.array(np.load(path, mmap_mode="r")[first : first + BLOCK])


@dataclass(frozen=True)
class Codes:
    """An embedding is about `mean + deviation * scale * (level - 1.5)`."""

    levels: np.ndarray  # uint8 (shot, width / 4). The lowest two bits hold the first quarter of the values.
    scales: np.ndarray  # (shot)
    mean: np.ndarray  # (width)
    deviation: np.ndarray  # (width)

    @classmethod
    def of(cls, embeddings: Path) -> Self:
        count, width = np.load(embeddings, mmap_mode="r").shape
        mean = sum(block.sum(0, np.float64) for block in read_blocks(embeddings)) / count
        variance = sum(np.square(block - mean).sum(0) for block in read_blocks(embeddings)) / count
        mean, deviation = np.float32(mean), np.float32(np.sqrt(variance) + 1e-6)
        packed, scales = np.empty((count, width // PER_BYTE), np.uint8), np.empty(count, np.float32)
        for first, block in zip(range(0, count, BLOCK), read_blocks(embeddings), strict=True):
            values = (block - mean) / deviation
            steps = STEP * np.sqrt(np.square(values).mean(1, keepdims=True)) + 1e-6
            levels = np.floor(values / steps + LEVELS / 2).clip(0, LEVELS - 1)
            quarters = levels.reshape(len(block), PER_BYTE, -1)
            packed[first : first + BLOCK] = np.einsum("sqw,q->sw", quarters, LEVELS ** np.arange(PER_BYTE))
            # With this scale, a code's product with its own values is exact.
            products = ((levels - (LEVELS - 1) / 2) * values).sum(1)
            scales[first : first + BLOCK] = np.square(values).sum(1) / (products + 1e-6)
        return cls(packed, scales, np.asarray(mean), np.asarray(deviation))

    @classmethod
    def load(cls, path: Path) -> Self:
        with np.load(path) as arrays:
            return cls(**arrays)

    def save(self, path: Path) -> None:
        np.savez(path, **vars(self))

    def cosines(self, query: np.ndarray) -> np.ndarray:
        """Estimate each embedding's product with the query."""
        weights = (query * self.deviation).astype(np.float32)
        sums = np.zeros(len(self.levels), np.float32)
        for first in range(0, len(sums), BLOCK):
            block = self.levels[first : first + BLOCK]
            for quarter, quarter_weights in enumerate(weights.reshape(PER_BYTE, -1)):
                levels = (block >> 2 * quarter & LEVELS - 1).astype(np.float32)
                # Not by `@`: the threads of BLAS go on spinning, and slow the next query's text tower.
                sums[first : first + BLOCK] += np.einsum("sw,w->s", levels, quarter_weights)
        return self.scales * (sums - (LEVELS - 1) / 2 * weights.sum()) + (query * self.mean).sum()

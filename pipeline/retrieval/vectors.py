"""The vectors of an index, and how they rank its shots for a query.

Every shot is scored by its embedding. The best are then scored by their frames, each weighted by how well it
matches. For words, a vector's hubness is subtracted in both steps. The constants were tuned on training clips
of MSR-VTT.
"""

from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np

from pipeline.grounding.embeddings import pooled, unit

CANDIDATES = 100  # This many of the best shots are ranked again by their frames.
TEMPERATURE = 0.02  # The temperature of the softmax over a shot's frames.
NEIGHBOURS, HUB_WEIGHT = 16, 0.75


def hubness(vectors: np.ndarray, bank: np.ndarray) -> np.ndarray:
    """Return each vector's mean cosine with its nearest bank queries (nearest-neighbour normalisation)."""
    return np.sort(vectors @ bank.T)[:, -NEIGHBOURS:].mean(1)


def best_rows(scores: np.ndarray, top: int) -> np.ndarray:
    """Return the rows of the highest scores, best first. Of equal ones the earlier wins."""
    least = np.partition(scores, -min(top, len(scores)))[-min(top, len(scores))]
    rows = np.flatnonzero(scores >= least)
    return rows[np.argsort(-scores[rows], kind="stable")][:top]


@dataclass(frozen=True)
class Vectors:
    """Each is a .npy file of that name, which is mapped and never read whole into memory."""

    shots: np.ndarray  # (shot, width)
    shot_hubness: np.ndarray
    frames: np.ndarray  # (frame, width) in float16, shot after shot
    frame_hubness: np.ndarray
    offsets: np.ndarray  # (shot + 1): where each shot's frames start

    @classmethod
    def files(cls) -> list[str]:
        return [f"{field.name}.npy" for field in fields(cls)]

    @classmethod
    def load(cls, folder: Path) -> "Vectors":
        return cls(*(np.asarray(np.load(folder / name, mmap_mode="r")) for name in cls.files()))

    def rank(
        self, query: np.ndarray, top: int, hub_weight: float = HUB_WEIGHT
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the best rows, and their scores."""
        # Not by `@`: the threads of BLAS go on spinning, and halve the speed of the next query's text tower.
        cosines = np.einsum("sw,w->s", self.shots, query)
        rows = best_rows(cosines - hub_weight * self.shot_hubness, max(top, CANDIDATES))
        scores = np.empty(len(rows))
        for place, row in enumerate(rows):
            frame_range = slice(*self.offsets[row : row + 2])
            matches = (
                self.frames[frame_range].astype(np.float32) @ query
                - hub_weight * self.frame_hubness[frame_range]
            )
            weights = np.exp((matches - matches.max()) / TEMPERATURE)
            scores[place] = weights @ matches / weights.sum()
        best = best_rows(scores, top)
        return rows[best], scores[best]


class VectorWriter:
    """Writes the files of `Vectors` a block of shots at a time."""

    def __init__(self, folder: Path, counts: np.ndarray, bank: np.ndarray) -> None:
        """`counts` are the numbers of frames of all the shots to come."""
        self.bank, self.paths = bank, [folder / name for name in Vectors.files()]
        np.save(self.paths.pop(), np.r_[0, counts.cumsum()])
        shots, frames, width = len(counts), int(counts.sum()), bank.shape[1]
        self.kinds = [
            ((shots, width), "<f4"),
            ((shots,), "<f4"),
            ((frames, width), "<f2"),
            ((frames,), "<f4"),
        ]
        for path, (shape, kind) in zip(self.paths, self.kinds, strict=True):
            with path.open("wb") as file:
                np.lib.format.write_array_header_1_0(
                    file, {"descr": kind, "fortran_order": False, "shape": shape}
                )

    def add(self, features: np.ndarray, mask: np.ndarray) -> np.ndarray:
        """Take (shot, frame, width) with its padding, and return the shots' embeddings."""
        shots, frames = pooled(features), unit(features[mask])
        arrays = (shots, hubness(shots, self.bank), frames, hubness(frames, self.bank))
        for path, (_, kind), values in zip(self.paths, self.kinds, arrays, strict=True):
            with path.open("ab") as file:
                file.write(values.astype(kind).data)
        return shots

"""The vectors of a folder's shots, and how they score a query.

Every shot is scored roughly by its embedding. The best are then scored by their frames, each weighted by how
well it matches. For words, a vector's hubness is subtracted in both steps. The constants were tuned on
MSR-VTT.
"""

import os
import weakref
from pathlib import Path

import numpy as np

from pipeline.grounding.embeddings import pooled, unit
from pipeline.retrieval.codes import Codes

EMBEDDINGS_FILE = "shots.npy"  # (shot, width)
FRAMES_FILE = "frames.npy"  # (frame, width) in float16, shot after shot
OFFSETS_FILE = "offsets.npy"  # (shot + 1): where each shot's frames start
SHOT_HUBNESS_FILE, FRAME_HUBNESS_FILE = "shot_hubness.npy", "frame_hubness.npy"
CODES_FILE = "codes.npz"

TEMPERATURE = 0.02  # The temperature of the softmax over a shot's frames.
NEIGHBOURS, HUB_WEIGHT = 16, 0.75


def hubness(vectors: np.ndarray, bank: np.ndarray) -> np.ndarray:
    """Return each vector's mean cosine with its nearest bank queries (nearest-neighbour normalisation)."""
    return np.sort(vectors @ bank.T)[:, -NEIGHBOURS:].mean(1)


def best_rows(scores: np.ndarray, top: int) -> np.ndarray:
    """Return the rows of the highest scores, best first. Of equal ones the earlier wins."""
    if not len(scores):
        return np.zeros(0, int)
    least = np.partition(scores, -min(top, len(scores)))[-min(top, len(scores))]
    rows = np.flatnonzero(scores >= least)
    return rows[np.argsort(-scores[rows], kind="stable")][:top]


class Vectors:
    """Only the codes are in memory. Frames are read as they are needed."""

    def __init__(self, folder: Path) -> None:
        has_codes = (folder / CODES_FILE).exists()
        self.codes = Codes.load(folder / CODES_FILE) if has_codes else Codes.of(folder / EMBEDDINGS_FILE)
        self.offsets, self.shot_hubness, self.frame_hubness = (
            np.load(folder / name) for name in (OFFSETS_FILE, SHOT_HUBNESS_FILE, FRAME_HUBNESS_FILE)
        )
        # The file is not mapped, since every page that was read would then count as this process's memory.
        self._header_bytes = np.load(folder / FRAMES_FILE, mmap_mode="r").offset
        self._frames = os.open(folder / FRAMES_FILE, os.O_RDONLY)
        weakref.finalize(self, os.close, self._frames)

    @staticmethod
    def files(folder: Path) -> list[str]:
        """Return the names of the files that are read."""
        rough = CODES_FILE if (folder / CODES_FILE).exists() else EMBEDDINGS_FILE
        return [rough, FRAMES_FILE, OFFSETS_FILE, SHOT_HUBNESS_FILE, FRAME_HUBNESS_FILE]

    def frames(self, row: int) -> np.ndarray:
        (first, stop), width = self.offsets[row : row + 2], len(self.codes.mean)
        content = os.pread(self._frames, (stop - first) * width * 2, self._header_bytes + first * width * 2)
        return np.frombuffer(content, "<f2").reshape(-1, width).astype(np.float32)

    def rough_scores(self, query: np.ndarray, hub_weight: float) -> np.ndarray:
        return self.codes.cosines(query) - hub_weight * self.shot_hubness

    def score(self, row: int, query: np.ndarray, hub_weight: float) -> float:
        hubness = self.frame_hubness[slice(*self.offsets[row : row + 2])]
        matches = self.frames(row) @ query - hub_weight * hubness
        weights = np.exp((matches - matches.max()) / TEMPERATURE)
        return float(weights @ matches / weights.sum())


class VectorWriter:
    """Writes the files of `Vectors` a block of shots at a time."""

    def __init__(self, folder: Path, counts: np.ndarray, bank: np.ndarray) -> None:
        """`counts` are the numbers of frames of all the shots to come."""
        self.folder, self.bank = folder, bank
        names = (EMBEDDINGS_FILE, SHOT_HUBNESS_FILE, FRAMES_FILE, FRAME_HUBNESS_FILE)
        self.paths = [folder / name for name in names]
        np.save(folder / OFFSETS_FILE, np.r_[0, counts.cumsum()])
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

    def add(self, features: np.ndarray, mask: np.ndarray) -> None:
        """Take (shot, frame, width) with its padding."""
        shots, frames = pooled(features), unit(features[mask])
        arrays = (shots, hubness(shots, self.bank), frames, hubness(frames, self.bank))
        for path, (_, kind), values in zip(self.paths, self.kinds, arrays, strict=True):
            with path.open("ab") as file:
                file.write(values.astype(kind).data)

    def finish(self) -> None:
        Codes.of(self.folder / EMBEDDINGS_FILE).save(self.folder / CODES_FILE)

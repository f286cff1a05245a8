"""Finds the shots that are copies of another, at any size, quality or trim.

Frames of signatures that share a part of their perceptual hash propose pairs of shots, so no shot is compared
with all others. Each pair is then judged by its whole signatures.
"""

import os
import sqlite3
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.shots.signatures import SIGNATURE_SIDE, are_copies, frames_of

SIGNATURES_FILE, SIGNATURE_INDEX_FILE = "signatures.bin", "signatures.npz"

FREQUENCIES = 8  # A hash has a bit for each of the lowest 8 by 8 frequencies of a frame.
BANDS, BAND_BITS = 4, 16
MAX_DISTANCE = 14  # Hashes that differ in more bits propose no pair.
NEIGHBOURS = 6  # A frame is paired with this many of those that share a band with it, the most alike first.
MAX_COMPARISONS = 8  # A shot is compared with those that it shares most frames with.
BYTE_RATE_POWER = 0.1  # Twice the bytes count for as much as 7% more pixels or time.

_STEPS = np.arange(SIGNATURE_SIDE)
_COSINES = np.cos(np.pi * np.outer(np.arange(FREQUENCIES), _STEPS + 0.5) / SIGNATURE_SIDE).astype(np.float32)
_BITS_IN_BYTE = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1).sum(1)


@dataclass(frozen=True, slots=True)
class Candidate:
    row: int
    file: int  # Parts of one file are never copies, since a still picture may go on with other sound.
    pixels: int
    seconds: float
    byte_rate: int

    @property
    def merit(self) -> float:
        return self.pixels * (self.seconds or 1) * self.byte_rate**BYTE_RATE_POWER


def _hashes(frames: np.ndarray) -> np.ndarray:
    """Return the distinct 64-bit hashes of a signature's frames."""
    spectra = _COSINES @ frames.reshape(-1, SIGNATURE_SIDE, SIGNATURE_SIDE).astype(np.float32) @ _COSINES.T
    return np.unique(np.packbits(spectra.reshape(len(frames), -1) > 0, axis=1).view(np.uint64))


def _likely_pairs(hashes: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """Return a pair of owners each time that two have nearly the same hash, as (pair, 2)."""
    pairs = [np.zeros((0, 2), int)]
    for band in range(BANDS):
        # Sorting by a rotated hash puts together the frames that share this band, and then the next ones.
        shift = np.uint64(band * BAND_BITS)
        rotated = hashes << shift | hashes >> (np.uint64(64) - shift) % np.uint64(64)
        order = np.argsort(rotated, kind="stable")
        ordered, ordered_owners = hashes[order], owners[order]
        for step in range(1, NEIGHBOURS + 1):
            distances = _BITS_IN_BYTE[(ordered[:-step] ^ ordered[step:]).view(np.uint8)].reshape(-1, 8).sum(1)
            near = np.flatnonzero(distances <= MAX_DISTANCE)
            pairs.append(np.sort(np.stack([ordered_owners[near], ordered_owners[near + step]], 1)))
    return np.concatenate(pairs)


def find_duplicates(
    candidates: Sequence[Candidate], signature: Callable[[int], np.ndarray]
) -> dict[int, int]:
    """Return the row of the best copy for the row of each other one. `signature` reads a row's frames."""
    ranked = sorted(candidates, key=lambda candidate: -candidate.merit)
    hashes = [_hashes(signature(candidate.row)) for candidate in ranked]
    if not hashes:
        return {}
    owners = np.repeat(np.arange(len(ranked)), [*map(len, hashes)])
    best: dict[int, int] = {}
    for worse, others in _by_second(_likely_pairs(np.concatenate(hashes), owners)):
        frames = signature(ranked[worse].row)
        # A copy of a copy counts only if it is one of the best too, so that no chain of likenesses forms.
        for better in sorted({best.get(other, other) for other in others[:MAX_COMPARISONS]}):
            if ranked[better].file != ranked[worse].file and are_copies(
                signature(ranked[better].row), frames
            ):
                best[worse] = better
                break
    return {ranked[worse].row: ranked[better].row for worse, better in best.items()}


def _by_second(pairs: np.ndarray) -> Iterable[tuple[int, list[int]]]:
    """Group the first of each pair by the second, in ascending order. The most frequent come first."""
    distinct, counts = np.unique(pairs[pairs[:, 0] != pairs[:, 1]], axis=0, return_counts=True)
    groups: dict[int, list[int]] = {}
    for first, second in distinct[np.lexsort((-counts, distinct[:, 1]))].tolist():
        groups.setdefault(second, []).append(first)
    return groups.items()


def write_signatures(shots: Sequence[Mapping[str, Any]], blobs: Path, folder: Path) -> None:
    """Copy the shots' signatures into a layer of pictures. In `blobs`, each follows its thumbnail."""
    with blobs.open("rb") as source, (folder / SIGNATURES_FILE).open("wb") as target:
        for shot in shots:
            target.write(os.pread(source.fileno(), shot["signature"], shot["offset"] + shot["thumbnail"]))
    offsets = np.cumsum([0, *(shot["signature"] for shot in shots)])
    np.savez(folder / SIGNATURE_INDEX_FILE, offsets=offsets, byte_rates=[shot["byte_rate"] for shot in shots])


def duplicates_in(database: sqlite3.Connection, layers: Mapping[int, Path]) -> dict[int, int]:
    """Find the duplicates among a database's shots. `layers` has each folder's pictures by its position."""
    with ExitStack() as stack:
        stored = {
            number: (
                stack.enter_context((layer / SIGNATURES_FILE).open("rb")),
                dict(np.load(layer / SIGNATURE_INDEX_FILE)),
            )
            for number, layer in layers.items()
            if (layer / SIGNATURES_FILE).exists()
        }
        query = (
            'SELECT row, folder, picture, path, width * height, "end" - start FROM shots WHERE width NOTNULL'
        )
        candidates, places, files = [], {}, dict[str, int]()
        for row, folder, picture, path, pixels, seconds in database.execute(query):
            if folder in stored:
                byte_rate = int(stored[folder][1]["byte_rates"][picture])
                candidates.append(
                    Candidate(row, files.setdefault(path, len(files)), pixels, seconds, byte_rate)
                )
                places[row] = folder, picture

        def signature(row: int) -> np.ndarray:
            folder, picture = places[row]
            file, index = stored[folder]
            start, end = index["offsets"][picture : picture + 2]
            return frames_of(os.pread(file.fileno(), end - start, start))

        return find_duplicates(candidates, signature)

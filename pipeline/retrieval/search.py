"""Exact search of an index, by the cosine of a query with each shot."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from pipeline.retrieval.published import TABLE_FILE, check_whole, find_index
from pipeline.retrieval.text_encoder import NETWORK_FILE, TOKENIZER_FILE, TextEncoder
from pipeline.runtime.errors import PipelineError

VECTORS_FILE, HUBNESS_FILE = "vectors.npy", "hubness.npy"  # a row for each of the table's
NEIGHBOURS, HUB_WEIGHT = 16, 0.75


def hubness(embeddings: np.ndarray, bank: np.ndarray) -> np.ndarray:
    """Each shot's mean cosine with the nearest queries of the bank, as in nearest-neighbour normalisation."""
    return np.sort(embeddings @ bank.T)[:, -NEIGHBOURS:].mean(1)


@dataclass(frozen=True)
class Hit:
    file: str  # as in the table: relative to the index's root, unless it lies elsewhere
    start: float
    end: float
    score: float
    caption: str | None


class Index:
    def __init__(self, work_dir: Path) -> None:
        self.work_dir = work_dir
        folder, record = find_index(work_dir)
        self.details, self.root = record.details, Path(record.details["root"])
        check_whole(folder, (TABLE_FILE, VECTORS_FILE, HUBNESS_FILE), work_dir)
        with (folder / TABLE_FILE).open("rb") as file:
            self.table = pq.ParquetFile(file).read(["file", "start", "end", "caption"])
        self.vectors = np.load(folder / VECTORS_FILE, mmap_mode="r")
        self.hubness = np.load(folder / HUBNESS_FILE)

    @cached_property
    def text_encoder(self) -> TextEncoder:
        folder = self.work_dir / self.details["text_encoder"]
        check_whole(folder, (NETWORK_FILE, TOKENIZER_FILE), self.work_dir)
        return TextEncoder(folder)

    def search(self, query: str | Path, top: int = 10) -> list[Hit]:
        """The best shots for some words or, given a Path, for an example image or clip."""
        if isinstance(query, Path):
            from pipeline.retrieval.examples import embed_example  # it imports torch

            check_whole(weights := self.work_dir / self.details["weights"], (), self.work_dir)
            return self._best(self.vectors @ embed_example(query, weights), top)
        if not any(map(str.isalnum, query)):
            raise PipelineError(f"The query {query!r} has no words. Describe the shot, or name an image.")
        text = query.encode(errors="replace").decode()  # a shell may pass on bytes that are not UTF-8
        return self._best(self.vectors @ self.text_encoder(text) - HUB_WEIGHT * self.hubness, top)

    def _best(self, scores: np.ndarray, top: int) -> list[Hit]:
        rows = best_rows(scores, top)
        return [
            Hit(**self.table.slice(row, 1).to_pylist()[0], score=round(float(scores[row]), 4)) for row in rows
        ]


def best_rows(scores: np.ndarray, top: int) -> np.ndarray:
    """The rows of the highest scores, best first. Of equal ones the earlier wins."""
    least = np.partition(scores, -min(top, len(scores)))[-min(top, len(scores))]
    rows = np.flatnonzero(scores >= least)
    return rows[np.argsort(-scores[rows], kind="stable")][:top]


def open_index(work_dir: Path | str = "work") -> Index:
    """Open the index that `reelcap index` left in a work folder. Keep it for many searches."""
    return Index(Path(work_dir).expanduser())

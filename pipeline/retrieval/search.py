"""Searches an index by words or by an example."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from data.names import real_name
from pipeline.grounding.text_encoder import NETWORK_FILE, TOKENIZER_FILE, TextEncoder
from pipeline.retrieval.published import TABLE_FILE, check_whole, find_index
from pipeline.retrieval.vectors import Vectors
from pipeline.runtime.errors import PipelineError


@dataclass(frozen=True)
class Hit:
    file: str  # The path is relative to the index's root, or absolute for a file outside it.
    start: float
    end: float
    score: float
    caption: str | None


class Index:
    def __init__(self, work_dir: Path) -> None:
        self.work_dir = work_dir
        folder, record = find_index(work_dir)
        self.details, self.root = record.details, Path(record.details["root"])
        check_whole(folder, [TABLE_FILE, *Vectors.files()], work_dir)
        with (folder / TABLE_FILE).open("rb") as file:
            self.table = pq.ParquetFile(file).read(["file", "start", "end", "caption"])
        self.vectors = Vectors.load(folder)

    @cached_property
    def text_encoder(self) -> TextEncoder:
        folder = self.work_dir / self.details["text_encoder"]
        check_whole(folder, (NETWORK_FILE, TOKENIZER_FILE), self.work_dir)
        return TextEncoder(folder)

    def search(self, query: str | Path, top: int = 10) -> list[Hit]:
        """Return the best shots for some words or, given a Path, for an example image or clip."""
        if top < 1:
            raise PipelineError(f"top must be 1 or more, not {top}.")
        if isinstance(query, Path):
            from pipeline.retrieval.examples import embed_example  # It imports torch.

            check_whole(weights := self.work_dir / self.details["weights"], (), self.work_dir)
            example = embed_example(query, weights, self.details["precision"])
            return self._hits(*self.vectors.rank(example, top, hub_weight=0))
        if not any(map(str.isalnum, query)):
            raise PipelineError(f"The query {query!r} has no words. Describe the shot, or name an image.")
        text = query.encode(errors="replace").decode()  # A shell may pass bytes that are not UTF-8.
        return self._hits(*self.vectors.rank(self.text_encoder(text), top))

    def _hits(self, rows: np.ndarray, scores: np.ndarray) -> list[Hit]:
        shots = (self.table.slice(row, 1).to_pylist()[0] for row in rows)
        return [
            Hit(real_name(shot["file"]), shot["start"], shot["end"], round(score, 4), shot["caption"])
            for shot, score in zip(shots, scores.tolist(), strict=True)
        ]


def open_index(work_dir: Path | str = "work") -> Index:
    """Open the index that `reelcap index` left in a work folder. Keep it for many searches."""
    return Index(Path(work_dir).expanduser())

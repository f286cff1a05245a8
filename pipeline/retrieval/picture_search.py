"""Scores the shots of all folders by their pictures."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path

import numpy as np

from pipeline.grounding.embeddings import pooled
from pipeline.grounding.text_encoder import TextEncoder
from pipeline.retrieval.database import NO_PICTURE
from pipeline.retrieval.opened import OpenedIndex
from pipeline.retrieval.published import check_whole
from pipeline.retrieval.vectors import HUB_WEIGHT, Vectors
from pipeline.runtime.errors import PipelineError

# A longer query scores higher, whether or not it fits. These were fitted to SigLIP 2 on sets of MSR-VTT clips
# with and without a clip that a query describes.
GOOD_SCORE, GOOD_SCORE_PER_ROOT_OF_TERMS, MAX_TERMS = 0.01, 0.011, 12
GOOD_EXAMPLE_SCORE = 0.7  # Pictures of unrelated scenes seldom have a higher cosine.


def least_good_score(term_count: int) -> float:
    """Return the score from which a picture is likely to show what a query of this length describes."""
    return GOOD_SCORE + GOOD_SCORE_PER_ROOT_OF_TERMS * math.sqrt(min(term_count, MAX_TERMS))


@dataclass(frozen=True)
class PictureScores:
    rough: np.ndarray  # It has each shot's score by its code, and -inf for a row with no picture.
    exact: Callable[[int], float]  # It scores one row by its frames.


@lru_cache(maxsize=2)  # A server opens the index again whenever it is published, and this is slow to load.
def _text_encoder(work_dir: Path, output: str) -> TextEncoder:
    check_whole(work_dir / output, None, work_dir)
    return TextEncoder(work_dir / output)


class Pictures:
    """Each folder has its own vectors, and its own towers if it was indexed with other weights."""

    def __init__(self, index: OpenedIndex) -> None:
        self.work_dir, self.layers = index.work_dir, index.picture_layers()
        self.folders, self.rows = (index.database.numbers(name, "shots") for name in ("folder", "picture"))
        self.vectors = {}
        for number, (folder, _) in self.layers.items():
            check_whole(folder, Vectors.files(folder), self.work_dir, index.folders[number].dataset)
            self.vectors[number] = Vectors(folder)

    def by_words(self, text: str) -> PictureScores:
        embed = cache(lambda output: _text_encoder(self.work_dir, output)(text))
        return self._scores(
            [embed(details["text_encoder"]) for _, details in self.layers.values()], HUB_WEIGHT
        )

    def by_shot(self, row: int) -> PictureScores:
        if self.rows[row] == NO_PICTURE:
            raise PipelineError("This is sound alone, so no picture is like it. Search for its words.")
        embedding = pooled(self.vectors[int(self.folders[row])].frames(self.rows[row]))
        return self._scores([embedding] * len(self.layers), 0)

    def by_example(self, file: Path) -> PictureScores:
        from pipeline.retrieval.examples import embed_example  # It imports torch.

        @cache
        def embed(output: str, precision: str) -> np.ndarray:
            check_whole(self.work_dir / output, (), self.work_dir)
            return embed_example(file, self.work_dir / output, precision)

        return self._scores(
            [embed(details["weights"], details["precision"]) for _, details in self.layers.values()], 0
        )

    def _scores(self, queries: Sequence[np.ndarray], hub_weight: float) -> PictureScores:
        """`queries` has the query's vector for each folder that has pictures."""
        by_folder = dict(zip(self.layers, queries, strict=True))
        rough = np.full(len(self.rows), -np.inf, np.float32)
        for number, query in by_folder.items():
            is_wanted = (self.folders == number) & (self.rows != NO_PICTURE)
            rough[is_wanted] = self.vectors[number].rough_scores(query, hub_weight)[self.rows[is_wanted]]

        def exact(row: int) -> float:
            number = int(self.folders[row])
            return self.vectors[number].score(self.rows[row], by_folder[number], hub_weight)

        return PictureScores(rough, exact)

"""Minimum Bayes risk (MBR) decoding: of many sampled captions, take the one with the best expected CIDEr-D.

A new video has no references, so two kinds of pseudo-reference stand in for them: the other samples, and
the captions of the nearest training items. The weight of each kind is fitted on the validation split.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from data.tokens import tokenize
from models.captioners.batch import Caption
from models.captioners.loops import has_loop
from pipeline.labels.rules import is_sentence
from pipeline.scoring.cider import CiderD
from pipeline.trained.datastore import Neighbours

TEMPERATURES = (0.4, 0.9)  # The low ones give sound sentences, and the high ones bring rarer words.
DEFAULT_WEIGHT = 0.5  # The neighbours' weight if there is no validation split to fit it on.
TOP_CANDIDATES = 30  # The neighbours' weight is fitted on this many of each video's best candidates.


@dataclass(frozen=True)
class Candidates:
    """One video's distinct captions."""

    captions: list[Caption]
    tokens: list[list[str]]
    by_samples: np.ndarray  # The CIDEr-D that each may expect, with the samples as references.
    by_neighbours: np.ndarray

    def expected(self, neighbour_weight: float) -> np.ndarray:
        return (1 - neighbour_weight) * self.by_samples + neighbour_weight * self.by_neighbours

    def ranked(self, neighbour_weight: float, whole_sentences: bool = False) -> list[tuple[Caption, float]]:
        """Return the captions with their expected scores, best first.

        Those that loop are left out and, if asked, those that are not sentences, unless none would be left.
        """
        expected = self.expected(neighbour_weight)
        order = np.argsort(-expected, kind="stable").tolist()
        order = [index for index in order if not has_loop(self.tokens[index])] or order[:1]
        if whole_sentences:
            order = [index for index in order if is_sentence(self.captions[index].text)] or order
        return [(self.captions[index], float(expected[index])) for index in order]


def rank_candidates(captions: Sequence[Caption], cider: CiderD, neighbours: Neighbours | None) -> Candidates:
    counts, first = (
        Counter(caption.text for caption in captions),
        {caption.text: caption for caption in reversed(captions)},
    )
    tokens = [tokenize(text) for text in counts]
    by_samples = cider.expected(tokens, tokens, np.array(list(counts.values())) / len(captions))
    by_neighbours = cider.expected(tokens, *neighbours) if neighbours else by_samples
    return Candidates([first[text] for text in counts], tokens, by_samples, by_neighbours)


def fit_neighbour_weight(candidates: Sequence[Candidates], scores: Sequence[np.ndarray]) -> float:
    """Fit the mixture of the two estimates that best predicts the candidates' true scores, by least squares.

    That uses far more of each video than the score of its winner does, so it needs far fewer videos.
    """
    estimates, truths = [], []
    for video, true in zip(candidates, scores, strict=True):
        best = np.argsort(-video.expected(0.5))[:TOP_CANDIDATES]
        pairs = np.stack([video.by_samples[best], video.by_neighbours[best]], 1)
        estimates.append(pairs - pairs.mean(0))
        truths.append(true[best])
    weights = np.linalg.lstsq(np.concatenate(estimates), np.concatenate(truths), rcond=None)[0].clip(0)
    return float(weights[1] / weights.sum()) if weights.any() else DEFAULT_WEIGHT

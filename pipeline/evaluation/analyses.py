"""The papers' analyses of what a captioner writes and picks, which a score alone does not show."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import fmean

import numpy as np

from data.corpus import Corpus
from data.tokens import tokenize
from models.captioners.spec import Spec
from pipeline.labels.words import is_content_word
from pipeline.trained.metadata import predictions_file

# Words are grouped into frequency bands by their share of all training words. Each value is an upper bound.
BANDS = {"under 0.01%": 1e-4, "0.01 to 0.1%": 1e-3, "0.1 to 1%": 1e-2, "over 1%": np.inf}
RARE_BANDS = 2

Picks = Sequence[Sequence[int]]  # There is one sequence of picked frame numbers for each video.


@dataclass(frozen=True)
class WordAnalysis:
    """Compares captions, by item id, with the words of a corpus's test references."""

    corpus: Corpus

    @cached_property
    def references(self) -> dict[str, Counter[str]]:
        """Return, for each item and word, the number of references that contain the word."""
        return {
            item.id: Counter(word for caption in item.captions for word in set(tokenize(caption)))
            for item in self.corpus.split("test")
        }

    @cached_property
    def bands(self) -> dict[str, int]:
        training = (caption for item in self.corpus.split("train") for caption in item.captions)
        counts = Counter(word for caption in training for word in tokenize(caption))
        shares = np.array(list(counts.values())) / max(1, counts.total())
        return dict(zip(counts, np.searchsorted(list(BANDS.values()), shares).tolist(), strict=True))

    def recall(self, captions: Mapping[str, str]) -> np.ndarray:
        """Return an (item, band, 2) array: how many reference words the caption has, and how many there are.

        Words that do not occur in the training captions are not counted.
        """
        counts = np.zeros((len(captions), len(BANDS), 2))
        for row, (item_id, caption) in zip(counts, captions.items(), strict=True):
            written = set(tokenize(caption))
            for word, uses in self.references[item_id].items():
                if word in self.bands:
                    row[self.bands[word]] += uses * (word in written), uses
        return counts

    def errors(self, captions: Mapping[str, str]) -> dict[bool, float]:
        """Return the share of words that are in no reference, for content words (True) and for the rest."""
        written = [(word, item_id) for item_id, caption in captions.items() for word in tokenize(caption)]
        return mean_by_kind([(word, word not in self.references[item_id]) for word, item_id in written])


def mean_by_kind(values: Sequence[tuple[str, float]]) -> dict[bool, float]:
    """Return the mean value of (word, value) pairs, for content words (True) and for the rest (False)."""
    groups = {
        kind: [value for word, value in values if is_content_word(word) == kind] for kind in (True, False)
    }
    return {kind: fmean(group) for kind, group in groups.items() if group}


def read_picks(predictions: Path, variant: str = "") -> Picks:
    """Return the frames that a captioner picked, or an empty list if it does not pick frames."""
    entries = json.loads((predictions / predictions_file(variant)).read_bytes())
    return [entry["picks"] for entry in entries if "picks" in entry]


def unevenness(picks: Picks) -> float:
    """Return the mean distance, in frames, between the picks and evenly spaced picks with the same ends."""
    return fmean(
        abs(frames - np.linspace(frames[0], frames[-1], len(frames))).mean()
        for frames in map(np.array, picks)
    )


def within_limits(picks: Picks, spec: Spec) -> float:
    """Return the share of videos whose number of picks is within the captioner's limits, if it has any."""
    min_picks, max_picks = getattr(spec, "min_picks", 0), getattr(spec, "max_picks", np.inf)
    return fmean(min_picks <= len(frames) <= max_picks for frames in picks)

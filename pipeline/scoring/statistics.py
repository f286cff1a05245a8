"""Per-item sufficient statistics, whose sums give a set's scores, so that any resample can be scored.

BLEU and METEOR are not means of their items' scores: they pool counts first.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from pipeline.storage.files import read_json, write_json

BLEU_ORDERS = 4
TINY, SMALL = 1e-15, 1e-9  # pycocoevalcap smooths BLEU with the same constants.

# These are METEOR 1.5's English parameters (Denkowski and Lavie, 2014) and the weights of its match types.
ALPHA, BETA, GAMMA, DELTA = 0.85, 0.2, 0.6, 0.75
MATCH_WEIGHTS = np.array([1.0, 0.6, 0.8, 0.6])


@dataclass(frozen=True)
class Statistics:
    """The counts of a set of items. Each key is a hash of an item's id, references and tokeniser.

    `counts` has an (item, count) array for "BLEU", for "METEOR" and for each metric that is a mean.
    """

    keys: tuple[str, ...]
    counts: Mapping[str, np.ndarray]

    def take(self, keys: Sequence[str]) -> "Statistics":
        row_of = {key: row for row, key in enumerate(self.keys)}
        rows = [row_of[key] for key in keys]
        return Statistics(tuple(keys), {name: counts[rows] for name, counts in self.counts.items()})


def pooled(runs: Sequence[Statistics]) -> Statistics:
    """Return every item of several runs, with its counts averaged over the runs that have it."""
    row_of = {key: row for row, key in enumerate(dict.fromkeys(key for run in runs for key in run.keys))}
    rows = np.array([row_of[key] for run in runs for key in run.keys])
    counts = {}
    for name in (name for name in runs[0].counts if all(name in run.counts for run in runs)):
        totals = np.zeros((len(row_of), runs[0].counts[name].shape[1]))
        np.add.at(totals, rows, np.concatenate([run.counts[name] for run in runs]))
        counts[name] = totals / np.bincount(rows)[:, None]
    return Statistics(tuple(row_of), counts)


def mean_counts(scores: Sequence[float]) -> np.ndarray:
    """Return (score, 1) for each item, for a metric that is the mean of scores from 0 to 1."""
    return np.stack([scores, np.ones(len(scores))], axis=1)


def meteor_counts(lines: Sequence[str]) -> np.ndarray:
    """Parse the METEOR jar's answers to SCORE commands."""
    counts = np.array([line.split() for line in lines], dtype=float)
    lengths, chunks, matched = counts[:, :2], counts[:, 20], counts[:, 21:]
    chunks[(chunks == 1) & (matched == lengths).all(axis=1)] = 0  # A perfect match is not fragmented.
    return counts


def _ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    return numerator / np.where(denominator > 0, denominator, np.inf)


def _mean(totals: np.ndarray) -> np.ndarray:
    return _ratio(totals[..., 0], totals[..., 1])


def brevity_penalty(totals: np.ndarray) -> np.ndarray:
    """Return the factor by which BLEU falls if the captions are shorter than their closest references."""
    length, reference = totals[..., 0], totals[..., 1]
    return np.exp(np.minimum(0, 1 - (reference + SMALL) / (length + TINY)))


def _bleu(totals: np.ndarray, order: int) -> np.ndarray:
    """Compute BLEU from the caption's length, the closest reference's, and total and correct n-grams."""
    guessed, correct = np.split(totals[..., 2:], 2, axis=-1)
    precisions = (correct[..., :order] + TINY) / (guessed[..., :order] + SMALL)
    return precisions.prod(axis=-1) ** (1 / order) * brevity_penalty(totals)


def _meteor(totals: np.ndarray) -> np.ndarray:
    """Compute METEOR from its counts, which come in pairs: the caption's, then the reference's."""
    words, function_words = totals[..., :2], totals[..., 2:4]
    matches = MATCH_WEIGHTS @ totals[..., 4:20].reshape(*totals.shape[:-1], 4, 4)
    ratios = _ratio(
        DELTA * matches[..., :2] + (1 - DELTA) * matches[..., 2:],
        DELTA * (words - function_words) + (1 - DELTA) * function_words,
    )
    precision, recall = ratios[..., 0], ratios[..., 1]
    fragmentation = _ratio(totals[..., 20], totals[..., 21:].mean(axis=-1))
    harmonic = _ratio(precision * recall, ALPHA * precision + (1 - ALPHA) * recall)
    return harmonic * (1 - GAMMA * fragmentation**BETA)


POOLED: dict[str, dict[str, Callable[[np.ndarray], np.ndarray]]] = {
    "BLEU": {f"BLEU-{order}": partial(_bleu, order=order) for order in range(1, BLEU_ORDERS + 1)},
    "METEOR": {"METEOR": _meteor},
}


def scores_from(totals: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return every metric, x100, from counts that are summed over items. Leading axes are kept."""
    return {
        metric: 100 * formula(summed)
        for name, summed in totals.items()
        for metric, formula in POOLED.get(name, {name: _mean}).items()
    }


def write_statistics(path: Path, sets: Mapping[str, Statistics]) -> None:
    saved = {
        label: {"keys": stats.keys, "counts": {name: rows.tolist() for name, rows in stats.counts.items()}}
        for label, stats in sets.items()
    }
    write_json(path, {"sets": saved}, indent=None)


def read_statistics(path: Path) -> dict[str, Statistics]:
    """Return the saved statistics by label, or an empty dict if the file is absent."""
    return {
        label: Statistics(tuple(saved["keys"]), {name: np.array(c) for name, c in saved["counts"].items()})
        for label, saved in (read_json(path) or {}).get("sets", {}).items()
    }

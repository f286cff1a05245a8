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

# METEOR 1.5's English parameters (Denkowski and Lavie, 2014), and the weights of its four kinds of match.
ALPHA, BETA, GAMMA, DELTA = 0.85, 0.2, 0.6, 0.75
MATCH_WEIGHTS = np.array([1.0, 0.6, 0.8, 0.6])


@dataclass(frozen=True)
class Statistics:
    keys: tuple[str, ...]  # one per item: a hash of its id, its references and the tokeniser
    counts: Mapping[str, np.ndarray]  # (item, count), for "BLEU", "METEOR" and each metric that is a mean

    def take(self, keys: Sequence[str]) -> "Statistics":
        places = {key: row for row, key in enumerate(self.keys)}
        rows = [places[key] for key in keys]
        return Statistics(tuple(keys), {name: counts[rows] for name, counts in self.counts.items()})


def pooled(sets: Sequence[Statistics]) -> Statistics:
    """Returns every item of several runs, with its counts averaged over the runs that have it."""
    places = {key: row for row, key in enumerate(dict.fromkeys(key for own in sets for key in own.keys))}
    rows = np.array([places[key] for own in sets for key in own.keys])
    counts = {}
    for name in (name for name in sets[0].counts if all(name in own.counts for own in sets)):
        totals = np.zeros((len(places), sets[0].counts[name].shape[1]))
        np.add.at(totals, rows, np.concatenate([own.counts[name] for own in sets]))
        counts[name] = totals / np.bincount(rows)[:, None]
    return Statistics(tuple(places), counts)


def mean_counts(scores: Sequence[float]) -> np.ndarray:
    """Returns (score, 1) for each item, for a metric that is the mean of scores from 0 to 1."""
    return np.stack([scores, np.ones(len(scores))], axis=1)


def meteor_counts(lines: Sequence[str]) -> np.ndarray:
    """Parses the jar's answers to SCORE."""
    counts = np.array([line.split() for line in lines], dtype=float)
    lengths, chunks, matched = counts[:, :2], counts[:, 20], counts[:, 21:]
    chunks[(chunks == 1) & (matched == lengths).all(axis=1)] = 0  # a perfect match is not fragmented
    return counts


def _ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    return numerator / np.where(denominator > 0, denominator, np.inf)


def _mean(totals: np.ndarray) -> np.ndarray:
    return _ratio(totals[..., 0], totals[..., 1])


def _bleu(totals: np.ndarray, order: int) -> np.ndarray:
    """Computes BLEU from the caption's length, the closest reference's, and total and correct n-grams."""
    length, reference = totals[..., 0], totals[..., 1]
    guessed, correct = np.split(totals[..., 2:], 2, axis=-1)
    tiny, small = 1e-15, 1e-9  # pycocoevalcap's
    precisions = (correct[..., :order] + tiny) / (guessed[..., :order] + small)
    brevity = np.exp(np.minimum(0, 1 - (reference + small) / (length + tiny)))
    return precisions.prod(axis=-1) ** (1 / order) * brevity


def _meteor(totals: np.ndarray) -> np.ndarray:
    """Computes METEOR from its counts, which come in pairs: the caption's, then the reference's."""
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
    """Returns every metric, x100, from counts that are summed over items. Leading axes are kept."""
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
    """Returns the saved statistics by label, or an empty dict if the file is absent."""
    return {
        label: Statistics(tuple(saved["keys"]), {name: np.array(c) for name, c in saved["counts"].items()})
        for label, saved in (read_json(path) or {}).get("sets", {}).items()
    }

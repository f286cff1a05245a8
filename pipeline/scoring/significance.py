"""Bootstrap confidence intervals for scores, and paired significance tests for their differences."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pipeline.scoring.statistics import Statistics, scores_from

RESAMPLES = 2000
SHUFFLES = 5000
BLOCK = 250  # This many resamples or shuffles are in memory at a time.
ALPHA = 0.05  # This is the significance level.

Interval = tuple[float, float]
Pair = tuple[str, str]


@dataclass(frozen=True)
class Difference:
    """The first set's score minus the second's, and its p-value, on the `items` items that both have."""

    value: float
    p: float
    items: int

    @property
    def significant(self) -> bool:
        return self.p < ALPHA


def _random_blocks(count: int) -> Iterator[np.random.Generator]:
    """Yield a seeded RNG for each block, so that the same scores always give the same figures."""
    return (np.random.default_rng(block) for block in range(count // BLOCK))


def _resampled(statistics: Statistics) -> dict[str, np.ndarray]:
    """Return each metric's scores on bootstrap resamples. Sets of equal size get the same resamples."""
    size, totals = len(statistics.keys), defaultdict(list)
    for rng in _random_blocks(RESAMPLES):
        drawn = rng.integers(size, size=(BLOCK, size))
        times_drawn = np.array([np.bincount(row, minlength=size) for row in drawn], dtype=float)
        for name, counts in statistics.counts.items():
            totals[name].append(times_drawn @ counts)
    return scores_from({name: np.concatenate(blocks) for name, blocks in totals.items()})


def _percentile_interval(values: np.ndarray) -> Interval:
    return float(np.quantile(values, ALPHA / 2)), float(np.quantile(values, 1 - ALPHA / 2))


def intervals(statistics: Statistics) -> dict[str, Interval]:
    """Return each metric's percentile bootstrap 95% interval. A single item has none."""
    if len(statistics.keys) < 2:
        return {}
    return {metric: _percentile_interval(values) for metric, values in _resampled(statistics).items()}


def paired_intervals(first: Statistics, second: Statistics) -> dict[str, Interval]:
    """Return the 95% interval of each metric's difference, on the items that both have."""
    if len(keys := sorted(set(first.keys) & set(second.keys))) < 2:
        return {}
    ours, theirs = _resampled(first.take(keys)), _resampled(second.take(keys))
    return {
        metric: _percentile_interval(ours[metric] - theirs[metric]) for metric in ours if metric in theirs
    }


def paired_test(first: Statistics, second: Statistics) -> dict[str, Difference]:
    """Run a two-sided randomisation test for each metric, on the items that both have.

    If the two sets were equally good, swapping their captions on random items would often give a difference
    as large as the observed one. Unlike a paired bootstrap, this finds no significance in a handful of items.
    """
    keys = sorted(set(first.keys) & set(second.keys))
    if not keys:
        return {}
    ours, theirs = first.take(keys).counts, second.take(keys).counts
    gaps = {name: theirs[name] - ours[name] for name in ours if name in theirs}
    totals = {name: (ours[name].sum(axis=0), theirs[name].sum(axis=0)) for name in gaps}

    def differences(swapped: np.ndarray) -> dict[str, np.ndarray]:
        moved = {name: swapped @ gap for name, gap in gaps.items()}
        one = scores_from({name: totals[name][0] + moved[name] for name in gaps})
        other = scores_from({name: totals[name][1] - moved[name] for name in gaps})
        return {metric: one[metric] - other[metric] for metric in one}

    observed = differences(np.zeros(len(keys)))
    as_large = dict.fromkeys(observed, 1)  # The observed assignment counts as one shuffle.
    for rng in _random_blocks(SHUFFLES):
        swapped = rng.integers(2, size=(BLOCK, len(keys)), dtype=bool).astype(float)
        for metric, values in differences(swapped).items():
            as_large[metric] += int((abs(values) >= abs(observed[metric]) - 1e-9).sum())
    return {
        metric: Difference(float(value), as_large[metric] / (SHUFFLES + 1), len(keys))
        for metric, value in observed.items()
    }


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjust p-values for multiple comparisons (Holm, 1979)."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.array(p_values)[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1).tolist()


def compare_pairs(sets: Mapping[str, Statistics], pairs: Sequence[Pair]) -> dict[str, dict[Pair, Difference]]:
    """Return each pair's difference by metric, with p-values adjusted over that metric's pairs."""
    by_metric: dict[str, dict[Pair, Difference]] = defaultdict(dict)
    for first, second in pairs:
        for metric, difference in paired_test(sets[first], sets[second]).items():
            by_metric[metric][first, second] = difference
    for tests in by_metric.values():
        for pair, p in zip(tests, holm([test.p for test in tests.values()]), strict=True):
            tests[pair] = replace(tests[pair], p=p)
    return dict(by_metric)


def compare_with_intervals(
    sets: Mapping[str, Statistics], pairs: Sequence[Pair]
) -> dict[str, dict[str, Any]]:
    """Return the paired tests with their intervals as JSON values, by each pair's first label and metric."""
    bounds = {pair: paired_intervals(*(sets[label] for label in pair)) for pair in pairs}
    tests: dict[str, dict[str, Any]] = defaultdict(dict)
    for metric, by_pair in compare_pairs(sets, pairs).items():
        for pair, test in by_pair.items():
            tests[pair[0]][metric] = {
                "difference": test.value,
                "interval": bounds[pair].get(metric),
                "p": test.p,
                "significant": test.significant,
                "items": test.items,
            }
    return tests


def format_p(p: float) -> str:
    """Format a p-value. Values below 0.01 mostly reflect the number of shuffles, so they are not shown."""
    return "< 0.01" if p < 0.01 else f"{p:.3f}"

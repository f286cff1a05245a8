"""Choosing the test items that the report shows."""

from collections.abc import Mapping, Sequence
from statistics import mean

from pipeline.grounding.score import GROUNDING
from pipeline.storage.files import digest

PER_GROUP = 2  # This is small because the explanations run every backbone on each example again.
LEAST_GROUNDED = 6

ItemScores = Mapping[str, Mapping[str, float]]  # The keys are the item's id, then the metric.


def least_grounded(scores: ItemScores) -> list[str]:
    """Return the ids of the captions that their frames support least."""
    grounded = [item_id for item_id in scores if GROUNDING in scores[item_id]]
    return sorted(grounded, key=lambda item_id: scores[item_id][GROUNDING])[:LEAST_GROUNDED]


def choose_examples(scores: Sequence[ItemScores]) -> dict[str, list[str]]:
    """Choose the ids with the best and the worst mean CIDEr, and some others, with no repeats."""
    ids = dict.fromkeys(item_id for model in scores for item_id in model)
    ranked = sorted(ids, key=lambda key: -mean(model[key]["CIDEr"] for model in scores if key in model))
    count = min(PER_GROUP, (len(ranked) + 1) // 2)
    best, rest = ranked[:count], ranked[count:]
    worst, rest = rest[::-1][:count], rest[:-count]
    # Sorting by a digest of the id makes two runs on one data set show mostly the same items.
    groups = {"Best": best, "Worst": worst, "At random": sorted(rest, key=digest)[:PER_GROUP]}
    return {title: chosen for title, chosen in groups.items() if chosen}

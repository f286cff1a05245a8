"""The warnings at the top of the report."""

from collections import defaultdict
from collections.abc import Mapping

from pipeline.evaluation.results import NEAREST
from pipeline.evaluation.score_table import ScoreTable
from pipeline.report.diversity import Diversity
from pipeline.settings.presets import FEW_ITEMS

# The next step for each caution, by a word that it has.
STEPS = {
    "RANDOM": "For real scores, leave random out of the weights' settings.",
    "COPIES": "Remove them, or put both of a pair into one split.",
    "TRIAL": "For real scores, leave out --limit.",
    "FOLDS": "Once you have chosen, leave out --folds.",
    "left out": "The section “Left out” has the causes.",
}


def cautions_with_steps(table: ScoreTable) -> list[str]:
    """The table's cautions. One that holds for several rows is given once, with all their names."""
    names = {row.name for row in table.rows}
    by_text: dict[str, list[str]] = defaultdict(list)
    for caution in table.cautions:
        name, _, text = caution.partition(": ")
        by_text[text if name in names else caution] += [name] * (name in names)
    return [
        " ".join([f"{', '.join(own)}:"] * bool(own) + [text] + [STEPS[key] for key in STEPS if key in text])
        for text, own in by_text.items()
    ]


def collapse_warnings(table: ScoreTable, diversity: Mapping[str, Diversity]) -> list[str]:
    measured = {row.name: diversity[row.name] for row in table.of_kind("captioner")}
    return [
        f"{name} says the same thing for {stats.repeats:,} of {stats.items:,} test items: "
        f"“{stats.commonest:.200}”. Train it for longer, or on more captions."
        for name, stats in measured.items()
        if stats.is_collapsed
    ]


def score_warnings(table: ScoreTable) -> list[str]:
    captioners = table.of_kind("captioner")
    items = min(row.values["items"] for row in captioners)
    if items == 1:
        return [
            "One test item is scored. CIDEr is 0 for a single item, and there are no intervals. Add more."
        ]
    lines = []
    if items < FEW_ITEMS:
        lines.append(
            f"Only {items} test items are scored, so the scores are less sure than their intervals say. "
            "Add more, or cross-validate with --folds."
        )
    for baseline in (row for row in table.rows if row.name == NEAREST):  # `bad_results` has the other
        if beaten := [row.name for row in captioners if row.values["CIDEr"] <= baseline.values["CIDEr"]]:
            lines.append(
                f"No better in CIDEr than the {baseline.name} baseline: {', '.join(beaten)}. "
                "Train for longer, or check that the test items have no near copies in the training split."
            )
    return lines

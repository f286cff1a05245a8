"""The warnings at the top of the report."""

from collections import defaultdict
from collections.abc import Mapping

from pipeline.evaluation.results import NEAREST
from pipeline.evaluation.score_table import ScoreTable
from pipeline.report.diversity import Diversity
from pipeline.settings.presets import FEW_ITEMS

# Each caution that contains one of these keys is followed by the matching advice.
STEPS = {
    "RANDOM": "For real scores, remove the weights settings that say random.",
    "COPIES": "Remove them, or put both of a pair into one split.",
    "TRIAL": "For real scores, leave out --limit.",
    "FOLDS": "Once you have chosen the settings, leave out --folds.",
    "left out": "The section “Left out” has the causes.",
}


def cautions_with_steps(table: ScoreTable) -> list[str]:
    """Return the table's cautions with advice. A caution that several rows share is listed once."""
    row_names = {row.name for row in table.rows}
    names_by_text: dict[str, list[str]] = defaultdict(list)
    for caution in table.cautions:
        name, _, text = caution.partition(": ")
        if name in row_names:
            names_by_text[text].append(name)
        else:
            names_by_text.setdefault(caution, [])
    lines = []
    for text, names in names_by_text.items():
        caution = f"{', '.join(names)}: {text}" if names else text
        lines.append(" ".join([caution, *(step for key, step in STEPS.items() if key in text)]))
    return lines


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
            f"Only {items} test items are scored, so the scores are less certain than the intervals say. "
            "Add more, or cross-validate with --folds."
        )
    # `bad_results` warns about the constant baseline.
    for baseline in (row for row in table.rows if row.name == NEAREST):
        if beaten := [row.name for row in captioners if row.values["CIDEr"] <= baseline.values["CIDEr"]]:
            lines.append(
                f"No better in CIDEr than the {baseline.name} baseline: {', '.join(beaten)}. "
                "Train for longer, or check that the test items have no near copies in the training split."
            )
    return lines

"""What a reader must be told before the figures."""

from collections.abc import Mapping

from pipeline.report.diversity import Diversity
from pipeline.report.table import Table

FEW_ITEMS = 30  # below this, a bootstrap's intervals come out too narrow


def collapse_warnings(table: Table, diversity: Mapping[str, Diversity]) -> list[str]:
    measured = {row.name: diversity[row.name] for row in table.of_kind("captioner")}
    return [
        f"{name} says the same thing for {own.repeats:,} of {own.items:,} test items: “{own.commonest}”."
        for name, own in measured.items()
        if own.is_collapsed
    ]


def score_warnings(table: Table) -> list[str]:
    captioners = table.of_kind("captioner")
    items = min(row.values["items"] for row in captioners)
    if items == 1:
        return ["One test item is scored. CIDEr is 0 for a single item, and there are no intervals."]
    lines = []
    if items < FEW_ITEMS:
        lines.append(
            f"Only {items} test items are scored, so the scores are less sure than their intervals say."
        )
    for baseline in table.of_kind("baseline"):
        if beaten := [row.name for row in captioners if row.values["CIDEr"] <= baseline.values["CIDEr"]]:
            lines.append(f"No better in CIDEr than the {baseline.name} baseline: {', '.join(beaten)}.")
    return lines

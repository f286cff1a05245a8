"""Several runs from one command: one for each value of a setting, and for each seed."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from statistics import mean, stdev
from typing import Any

from pipeline.errors import PipelineError
from pipeline.settings.values import parse_assignments

SUMMARISED = ("validation CIDEr", "BLEU-4", "METEOR", "ROUGE-L", "CIDEr")


@dataclass(frozen=True)
class Point:
    name: str
    assignments: str  # as for --set
    group: str  # equal for runs that differ only in their seed


def _values(text: str, flag: str) -> list[str]:
    values = list(dict.fromkeys(value.strip() for value in text.split(",") if value.strip()))
    if not values:
        raise PipelineError(
            f"{flag} gives no values. Write it as in --sweep marn.top_k=1,3 or --seeds 1,2,3."
        )
    return values


def sweep_points(name: str, sweep: str, seeds: str) -> list[Point]:
    """Every combination of the swept values, with every seed."""
    if sweep and "=" not in sweep.partition(",")[0]:
        raise PipelineError(f"--sweep '{sweep}' names no setting. Write it as in --sweep marn.top_k=1,3,5.")
    axes = [
        [f"{key}={value}" for value in _values(text, "--sweep")]
        for key, text in parse_assignments(sweep).items()
    ]
    repeats = [[f"seed={seed}"] for seed in _values(seeds, "--seeds")] if seeds else [[]]

    def title(parts: Sequence[str]) -> str:
        return re.sub(r"[^\w.=+,-]", "_", ",".join(filter(None, [name, *parts])))

    return [
        Point(title([*swept, *seed]), ",".join([*swept, *seed]), title(swept))
        for swept in product(*axes)
        for seed in repeats
    ]


def summarise(results: Mapping[Point, Mapping[str, Any]]) -> dict[str, Any]:
    """By group, captioner and metric: the mean, the sample standard deviation and the values."""
    groups: dict[str, Any] = {}
    for point, own in results.items():
        for captioner, row in own["captioners"].items():
            metrics = groups.setdefault(point.group, {}).setdefault(captioner, {})
            for metric in (metric for metric in SUMMARISED if metric in row):
                values = [*metrics.get(metric, {}).get("values", ()), row[metric]]
                deviation = stdev(values) if len(values) > 1 else None
                metrics[metric] = {"mean": mean(values), "deviation": deviation, "values": values}
    return {"runs": groups}


def format_summary(summary: Mapping[str, Any]) -> str:
    rows = {
        f"{group} {captioner}".strip(): {
            metric: f"{found['mean']:.1f}"
            + ("" if found["deviation"] is None else f" ± {found['deviation']:.1f}")
            for metric, found in metrics.items()
        }
        for group, captioners in summary["runs"].items()
        for captioner, metrics in captioners.items()
    }
    columns, side = list(next(iter(rows.values()))), max(map(len, rows))
    table = {"": {column: column for column in columns}, **rows}
    return "\n".join(
        label.ljust(side)
        + "".join(f"  {cells.get(column, ''):>{max(12, len(column))}}" for column in columns)
        for label, cells in table.items()
    )

"""Sweeps: one run for each combination of setting values and seeds, and a summary over the seeds."""

import logging
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from statistics import mean, stdev
from typing import Any

from pipeline.evaluation.results import MAIN_COLUMNS, cautions_for, columns_in, mean_cell
from pipeline.evaluation.tables import format_table
from pipeline.runtime.errors import PipelineError
from pipeline.settings.general import RESULT_SETTINGS
from pipeline.settings.resolve import COMMON_SECTION, Settings, groups_with, is_about_captioners
from pipeline.settings.values import parse_assignments
from pipeline.storage.files import digest

MAX_NAME_BYTES = 240  # File systems allow 255 bytes, and a run that is renamed later gets a suffix.

log = logging.getLogger("reelcap")


@dataclass(frozen=True)
class SweepPoint:
    """One run of a sweep."""

    name: str
    assignments: str  # These are written as for --set.
    group: str  # Runs that differ only in their seed or fold share a group.
    fold: int = 0


def _values(text: str, flag: str) -> list[str]:
    values = list(dict.fromkeys(value.strip() for value in text.split(",") if value.strip()))
    if not values:
        raise PipelineError(f"{flag} has no values. Write it as in --sweep marn.top_k=1,3 or --seeds 1,2,3.")
    return values


def sweep_points(name: str, sweep: str, seeds: str, folds: Sequence[int] = ()) -> list[SweepPoint]:
    """List every combination of the swept values, the seeds and the folds."""
    if sweep and "=" not in sweep.partition(",")[0]:
        raise PipelineError(f"--sweep '{sweep}' names no setting. Write it as in --sweep marn.top_k=1,3,5.")
    axes = [
        [f"{key}={value}" for value in _values(text, "--sweep")]
        for key, text in parse_assignments(sweep).items()
    ]
    repeats = [[f"seed={seed}"] for seed in _values(seeds, "--seeds")] if seeds else [[]]

    def title(parts: Sequence[str]) -> str:
        return re.sub(r"[^\w.=+,-]", "_", ",".join(filter(None, [name, *parts])))

    if seeds and (seed_keys := [key for key in parse_assignments(sweep) if _covers("seed", key)]):
        raise PipelineError(f"--sweep {seed_keys[0]} and --seeds both set the seed. Leave one of them out.")
    points = []
    for swept, seed, fold in product(product(*axes), repeats, folds or [0]):
        assignments = [*swept, *seed]
        run_name = title([*assignments, f"fold={fold}" if fold else ""])
        points.append(SweepPoint(run_name, ",".join(assignments), title(swept), fold))
    for run_name, count in Counter(point.name for point in points).items():
        if count > 1 or len(run_name.encode()) > MAX_NAME_BYTES:
            cause = "would be the name of two runs" if count > 1 else "is too long for a run's name"
            raise PipelineError(
                f"--sweep: '{run_name}' {cause}. Run each separately, and name it with --run."
            )
    return points


def _covers(key: str, other: str) -> bool:
    """Return whether the setting `key` applies to every captioner that `other` does."""
    if not (is_about_captioners(key) and is_about_captioners(other)):
        return False
    (groups, name), (other_groups, other_name) = groups_with(key, "--sweep"), groups_with(other, "--set")
    return name == other_name and set(other_groups) <= set(groups)


def merged_assignments(point: SweepPoint, typed: str) -> str:
    """Merge the point's values into --set, dropping per-captioner values that would override them."""
    swept, kept = parse_assignments(point.assignments), []
    for key, value in parse_assignments(typed).items():
        if winner := next((name for name in swept if "." in key and _covers(name, key)), None):
            flag = "--seeds" if winner == "seed" else f"--sweep {winner}"
            log.warning("%s takes the place of --set %s=%s.", flag, key, value)
        else:
            kept.append(f"{key}={value}")
    return ",".join(filter(None, [*kept, point.assignments]))


def check_distinct(runs: Mapping[SweepPoint, tuple[Settings, Sequence[str]]]) -> None:
    """Raise an error if two runs, each given as settings and captioners, would yield the same models."""
    seen: dict[str, SweepPoint] = {}
    for point, (settings, captioners) in runs.items():
        described = settings.describe(captioners)
        described[COMMON_SECTION] = [getattr(settings.general, name) for name in RESULT_SETTINGS]
        if (first := seen.setdefault(digest(described, point.fold), point)) != point:
            raise PipelineError(
                f"The runs with {first.assignments} and with {point.assignments} would have the same "
                f"{', '.join(captioners)}, since the swept values do not affect their results. Sweep another "
                "setting, or other values."
            )


def summarise(results: Mapping[SweepPoint, Mapping[str, Any]]) -> dict[str, Any]:
    """Collect the values, their mean and sample standard deviation, by group, captioner and metric."""
    groups: dict[str, Any] = {}
    cautions = []
    for point, scores in results.items():
        for captioner, row in scores["captioners"].items():
            metrics = groups.setdefault(point.group, {}).setdefault(captioner, {})
            for metric in columns_in([row], MAIN_COLUMNS):
                values = [*metrics.get(metric, {}).get("values", ()), row[metric]]
                deviation = stdev(values) if len(values) > 1 else None
                metrics[metric] = {"mean": mean(values), "deviation": deviation, "values": values}
            cautions += cautions_for(f"{point.group} {captioner}".strip(), row)
    return {"runs": groups, **({"cautions": list(dict.fromkeys(cautions))} if cautions else {})}


def format_summary(summary: Mapping[str, Any]) -> str:
    rows = {
        f"{group} {captioner}".strip(): {
            metric: mean_cell(values["mean"], values["deviation"]) for metric, values in metrics.items()
        }
        for group, captioners in summary["runs"].items()
        for captioner, metrics in captioners.items()
    }
    columns = columns_in(rows.values(), MAIN_COLUMNS)
    cells = [[label, *(row.get(column, "") for column in columns)] for label, row in rows.items()]
    return "\n".join([format_table([["", *columns], *cells]), *summary.get("cautions", ())])

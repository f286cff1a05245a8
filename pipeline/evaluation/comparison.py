"""Comparing runs: a ranking on validation, paired significance tests, and the settings that differ."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from models.errors import suggest
from pipeline.evaluation.results import COLUMNS, MAIN_COLUMNS, OPTIONAL_FIELDS, VALIDATION, validation_rank
from pipeline.evaluation.saved_runs import SavedRun, how_to_finish
from pipeline.evaluation.score_table import ScoreRow, ScoreTable, mean_row, text_grid
from pipeline.evaluation.tables import format_table
from pipeline.runtime.errors import PipelineError
from pipeline.scoring.significance import compare_with_intervals
from pipeline.scoring.statistics import Statistics, pooled
from pipeline.settings.resolve import PATH_SECTIONS
from pipeline.settings.values import format_value

JSON_FIELDS = (VALIDATION, *COLUMNS, "items", "random_weights", *OPTIONAL_FIELDS, "signature")

Groups = Mapping[str, Sequence[SavedRun]]


@dataclass(frozen=True)
class Competitor:
    """One row of a comparison: a captioner of a run or of a group of runs, or a prediction file."""

    run: str
    captioner: str  # This is "" for a prediction file.
    runs: Sequence[SavedRun]
    row: ScoreRow
    statistics: Statistics | None  # This is None if a run's per-item scores were deleted.

    @property
    def label(self) -> str:
        return f"{self.run}/{self.captioner}" if self.captioner else self.run

    @property
    def rank(self) -> tuple[bool, float]:
        """Return a sort key: the CIDEr on held-out folds, or else on validation. Trials come last."""
        values = self.row.values
        return "limit" in values, -values["CIDEr"] if "folds" in values else validation_rank(values)


def _run_entries(groups: Groups, captioner: str) -> list[Competitor]:
    names = dict.fromkeys(name for runs in groups.values() for name in runs[0].rows)
    if captioner and captioner not in names:
        raise PipelineError(
            f"None of these runs has the captioner '{captioner}'. {suggest(captioner, names)}"
        )
    entries = []
    for label, runs in groups.items():
        for name in (name for name in runs[0].rows if captioner in ("", name)):
            row = mean_row(label, "captioner", [run.rows[name] for run in runs])
            is_testable = all(run.statistics for run in runs)
            statistics = pooled([run.statistics[name] for run in runs]) if is_testable else None
            entries.append(Competitor(label, name, runs, row, statistics))
    return entries


def differing_settings(groups: Groups, captioners: Sequence[str]) -> dict[str, dict[str, Any]]:
    """Map each setting that differs to its value in each group that it applies to."""
    shown = {label: [name for name in runs[0].rows if name in captioners] for label, runs in groups.items()}
    # If each run has a different captioner, their settings are compared without the captioner's prefix.
    is_one_each = len(captioners) > 1 and all(len(names) == 1 for names in shown.values())
    values: dict[str, dict[str, Any]] = defaultdict(dict)
    for label, runs in groups.items():
        settings = [run.settings for run in runs]
        for key in settings[0]:
            section, _, name = key.partition(".")
            if section not in runs[0].rows or section in captioners:
                distinct = list(dict.fromkeys(run_settings.get(key) for run_settings in settings))
                value = (
                    distinct[0]
                    if len(distinct) == 1
                    else ",".join(map(format_value, sorted(distinct, key=str)))
                )
                values[name if is_one_each and section in captioners else key][label] = value
    for key in values:
        if key.partition(".")[0] in PATH_SECTIONS:  # Here a missing path counts as a different value.
            values[key] = {label: values[key].get(label, "") for label in groups}
    differing = {
        key: by_group
        for key, by_group in values.items()
        if len(set(map(format_value, by_group.values()))) > 1
    }

    for setting in dict.fromkeys(key.partition(".")[2] for key in differing):
        keys = [key for name in captioners if (key := f"{name}.{setting}") in values]
        if len(keys) > 1 and all(values[key] == values[keys[0]] for key in keys):
            differing = {key: by_group for key, by_group in differing.items() if key not in keys}
            differing[setting] = values[keys[0]]  # The setting is shared by all captioners.
    return differing


@dataclass(frozen=True)
class Comparison:
    entries: Sequence[Competitor]  # The best comes first.
    work_dir: Path
    baseline: str = ""  # This is the value of --baseline. If it is empty, the first entry is the baseline.

    @classmethod
    def of(
        cls,
        groups: Groups,
        work_dir: Path,
        captioner: str = "",
        files: Sequence[Competitor] = (),
        baseline: str = "",
    ) -> "Comparison":
        entries = sorted([*_run_entries(groups, captioner), *files], key=lambda entry: entry.rank)
        if len({entry.label for entry in entries}) < len(entries):
            raise PipelineError("A prediction file has the name of a run's row. Rename the file.")
        return cls(entries, work_dir, baseline)

    @cached_property
    def baselines(self) -> dict[str, Competitor]:
        """Map each other entry's label to the baseline run's captioner of the same name, or else its best."""
        chosen = self._named_baseline() if self.baseline else self.entries[:1]
        return {
            entry.label: next((other for other in chosen if other.captioner == entry.captioner), chosen[0])
            for entry in self.entries
            if not any(entry is other for other in chosen)
        }

    def _named_baseline(self) -> list[Competitor]:
        """Return the entries that --baseline names, by label, run, file or captioner."""
        name, by_name = self.baseline, defaultdict(list)
        for entry in self.entries:
            for alias in {entry.label, entry.run, *(run.name for run in entry.runs)}:
                by_name[alias].append(entry)
        by_captioner = [entry for entry in self.entries if entry.captioner == name][:1]
        if chosen := by_name.get(name) or by_name.get(Path(name).stem) or by_captioner:
            return chosen
        raise PipelineError(f"--baseline: there is no row '{name}'. {suggest(name, by_name)}")

    @cached_property
    def tests(self) -> dict[str, dict[str, dict[str, Any]]]:
        """Return each entry's difference from its baseline, by metric."""
        sets = {entry.label: entry.statistics for entry in self.entries if entry.statistics}
        pairs = [(label, baseline.label) for label, baseline in self.baselines.items()]
        return compare_with_intervals(sets, [pair for pair in pairs if set(pair) <= sets.keys()])

    @property
    def groups(self) -> Groups:
        return {entry.run: entry.runs for entry in self.entries if entry.runs}

    def _settings(self, groups: Groups) -> dict[str, dict[str, Any]]:
        captioners = dict.fromkeys(entry.captioner for entry in self.entries if entry.runs)
        return differing_settings(groups, list(captioners))

    def notes(self) -> list[str]:
        notes = []
        for entry in self.entries:
            for name in (run.name for run in entry.runs if not run.statistics):
                advice = how_to_finish(self.work_dir, name)
                notes.append(f"{name} cannot be tested, since its items' scores are gone. {advice}")
            baseline = self.baselines.get(entry.label, entry)
            if not (entry.statistics and baseline.statistics):
                continue
            items, baseline_items = set(entry.statistics.keys), set(baseline.statistics.keys)
            if items != baseline_items:
                shared = len(items & baseline_items)
                notes.append(
                    f"{entry.label} and {baseline.label} differ in test items, references or tokeniser, so "
                    f"their scores are not comparable. They share {shared:,} items"
                    + (", and the paired test uses only those." if shared else ".")
                )
        return notes

    def table(self) -> ScoreTable:
        is_one_captioner = len({entry.captioner for entry in self.entries if entry.runs}) == 1
        names = {entry.label: entry.run if is_one_captioner else entry.label for entry in self.entries}
        against = {label: names[baseline.label] for label, baseline in self.baselines.items()}
        rows = []
        for entry in self.entries:
            row = replace(entry.row, name=names[entry.label])
            rows.append(row.tested(self.tests[entry.label], against.get(entry.label, "")))
        return ScoreTable(tuple(rows), MAIN_COLUMNS, tuple(self.notes()))

    def as_text(self) -> str:
        table, settings, groups = self.table(), self._settings(self.groups), list(self.groups)
        labels = [[entry.run, entry.captioner or "(file)"] for entry in self.entries]
        parts = [text_grid(table, [["run", "captioner"], *labels]), table.legend.replace(". ", ".\n")]
        if settings:
            cells = [
                [key, *(format_value(by_group.get(label, "")) or "-" for label in groups)]
                for key, by_group in settings.items()
            ]
            parts.append(format_table([["setting", *groups], *cells], text_columns=len(groups) + 1))
        elif len(groups) > 1:
            parts.append("No setting differs.")
        return "\n\n".join(filter(None, [*parts, "\n".join(table.cautions)]))

    def as_json(self) -> dict[str, Any]:
        """Return the comparison for --json. Its `settings` are given for each single run, not each group."""
        single_runs = {run.name: [run] for entry in self.entries for run in entry.runs}
        return {
            "table": [self._json_row(entry) for entry in self.entries],
            "settings": self._settings(single_runs),
            "notes": self.table().cautions,
        }

    def _json_row(self, entry: Competitor) -> dict[str, Any]:
        row: dict[str, Any] = {"run": entry.run, "captioner": entry.captioner}
        row |= {key: entry.row.values[key] for key in JSON_FIELDS if key in entry.row.values}
        if entry.row.deviations:
            row |= {"runs": len(entry.runs), "deviations": entry.row.deviations}
        row["against_baseline"] = self.tests[entry.label]
        row["baseline"] = self.baselines[entry.label].label if entry.label in self.baselines else None
        return row

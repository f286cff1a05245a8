"""Comparing runs: a ranking on validation, paired significance tests, and the settings that differ."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from models.errors import suggest
from pipeline.evaluation.results import (
    COLUMNS,
    MAIN_COLUMNS,
    OPTIONAL_FIELDS,
    VALIDATION,
    validation_rank,
)
from pipeline.evaluation.saved_runs import SavedRun, how_to_finish
from pipeline.evaluation.score_table import ScoreRow, ScoreTable, mean_row, text_grid
from pipeline.evaluation.tables import format_table
from pipeline.runtime.errors import PipelineError
from pipeline.scoring.significance import compare_with_intervals
from pipeline.scoring.statistics import Statistics, pooled
from pipeline.settings.resolve import PATH_SECTIONS
from pipeline.settings.values import format_value

RANKING_FIELDS = (VALIDATION, *COLUMNS, "items", "random_weights", *OPTIONAL_FIELDS, "signature")

Groups = Mapping[str, Sequence[SavedRun]]


@dataclass(frozen=True)
class Entry:
    """One captioner of a run or of a group of runs, or one prediction file."""

    run: str
    captioner: str  # "" for a file
    runs: Sequence[SavedRun]
    row: ScoreRow
    statistics: Statistics | None  # None if a run has lost them

    @property
    def label(self) -> str:
        return f"{self.run}/{self.captioner}" if self.captioner else self.run

    @property
    def rank(self) -> tuple[bool, float]:
        """By validation, or by the held-out folds, which are there to choose on. Trials come last."""
        values = self.row.values
        return "limit" in values, -values["CIDEr"] if "folds" in values else validation_rank(values)


def entries_of(groups: Groups, captioner: str) -> list[Entry]:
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
            entries.append(Entry(label, name, runs, row, statistics))
    return entries


def differing_settings(groups: Groups, captioners: Sequence[str]) -> dict[str, dict[str, Any]]:
    """Map each setting that differs to its value in each group that it applies to."""
    shown = {label: [name for name in runs[0].rows if name in captioners] for label, runs in groups.items()}
    # Where each run has a captioner of its own, their settings are compared by name.
    is_one_each = len(captioners) > 1 and all(len(names) == 1 for names in shown.values())
    values: dict[str, dict[str, Any]] = defaultdict(dict)
    for label, runs in groups.items():
        settings = [run.settings for run in runs]
        for key in settings[0]:
            section, _, name = key.partition(".")
            if section not in runs[0].rows or section in captioners:
                own = list(dict.fromkeys(each.get(key) for each in settings))
                value = own[0] if len(own) == 1 else ",".join(map(format_value, sorted(own, key=str)))
                values[name if is_one_each and section in captioners else key][label] = value
    for key in values:
        if key.partition(".")[0] in PATH_SECTIONS:  # in these a missing entry is a value too
            values[key] = {label: values[key].get(label, "") for label in groups}
    differing = {key: own for key, own in values.items() if len(set(map(format_value, own.values()))) > 1}

    for setting in dict.fromkeys(key.partition(".")[2] for key in differing):
        keys = [key for name in captioners if (key := f"{name}.{setting}") in values]
        if len(keys) > 1 and all(values[key] == values[keys[0]] for key in keys):
            differing = {key: own for key, own in differing.items() if key not in keys}
            differing[setting] = values[keys[0]]  # it was set for all captioners at once
    return differing


@dataclass(frozen=True)
class Comparison:
    entries: Sequence[Entry]  # ranked
    work_dir: Path
    baseline: str = ""  # as typed; the first entry if it is empty

    @classmethod
    def of(
        cls,
        groups: Groups,
        work_dir: Path,
        captioner: str = "",
        files: Sequence[Entry] = (),
        baseline: str = "",
    ) -> "Comparison":
        entries = sorted([*entries_of(groups, captioner), *files], key=lambda entry: entry.rank)
        if len({entry.label for entry in entries}) < len(entries):
            raise PipelineError("A prediction file has the name of a run's row. Rename the file.")
        return cls(entries, work_dir, baseline)

    @cached_property
    def baselines(self) -> dict[str, Entry]:
        """What each entry is tested against: the baseline's captioner of its own name, or else its first."""
        chosen = self.entries[:1]
        if self.baseline:
            by_name = defaultdict(list)
            for own in self.entries:
                for name in {own.label, own.run, *(run.name for run in own.runs)}:
                    by_name[name].append(own)
            by_captioner = [own for own in self.entries if own.captioner == self.baseline][:1]
            if not (
                chosen := by_name.get(self.baseline) or by_name.get(Path(self.baseline).stem) or by_captioner
            ):
                raise PipelineError(
                    f"--baseline: there is no row '{self.baseline}'. {suggest(self.baseline, by_name)}"
                )
        return {
            entry.label: next((own for own in chosen if own.captioner == entry.captioner), chosen[0])
            for entry in self.entries
            if not any(entry is own for own in chosen)
        }

    @cached_property
    def tests(self) -> dict[str, dict[str, dict[str, Any]]]:
        """Each entry's difference from its baseline, by metric."""
        sets = {entry.label: entry.statistics for entry in self.entries if entry.statistics}
        pairs = [
            (label, own.label) for label, own in self.baselines.items() if {label, own.label} <= sets.keys()
        ]
        return compare_with_intervals(sets, pairs)

    @property
    def groups(self) -> Groups:
        return {entry.run: entry.runs for entry in self.entries if entry.runs}

    @property
    def settings(self) -> dict[str, dict[str, Any]]:
        captioners = dict.fromkeys(entry.captioner for entry in self.entries if entry.runs)
        return differing_settings(self.groups, list(captioners))

    def notes(self) -> list[str]:
        notes = []
        for entry in self.entries:
            for lost in (run.name for run in entry.runs if not run.statistics):
                advice = how_to_finish(self.work_dir, lost)
                notes.append(f"{lost} cannot be tested, since its items' scores are gone. {advice}")
            other = self.baselines.get(entry.label, entry)
            if (
                entry.statistics
                and other.statistics
                and set(entry.statistics.keys) != set(other.statistics.keys)
            ):
                shared = len(set(entry.statistics.keys) & set(other.statistics.keys))
                notes.append(
                    f"{entry.label} and {other.label} differ in test items, references or tokeniser, so "
                    f"their scores are not comparable. They share {shared:,} items"
                    + (", which the test is on." if shared else ".")
                )
        return notes

    def table(self) -> ScoreTable:
        is_one_captioner = len({entry.captioner for entry in self.entries if entry.runs}) == 1
        names = {entry.label: entry.run if is_one_captioner else entry.label for entry in self.entries}
        against = {label: names[own.label] for label, own in self.baselines.items()}
        rows = (
            replace(entry.row, name=names[entry.label]).tested(
                self.tests[entry.label], against.get(entry.label, "")
            )
            for entry in self.entries
        )
        return ScoreTable(tuple(rows), MAIN_COLUMNS, tuple(self.notes()))

    def rows(self, tests_key: str) -> list[dict[str, Any]]:
        return [
            {
                "run": entry.run,
                "captioner": entry.captioner,
                **{key: entry.row.values[key] for key in RANKING_FIELDS if key in entry.row.values},
                **(
                    {"runs": len(entry.runs), "deviations": entry.row.deviations}
                    if entry.row.deviations
                    else {}
                ),
                tests_key: self.tests[entry.label],
            }
            for entry in self.entries
        ]

    def as_text(self) -> str:
        table, settings, groups = self.table(), self.settings, list(self.groups)
        labels = [[entry.run, entry.captioner or "(file)"] for entry in self.entries]
        parts = [text_grid(table, [["run", "captioner"], *labels]), table.legend.replace(". ", ".\n")]
        if settings:
            cells = [
                [key, *(format_value(own.get(label, "")) or "-" for label in groups)]
                for key, own in settings.items()
            ]
            parts.append(format_table([["setting", *groups], *cells], text_columns=len(groups) + 1))
        elif len(groups) > 1:
            parts.append("No setting differs.")
        return "\n\n".join(filter(None, [*parts, "\n".join(table.cautions)]))

    def as_json(self) -> dict[str, Any]:
        """`ranking` and `settings` are by single runs, and `table` is what the other forms show."""
        single = [
            own
            for entry in self.entries
            for run in entry.runs
            for own in entries_of({run.name: [run]}, entry.captioner)
        ]
        each = Comparison(sorted(single, key=lambda entry: validation_rank(entry.row.values)), self.work_dir)
        table = self.rows("against_baseline")
        for row, entry in zip(table, self.entries, strict=True):
            row["baseline"] = self.baselines[entry.label].label if entry.label in self.baselines else None
        notes = self.table().cautions
        return {
            "ranking": each.rows("against_first"),
            "settings": each.settings,
            "notes": notes,
            "table": table,
        }

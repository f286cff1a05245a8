"""The score table with confidence intervals, and its CSV, Markdown and LaTeX forms."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import mean, stdev
from typing import Any

from pipeline.evaluation.results import (
    COLUMNS,
    CSV_FILE,
    GROUNDING_SIGNATURE,
    LATEX_FILE,
    MARKDOWN_FILE,
    OPTIONAL_FIELDS,
    RESULTS_FILE,
    STATISTICS_FILE,
    VALIDATION,
    cautions_for,
    columns_in,
    mean_cell,
    ordered_rows,
    score_cell,
    validation_rank,
)
from pipeline.evaluation.tables import format_table
from pipeline.grounding.score import DISTINCT
from pipeline.scoring.significance import Interval, format_p, intervals
from pipeline.scoring.statistics import Statistics, pooled, read_statistics
from pipeline.storage.files import read_json, write_text
from pipeline.storage.spreadsheets import as_text

UNRANKED = ("picks", "within limits", "unevenness", DISTINCT)  # In these, higher is not better.
TEST_COLUMNS = ("difference", "p")
LATEX_ESCAPES = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
LATEX_ESCAPES |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}


@dataclass(frozen=True)
class ScoreRow:
    name: str
    kind: str  # This is "captioner", "variant" or "baseline".
    values: Mapping[str, Any]  # These are the fields of a row of results.json.
    intervals: Mapping[str, Interval]
    deviations: Mapping[str, float] = field(default_factory=dict)  # Only a mean of several runs has these.
    test: Mapping[str, Any] | None = None  # This is the CIDEr test from `compare_with_intervals`.

    def tested(self, by_metric: Mapping[str, Mapping[str, Any]], baseline: str) -> "ScoreRow":
        test = {key: value for key, value in by_metric.get("CIDEr", {}).items() if key != "items"}
        return replace(self, test=test | {"baseline": baseline} if test else None)


def mean_row(
    name: str, kind: str, rows: Sequence[Mapping[str, Any]], more_columns: Sequence[str] = ()
) -> ScoreRow:
    """Average the rows of runs that differ only in their seed or fold, and keep the cautions of them all."""
    values = {**rows[0], **{key: value for row in rows for key, value in row.items() if value}}
    values["runs"], deviations = len(rows), {}
    for column in (VALIDATION, *COLUMNS, *more_columns):
        if all(column in row for row in rows):
            scores = [row[column] for row in rows]
            values[column] = mean(scores)
            if len(scores) > 1:
                deviations[column] = stdev(scores)
    return ScoreRow(name, kind, values, {}, deviations)


@dataclass(frozen=True)
class ScoreTable:
    rows: tuple[ScoreRow, ...]
    offered: tuple[str, ...] = (VALIDATION, *COLUMNS)  # Each is shown as a column if any row has it.
    notes: tuple[str, ...] = ()

    def of_kind(self, *kinds: str) -> list[ScoreRow]:
        return [row for row in self.rows if row.kind in kinds]

    @property
    def columns(self) -> list[str]:
        return columns_in((row.values for row in self.rows), self.offered)

    def is_best(self, row: ScoreRow, column: str) -> bool:
        """Return whether the row leads the captioners and baselines in this column, to the decimal shown."""
        if row.kind == "variant" or column in UNRANKED or column not in row.values:
            return False
        ranked = self.of_kind("captioner", "baseline")
        scores = [round(other.values[column], 1) for other in ranked if column in other.values]
        return round(row.values[column], 1) == max(scores) > min(scores)

    @property
    def cautions(self) -> list[str]:
        """Return the cautions that every form of the table must show."""
        lines = []
        for row in self.of_kind("captioner", "baseline"):
            lines += cautions_for(row.name, row.values)
            if left_out := row.values["left_out"]:
                total = left_out + row.values["items"]
                lines.append(f"{row.name}: {left_out:,} of {total:,} items are left out.")
        return list(dict.fromkeys([*lines, *self.notes]))

    @property
    def has_tests(self) -> bool:
        return any(row.test for row in self.rows)

    @property
    def header(self) -> list[str]:
        return [*self.columns, *TEST_COLUMNS] if self.has_tests else self.columns

    def test_cells(self, row: ScoreRow) -> list[str]:
        """Return the row's cells under TEST_COLUMNS, or no cells if the table lacks those columns."""
        return difference_cells(row) if self.has_tests else []

    @property
    def legend(self) -> str:
        has_folds = any(row.values.get("folds") for row in self.rows)
        parts = [
            "Scores are x100." if has_folds else f"Scores are x100, on the test split except {VALIDATION}."
        ]
        if runs := sorted({row.values["runs"] for row in self.rows if row.deviations}):
            parts.append(f"Means have the standard deviation of {' or '.join(map(str, runs))} runs.")
        if any(row.intervals and not row.deviations for row in self.rows):
            parts.append("Brackets hold bootstrap 95% intervals.")
        if baselines := dict.fromkeys(row.test["baseline"] for row in self.rows if row.test):
            parts.append(
                f"The difference is in CIDEr from {' or '.join(baselines)}, with its paired 95% interval "
                "over items. * is significant at 5% in a paired test, with Holm's correction."
            )
        return " ".join(parts)

    @property
    def signatures(self) -> list[str]:
        signatures = (row.values.get(key) for key in ("signature", GROUNDING_SIGNATURE) for row in self.rows)
        return list(dict.fromkeys(filter(None, signatures)))


def build_table(results: Mapping[str, Any], statistics: Mapping[str, Statistics]) -> ScoreTable:
    """Build the table, with the captioners ranked on validation."""
    ranked = sorted(results["captioners"], key=lambda name: validation_rank(results["captioners"][name]))
    rows = [
        ScoreRow(name, kind, row, intervals(statistics[name]))
        for name, kind, row in ordered_rows(results, ranked)
    ]
    return ScoreTable(tuple(rows))


def build_mean_table(groups: Mapping[str, Sequence[Path]]) -> ScoreTable:
    """Build one table from the Score folders of groups of runs, which differ only in their seed or fold."""
    table = []
    for group, folders in groups.items():
        results = [read_json(folder / RESULTS_FILE) or {} for folder in folders]
        statistics = [read_statistics(folder / STATISTICS_FILE) for folder in folders]
        for name, kind, _ in ordered_rows(results[0], results[0]["captioners"]):
            label = f"{group} {name}" if len(groups) > 1 else name
            row = mean_row(label, kind, [run[f"{kind}s"][name] for run in results])
            table.append(replace(row, intervals=intervals(pooled([run[name] for run in statistics]))))
    return ScoreTable(tuple(sorted(table, key=lambda row: row.kind == "baseline")))


def difference_cells(row: ScoreRow) -> list[str]:
    """Format the difference from the baseline with its interval, and the p-value."""
    if not (test := row.test):
        return ["", ""]
    interval = " [{:+.1f}, {:+.1f}]".format(*test["interval"]) if test["interval"] else ""
    star = "*" if test["significant"] else ""
    return [f"{test['difference']:+.1f}{interval}", format_p(test["p"]) + star]


def text_grid(table: ScoreTable, labels: Sequence[Sequence[str]]) -> str:
    """Format the table for a terminal. `labels` has the first cells of the header and of each row."""
    lines = [[*labels[0], *table.header]]
    for row_labels, row in zip(labels[1:], table.rows, strict=True):
        scores = [
            mean_cell(row.values[column], row.deviations.get(column)) if column in row.values else ""
            for column in table.columns
        ]
        lines.append([*row_labels, *scores, *table.test_cells(row)])
    return format_table(lines, text_columns=len(labels[0]))


def to_text(table: ScoreTable) -> str:
    grid = text_grid(table, [[""], *([row.name] for row in table.rows)])
    return "\n".join([grid, "", table.legend.replace(". ", ".\n"), *table.cautions])


def to_csv(table: ScoreTable) -> str:
    bounded = {metric for row in table.rows for metric in row.intervals}
    header = ["name", "kind"]
    for column in table.columns:
        header += [column, f"{column} low", f"{column} high"] if column in bounded else [column]
    header += ["items", "left_out", "random_weights", "sentence", "signature"]
    header += columns_in((row.values for row in table.rows), OPTIONAL_FIELDS)
    if deviations := columns_in((row.deviations for row in table.rows), table.columns):
        header += ["runs", *(f"{column} deviation" for column in deviations)]
    if table.has_tests:
        header += ["baseline", "difference", "difference low", "difference high", "p"]
    text = io.StringIO()
    writer = csv.DictWriter(text, header, lineterminator="\n")
    writer.writeheader()
    for row in table.rows:
        cells = {**row.values, "name": row.name, "kind": row.kind, **(row.test or {})}
        cells["random_weights"] = " ".join(row.values["random_weights"])
        cells |= {f"{column} deviation": value for column, value in row.deviations.items()}
        paired = {"difference": row.test["interval"]} if row.test and row.test["interval"] else {}
        for metric, (low, high) in {**row.intervals, **paired}.items():
            cells |= {f"{metric} low": low, f"{metric} high": high}
        writer.writerow({name: _csv_cell(value) for name, value in cells.items() if name in header})
    return text.getvalue()


def _csv_cell(value: str | float) -> str | float:
    return as_text(" ".join(value.split())) if isinstance(value, str) else round(value, 3) or value


def _cells(table: ScoreTable, row: ScoreRow, bold: str, bounds: str, spread: str) -> list[str]:
    """Format a row's scores, given the format strings for a best score, an interval and a deviation."""
    cells = []
    for column in table.columns:
        score = score_cell(row.values, column)
        interval = bounds.format(*row.intervals[column]) if column in row.intervals else ""
        interval = spread.format(row.deviations[column]) if column in row.deviations else interval
        cells.append((bold.format(score) if table.is_best(row, column) else score) + interval)
    return cells


def to_markdown(table: ScoreTable) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&]", r"\\\g<0>", text)

    lines = [["", *table.header], [":--", *("--:" for _ in table.header)]]
    for row in table.rows:
        cells = _cells(table, row, "**{}**", " [{:.1f}, {:.1f}]", " ± {:.1f}")
        lines.append([escaped(row.name), *cells, *map(escaped, table.test_cells(row))])
    grid = "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
    notes = [*map(escaped, [table.legend, *table.cautions]), *(f"`{text}`" for text in table.signatures)]
    return "\n\n".join([grid, *notes]) + "\n"


def to_latex(table: ScoreTable) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"[\\~^<>|&%$#_{}]", lambda match: LATEX_ESCAPES.get(match[0], f"\\{match[0]}"), text)

    lines = [
        r"% Needs \usepackage{booktabs,graphicx}.",
        r"\begin{table*}",
        r"\centering",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{l{'r' * len(table.header)}}}",
        r"\toprule",
        " & ".join(["", *table.header]) + r" \\",
    ]
    for row in table.rows:
        if row in (table.rows[0], *table.of_kind("baseline")[:1]):
            lines.append(r"\midrule")
        name = (r"\quad " if row.kind == "variant" else "") + escaped(row.name)
        if name.startswith(("[", "*")):  # LaTeX would read these as options of the preceding line break.
            name = "{}" + name
        cells = _cells(table, row, r"\textbf{{{}}}", r" {{\tiny [{:.1f}, {:.1f}]}}", r" $\pm$ {:.1f}")
        cells += [cell and f"${cell.replace('*', '^*')}$" for cell in table.test_cells(row)]
        lines.append(" & ".join([name, *cells]) + r" \\")
    caption = escaped(" ".join([table.legend, *table.cautions]))
    lines += [r"\bottomrule", r"\end{tabular}}", rf"\caption{{{caption}}}", r"\end{table*}"]
    lines += [f"% {signature}" for signature in table.signatures]
    return "\n".join(lines) + "\n"


WRITERS = {".csv": to_csv, ".md": to_markdown, ".tex": to_latex}
TABLE_FILES = (CSV_FILE, MARKDOWN_FILE, LATEX_FILE)


def write_table(table: ScoreTable, path: Path) -> None:
    write_text(path, WRITERS[path.suffix.lower()](table))

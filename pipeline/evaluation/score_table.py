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
    DISTINCT,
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
from pipeline.scoring.significance import Interval, format_p, intervals
from pipeline.scoring.statistics import Statistics, pooled, read_statistics
from pipeline.storage.files import read_json, write_text
from pipeline.storage.spreadsheets import as_text

UNRANKED = ("picks", "within limits", "unevenness", DISTINCT)  # columns in which higher is not better
TEST_COLUMNS = ("difference", "p")
LATEX_ESCAPES = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
LATEX_ESCAPES |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}


@dataclass(frozen=True)
class ScoreRow:
    name: str
    kind: str  # "captioner", "variant" or "baseline"
    values: Mapping[str, Any]  # as in results.json
    intervals: Mapping[str, Interval]
    deviations: Mapping[str, float] = field(default_factory=dict)  # over its runs, if it is a mean
    test: Mapping[str, Any] | None = None  # in CIDEr against a baseline: see `compare_with_intervals`

    def tested(self, by_metric: Mapping[str, Mapping[str, Any]], baseline: str) -> "ScoreRow":
        test = {key: value for key, value in by_metric.get("CIDEr", {}).items() if key != "items"}
        return replace(self, test=test | {"baseline": baseline} if test else None)


def mean_row(
    name: str, kind: str, rows: Sequence[Mapping[str, Any]], more_columns: Sequence[str] = ()
) -> ScoreRow:
    """Average the rows of runs that differ only in their seed or fold. A caution of any of them holds."""
    values = {key: value for row in rows for key, value in row.items() if value} | {"runs": len(rows)}
    columns = (VALIDATION, *COLUMNS, *more_columns)
    scores = {c: [row[c] for row in rows] for c in columns if all(c in row for row in rows)}
    deviations = {column: stdev(own) for column, own in scores.items() if len(own) > 1}
    return ScoreRow(
        name, kind, {**rows[0], **values, **{c: mean(own) for c, own in scores.items()}}, {}, deviations
    )


@dataclass(frozen=True)
class ScoreTable:
    rows: tuple[ScoreRow, ...]
    offered: tuple[str, ...] = (VALIDATION, *COLUMNS)  # the columns to show, where a row has them
    notes: tuple[str, ...] = ()

    def of_kind(self, *kinds: str) -> list[ScoreRow]:
        return [row for row in self.rows if row.kind in kinds]

    @property
    def columns(self) -> list[str]:
        return columns_in((row.values for row in self.rows), self.offered)

    def is_best(self, row: ScoreRow, column: str) -> bool:
        """Whether the row leads the captioners and baselines in this column, to the decimal shown."""
        if row.kind == "variant" or column in UNRANKED or column not in row.values:
            return False
        ranked = self.of_kind("captioner", "baseline")
        scores = [round(other.values[column], 1) for other in ranked if column in other.values]
        return round(row.values[column], 1) == max(scores) > min(scores)

    @property
    def cautions(self) -> list[str]:
        """The cautions that every form of the table must show."""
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
    def legend(self) -> str:
        is_test = not any(row.values.get("folds") for row in self.rows)
        parts = [
            f"Scores are x100, on the test split but for {VALIDATION}." if is_test else "Scores are x100."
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
        return list(dict.fromkeys(row.values["signature"] for row in self.rows))


def build_table(results: Mapping[str, Any], statistics: Mapping[str, Statistics]) -> ScoreTable:
    """Build the table, with the captioners ranked on validation."""
    ranked = sorted(results["captioners"], key=lambda name: validation_rank(results["captioners"][name]))
    rows = ordered_rows(results, ranked)
    return ScoreTable(
        tuple(ScoreRow(name, kind, row, intervals(statistics[name])) for name, kind, row in rows)
    )


def build_mean_table(groups: Mapping[str, Sequence[Path]]) -> ScoreTable:
    """Build one table from the Score folders of groups of runs, which differ only in their seed or fold."""
    table = []
    for group, folders in groups.items():
        results = [read_json(folder / RESULTS_FILE) or {} for folder in folders]
        statistics = [read_statistics(folder / STATISTICS_FILE) for folder in folders]
        for name, kind, _ in ordered_rows(results[0], results[0]["captioners"]):
            label = f"{group} {name}" if len(groups) > 1 else name
            row = mean_row(label, kind, [own[f"{kind}s"][name] for own in results])
            table.append(replace(row, intervals=intervals(pooled([own[name] for own in statistics]))))
    return ScoreTable(tuple(sorted(table, key=lambda row: row.kind == "baseline")))


def difference_cells(row: ScoreRow) -> list[str]:
    """The difference from the baseline with its interval, and the p-value."""
    if not (test := row.test):
        return ["", ""]
    interval = " [{:+.1f}, {:+.1f}]".format(*test["interval"]) if test["interval"] else ""
    return [f"{test['difference']:+.1f}{interval}", format_p(test["p"]) + "*" * test["significant"]]


def text_grid(table: ScoreTable, labels: Sequence[Sequence[str]]) -> str:
    """Format the table for a terminal. `labels` has the first cells of the header and of each row."""
    lines = [[*labels[0], *table.columns, *TEST_COLUMNS * table.has_tests]]
    for own, row in zip(labels[1:], table.rows, strict=True):
        scores = [
            mean_cell(row.values[c], row.deviations.get(c)) if c in row.values else "" for c in table.columns
        ]
        lines.append([*own, *scores, *difference_cells(row) * table.has_tests])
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
        cells = {**row.values, "name": row.name, "kind": row.kind}
        cells["random_weights"] = " ".join(row.values["random_weights"])
        cells |= {f"{column} deviation": value for column, value in row.deviations.items()} | dict(
            row.test or {}
        )
        paired = {"difference": row.test["interval"]} if row.test and row.test["interval"] else {}
        for metric, (low, high) in {**row.intervals, **paired}.items():
            cells |= {f"{metric} low": low, f"{metric} high": high}
        writer.writerow({name: _csv_cell(value) for name, value in cells.items() if name in header})
    return text.getvalue()


def _csv_cell(value: str | float) -> str | float:
    return as_text(" ".join(value.split())) if isinstance(value, str) else round(value, 3) or value


def _cells(table: ScoreTable, row: ScoreRow, bold: str, bounds: str, spread: str) -> list[str]:
    """Format a row's scores, by format strings for a best score, an interval and a standard deviation."""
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

    header = [*table.columns, *TEST_COLUMNS * table.has_tests]
    lines = [["", *header], [":--", *("--:" for _ in header)]]
    for row in table.rows:
        cells = _cells(table, row, "**{}**", " [{:.1f}, {:.1f}]", " ± {:.1f}")
        lines.append([escaped(row.name), *cells, *map(escaped, difference_cells(row) * table.has_tests)])
    grid = "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
    notes = [*map(escaped, [table.legend, *table.cautions]), *(f"`{text}`" for text in table.signatures)]
    return "\n\n".join([grid, *notes]) + "\n"


def to_latex(table: ScoreTable) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"[\\~^<>|&%$#_{}]", lambda found: LATEX_ESCAPES.get(found[0], f"\\{found[0]}"), text)

    header = [*table.columns, *TEST_COLUMNS * table.has_tests]
    lines = [
        r"% Needs \usepackage{booktabs,graphicx}.",
        r"\begin{table*}",
        r"\centering",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{l{'r' * len(header)}}}",
        r"\toprule",
        " & ".join(["", *header]) + r" \\",
    ]
    for row in table.rows:
        if row in (table.rows[0], *table.of_kind("baseline")[:1]):
            lines.append(r"\midrule")
        name = (r"\quad " if row.kind == "variant" else "") + escaped(row.name)
        name = "{}" * name.startswith(("[", "*")) + name  # or it would be an option of the line break
        cells = _cells(table, row, r"\textbf{{{}}}", r" {{\tiny [{:.1f}, {:.1f}]}}", r" $\pm$ {:.1f}")
        cells += [cell and f"${cell.replace('*', '^*')}$" for cell in difference_cells(row) * table.has_tests]
        lines.append(" & ".join([name, *cells]) + r" \\")
    caption = escaped(" ".join([table.legend, *table.cautions]))
    lines += [r"\bottomrule", r"\end{tabular}}", rf"\caption{{{caption}}}", r"\end{table*}"]
    lines += [f"% {signature}" for signature in table.signatures]
    return "\n".join(lines) + "\n"


WRITERS = {".csv": to_csv, ".md": to_markdown, ".tex": to_latex}
TABLE_FILES = (CSV_FILE, MARKDOWN_FILE, LATEX_FILE)


def write_table(table: ScoreTable, path: Path) -> None:
    write_text(path, WRITERS[path.suffix.lower()](table))

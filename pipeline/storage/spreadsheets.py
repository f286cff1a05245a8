"""Cells and tables, escaped so that a spreadsheet does not run a user's text as a formula."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path

from pipeline.storage.files import replacing

# A spreadsheet treats such a cell as a formula, even in quotes. Apostrophes match so escaping is reversible.
FORMULA = re.compile(r"'*(\s*[=+\-@]|[\t\r\n])")

SPREADSHEETS = (".csv", ".xlsx")

Cell = str | float | None


def as_text(value: str) -> str:
    return f"'{value}" if FORMULA.match(value) else value


def from_text(cell: str) -> str:
    """Undo `as_text`."""
    return cell.removeprefix("'") if FORMULA.match(cell) else cell


def _escaped(cells: Iterable[Cell]) -> list[Cell]:
    return [as_text(cell) if isinstance(cell, str) else cell for cell in cells]


def tsv_row(cells: Iterable[Cell]) -> str:
    """Return one row without its line ending. A cell that has a tab, a line break or a quote is quoted."""
    row = io.StringIO()
    csv.writer(row, "excel-tab").writerow(_escaped(cells))
    return row.getvalue().removesuffix("\r\n")


def tsv_table(rows: Iterable[Iterable[str]]) -> str:
    return "".join(f"{tsv_row(row)}\r\n" for row in rows)


def write_spreadsheet(path: Path, header: Sequence[str], rows: Iterable[Sequence[Cell]]) -> None:
    """Write a workbook if the name ends in .xlsx, and otherwise CSV that Excel knows to be UTF-8."""
    escaped = map(_escaped, rows)
    with replacing(path) as draft:
        if path.suffix.lower() == ".xlsx":
            _write_workbook(draft, chain([header], escaped))
            return
        with draft.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
            csv.writer(file).writerows(chain([header], escaped))


def _write_workbook(path: Path, rows: Iterable[Sequence[Cell]]) -> None:
    from openpyxl import Workbook  # It is slow to import.
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE

    workbook = Workbook(write_only=True)
    sheet = workbook.create_sheet()
    for row in rows:
        sheet.append(
            [ILLEGAL_CHARACTERS_RE.sub(" ", cell) if isinstance(cell, str) else cell for cell in row]
        )
    # If saving to a full disk failed, openpyxl's unfinished writers would print tracebacks at exit.
    workbook.save(content := io.BytesIO())
    path.write_bytes(content.getvalue())

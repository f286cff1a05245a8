"""Reads rows of text cells from delimited text, JSON, Parquet and workbooks, whatever the columns mean."""

import csv
import datetime
import io
import json
import math
import re
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from data.errors import DataError
from data.readers.files import FileSample, check_is_real, check_size, json_objects, parse_json, read_text

DELIMITERS = ",\t;|"
ROWS_ABOVE_HEADER = 50  # A header is looked for in this many rows.

SheetRow = tuple[str, list[str]]  # A row is its location for messages, and its cells.
IsHeader = Callable[[Sequence[str]], bool]


@dataclass(frozen=True)
class Sheet:
    """A table with no blank or ragged rows. `header` has the column keys, and `names` the names as typed."""

    header: SheetRow
    rows: list[SheetRow]
    delimiter: str = ""
    names: Sequence[str] = ()


def column_key(name: str) -> str:
    """Normalise a column name, so that `File Name`, `file_name` and `fileName` are equal."""
    return re.sub(r"[\W_]+", "", name.lower())


def has_columns(sample: FileSample, columns: set[str]) -> bool:
    return not is_json(sample.path) and find_header(sample.head, columns.issubset) is not None


def is_workbook(path: Path) -> bool:
    return path.suffix.lower() in (".xlsx", ".xlsm")


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() == ".parquet"


def is_json(path: Path) -> bool:
    return path.suffix.lower() in (".json", ".jsonl", ".ndjson")


def read_sheet(path: Path, is_header: IsHeader) -> Sheet | None:
    """Return the rows under the first row that `is_header` accepts, or None if there is no such row."""
    check_is_real(path)
    if is_workbook(path):
        return read_workbook(path, is_header)
    if is_parquet(path):
        return read_parquet(path, is_header)
    if is_json(path):
        return sheet_of_records(json_records(path), path, is_header)
    return parse_delimited(read_text(path), path, is_header)


def read_records(path: Path, columns: set[str]) -> Iterator[tuple[str, dict[str, str]]]:
    """Yield the location and the cells by column key of each row of a published table."""
    sheet = read_sheet(path, columns.issubset)
    if sheet is None:
        raise DataError(f"{path} needs the columns {sorted(columns)}. Use the file as it is published.")
    for where, cells in sheet.rows:
        yield where, dict(zip(sheet.header[1], cells, strict=True))


def find_header(text: str, is_header: IsHeader) -> tuple[int, str] | None:
    """Return the number of lines above the header and the delimiter, or None if there is no header."""
    for skipped, line in enumerate(islice(io.StringIO(text[: 2**16]), ROWS_ABOVE_HEADER)):
        for delimiter in DELIMITERS:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            if len(cells) > 1 and is_header([column_key(cell) for cell in cells]):
                return skipped, delimiter
    return None


def parse_delimited(text: str, path: Path, is_header: IsHeader) -> Sheet | None:
    found = find_header(text, is_header)
    if found is None:
        return None
    skipped, delimiter = found
    return under_header(split_rows(text, path, delimiter, skipped), delimiter)


def split_rows(text: str, path: Path, delimiter: str, skipped: int = 0) -> list[SheetRow]:
    try:
        return _split_rows(text, path, delimiter, skipped, quoted=True)
    except DataError:
        if delimiter != "\t":
            raise
        # Spreadsheets quote tab-separated cells and scripts do not, so there a quote may be just a quote.
        return _split_rows(text, path, delimiter, skipped, quoted=False)


def _split_rows(text: str, path: Path, delimiter: str, skipped: int, quoted: bool) -> list[SheetRow]:
    if quoted:
        # Strict parsing is what notices an unclosed quote, but it also refuses a space after a closed one.
        text = re.sub(rf'(?<![^{delimiter}\n]) *+("(?:[^"]++|"")*+") *', r"\1", text)
    reader = csv.reader(
        islice(io.StringIO(text), skipped, None),
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=True,
    )
    rows: list[SheetRow] = []
    name, line = str(path), skipped + 1
    try:
        for cells in reader:
            rows.append((f"{name}, row {line}", [cell.strip() for cell in cells]))
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise DataError(
            f"{name}, row {line}: a cell is too long or its quotes do not pair up ({error}). "
            'Put the whole cell in quotes, and write each quote inside it twice ("").'
        ) from error
    return rows


def under_header(rows: list[SheetRow], delimiter: str = "") -> Sheet:
    header_where, names = rows[0]
    while names and not names[-1]:
        names = names[:-1]
    width = len(names)
    kept = []
    for where, cells in rows[1:]:
        if delimiter and any(cells[width:]):
            raise DataError(
                f"{where}: there are more cells than the header's {width}. "
                f"Put quotes around a cell that holds {delimiter!r}."
            )
        cells = cells[:width] + [""] * (width - len(cells))
        if any(cells) and cells != names:  # Concatenated files repeat their header.
            kept.append((where, cells))
    return Sheet((header_where, [column_key(name) for name in names]), kept, delimiter, names)


def json_records(path: Path) -> list[tuple[str, Any]]:
    """Return the rows of a JSON list or of JSON Lines, each with its location. One large object has none."""
    text = read_text(path)
    if text.lstrip().startswith("["):
        return list(json_objects(parse_json(text, path), path, "row"))
    if path.suffix.lower() == ".json" and not re.match(r"\s*\{.*\}[ \t]*(\n|\Z)", text):
        parse_json(text, path)  # This raises with the line and column if the JSON is invalid.
        return []
    lines = enumerate(text.split("\n"), start=1)
    return [(f"{path}, row {n}", parse_json(line, path, n)) for n, line in lines if line.strip()]


def sheet_of_records(records: Iterable[tuple[str, Any]], path: Path, is_header: IsHeader) -> Sheet | None:
    """Return JSON objects, each with its location, as rows under their keys."""
    rows = []
    names: dict[str, None] = {}
    for where, record in records:
        if not isinstance(record, dict):
            raise DataError(f"{where} is not a JSON object. Write one object a line.")
        rows.append((where, {column_key(key): _json_cell(value) for key, value in record.items()}))
        names |= dict.fromkeys(record)
    keys = {column_key(name): name for name in names}
    if not is_header(list(keys)):
        return None
    cells = [(where, [record.get(key, "") for key in keys]) for where, record in rows]
    return under_header([(str(path), list(keys.values())), *cells])


def read_parquet(path: Path, is_header: IsHeader, has_rows: bool = True) -> Sheet | None:
    import pyarrow as pa  # It is slow to import.
    import pyarrow.parquet as pq

    try:
        with pq.ParquetFile(path) as file:
            fields = list(file.schema_arrow)
            if not is_header([column_key(field.name) for field in fields]):
                return None
            # Columns of files and embeddings are large, and never hold captions.
            large = r"binary|list<\w+: (half)?(float|double)"
            wanted = [
                field.name
                for field in fields
                if re.search("time|segment|start|end", field.name, re.I)
                or not re.search(large, str(field.type))
            ]
            table = file.read(wanted) if has_rows else file.schema_arrow.empty_table()
    except (pa.ArrowException, OSError) as error:
        raise DataError(f"{path} cannot be read as Parquet ({error}). Download or save it again.") from error
    check_size(path, table.nbytes)
    if has_rows and not is_header([column_key(name) for name in wanted]):
        raise DataError(f"{path} holds the media themselves. Write them out as files, and list their paths.")
    rows = (
        (f"{path}, row {number}", [_json_cell(record.get(field.name)) for field in fields])
        for number, record in enumerate(table.to_pylist(), start=1)
    )
    return under_header([(str(path), [field.name for field in fields]), *rows])


def _json_cell(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, list | dict | bool):
        return json.dumps(value, ensure_ascii=False, default=str)
    if isinstance(value, float):  # pandas writes the id 12 as 12.0, and an empty cell as NaN.
        return "" if math.isnan(value) else str(value).removesuffix(".0")
    return str(value).strip()


def read_workbook(path: Path, is_header: IsHeader, max_rows: int | None = None) -> Sheet | None:
    """Return the one worksheet that has such a header, or None if none has."""
    found = {}
    for title, rows in _worksheets(path, max_rows).items():
        for skipped, (_, cells) in enumerate(rows[:ROWS_ABOVE_HEADER]):
            if is_header([column_key(cell) for cell in cells]):
                found[title] = under_header(rows[skipped:])
                break
    if len(found) > 1:
        raise DataError(
            f"{path} has captions on the sheets {' and '.join(map(repr, found))}. "
            "Put them on one sheet, with a split column if they are splits."
        )
    return next(iter(found.values()), None)


def _worksheets(path: Path, max_rows: int | None) -> dict[str, list[SheetRow]]:
    import openpyxl  # It is slow to import.

    sheets = {}
    try:
        with zipfile.ZipFile(path) as archive:
            check_size(path, sum(member.file_size for member in archive.infolist()))
        with (
            warnings.catch_warnings(action="ignore"),  # The warnings are about styles, which are not read.
            closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as workbook,
        ):
            for sheet in workbook.worksheets:
                sheet.reset_dimensions()  # Some programs record a wrong size, which would cut rows off.
                sheets[sheet.title] = [
                    (f"{path}, sheet {sheet.title!r}, row {number}", [_workbook_cell(cell) for cell in row])
                    for number, row in enumerate(islice(sheet.iter_rows(), max_rows), start=1)
                ]
    except DataError:
        raise
    except Exception as error:  # A damaged workbook fails in zipfile, zlib, the XML parser or openpyxl.
        raise DataError(f"{path} cannot be read as a workbook ({error}). Save it again.") from error
    return sheets


def _workbook_cell(cell: Any) -> str:
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, datetime.time | datetime.timedelta) and "s" not in cell.number_format.lower():
        # A spreadsheet stores a typed 1:05 as 65 minutes. It is read as it is shown, as it would be from CSV.
        if isinstance(value, datetime.time) and not value.second:
            return f"{value.hour}:{value.minute:02}"
        if isinstance(value, datetime.timedelta) and not value.seconds % 60:
            return "{}:{:02}".format(*divmod(round(value.total_seconds() / 60), 60))
    if isinstance(value, datetime.timedelta):
        return str(value.total_seconds())
    if type(value) in (int, float) and value == int(value):
        # The id 007 is stored as the number 7 with the format 000.
        return str(int(value)).zfill(len(cell.number_format) if set(cell.number_format) == {"0"} else 0)
    return str(value).replace("\r\n", "\n").strip()

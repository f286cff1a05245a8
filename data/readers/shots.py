"""Tables of shots: files and times with no captions, and an exported index whose captions were reviewed."""

import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from data.errors import DataError
from data.readers import sheets, table
from data.readers.columns import find_columns, is_header
from data.readers.entries import Format, located_at

MODEL_CAPTION, MARK = "model_caption", "checked"  # An exported index has these two columns.
# Spreadsheets write true and false in their user's language.
YES = {"x", "y", "yes", "ok", "1", "checked", "true", "wahr", "vrai", "verdadero", "✓", "✔", "✅"}
NO = {"", "-", "n", "no", "0", "false", "falsch", "faux", "falso"}

logger = logging.getLogger(__name__)


def _is_index_header(keys: Sequence[str]) -> bool:
    return is_header(keys) and sheets.column_key(MODEL_CAPTION) in keys


def unescaped(cell: str) -> str:
    """Return a cell's text on one line, without the apostrophe that keeps a spreadsheet from running it."""
    return " ".join(re.sub(r"\A'(?=[=+\-@])|[\x00-\x1f]", " ", cell).split())


def plain(text: str) -> str:
    """Return a text without what saving may change: spaces, quotes, and the escape of a formula."""
    return re.sub("[\u2018\u2019]", "'", re.sub("[\u201c\u201d]", '"', unescaped(text)))


def read_export(path: Path) -> sheets.Sheet:
    sheet = sheets.read_sheet(path, _is_index_header)
    if sheet is None:
        raise DataError(
            f"{path} lacks one of the columns `file`, `caption` and `{MODEL_CAPTION}`. Write it with "
            "`reelcap export --index`."
        )
    return sheet


def is_marked(row: Mapping[str, str]) -> bool:
    """Return whether the user has accepted the caption of a row, which is given by column key."""
    mark = row.get(MARK, "").casefold().removesuffix("\ufe0f")
    if mark not in YES | NO:
        raise DataError(f"{row[MARK]!r} in `{MARK}` is not yes or no. Write x, or nothing.")
    return mark in YES


def read_checked_rows(path: Path) -> sheets.Sheet:
    """Return the rows that are marked as checked or were edited. The others are the model's output."""
    sheet = read_export(path)
    keys, caption = sheet.header[1], find_columns(sheet).captions[0]
    kept = []
    for where, cells in sheet.rows:
        row = dict(zip(keys, cells, strict=True))
        with located_at(where):
            is_users = is_marked(row) or plain(cells[caption]) != plain(row[sheets.column_key(MODEL_CAPTION)])
        if cells[caption] and is_users:
            kept.append((where, [*cells[:caption], unescaped(cells[caption]), *cells[caption + 1 :]]))
    if not kept:
        raise DataError(
            f"None of the {len(sheet.rows):,} captions in {path} is checked or edited, so all are the "
            f"model's own words. Correct some, or put an x in the column `{MARK}` of those that are right."
        )
    logger.info("Using only the rows that are checked or edited: %d of %d", len(kept), len(sheet.rows))
    return replace(sheet, rows=kept)


def _read_without_captions(path: Path) -> sheets.Sheet:
    sheet = table.read_table(path)
    captions = find_columns(sheet).captions
    keys = ["" if index in captions else key for index, key in enumerate(sheet.header[1])]
    return replace(sheet, header=(sheet.header[0], keys))


CHECKED = Format(
    "index",
    partial(table.has_header, is_header=_is_index_header),
    partial(table.read, read_sheet=read_checked_rows),
    table.gather,
    columns=table.column_roles,
    least_groups=10,
)
# This format is never detected, since a folder that holds a list of shots is still read as its media.
SHOTS = Format("shots", lambda _: False, partial(table.read, read_sheet=_read_without_captions), table.gather)

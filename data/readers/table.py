"""The user's own table: a media path and a caption per row, as CSV, TSV, JSON, Parquet or a workbook."""

import logging
import os
import posixpath
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

from data.errors import DataError
from data.media import MediaFolder, has_media_suffix, is_file, media_stem, without_media_suffix
from data.names import printable_name, real_name
from data.readers import sheets
from data.readers.clips import is_cut_already, read_clips
from data.readers.columns import TIME_ROLES, find_columns, is_header, is_header_of_times
from data.readers.entries import Entry, Format, Sources, located_at
from data.readers.files import FileSample, files_beside, read_text
from data.readers.flickr import read_split_lists
from data.readers.media_only import shortest_distinct
from data.readers.times import format_time, shows_decimal_commas
from data.splits import EVAL_NAMES, SPLIT_SYNONYMS, parse_split, split_in_name
from data.stand_ins import stand_in

_URL = re.compile(r"[a-z][a-z0-9+.-]+://", re.IGNORECASE)
_PART = re.compile(r"-\d+-of-\d+.*|(?<=val)_[12]$")  # This ends the name of one part of a table.
_TEST_NAME = re.compile(
    r"[\W_]test([\W_]?\d+k?)?$|^test[\W_]?(\d+k?|set|split|data|captions|refs|references|annotations|\d+-of-.*)$",
    re.I,
)

ReadSheet = Callable[[Path], sheets.Sheet]

logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class TableRow:
    """A row before its clip has an id, which depends on the other rows where none is typed.

    `source` is the file's path without its suffix, and does not depend on where the media are stored.
    `name` is a `video_id`, which clips cut from one video share.
    """

    where: str
    typed_path: str
    source: str
    media: str
    captions: list[str]
    id: str
    name: str
    split: str | None
    category: str
    group: str
    start: float | None
    end: float | None
    has_caption_column: bool


def recognises(sample: FileSample) -> bool:
    is_headerless = _is_delimited(sample.path) and _headerless_delimiter(sample.first_line)
    return bool(is_headerless) or has_header(sample, is_header)


def _is_delimited(path: Path) -> bool:
    return not (sheets.is_workbook(path) or sheets.is_json(path) or sheets.is_parquet(path))


def has_header(sample: FileSample, is_header: sheets.IsHeader) -> bool:
    path = sample.path
    if sheets.is_workbook(path):
        return not stand_in(path) and bool(sheets.read_workbook(path, is_header, sheets.ROWS_ABOVE_HEADER))
    if sheets.is_parquet(path):
        return sample.head.startswith("PAR1") and bool(sheets.read_parquet(path, is_header, has_rows=False))
    if sheets.is_json(path):
        keys = set(re.findall(r'"([^"\n]*)"\s*:', sample.head))
        if "role" in keys:  # In a chat, "text" is part of a message and not a column.
            keys.discard("text")
        # A .json file that is one object is some program's record, whatever keys are nested in it.
        is_rows = path.suffix.lower() != ".json" or re.match(r"\s*(\[|\{.*\}\s*\n\s*\{)", sample.head)
        return bool(is_rows) and is_header([sheets.column_key(key) for key in keys])
    return bool(sheets.find_header(sample.head, is_header))


def gather(files: list[Path]) -> Sources:
    splits = {_file_split(path) for path in files}
    wholes = {(path.parent, _PART.sub("", path.stem)) for path in files}
    if len(wholes) > 1 and (None in splits or len(splits) < len(wholes)):
        raise DataError(
            f"There are several tables of captions: {', '.join(map(str, files[:5]))}. "
            "Name the file that you mean, or call them train, val and test."
        )
    return Sources(files, files_beside(files[0], r"flickr_?8k\.(train|dev|test)images\.txt"))


def read_table(path: Path) -> sheets.Sheet:
    return sheets.read_sheet(path, is_header) or _read_times_alone(path) or _read_headerless(path)


def read(sources: Sources, media: MediaFolder, read_sheet: ReadSheet = read_table) -> Iterator[Entry]:
    rows = []
    for path in sources.captions:
        # A lone my_test_clips.csv is a whole data set, but a lone test.csv or msrvtt_test.csv is a split.
        is_a_split = (
            len(sources.captions) > 1 or path.stem.lower() in SPLIT_SYNONYMS or _TEST_NAME.search(path.stem)
        )
        file_split = _file_split(path) if is_a_split else None
        rows += [
            replace(row, split=file_split) if file_split and not row.split else row
            for row in read_rows(read_sheet(path), path, media)
        ]
    if sources.companions and not any(row.split for row in rows):
        listed = read_split_lists(sources.companions)
        rows = [replace(row, split=split) for row in rows for split in listed.get(media_stem(row.media), ())]
    return assign_ids(rows)


def column_roles(sources: Sources, read_sheet: ReadSheet = read_table) -> dict[str, dict[str, str]]:
    by_path = {str(path): read_sheet(path) for path in sources.captions}
    return {path: find_columns(sheet).roles(sheet.names) for path, sheet in by_path.items()}


def read_rows(sheet: sheets.Sheet, path: Path, media: MediaFolder) -> Iterator[TableRow]:
    with located_at(sheet.header[0]):
        columns = find_columns(sheet)
    for index in columns.unread_times:
        logger.warning(
            "%s: the column %r looks like a time, and is not read. To cut clips, call their columns `start` "
            "and `end`.",
            *(path, sheet.names[index]),
        )
    decimal_commas = sheet.delimiter == ";" or shows_decimal_commas(
        columns.cell(cells, role) for _, cells in sheet.rows for role in TIME_ROLES
    )
    below = path.parent.relative_to(media.root).as_posix() if path.parent.is_relative_to(media.root) else "."
    locate = cache(partial(_locate, folder=path.parent, below=below, media=media))
    for where, cells in sheet.rows:
        cell = partial(columns.cell, cells)
        with located_at(where):
            if "#NAME?" in (cell("media"), cell("id"), cell("name")):
                raise DataError(
                    "a spreadsheet took a name that starts with - for a formula, and left #NAME?. "
                    "Format the column as text and type it again."
                )
            typed_path, source, file = locate(cell("media"))
            clips = read_clips(where, cells, columns, sheet.delimiter, decimal_commas)
            split = parse_split(cell("split")) if cell("split") else None
        for clip in clips:
            is_whole = clip.end is not None and is_cut_already(media_stem(file), clip)
            yield TableRow(
                where,
                typed_path,
                source,
                file,
                clip.captions,
                id=cell("id") if len(clips) == 1 else "",  # The id of a row of several clips is the video's.
                name=cell("name"),
                split=split,
                category=cell("category"),
                group=cell("group"),
                start=None if is_whole else clip.start,
                end=None if is_whole else clip.end,
                has_caption_column=bool(columns.captions),
            )


def assign_ids(rows: list[TableRow]) -> Iterator[Entry]:
    """Give each row its clip's id and group."""
    if uncaptioned := [row.where for row in rows if row.has_caption_column and not any(row.captions)]:
        logger.warning("Rows with no caption: %d, the first in %s", len(uncaptioned), uncaptioned[0])
    typed_ids = {(row.media, row.start, row.end): row.id for row in rows if row.id}
    unnamed = {clip: row for row in rows if (clip := (row.media, row.start, row.end)) not in typed_ids}
    choices = [_possible_ids(row) for row in unnamed.values()] + [[taken] for taken in typed_ids.values()]
    ids = typed_ids | dict(zip(unnamed, shortest_distinct(choices), strict=False))
    groups = {row.media: row.source for row in reversed(rows)}
    groups |= {row.media: row.name for row in reversed(rows) if row.name}
    groups |= {row.media: row.group for row in reversed(rows) if row.group}
    for row in rows:
        item_id = row.id or ids[row.media, row.start, row.end]
        group = row.group or groups[row.media]
        yield Entry(
            row.where, item_id, row.media, row.split, row.captions, row.category, row.start, row.end, group
        )


def _possible_ids(row: TableRow) -> list[str]:
    times = ""
    if row.start is not None or row.end is not None:
        times = f"_{format_time(row.start or 0)}_{'end' if row.end is None else format_time(row.end)}"
    from_file = [printable_name(name) + times for name in (media_stem(row.typed_path), row.source, row.media)]
    return [row.name, row.name + times, *from_file] if row.name else from_file


def _locate(typed: str, folder: Path, below: str, media: MediaFolder) -> tuple[str, str, str]:
    """Return the normalised path, the name of its source, and the location of its file.

    `folder` is the table's folder, and `below` is its path relative to the media root. Every command runs
    this for every row, so it avoids pathlib, which would take most of the time.
    """
    if not typed:
        raise DataError("the row names no video or image. Fill in its path, or remove the row.")
    if _URL.match(typed):
        raise DataError(f"{typed!r} is a URL, and media are local files. Download it and give its path.")
    if re.search("[\x00\n\ud800-\udfff]", typed) or typed.startswith('["'):
        raise DataError(f"{typed[:60]!r} is not one path. Name one file a row, and check the row's quotes.")
    if "\\" in typed:  # It is part of a name or of an escape if such a file exists, and else a separator.
        literal = real_name(typed).replace(os.sep, "/")
        exists = is_file(folder / literal) or is_file(media.root / media.by_path(literal))
        typed = literal if exists else typed.replace("\\", "/")
    plain = posixpath.normpath(typed)
    plain = plain.removeprefix(f"{folder.as_posix()}/").removeprefix(f"{media.root.as_posix()}/")
    # train/metadata.csv means the files in train, never those of the same name in test.
    is_in_split_folder = folder != media.root and folder.name.lower() in (*SPLIT_SYNONYMS, *EVAL_NAMES)
    meant = posixpath.normpath(posixpath.join(folder.name, plain)) if is_in_split_folder else plain
    beside_table = posixpath.normpath(posixpath.join(below, plain))
    file = next((path for path in (beside_table, plain) if is_file(posixpath.join(media.root, path))), None)
    return plain, without_media_suffix(meant), file or media.by_path(meant)


def _file_split(path: Path) -> str | None:
    names = (_PART.sub("", path.stem).lower(), path.parent.name.lower())
    named = split_in_name(path.stem) or SPLIT_SYNONYMS.get(names[1])
    return named or ("val" if set(names) & set(EVAL_NAMES) else None)


def _headerless_delimiter(line: str) -> str | None:
    """Return the delimiter if the line is a media file followed by a sentence, and otherwise None."""
    for delimiter in sheets.DELIMITERS:
        first, _, rest = line.partition(delimiter)
        rest = rest.strip()
        is_one_cell = delimiter not in rest or rest.startswith('"')
        is_sentence = re.search(r"[^\W\d] \w|[^\x00-\x7f]", rest)
        if has_media_suffix(first.strip('" ')) and is_one_cell and is_sentence:
            return delimiter
    return None


def _read_times_alone(path: Path) -> sheets.Sheet | None:
    sheet = sheets.read_sheet(path, is_header_of_times)
    roles = find_columns(sheet).roles(sheet.names) if sheet else {}
    if unread := [name for name, role in roles.items() if not role]:
        logger.warning(
            "%s has no captions, so its rows are taken as shots. If %s holds them, rename it `caption`.",
            *(path, " or ".join(map(repr, unread[:3]))),
        )
    return sheet


def _read_headerless(path: Path) -> sheets.Sheet:
    if _is_delimited(path):
        text = read_text(path)
        if delimiter := _headerless_delimiter(text.lstrip().partition("\n")[0]):
            header = (str(path), ["media", "caption"])
            return sheets.under_header([header, *sheets.split_rows(text, path, delimiter)], delimiter)
    raise DataError(
        f"{path} is in no known format, and no row near its top names a column of media and one of "
        "captions. Name those two columns `video` and `caption`."
    )


FORMAT = Format("table", recognises, read, gather, columns=column_roles)

"""Takes the edited and checked rows of an exported sheet into the index."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from data.errors import DataError
from data.limits import MAX_CAPTION_CHARACTERS
from data.names import printable_name
from data.readers import sheets
from data.readers.entries import located_at
from data.readers.shots import MODEL_CAPTION, is_marked, plain, read_export, unescaped
from data.readers.times import parse_time
from pipeline.corpus.sources import CONTENT_DIGITS, Span
from pipeline.exporting.sheet import EXPORTED, MODEL_TRANSCRIPT
from pipeline.retrieval.corrections import (
    CAPTION,
    TRANSCRIPT,
    Correction,
    Corrections,
    moment,
    read_corrections,
    update_corrections,
)
from pipeline.retrieval.database import Database
from pipeline.retrieval.opened import OpenedIndex
from pipeline.retrieval.publisher import update_index
from pipeline.retrieval.shots import IndexedShot
from pipeline.storage.outputs import Record

# Each column that can be corrected has a companion with the model's own text.
MODEL_COLUMNS = {CAPTION: MODEL_CAPTION, TRANSCRIPT: MODEL_TRANSCRIPT}
MOMENT = re.compile(r"(\d{8}T\d{6}\.\d{6}Z)?")


@dataclass(frozen=True)
class SheetCell:
    """A caption or a transcript as a sheet has it, which may or may not be a correction."""

    where: str
    correction: Correction
    model_text: str
    is_marked: bool


@dataclass
class Review:
    """What became of a sheet."""

    taken: list[Correction] = field(default_factory=list)
    known: int = 0  # This many corrections were in the index already.
    outdated: list[str] = field(default_factory=list)  # These rows would have undone a later correction.


def correct(sheet: Path, work_dir: Path) -> tuple[Review, Record]:
    """Take in a sheet, all of it or nothing, and publish the index. Return also the record of that."""
    reviews, index = [], OpenedIndex(work_dir)

    def add_to(corrections: Corrections) -> None:
        reviews.append(_review(sheet, index.database, corrections))
        for correction in reviews[0].taken:
            corrections.add(correction)

    update_corrections(work_dir, add_to)
    return reviews[0], update_index(work_dir)


def shots_of_sheet(sheet: Path, index: OpenedIndex) -> list[IndexedShot]:
    """Return the shots of a sheet's rows, with any captions that `correct` would take from it."""
    taken = _review(sheet, index.database, read_corrections(index.work_dir)).taken
    captions = {correction.span: correction.text for correction in taken if correction.column == CAPTION}
    shots, rows = {}, read_export(sheet)
    for where, cells in rows.rows:
        row = dict(zip(rows.header[1], cells, strict=True))
        with located_at(where):
            span = _span(row, index.database)
            if not (shot := next(index.database.shots("id = ?", row.get("id") or span.id), None)):
                raise DataError("the index no longer has this shot. Delete the row, or export a new sheet.")
        shots[shot.id] = replace(shot, caption=captions[span], checked=True) if span in captions else shot
    return list(shots.values())


def _review(sheet: Path, database: Database, corrections: Corrections) -> Review:
    review = Review()
    for cell in _distinct([cell for cell in _cells(sheet, database) if _is_the_users(cell, corrections)]):
        earlier = corrections.of_shot(cell.correction.span, cell.correction.column)
        if earlier and _is_same(cell.correction.text, earlier[-1].text):
            review.known += 1
        elif earlier and _is_outdated(cell, earlier):
            review.outdated.append(cell.where)
        else:
            review.taken.append(cell.correction)
    return review


def _cells(path: Path, database: Database) -> Iterator[SheetCell]:
    if not path.is_file():
        raise DataError(f"{path} is not a file. Name a sheet that `reelcap export --index` wrote.")
    sheet, taken, saved = read_export(path), moment(), moment(path.stat().st_mtime)
    for where, cells in sheet.rows:
        row = dict(zip(sheet.header[1], cells, strict=True))
        with located_at(where):
            exported, marked = row.get(EXPORTED, ""), is_marked(row)
            if not MOMENT.fullmatch(exported):
                raise DataError(f"{exported!r} in `{EXPORTED}` is not what was exported. Undo that change.")
            for column, model_column in MODEL_COLUMNS.items():
                text, model_text = row.get(column), row.get(sheets.column_key(model_column))
                if text is None or model_text is None or (column == CAPTION and not text):
                    continue
                if column == CAPTION and len(text) > MAX_CAPTION_CHARACTERS:
                    raise DataError(
                        f"the caption is longer than {MAX_CAPTION_CHARACTERS:,} characters. Shorten it."
                    )
                is_accepted = marked and column == CAPTION
                # A row with neither an id nor a change needs no shot, and its file may have left the index.
                if row.get("id") or is_accepted or not _is_same(text, model_text):
                    fields = (column, unescaped(text), row.get("file", ""), taken, exported, saved)
                    yield SheetCell(
                        where, Correction(*_span(row, database), *fields), model_text, is_accepted
                    )


def _span(row: Mapping[str, str], database: Database) -> Span:
    """Return the part of a file that a row is about: by its id or, if it has none, by its path and times."""
    if shot_id := row.get("id"):
        if span := Span.from_id(shot_id):
            return span
        raise DataError(f"{shot_id!r} is not a shot's id. Undo that change, or empty the cell.")
    file = row.get("file", "")
    shot = next(database.shots("path IN (?, ?)", file, printable_name(file)), None)
    if shot is None:
        raise DataError(
            f"the row has no id, and {file!r} is not in the index. Index its folder, or correct the path."
        )
    start, end = (parse_time(row.get(name, ""), decimal_commas=True) or 0.0 for name in ("start", "end"))
    return Span.of(shot.id[:CONTENT_DIGITS], start, end)


def _is_same(typed: str | None, text: str | None) -> bool:
    """Return whether a cell still has this text. Excel's plain CSV turns most other scripts into ?."""
    if typed is None or text is None:
        return False
    return plain(typed) in (plain(text), plain(text.encode("cp1252", "replace").decode("cp1252")))


def _is_the_users(cell: SheetCell, corrections: Corrections) -> bool:
    """Return whether the user has edited or marked the cell since the export."""
    new = cell.correction
    shown = [old.text for old in corrections.of_shot(new.span, new.column) if old.taken < new.exported]
    if shown and shown[-1] is not None:  # The export had a correction here, and so the mark too.
        return not _is_same(new.text, shown[-1])
    return cell.is_marked or not _is_same(new.text, cell.model_text)


def _is_outdated(cell: SheetCell, earlier: Sequence[Correction]) -> bool:
    """Return whether taking the cell would undo a later correction."""
    new, last = cell.correction, earlier[-1]
    if last.taken < new.exported:  # The user saw the last correction, and changed it.
        return False
    was_taken = any(old.exported == new.exported and _is_same(new.text, old.text) for old in earlier)
    is_only_marked = _is_same(new.text, cell.model_text) and new.exported != last.exported
    return was_taken or is_only_marked or (new.exported, new.saved) < (last.exported, last.saved)


def _distinct(cells: Sequence[SheetCell]) -> list[SheetCell]:
    first: dict[tuple[Span, str], SheetCell] = {}
    for cell in cells:
        other = first.setdefault((cell.correction.span, cell.correction.column), cell)
        if not _is_same(cell.correction.text, other.correction.text):
            raise DataError(
                f"{cell.where} and {other.where} correct the same shot, or copies of it, differently. "
                "Make them the same, or delete one."
            )
    return list(first.values())

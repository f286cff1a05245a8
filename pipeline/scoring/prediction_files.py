"""Reads predictions: COCO's results, a mapping, a table, or what `reelcap caption` prints."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from data.names import real_name
from data.readers import sheets
from data.readers.cells import parse_captions
from data.readers.entries import located_at
from data.readers.files import read_text
from data.readers.times import parse_time
from pipeline.runtime.errors import PipelineError
from pipeline.storage.spreadsheets import from_text

# The keys are in order of preference, and are spelled as `sheets.column_key` returns them.
ID_KEYS = ("imageid", "videoid", "id", "clipid", "file", "filename", "video", "image", "path")
CAPTION_KEYS = ("caption", "sentence", "prediction", "pred", "hypothesis", "text")
LIST_KEYS = ("annotations", "predictions", "results")
EXPECTED = 'Predictions are a JSON list such as [{"image_id": "video1", "caption": "a man is cooking"}].'

FILE_KEYS = ("file", "filename", "video", "path")


class Prediction(NamedTuple):
    location: str
    id: Any
    caption: Any
    entry: Any = None  # The object or the row that it was read from.


class TimedPrediction(NamedTuple):
    """The caption of a part of a file. An image has no times."""

    location: str
    file: str
    start: float | None
    end: float | None
    caption: str


class Pairs(list[tuple[str, Any]]):
    """A JSON object as a list of (key, value) pairs, so that repeated keys are kept."""


def read_predictions(path: Path) -> dict[str, str]:
    """Return the captions by id. An id that the file gives as a number becomes a string."""
    predictions: dict[str, str] = {}
    for location, item_id, caption, _ in _read_entries(path):
        if isinstance(item_id, float) and item_id.is_integer():
            item_id = int(item_id)
        if type(item_id) not in (str, int):
            raise PipelineError(
                f"{location}: the id {item_id!r} is neither text nor a whole number. {EXPECTED}"
            )
        if str(item_id) in predictions:
            raise PipelineError(
                f"{location}: {item_id!r} is predicted twice. Keep one caption for each item."
            )
        predictions[str(item_id)] = _text(caption, item_id, location)
    if not predictions:
        raise PipelineError(f"{path} holds no list of predictions. {EXPECTED}")
    return predictions


def read_timed_predictions(path: Path) -> list[TimedPrediction]:
    """Return the captions of a file that has `start` and `end` beside each file's name, and else none."""
    entries, predictions = _read_entries(path), []
    rows = [{sheets.column_key(key): value for key, value in entry or ()} for *_, entry in entries]
    if not any("start" in row for row in rows):
        return []
    for (location, _, caption, entry), row in zip(entries, rows, strict=True):
        file = real_name(str(_field(entry, FILE_KEYS, "file", location)))
        with located_at(location):
            start, end = (
                parse_time(str(row.get(key) or ""), decimal_commas=True) for key in ("start", "end")
            )
        start = None if start is None and not end else start or 0.0
        predictions.append(
            TimedPrediction(location, file, start, end or None, _text(caption, file, location))
        )
    return predictions


def _text(caption: Any, item_id: object, location: str) -> str:
    if type(caption) is list and len(caption) == 1:
        [caption] = caption
        if isinstance(caption, Pairs):
            caption = _field(caption, CAPTION_KEYS, "caption", location)
    if not isinstance(caption, str):
        raise PipelineError(
            f'{location}: the caption of {item_id!r} is not text. Give one sentence, or "" for none.'
        )
    return caption


def _read_entries(path: Path) -> list[Prediction]:
    try:
        text = "" if sheets.is_workbook(path) or sheets.is_parquet(path) else read_text(path)
        is_json = sheets.is_json(path) or text.lstrip().startswith(("[", "{"))
        return list(_from_json(text, path) if is_json else _from_table(text, path))
    except OSError as error:
        raise PipelineError(f"{path} cannot be read: {error.strerror}. Check the path.") from None
    except (ValueError, RecursionError) as error:
        raise PipelineError(f"{path} is not valid JSON: {error}. {EXPECTED}") from None


def _from_json(text: str, path: Path) -> Iterator[Prediction]:
    lines = [line for line in text.split("\n") if line.strip()]
    if len(lines) > 1 and all(line.strip().startswith("{") and line.strip().endswith("}") for line in lines):
        text = f"[{','.join(lines)}]"
    content = json.loads(text, object_pairs_hook=Pairs)
    if isinstance(content, Pairs):
        if _is_header([sheets.column_key(key) for key, _ in content]):  # This is JSON Lines with one line.
            content = [content]
        else:
            content = next((value for key, value in content if key in LIST_KEYS), content)
    if isinstance(content, Pairs):
        yield from (Prediction(str(path), item_id, caption) for item_id, caption in content)
    elif isinstance(content, list):
        for number, entry in enumerate(content, start=1):
            location = f"{path}, entry {number}"
            item_id = _field(entry, ID_KEYS, "image_id", location)
            yield Prediction(location, item_id, _field(entry, CAPTION_KEYS, "caption", location), entry)


def _from_table(text: str, path: Path) -> Iterator[Prediction]:
    sheet = sheets.parse_delimited(text, path, _is_header) if text else sheets.read_sheet(path, _is_header)
    if sheet is None:
        delimiter = "\t" if "\t" in text else ","
        rows = [(str(path), ["id", "caption"]), *sheets.split_rows(text, path, delimiter)]
        if any(len(cells) == 1 and cells[0] for _, cells in rows):
            raise PipelineError(
                f"{path} is not a table of ids and captions. Name its columns `id` and `caption`."
            )
        sheet = sheets.under_header(rows, delimiter)
    columns = [key for key in CAPTION_KEYS if key in sheet.header[1]]
    if len(columns) > 1:  # One of them may hold the references.
        raise PipelineError(
            f"{path}: {columns[0]!r} and {columns[1]!r} may both be the prediction. Remove one."
        )
    for location, cells in sheet.rows:
        entry = Pairs(zip(sheet.header[1], map(from_text, cells), strict=True))
        with located_at(location):
            captions = parse_captions(_field(entry, CAPTION_KEYS, "caption", location), "")
        texts = [text for texts in captions for text in texts]
        yield Prediction(location, _field(entry, ID_KEYS, "id", location), texts, entry)


def _is_header(keys: Sequence[str]) -> bool:
    return not set(keys).isdisjoint(ID_KEYS) and not set(keys).isdisjoint(CAPTION_KEYS)


def _field(entry: Any, keys: Sequence[str], name: str, location: str) -> Any:
    fields = {sheets.column_key(key): value for key, value in entry} if isinstance(entry, Pairs) else {}
    for key in keys:
        if key in fields:
            return fields[key]
    raise PipelineError(f'{location} has no "{name}". {EXPECTED}')

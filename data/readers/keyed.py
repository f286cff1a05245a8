"""JSON that maps each video to its captions or its fields, as ActivityNet Captions and YouCook2 do."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from data.errors import DataError
from data.media import has_media_suffix
from data.readers import sheets, table
from data.readers.columns import is_header
from data.readers.entries import Format
from data.readers.files import FileSample, json_objects, read_json
from data.splits import split_in_name

_FIRST_CAPTION = re.compile(r'\s*\{\s*"([^"]+)"\s*:\s*(?:\[\s*)?"')


def recognises(sample: FileSample) -> bool:
    if sample.path.suffix.lower() != ".json" or not sample.is_json_object:
        return False
    is_activitynet = sample.has_json_keys("timestamps", "sentences")
    if is_activitynet or sample.has_json_keys("database", "segment", "sentence"):
        return True
    # Any program's settings have this form too, so the file or its first key has to say more.
    first, name = _FIRST_CAPTION.match(sample.head), sample.path.stem
    if not first:
        return False
    beside = (path.stem for path in sample.path.parent.iterdir() if has_media_suffix(path.name))
    return bool(
        has_media_suffix(first[1]) or "caption" in name.lower() or split_in_name(name) or first[1] in beside
    )


def read_sheet(path: Path) -> sheets.Sheet:
    content = read_json(path)
    videos = content.get("database", content) if isinstance(content, dict) else None
    if isinstance(videos, dict) and (
        sheet := sheets.sheet_of_records(_records(videos, path), path, is_header)
    ):
        return sheet
    raise DataError(f'{path} does not map videos to captions. Write it as {{"a.mp4": ["a dog runs"]}}.')


def _records(videos: dict[str, Any], path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    for name, value in videos.items():
        where, fields = f"{path}, video {name!r}", value if isinstance(value, dict) else {"caption": value}
        if "annotations" not in fields:
            yield where, {"video": name, **fields}
        for clip_where, clip in json_objects(fields.get("annotations", []), where, "annotation"):
            # An annotation's id is unique only within its video.
            yield clip_where, {"video": name, **fields, **clip, "annotations": None, "id": None}


FORMAT = Format(
    "keyed",
    recognises,
    partial(table.read, read_sheet=read_sheet),
    table.gather,
    columns=partial(table.column_roles, read_sheet=read_sheet),
)

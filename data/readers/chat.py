"""Conversations for fine-tuning, in LLaVA's form or as chat messages. The first answer is the caption."""

import logging
import re
from functools import partial
from pathlib import Path
from typing import Any

from data.errors import DataError
from data.readers import sheets, table
from data.readers.columns import is_header
from data.readers.entries import Format
from data.readers.files import FileSample, json_objects

_PATH_KEYS = ("video", "image", "videos", "images", "video_path", "image_path", "path")
_URL_KEYS = ("video_url", "image_url", "url")

logger = logging.getLogger(__name__)


def recognises(sample: FileSample) -> bool:
    has_turns = re.search(r'"(conversations|messages)"\s*:\s*\[', sample.head)
    return bool(sheets.is_json(sample.path) and has_turns and re.search(r'"(gpt|assistant)"', sample.head))


def read_sheet(path: Path) -> sheets.Sheet:
    rows, left_out = [], []
    for where, record in sheets.json_records(path):
        listed = record.get("conversations", record.get("messages")) if isinstance(record, dict) else None
        turns = [turn for _, turn in json_objects(listed, where, "message")]
        answers = [turn for turn in turns if turn.get("from", turn.get("role")) in ("gpt", "assistant")]
        parts = [part for turn in turns for part in _parts(turn)]
        files = list(dict.fromkeys(_files([record, *parts])))
        if len(files) != 1 or not answers:
            left_out.append(where)
            continue
        caption = " ".join(part["text"] for part in _parts(answers[0]) if isinstance(part.get("text"), str))
        rows.append((where, {"video": files[0], "caption": [caption], "split": record.get("split")}))
    sheet = sheets.sheet_of_records(rows, path, is_header)
    if sheet is None:
        raise DataError(
            f'{path} has no answer about one video or image. Give each row a "video" or an "image".'
        )
    if left_out:
        logger.warning(
            "Rows left out for having no answer, or not exactly one file: %d, the first in %s",
            *(len(left_out), left_out[0]),
        )
    return sheet


def _parts(turn: dict[str, Any]) -> list[dict[str, Any]]:
    content = turn.get("value", turn.get("content"))
    if isinstance(content, list):
        return [part for part in content if isinstance(part, dict)]
    return [{"text": content}]


def _files(value: Any) -> list[str]:
    if isinstance(value, dict):
        return next(filter(None, (_files(value.get(key)) for key in _PATH_KEYS + _URL_KEYS)), [])
    if isinstance(value, list):
        return [name for element in value for name in _files(element)]
    return [value.removeprefix("file://")] if value and isinstance(value, str) else []


FORMAT = Format("chat", recognises, partial(table.read, read_sheet=read_sheet), table.gather)

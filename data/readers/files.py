"""Reads annotation files as text and as JSON."""

import json
import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from data.errors import DataError
from data.limits import MAX_ANNOTATION_BYTES
from data.stand_ins import stand_in

_SAMPLE_BYTES = 2**16

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class FileSample:
    """The head and tail of a file, which are enough to detect its format."""

    path: Path
    head: str
    tail: str

    @property
    def first_line(self) -> str:
        return self.head.lstrip().partition("\n")[0].rstrip()

    def has_json_keys(self, *keys: str) -> bool:
        return self.path.suffix.lower() == ".json" and all(
            re.search(rf'"{key}"\s*:', self.head + self.tail) for key in keys
        )

    @property
    def is_json_object(self) -> bool:
        return self.first_line.startswith("{")


def take_sample(path: Path) -> FileSample:
    with path.open("rb") as file:
        head = file.read(_SAMPLE_BYTES)
        file.seek(max(path.stat().st_size - _SAMPLE_BYTES, 0) // 4 * 4)  # This avoids splitting a character.
        tail = file.read()
    encoding = json.detect_encoding(head)
    return FileSample(path, *(_with_line_feeds(end.decode(encoding, "replace")) for end in (head, tail)))


def check_size(path: Path, size: int) -> None:
    if size > MAX_ANNOTATION_BYTES:
        raise DataError(
            f"{path} holds {size / 2**20:,.0f} MiB, and the limit for an annotation file is "
            f"{MAX_ANNOTATION_BYTES / 2**20:,.0f} MiB. Use a part of it."
        )


def check_is_real(path: Path) -> None:
    if what := stand_in(path):
        raise DataError(f"{path} is {what}.")


def read_text(path: Path) -> str:
    """Return the text of a UTF-8, UTF-16 or Windows-1252 file, with line feeds as line endings."""
    from bs4.dammit import UnicodeDammit  # It is slow to import.

    check_size(path, path.stat().st_size)
    check_is_real(path)
    if not (content := path.read_bytes()):
        return ""
    # The encodings are tried in order, since a detector takes some short UTF-8 tables for Windows-1252.
    encodings = [json.detect_encoding(content), "cp1252"]
    decoded = UnicodeDammit(content, user_encodings=encodings)
    text, encoding = decoded.unicode_markup or "", decoded.original_encoding or ""
    if decoded.contains_replacement_characters or not encoding.startswith(("utf", "cp1252")):
        raise DataError(f"{path}: the text is not UTF-8, UTF-16 or Windows-1252. Save the file as UTF-8.")
    if encoding == "cp1252":
        if "\0" in text:
            raise DataError(f"{path} is not a text file. Save it as CSV or .xlsx.")
        example = next(word for word in re.split(r"[\s,;]", text, flags=re.ASCII) if not word.isascii())
        logger.warning(
            "%s is not Unicode, so it is read as Windows-1252, in which it has %r. If that is wrong, save "
            "the file as UTF-8.",
            *(path, example[:40]),
        )
    return _with_line_feeds(text)


def read_lines(path: Path) -> Iterator[tuple[str, str]]:
    """Yield ("FILE, line N", line) for each line that is not blank."""
    name = str(path)
    # str.splitlines would also break at characters that a caption may hold.
    for number, line in enumerate(read_text(path).split("\n"), start=1):
        if stripped := line.strip():
            yield f"{name}, line {number}", stripped


def match_lines(path: Path, pattern: re.Pattern[str], expected: str) -> Iterator[tuple[str, re.Match[str]]]:
    for where, line in read_lines(path):
        match = pattern.fullmatch(line)
        if match is None:
            raise unexpected_line(where, line, expected)
        yield where, match


def unexpected_line(where: str, line: str, expected: str) -> DataError:
    return DataError(f"{where}: {line[:60]!r} is not {expected}. Correct or remove the line.")


def parse_json(text: str, path: Path, first_line: int = 1) -> Any:
    """Parse JSON, keeping numbers as text since they are often ids. pandas writes the id 12 as 12.0."""
    try:
        return json.loads(
            text,
            parse_int=str,
            parse_float=lambda number: number.removesuffix(".0"),
            parse_constant=lambda _: None,
        )
    except json.JSONDecodeError as error:
        raise DataError(
            f"{path}, line {first_line + error.lineno - 1}, column {error.colno}: this is not JSON "
            f"({error.msg}). Correct it, or download the file again if it is cut short."
        ) from error
    except RecursionError as error:
        raise DataError(f"{path} is nested too deeply to be annotations. Name another file.") from error


def read_json(path: Path) -> Any:
    return parse_json(read_text(path), path)


def json_objects(value: Any, path: Path | str, what: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield ("FILE, image N", object) for each object of a JSON list."""
    if not isinstance(value, list):
        raise DataError(f"{path} has no list of {what}s. Use the file as it is published.")
    name = str(path)
    for number, record in enumerate(value, start=1):
        if not isinstance(record, dict):
            raise DataError(f"{name}, {what} {number} is not a JSON object. Correct or remove it.")
        yield f"{name}, {what} {number}", record


def json_text(record: dict[str, Any], key: str, where: str, required: bool = True) -> str:
    """Return the text under `key` in a JSON object. `where` is the object's location, for messages."""
    value = record.get(key)
    if isinstance(value, str):
        return value.strip()
    if value is None and not required:
        return ""
    raise DataError(f'{where}: "{key}" is missing or is not text. Correct or remove the entry.')


def files_beside(path: Path, pattern: str) -> list[Path]:
    """Return the files in the same folder whose whole names match, ignoring case."""
    return sorted(other for other in path.parent.iterdir() if re.fullmatch(pattern, other.name, re.I))


def _with_line_feeds(text: str) -> str:
    # A script on Windows that writes CRLF in text mode doubles each carriage return.
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")

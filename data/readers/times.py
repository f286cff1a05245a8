"""Parses start and end times as people type them."""

import math
import re
import unicodedata
from collections.abc import Iterable

from data.errors import DataError
from data.readers.cells import parse_list

_NO_TIME = {"", "-", "n/a", "#n/a", "na", "nan", "none", "null"}
_SECONDS = re.compile(r"((?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?)\s*(?:s|secs?|seconds?)?")
_CLOCK = re.compile(r"(?:(\d+):(?=[0-5]?\d:))?(\d+):([0-5]\d(?:\.\d+)?)")
# This matches 1m5s, and ISO 8601's PT1M5S.
_UNITS = re.compile(r"(?:pt)?(?=\d)(?:(\d+)h)? ?(?:(\d+)m(?:in)?)? ?(?:(\d+(?:\.\d+)?)s)?")
_TIMECODE = re.compile(r"(\d+):([0-5]\d):([0-5]\d)([:;])(\d{2,3})")  # In SMPTE, a semicolon marks drop-frame.
_RANGE = re.compile(r"(\d[\d:.,]*s?) *(?:-+>?|[\u2013\u2014]|to) *(\d[\d:.,]*s?)")
_MAYBE_THOUSANDS = re.compile(r"[1-9]\d{0,2},\d{3}")
_GROUPED = re.compile(r"([1-9]\d{0,2})(?: (?=\d{3}(?:[.,]\d+)?$)|,(?=\d{3}\.\d+$)|\.(?=\d{3},\d+$))")


def shows_decimal_commas(times: Iterable[str]) -> bool:
    """Return whether some time has a comma that cannot be a thousands separator."""
    return any(re.fullmatch(r"\d+,\d+", time) and not _MAYBE_THOUSANDS.fullmatch(time) for time in times)


def parse_time(typed: str, decimal_commas: bool, rate: float | None = None) -> float | None:
    """Parse `65.5`, `65,5`, `00:01:05.5`, `1m5.5s` or a timecode into seconds. An empty cell gives None."""
    text = unicodedata.normalize("NFKC", typed).lower()
    if text in _NO_TIME:
        return None
    if _MAYBE_THOUSANDS.fullmatch(text) and not decimal_commas:
        raise DataError(
            f"the time {typed!r} may be {text.replace(',', '.')} or {text.replace(',', '')} seconds. "
            "Write the one that you mean."
        )
    if grouped := _GROUPED.match(text):  # Neither 1,200.5 nor 1.200,5 is ambiguous.
        text = grouped[1] + text[grouped.end() :]
    text = text.replace(",", ".")
    seconds = math.inf
    if match := _SECONDS.fullmatch(text):
        seconds = float(match[1])
    elif match := _CLOCK.fullmatch(text) or _UNITS.fullmatch(text):
        seconds = float(match[1] or 0) * 3600 + float(match[2] or 0) * 60 + float(match[3] or 0)
    elif match := _TIMECODE.fullmatch(text):
        seconds = _timecode_seconds(match, rate)
    if not math.isfinite(seconds):
        raise DataError(f"{typed!r} is not a time. Write seconds from 0 up (65.5), or 00:01:05.5.")
    return round(seconds, 6)  # Every spelling of a time must give the same clip.


def _timecode_seconds(timecode: re.Match[str], rate: float | None) -> float:
    minutes, frames = 60 * float(timecode[1]) + int(timecode[2]), int(timecode[5])
    seconds = 60 * minutes + int(timecode[3])
    if not rate:
        if frames:
            raise DataError(f"the timecode {timecode[0]!r} counts frames. Give their rate in a column `fps`.")
        return seconds
    # At 29.97 frames a second a timecode counts 30. Drop-frame leaves two numbers out in nine minutes of ten.
    dropped = round(rate / 15) * (minutes - minutes // 10) if timecode[4] == ";" else 0
    return (seconds * round(rate) + frames - dropped) / rate


def is_time(typed: str) -> bool:
    """Return whether the text may be a time in a video, rather than a date or a word."""
    try:
        return (parse_time(typed, decimal_commas=True, rate=25) or 0) < 1e8  # Larger numbers are Unix times.
    except DataError:
        return False


def parse_spans(cell: str) -> list[tuple[str, str]] | None:
    """Return the start and end of `[1, 2]` or `0:01-0:02`, or those of a list of them. Otherwise None."""
    listed = parse_list(cell) if cell else []
    values = [cell] if listed is None else listed
    pairs = [match.groups() if (match := _RANGE.fullmatch(str(value))) else value for value in values]
    if len(pairs) == 2 and not any(isinstance(pair, list | tuple) for pair in pairs):
        pairs = [pairs]
    spans = []
    for pair in pairs:
        if not (isinstance(pair, list | tuple) and len(pair) == 2 and all(map(is_time, map(str, pair)))):
            return None
        spans.append((str(pair[0]), str(pair[1])))
    return spans


def format_time(seconds: float) -> str:
    return f"{seconds:.6f}".rstrip("0").rstrip(".")

"""Reads the cues of a SubRip (.srt) or WebVTT (.vtt) file."""

import html
import logging
import re
from collections.abc import Iterator
from itertools import count
from pathlib import Path

from data.media import has_media_suffix
from data.readers.files import read_text, unexpected_line

_TIMES = r"[ \t]*-?\d+:[\w:.,]+[ \t]*[-\u2013\u2014]+ ?>.*"  # It matches mistyped times too.
# This matches a cue's number, its times, and the line of spaces that YouTube adds.
_CUE_START = re.compile(rf"^(?:[ \t]*\d+[ \t]*\n)?({_TIMES})(?:\n[ \t]+$)?", re.MULTILINE)
# This matches the empty lines in WebVTT, except those before a cue or another block.
_GAP_IN_CUE = re.compile(r"\n\s*\n(?!\s*(?:(?:NOTE|STYLE|REGION)\b|(?:.*\n)?.*-->))")
# The library's pattern for tags would also remove the middle of "a < b > c".
_MARKUP = re.compile(r"</?[a-z\d][^>]*>|\{\\[^}]*\}", re.IGNORECASE)
_LANGUAGE = re.compile(r"\.([a-z]{2,3})([-_]\w+)?$", re.IGNORECASE)

logger = logging.getLogger(__name__)


def is_subtitle_file(name: str) -> bool:
    return name.lower().endswith((".srt", ".vtt"))


def described_names(subtitle_file: str) -> set[str]:
    """Return the names, with or without their suffixes, of the videos that a subtitle file may belong to."""
    stem = subtitle_file.rpartition(".")[0]
    return {stem, _LANGUAGE.sub("", stem)}


def language_in_name(subtitle_file: str) -> str:
    """Return "de" for film.de.srt, and "" for film.srt or film.mov.srt."""
    stem = subtitle_file.rpartition(".")[0]
    return match[1].lower() if (match := _LANGUAGE.search(stem)) and not has_media_suffix(stem) else ""


def without_markup(text: str) -> str:
    return " ".join(html.unescape(_MARKUP.sub("", text.replace("<br", " <br"))).split())


def read_cues(path: Path) -> Iterator[tuple[str, float, float, str]]:
    """Yield ("FILE, cue N", start, end, text) for each cue that has text."""
    import webvtt

    content = read_text(path).replace("\ufeff", "").lstrip()  # Joined files have several byte-order marks.
    if content.startswith("WEBVTT"):
        content = _GAP_IN_CUE.sub("\n", content)
    else:  # SubRip has no blocks but cues, so its empty lines mean nothing.
        content = "WEBVTT\n" + re.sub(r"\n\s*\n", "\n", content)
    # The library skips a cue that it cannot parse. Numbering the cues shows which.
    timings, numbers = _CUE_START.findall(content), count(1)
    numbered = _CUE_START.sub(lambda cue: f"\n{next(numbers)}\n{cue[1].replace(',', '.')}", content)
    # It also skips a cue that has an arrow in its text.
    lines = (
        line if re.match(_TIMES, line) else line.replace("-->", "--&gt;") for line in numbered.split("\n")
    )
    parsed = webvtt.from_string("\n".join(map(str.strip, lines)))
    cues = {cue.identifier: cue for cue in parsed.captions}
    for number, timing in enumerate(timings, start=1):
        where = f"{path}, cue {number}"
        if (cue := cues.get(str(number))) is None:
            raise unexpected_line(where, timing, "a start and an end, as in 00:01:05.500 --> 00:01:07.000")
        start, end = cue.start_time.in_milliseconds() / 1000, cue.end_time.in_milliseconds() / 1000
        text = without_markup(cue.raw_text)
        if text and end > start:
            yield where, start, end, text
        elif text:
            logger.warning("%s does not end after its start, and is left out.", where)

"""Pairs the times in a table's row with its captions. One row may list several clips of a video."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from data.errors import DataError
from data.readers.cells import parse_captions, parse_list
from data.readers.columns import Columns
from data.readers.times import parse_spans, parse_time

logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Clip:
    start: float | None
    end: float | None
    captions: list[str]


def read_clips(
    where: str, cells: Sequence[str], columns: Columns, delimiter: str, decimal_commas: bool
) -> list[Clip]:
    spans = _spans(cells, columns, decimal_commas)
    by_column = [parse_captions(cells[index], delimiter) for index in columns.captions]
    if len(spans) == 1:
        by_span = [[text for values in by_column for texts in values for text in texts]]
    else:
        if counts := [len(values) for values in by_column if len(values) not in (0, 1, len(spans))]:
            raise DataError(
                f"there are {len(spans)} pairs of times and {counts[0]} captions. Give each pair one."
            )
        by_span = [
            [text for values in by_column if values for text in values[number % len(values)]]
            for number in range(len(spans))
        ]
    clips = []
    for (start, end), captions in zip(spans, by_span, strict=True):
        if end is None or end > (start or 0):
            clips.append(Clip(start, end, captions))
        elif len(spans) == 1:
            raise DataError(f"the clip ends at {end:g} s, which is not after its start. Correct the times.")
        else:  # Published lists have a few such clips, which their users cannot be asked to correct.
            logger.warning("%s: the clip that ends at %g s, not after its start, is left out.", where, end)
    return clips


def is_cut_already(stem: str, clip: Clip) -> bool:
    """Return whether a file is named after these times in its source, as MSVD's and VATEX's clips are."""
    named = re.fullmatch(r".{11}_(\d+)_(\d+)", stem)
    return bool(named and (float(named[1]), float(named[2])) == (clip.start, clip.end))


def _spans(
    cells: Sequence[str], columns: Columns, decimal_commas: bool
) -> list[tuple[float | None, float | None]]:
    cell = partial(columns.cell, cells)
    start, end = cell("start"), cell("end")
    typed = parse_spans(cell("times"))
    if typed is None:
        raise DataError(
            f"{cell('times')[:60]!r} is not a start and an end. Write [1.5, 4], or a list of such pairs."
        )
    if (starts := parse_list(start)) is not None:
        if len(ends := parse_list(end) or []) != len(starts):
            raise DataError(f"there are {len(starts)} starts and {len(ends)} ends. Give each start its end.")
        typed, start, end = [(str(a), str(b)) for a, b in zip(starts, ends, strict=True)], "", ""
    if not (typed or start or end):
        return [(None, None)]

    typed = typed or [(start, end)]
    has_timecodes = any(re.search("[:;].*[:;].*[:;]", time) for pair in typed for time in pair)
    needs_rate = columns.unit == "frames" or has_timecodes
    rate = _rate(cell("fps")) if needs_rate and "fps" in columns.others else None
    per_second = {"seconds": 1, "milliseconds": 1000, "frames": rate or 1}[columns.unit]

    def seconds(text: str) -> float | None:
        time = parse_time(text, decimal_commas, rate)
        return None if time is None else round(time / per_second, 6)

    spans = [(seconds(a), seconds(b)) for a, b in typed]
    first, last = spans[0]
    if first is not None and last is None:
        duration = parse_time(cell("duration"), decimal_commas, rate)
        spans[0] = first, None if duration is None else round(first + duration, 6)
    return spans


def _rate(cell: str) -> float:
    match = re.fullmatch(r"(\d{1,6}(?:[.,]\d+)?)(?:/([1-9]\d*))?", cell)
    rate = float(match[1].replace(",", ".")) / int(match[2] or 1) if match else 0
    if rate < 1:
        raise DataError(f"{cell!r} is not a frame rate. Write one such as 25 or 29.97.")
    return rate

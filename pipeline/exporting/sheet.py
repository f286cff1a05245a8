"""Writes shots as a spreadsheet in which captions and transcripts can be corrected."""

import math
from collections.abc import Sequence
from pathlib import Path

from data.names import printable_name
from data.readers.shots import MARK, MODEL_CAPTION
from pipeline.exporting.footage import refuse_existing
from pipeline.grounding.score import GROUNDING
from pipeline.retrieval.corrections import CAPTION, TRANSCRIPT
from pipeline.retrieval.shots import IndexedShot
from pipeline.storage.spreadsheets import Cell, write_spreadsheet

MODEL_TRANSCRIPT, EXPORTED = "model_speech", "exported"
HEADER = (
    *("file", "start", "end", CAPTION, MARK, MODEL_CAPTION, GROUNDING),
    *(TRANSCRIPT, "screen_text", "recorded", MODEL_TRANSCRIPT, "id", EXPORTED),
)


def in_review_order(shots: Sequence[IndexedShot]) -> list[IndexedShot]:
    """Return the captions that are least likely to be true first, and those that are checked last."""
    return sorted(
        shots, key=lambda shot: (shot.checked, -math.inf if shot.grounding is None else shot.grounding)
    )


def write_sheet(shots: Sequence[IndexedShot], exported: str, path: Path) -> int:
    """Write the shots, and return their number. `exported` is when they were read."""
    refuse_existing([path])

    def cells(shot: IndexedShot) -> list[Cell]:
        return [
            printable_name(str(shot.path)),
            *((shot.start, shot.end) if shot.end else (None, None)),
            *(shot.caption, "x" if shot.checked else None, shot.model_caption, shot.grounding),
            *(shot.speech, shot.screen_text, shot.recorded, shot.model_speech, shot.id, exported),
        ]

    if shots:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_spreadsheet(path, HEADER, map(cells, shots))
    return len(shots)

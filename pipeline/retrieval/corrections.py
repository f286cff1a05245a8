"""The user's corrections of captions and transcripts. No stage can make them again, so none removes them."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pipeline.corpus.sources import Span
from pipeline.runtime.errors import PipelineError
from pipeline.storage.files import read_json, write_json
from pipeline.storage.locks import locked

CORRECTIONS_FILE = "edits/corrections.json"
CAPTION, TRANSCRIPT = "caption", "speech"  # These are the columns that can be corrected.
SAME_SHOT = 0.5  # Two spans are the same shot if their intersection over union is more than this.


@dataclass(frozen=True)
class Correction:
    content: str  # The start of the file's digest.
    start: float
    end: float
    column: str
    text: str | None  # None withdraws the earlier corrections of this shot.
    file: str  # Where the file was at the time.
    taken: str  # These three are moments, as `moment` writes them.
    exported: str  # When the user was shown the shot, or "" if it does not say.
    saved: str  # When the sheet was last saved.

    @property
    def span(self) -> Span:
        return Span(self.content, self.start, self.end)

    def fits(self, span: Span) -> bool:
        return self.span.overlap(span) > SAME_SHOT


def moment(timestamp: float | None = None) -> str:
    """Write a time, by default now, as text that sorts by time and that no spreadsheet turns into a date."""
    time = datetime.now(UTC) if timestamp is None else datetime.fromtimestamp(timestamp, UTC)
    return time.strftime("%Y%m%dT%H%M%S.%fZ")


class Corrections:
    """All corrections that were ever taken, oldest first. A later one replaces an earlier one of its shot."""

    def __init__(self, corrections: Iterable[Correction] = ()) -> None:
        self.all: list[Correction] = []
        self._by_file: dict[tuple[str, str], list[Correction]] = defaultdict(list)
        for correction in corrections:
            self.add(correction)

    def add(self, correction: Correction) -> None:
        self.all.append(correction)
        self._by_file[correction.content, correction.column].append(correction)

    def of_file(self, content: str, column: str) -> Sequence[Correction]:
        return self._by_file.get((content, column), ())

    def of_shot(self, span: Span, column: str) -> list[Correction]:
        return [correction for correction in self.of_file(span.content, column) if correction.fits(span)]

    def current(self) -> list[Correction]:
        """Return those that no later one has replaced."""
        return [
            old for old in self.all if self.of_shot(old.span, old.column)[-1] is old and old.text is not None
        ]

    def text_of(self, span: Span, column: str) -> str | None:
        """Return the user's text for a shot, or None if the model's holds."""
        return corrections[-1].text if (corrections := self.of_shot(span, column)) else None

    @property
    def state(self) -> list[Any]:
        """How many there are, and when the last was taken."""
        return [len(self.all), self.all[-1].taken if self.all else ""]

    def since(self, state: Sequence[Any]) -> list[Correction] | None:
        """Return those that were added to an earlier state, or None if the file was replaced by another."""
        count = state[0]
        return self.all[count:] if Corrections(self.all[:count]).state == list(state) else None


def read_corrections(work_dir: Path) -> Corrections:
    if not os.path.lexists(path := work_dir / CORRECTIONS_FILE):
        return Corrections()
    try:
        return Corrections(Correction(**fields) for fields in (read_json(path) or {})["corrections"])
    except (KeyError, TypeError) as error:
        raise PipelineError(
            f"{path} should hold your corrections, and is damaged. Restore it from a backup, or move it away "
            "and give your sheets to `reelcap correct` again."
        ) from error


def update_corrections(work_dir: Path, add_to: Callable[[Corrections], None]) -> None:
    """Let a function add corrections, and save all of them in one atomic step."""
    with locked(path := work_dir / CORRECTIONS_FILE):
        corrections = read_corrections(work_dir)
        count = len(corrections.all)
        add_to(corrections)
        if len(corrections.all) > count:
            write_json(path, {"corrections": [*map(asdict, corrections.all)]})

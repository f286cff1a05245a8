"""Named selections of shots, with their in and out points. Like corrections, they are the user's data."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from data.names import printable_name
from models.errors import suggest
from pipeline.corpus.sources import CONTENT_DIGITS, Span
from pipeline.retrieval.database import Database
from pipeline.retrieval.shots import IndexedShot
from pipeline.runtime.errors import PipelineError
from pipeline.storage.files import read_json, write_json
from pipeline.storage.locks import locked

SELECTIONS_FILE = "edits/selections.json"
MAX_NAME_CHARACTERS = 80


@dataclass(frozen=True)
class Pick:
    """A shot in a selection. Its times are in its file, so they hold whatever becomes of the shot."""

    id: str
    start: float
    end: float
    file: str  # Where the file was at the time.

    def shot_in(self, database: Database) -> IndexedShot | None:
        """Return the shot that it overlaps most, if any is left, with its times as the clean part."""
        span = Span.of(self.id, self.start, self.end)
        shots = database.shots("id GLOB ?", f"{self.id[:CONTENT_DIGITS]}-*")
        best = max(
            shots,
            key=lambda shot: (shot.id == self.id, span.overlap(Span.of(shot.id, shot.start, shot.end))),
            default=None,
        )
        return best and replace(best, clean_start=self.start, clean_end=self.end)


Selections = dict[str, list[Pick]]


def read_selections(work_dir: Path) -> Selections:
    if not os.path.lexists(path := work_dir / SELECTIONS_FILE):
        return {}
    try:
        stored = (read_json(path) or {})["selections"]
        return {name: [Pick(**fields) for fields in picks] for name, picks in stored.items()}
    except (KeyError, TypeError, AttributeError) as error:
        raise PipelineError(
            f"{path} should hold your selections, and is damaged. Restore it, or move it away."
        ) from error


def picks_of(selections: Selections, name: str) -> list[Pick]:
    if name not in selections:
        advice = suggest(name, selections) if selections else "Collect some shots with `reelcap serve`."
        raise PipelineError(f"There is no selection '{name}'. {advice}")
    return selections[name]


@contextmanager
def _changing(work_dir: Path) -> Iterator[Selections]:
    """Yield the selections as they are on disk, and save them in one atomic step."""
    with locked(path := work_dir / SELECTIONS_FILE):
        yield (selections := read_selections(work_dir))
        write_json(path, {"selections": {name: [*map(asdict, picks)] for name, picks in selections.items()}})


def _checked_name(name: str) -> str:
    if not (name.strip() and name.isprintable() and len(name) <= MAX_NAME_CHARACTERS):
        raise PipelineError(
            f"Give the selection a name of at most {MAX_NAME_CHARACTERS} characters, on one line."
        )
    return name.strip()


def add_pick(work_dir: Path, name: str, shot: IndexedShot, times: tuple[float, float] | None = None) -> None:
    """Add a shot at the end of a selection, which may be new. If it is there, only `times` change it."""
    start, end = times or shot.clean_part or (shot.start, shot.end)
    if shot.end and not 0 <= start < end < float("inf"):
        raise PipelineError(f"The in point, {start:g} s, must be before the out point, {end:g} s.")
    pick = Pick(shot.id, round(start, 3), round(end, 3), printable_name(str(shot.path)))
    with _changing(work_dir) as selections:
        picks = selections.setdefault(_checked_name(name), [])
        if times or all(old.id != pick.id for old in picks):
            picks[:] = {**{old.id: old for old in picks}, pick.id: pick}.values()


def move_pick(work_dir: Path, name: str, shot_id: str, position: int | None) -> None:
    """Move a shot to a position in its selection, or with None take it out."""
    with _changing(work_dir) as selections:
        picks = picks_of(selections, name)
        for pick in [pick for pick in picks if pick.id == shot_id]:
            picks.remove(pick)
            if position is not None:
                picks.insert(position, pick)


def rename_selection(work_dir: Path, name: str, new_name: str | None) -> None:
    """Rename a selection, or with None delete it."""
    with _changing(work_dir) as selections:
        picks = picks_of(selections, name)
        del selections[name]
        if new_name is not None and selections.setdefault(_checked_name(new_name), picks) is not picks:
            raise PipelineError(f"There is a selection '{new_name}' already. Choose another name.")

"""Lists an index's shots without a search: by folder and file, or for review."""

from collections.abc import Sequence
from dataclasses import dataclass

from pipeline.retrieval.database import BELOW, Database
from pipeline.retrieval.shots import IndexedShot
from pipeline.runtime.errors import PipelineError

TO_REVIEW = "caption NOTNULL AND checked = 0 AND duplicate_of ISNULL"


class NoSuchShot(PipelineError):
    """The index has no shot of this id."""


@dataclass(frozen=True)
class Entry:
    """A folder or a file. Its path is printable."""

    name: str
    path: str
    shots: int
    is_file: bool


def find_shot(database: Database, shot_id: str) -> IndexedShot:
    if shot := next(database.shots("id = ?", shot_id), None):
        return shot
    raise NoSuchShot("The index no longer has this shot, as after other boundaries. Search for it again.")


def shots_below(database: Database, path: str, offset: int, count: int) -> tuple[list[IndexedShot], int]:
    """Return some shots of a folder or a file in their order, and how many it has. "" is the whole index."""
    shots = database.shots(
        f"row IN (SELECT row FROM shots WHERE {BELOW} ORDER BY row LIMIT ?2 OFFSET ?3)", path, count, offset
    )
    return list(shots), database.count_shots(BELOW, path)


def review_queue(database: Database, offset: int, count: int) -> tuple[list[IndexedShot], int]:
    """Return some of the unchecked captions, the least grounded first, and how many there are."""
    rows = f"SELECT row FROM shots WHERE {TO_REVIEW} ORDER BY grounding, row LIMIT ? OFFSET ?"
    return list(
        database.shots(f"row IN ({rows})", count, offset, order="grounding, row")
    ), database.count_shots(TO_REVIEW)


def entries_in(database: Database, roots: Sequence[str], path: str, count: int) -> list[Entry]:
    """Return the first folders and files in a folder. In "" these are the indexed folders."""
    if not path:
        return [
            Entry(root.rpartition("/")[2], root, database.count_shots(BELOW, root), False)
            for root in dict.fromkeys(roots)
        ]
    query = f"""
        SELECT substr(rest, 1, instr(rest || '/', '/') - 1) AS name, instr(rest, '/') = 0 AS is_file, count(*)
        FROM (SELECT substr(path, length(?1) + 2) AS rest FROM shots WHERE {BELOW} AND path != ?1)
        GROUP BY is_file, name ORDER BY is_file, name LIMIT ?2
    """
    return [
        Entry(name, f"{path}/{name}", shots, bool(is_file))
        for name, is_file, shots in database.query(query, path, count)
    ]

"""Writes the database of an index from its folders' layers and the user's corrections."""

import os
import sqlite3
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from data.names import printable_name
from pipeline.retrieval.corrections import Correction, Corrections
from pipeline.retrieval.database import COLUMNS, PASSAGES_PER_ROW, QUOTED_COLUMNS, insert_passage
from pipeline.retrieval.duplicates import duplicates_in
from pipeline.retrieval.folders import PICTURES, IndexedFolder
from pipeline.retrieval.joining import FolderJoin
from pipeline.retrieval.passages import WORD_KINDS, Passage, passages_of
from pipeline.retrieval.shots import IndexedShot


def write_database(
    folders: Sequence[IndexedFolder],
    work_dir: Path,
    corrections: Corrections,
    path: Path,
    duplicates: Mapping[str, str] | None = None,
) -> list[Correction]:
    """Write the database, and return the current corrections that fit none of its shots.

    `duplicates` has the best copy's id by each other's, if that is known from the same pictures.
    """
    applied: set[Correction] = set()
    with closing(sqlite3.connect(path)) as database, database:
        _create_tables(database)
        first_row, copies = 0, Counter[str]()
        for number, folder in enumerate(folders):
            for file in FolderJoin(folder, work_dir, corrections).files():
                for row, (shot, picture) in enumerate(zip(file.shots, file.pictures, strict=True), first_row):
                    copies[shot.id] += 1
                    unique = replace(shot, id=f"{shot.id}-{copies[shot.id]}") if copies[shot.id] > 1 else shot
                    _insert_shot(database, [row, number, picture], unique)
                _insert_passages(database, passages_of(file.shots, file.speech, first_row))
                first_row += len(file.shots)
                applied |= file.applied
        for kind in WORD_KINDS:
            database.execute(f"INSERT INTO passage_counts SELECT ?, count(*) FROM {kind}_passages", [kind])
        for column in ("id", "path", "recorded"):
            database.execute(f"CREATE INDEX shots_by_{column} ON shots ({column})")
        database.execute("CREATE INDEX shots_by_review ON shots (checked, grounding)")
        if duplicates is None:
            layers = {n: work_dir / f.layers[PICTURES] for n, f in enumerate(folders) if PICTURES in f.layers}
            update = "UPDATE shots SET duplicate_of = (SELECT id FROM shots WHERE row = ?2) WHERE row = ?1"
            database.executemany(update, duplicates_in(database, layers).items())
        else:
            database.executemany("UPDATE shots SET duplicate_of = ?2 WHERE id = ?1", duplicates.items())
    return [correction for correction in corrections.current() if correction not in applied]


def _create_tables(database: sqlite3.Connection) -> None:
    database.execute("PRAGMA journal_mode = OFF")  # A file that is not finished is never published.
    database.execute(f"CREATE TABLE shots (row INTEGER PRIMARY KEY, folder, picture, path, {QUOTED_COLUMNS})")
    database.execute("CREATE TABLE passage_counts (kind, count)")
    for kind in WORD_KINDS:
        database.execute(f"CREATE TABLE {kind}_passages (number INTEGER PRIMARY KEY, text, rows, times)")
        database.execute(f"CREATE VIRTUAL TABLE {kind}_terms USING fts5(stems, content='', tokenize=ascii)")


def _storable(value: Any) -> Any:
    """Replace what is not Unicode, which a model's server may send."""
    return value.encode(errors="replace").decode() if isinstance(value, str) else value


def _insert_shot(database: sqlite3.Connection, numbers: list[int], shot: IndexedShot) -> None:
    names = {"root": printable_name(shot.root), "file": printable_name(shot.file)}
    path = os.path.join(names["root"], names["file"])  # noqa: PTH118 (pathlib is slow)
    values = [*numbers, path, *(names.get(name) or _storable(getattr(shot, name)) for name in COLUMNS)]
    database.execute(f"INSERT INTO shots VALUES ({', '.join('?' * len(values))})", values)


def _insert_passages(database: sqlite3.Connection, passages: Iterable[tuple[str, Passage]]) -> None:
    counts = Counter[tuple[str, int]]()
    for kind, passage in passages:
        number = passage.rows[0] * PASSAGES_PER_ROW + counts[kind, passage.rows[0]]
        counts[kind, passage.rows[0]] += 1
        insert_passage(database, kind, number, replace(passage, text=_storable(passage.text)))

"""The index as an SQLite database: the shots of all folders, and their words for full-text search."""

import json
import sqlite3
from collections.abc import Iterable, Iterator
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np

from data.names import real_name
from pipeline.retrieval.passages import Passage
from pipeline.retrieval.shots import IndexedShot

DATABASE_FILE = "index.sqlite"
COLUMNS = [field.name for field in fields(IndexedShot)]
QUOTED_COLUMNS = ", ".join(f'"{name}"' for name in COLUMNS)
# A passage's number is its first shot's row times this, plus a count. A number alone thus names the shot.
PASSAGES_PER_ROW = 2**20
NO_PICTURE = -1  # The column `picture` has a shot's row in its folder's layer of pictures, or this.


class Database:
    """Reads a finished database. It takes no locks, so it works on any file system and from any thread."""

    def __init__(self, path: Path) -> None:
        address = f"{path.absolute().as_uri()}?immutable=1"
        self._connection = sqlite3.connect(address, uri=True, check_same_thread=False)
        self.count: int = self._connection.execute("SELECT coalesce(max(row) + 1, 0) FROM shots").fetchone()[
            0
        ]

    def close(self) -> None:
        self._connection.close()

    def numbers(self, column: str, source: str, *values: object) -> np.ndarray:
        """Return a column of whole numbers. It comes much faster as one text than row by row."""
        [text] = self._connection.execute(f"SELECT group_concat({column}) FROM {source}", values).fetchone()
        return np.fromstring(text or "", np.int64, sep=",")

    def shots(self, condition: str = "1", *values: object) -> Iterator[IndexedShot]:
        """Yield the shots that meet a condition in SQL, in the order of their rows."""
        query = f"SELECT {QUOTED_COLUMNS} FROM shots WHERE {condition} ORDER BY row"
        for shot_id, root, file, start, end, caption, checked, *others in self._connection.execute(
            query, values
        ):
            yield IndexedShot(
                shot_id, real_name(root), real_name(file), start, end, caption, bool(checked), *others
            )

    def stored_rows(self, first: int, stop: int) -> list[tuple[Any, ...]]:
        """Return each row's folder and picture, and then its columns as they are stored."""
        query = f"SELECT folder, picture, {QUOTED_COLUMNS} FROM shots WHERE row >= ? AND row < ?"
        return self._connection.execute(query, (first, stop)).fetchall()

    def count_passages(self, kind: str) -> int:
        return self._connection.execute("SELECT count FROM passage_counts WHERE kind = ?", [kind]).fetchone()[
            0
        ]

    def passages_with(self, kind: str, stems: Iterable[str]) -> np.ndarray:
        """Return the numbers of the passages that have these stems in a row."""
        return self.numbers("rowid", f"{kind}_terms WHERE stems MATCH ?", f'"{" ".join(stems)}"')

    def passage(self, kind: str, number: int) -> Passage:
        query = f"SELECT text, rows, times FROM {kind}_passages WHERE number = ?"
        text, rows, times = self._connection.execute(query, [number]).fetchone()
        return Passage(text, json.loads(rows), json.loads(times))

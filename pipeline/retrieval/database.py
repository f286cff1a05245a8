"""The index as an SQLite database: the shots of all folders, and their words for full-text search."""

import json
import sqlite3
from collections.abc import Iterable, Iterator
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np

from data.names import real_name
from pipeline.retrieval.passages import CAPTION, Passage
from pipeline.retrieval.shots import IndexedShot
from pipeline.retrieval.terms import stems_of

DATABASE_FILE = "index.sqlite"
COLUMNS = [field.name for field in fields(IndexedShot)]
QUOTED_COLUMNS = ", ".join(f'"{name}"' for name in COLUMNS)
# A passage's number is its first shot's row times this, plus a count. A number alone thus names the shot.
PASSAGES_PER_ROW = 2**20
# This condition is met by the shots of a file or a folder. The character after / is 0.
BELOW = "(path = ?1 OR (path > ?1 || '/' AND path < ?1 || '0'))"
NO_PICTURE = -1  # The column `picture` has a shot's row in its folder's layer of pictures, or this.


def insert_passage(connection: sqlite3.Connection, kind: str, number: int, passage: Passage) -> None:
    values = (number, passage.text, json.dumps(passage.rows), json.dumps(passage.times))
    connection.execute(f"INSERT INTO {kind}_passages VALUES (?, ?, ?, ?)", values)
    stems = " ".join(stems_of(passage.text))
    connection.execute(f"INSERT INTO {kind}_terms (rowid, stems) VALUES (?, ?)", (number, stems))


class Database:
    """Reads a finished database. It takes no locks, so it works on any file system and from any thread."""

    def __init__(self, path: Path) -> None:
        address = f"{path.absolute().as_uri()}?immutable=1"
        self._connection = sqlite3.connect(address, uri=True, check_same_thread=False)
        self._is_private = False
        self.count: int = self._connection.execute("SELECT coalesce(max(row) + 1, 0) FROM shots").fetchone()[
            0
        ]

    def close(self) -> None:
        self._connection.close()

    def query(self, statement: str, *values: object) -> list[Any]:
        return self._connection.execute(statement, values).fetchall()

    def count_shots(self, condition: str, *values: object) -> int:
        return self.query(f"SELECT count(*) FROM shots WHERE {condition}", *values)[0][0]

    def set_caption(self, shot_id: str, text: str | None) -> None:
        """Show the user's caption, or with None the model's. This changes a private copy of the file."""
        if not self._is_private:
            copy = sqlite3.connect("", check_same_thread=False, isolation_level=None)
            self._connection.backup(copy)
            self._connection, self._is_private = copy, True
        [(row, old, model_caption)] = self.query(
            "SELECT row, caption, model_caption FROM shots WHERE id = ?", shot_id
        )
        caption, number = text or model_caption, row * PASSAGES_PER_ROW
        self.query("UPDATE shots SET caption = ?, checked = ? WHERE row = ?", caption, text is not None, row)
        if old:
            self.query("DELETE FROM caption_passages WHERE number = ?", number)
            self.query(
                "INSERT INTO caption_terms (caption_terms, rowid, stems) VALUES ('delete', ?, ?)",
                number,
                " ".join(stems_of(old)),
            )
        if caption:
            insert_passage(self._connection, CAPTION, number, Passage(caption, [row]))

    def numbers(self, column: str, source: str, *values: object) -> np.ndarray:
        """Return a column of whole numbers. It comes much faster as one text than row by row."""
        [text] = self._connection.execute(f"SELECT group_concat({column}) FROM {source}", values).fetchone()
        return np.fromstring(text or "", np.int64, sep=",")

    def shots(self, condition: str = "1", *values: object, order: str = "row") -> Iterator[IndexedShot]:
        """Yield the shots that meet a condition in SQL, by default in the order of their rows."""
        query = f"SELECT {QUOTED_COLUMNS} FROM shots WHERE {condition} ORDER BY {order}"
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

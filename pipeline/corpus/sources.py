"""The content of each media file as a stage read it, and the ids that shots get from that."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple, Self

from pipeline import upgrades
from pipeline.storage.files import read_json, write_json

SOURCES_FILE = "sources.json"
CONTENT_DIGITS = 16
_SHOT_ID = re.compile(rf"([0-9a-f]{{{CONTENT_DIGITS}}})-(\d+)-(\d+)(-\d+)?")


def file_key(item_key: str) -> str:
    """Return the digest of an item's file. Its key is that, followed by the digest of any times."""
    return item_key.partition("-")[0]


def write_sources(digests: Mapping[str, str], folder: Path) -> None:
    write_json(folder / SOURCES_FILE, {"digests": digests}, indent=None)


def read_sources(folder: Path) -> dict[str, str]:
    """Return the digest of each file that an output was made from, by its name."""
    saved = read_json(folder / SOURCES_FILE)
    return saved["digests"] if saved else upgrades.index_sources(folder)


class Span(NamedTuple):
    """A part of a file. It is known by the file's content, so it is the same wherever the file is."""

    content: str
    start: float
    end: float

    @classmethod
    def of(cls, file_digest: str, start: float, end: float) -> Self:
        return cls(file_digest[:CONTENT_DIGITS], round(start, 3), round(end, 3))

    @classmethod
    def from_id(cls, shot_id: str) -> Self | None:
        match = _SHOT_ID.fullmatch(shot_id)
        return match and cls(match[1], int(match[2]) / 1000, int(match[3]) / 1000)

    @property
    def id(self) -> str:
        return f"{self.content}-{round(self.start * 1000)}-{round(self.end * 1000)}"

    def overlap(self, other: "Span") -> float:
        """Return the intersection over the union of two spans of one file. An image overlaps itself."""
        union = max(self.end, other.end) - min(self.start, other.start)
        return max(0, min(self.end, other.end) - max(self.start, other.start)) / union if union else 1.0

"""The common representation of every data set once it is read."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

SPLITS = ("train", "val", "test")


@dataclass(frozen=True, slots=True)
class Item:
    """One clip or image, with its captions as they were typed.

    `media` is a POSIX path, absolute or under the corpus's `media_root`, and its file may be missing. `start`
    and `end` are seconds into that file. Items that are cut from one source video share a `group`.
    """

    id: str
    media: str
    split: str
    captions: tuple[str, ...] = ()
    category: str | None = None
    start: float | None = None
    end: float | None = None
    group: str | None = None


@dataclass(frozen=True)
class Corpus:
    format: str
    media_root: Path
    items: tuple[Item, ...]  # Their ids are unique.
    has_own_splits: bool = field(default=True, kw_only=True)  # If false, reelcap made the splits.
    # These say how reelcap made the splits or, for a data set's own splits, what is wrong with them.
    split_notes: tuple[str, ...] = field(default=(), kw_only=True)
    # If the items came from listing a folder, this has the cause for each path that was left out.
    left_out: Mapping[str, str] = field(default_factory=dict, kw_only=True, hash=False)

    def split(self, name: str) -> list[Item]:
        return [item for item in self.items if item.split == name]

    def media_path(self, item: Item) -> Path:
        return self.media_root / item.media

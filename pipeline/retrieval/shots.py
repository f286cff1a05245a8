"""A row of the index."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, slots=True)
class IndexedShot:
    """Its fields are the columns of index.parquet, but for the embedding."""

    id: str
    root: str
    file: str  # This is the name on disk, relative to `root`. A file outside it has an absolute one.
    start: float
    end: float  # An image ends at 0.
    caption: str | None = None
    checked: bool = False  # Whether the caption is the user's, or one that the user has accepted.
    speech: str | None = None
    screen_text: str | None = None
    recorded: str | None = None
    width: int | None = None  # A part of a sound file has none of these four.
    height: int | None = None
    fps: float | None = None
    motion: float | None = None
    grounding: float | None = None
    model_caption: str | None = None  # These two are as they were before any correction.
    model_speech: str | None = None

    @property
    def path(self) -> Path:
        return Path(self.root, self.file)

    @property
    def has_picture(self) -> bool:
        return self.width is not None

"""A row of the index."""

import os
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
    width: int | None = None  # A part of a sound file has nothing from here to `duplicate_of`.
    height: int | None = None
    fps: float | None = None
    motion: float | None = None
    sharpness: float | None = None
    clean_start: float | None = None  # The shot's longest part with no cut and no frame of a transition.
    clean_end: float | None = None
    duplicate_of: str | None = None  # The id of a better copy.
    grounding: float | None = None
    model_caption: str | None = None  # These two are as they were before any correction.
    model_speech: str | None = None

    @property
    def path(self) -> Path:
        return Path(self.root, self.file)

    @property
    def is_offline(self) -> bool:
        """Whether the file is not where it was indexed, as on a disk that is not mounted."""
        return not os.path.exists(self.path)  # noqa: PTH110 (it never raises)

    @property
    def clean_part(self) -> tuple[float, float] | None:
        """The times of a clip, or None if the shot has no clean frame or is an image."""
        start = self.start if self.clean_start is None else self.clean_start
        end = self.end if self.clean_end is None else self.clean_end
        return (start, end) if start < end else None

    @property
    def has_picture(self) -> bool:
        return self.width is not None

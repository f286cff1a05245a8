"""The types of a decoding request (a source and its views) and of its result."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

SAMPLE_RATE = 16_000  # Sound is decoded at this rate.


@dataclass(frozen=True)
class Source:
    """A media file, or the part of it between two times in seconds."""

    path: str
    start: float | None = None
    end: float | None = None


@dataclass(frozen=True)
class View:
    """The frames to take, and their size. A sample is one frame, or one clip of `clip_frames`."""

    count: int  # The number of evenly spaced samples or, with a rate, their maximum.
    resize: int | tuple[int, int]  # The short side, or height and width.
    crop: tuple[int, int]  # height and width, cut from the centre after resizing
    interpolation: str = "bilinear"  # or "bicubic" or "lanczos"
    grey: bool = False
    rate: float = 0.0  # samples a second; 0 spaces `count` of them evenly
    clip_frames: int = 1
    clip_stride: int = 1  # source frames between a clip's frames; 0 spreads them over its part of the video
    clip_rate: float = 0.0  # Frames a second within a clip; takes the place of the stride unless 0.

    @property
    def shape(self) -> tuple[int, int, int, int, int]:
        return (self.count, self.clip_frames, *self.crop, 1 if self.grey else 3)


@dataclass(frozen=True)
class SoundView(View):
    """A view of audio segments, each a spectrogram of `crop`: mel bands by hundredths of a second."""

    grey: bool = True
    sound: bool = True  # This tells it from a view of frames after serialisation.


@dataclass(frozen=True)
class Scan:
    """Every frame of a source, in order and small."""

    times: np.ndarray  # float64 (frame): seconds into the file
    end: float  # When the last frame ends; 0 for an image.
    size: tuple[int, int]  # The first frame's upright height and width, as a player shows it.
    blocks: Iterator[np.ndarray]  # uint8 of (frame, height, width, RGB), decoded as they are asked for
    recorded: str | None = None  # When the file says that it was recorded, in ISO 8601.


@dataclass(frozen=True)
class Soundtrack:
    """What a file holds that may be speech."""

    tracks: list[int]  # The positions of its sound tracks.
    seconds: float  # When its sound ends.
    subtitles: list[list[tuple[float, float, str]]]  # Each track's cues, as start, end and text.
    has_picture: bool
    recorded: str | None


@dataclass(frozen=True)
class MediaClock:
    """How an editing program counts a file's frames. An image has the defaults."""

    rate: float = 0.0  # It is 0 for sound alone too.
    seconds: float = 0.0
    start: float = 0.0  # The start timecode, as its number of frames over the rate.
    is_drop_frame: bool = False
    reel: str = ""
    channels: int = 0  # The channels of all its sound tracks.


def view_from(fields: Mapping[str, Any]) -> View:
    """Rebuild a view from its fields as read from JSON."""
    restored: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in fields.items()}
    return SoundView(**restored) if "sound" in fields else View(**restored)


@dataclass(frozen=True)
class Samples:
    """One decoded view of one source. Real samples come first; the padding after them is black."""

    pixels: np.ndarray  # uint8 of View.shape: (sample, clip frame, height, width, RGB or grey)
    times: np.ndarray  # float32 (sample, clip frame): seconds into the file; NaN for padding
    decoder: str = ""  # What read the file: "pillow" for an image, or the other decoder after a failure.
    source_size: tuple[int, int] = (0, 0)  # upright height and width in stored pixels, before resizing

    @classmethod
    def blank(cls, view: View) -> "Samples":
        """Return samples that are all padding, to be filled in."""
        return cls(np.zeros(view.shape, np.uint8), np.full(view.shape[:2], np.nan, np.float32))

    @property
    def mask(self) -> np.ndarray:
        """A boolean array that is True for each real sample."""
        return ~np.isnan(self.times[:, 0])

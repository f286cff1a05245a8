"""One video's shots, each with its amount of motion and a thumbnail, from one pass over its frames."""

import io
import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain, pairwise
from tempfile import TemporaryFile
from typing import IO

import numpy as np
from PIL import Image

from pipeline.decoding.process import DecoderProcess
from pipeline.decoding.sampling import written_time
from pipeline.decoding.views import Scan, Source
from pipeline.runtime.processes import cores
from pipeline.runtime.progress import stop_if_cancelled
from pipeline.settings.general import General

VERSION = 3  # Raise this when the same video would give other shots.
SIDE = 192  # The long side of a scanned frame, and so of a thumbnail, in pixels.
MOTION_SECONDS = 0.2  # Motion is the difference of two frames this far apart.
THUMBNAIL_SECONDS = 0.25  # A candidate thumbnail is kept at this interval.
MAX_THREADS = 8  # With more decoder threads, the detector cannot keep up.
DIGITS = 4  # Lengths that are equal to this many decimals count as equal.


@dataclass(frozen=True)
class Cutting:
    """How a video is cut. The lengths are in seconds, and 0 is no limit."""

    detect: bool = True  # If false, the whole video is one shot.
    shortest: float = 0.0
    longest: float = 0.0


@dataclass(frozen=True)
class Shot:
    start: float  # An image starts and ends at 0.
    end: float
    width: int
    height: int
    fps: float
    motion: float  # The median change of a pixel in MOTION_SECONDS, from 0 to 1.
    recorded: str | None
    thumbnail: bytes  # A JPEG.


def scanning_decoder(settings: General) -> DecoderProcess:
    """Return a decoder for one video at a time, which therefore takes all the cores."""
    return DecoderProcess(settings.decoder, settings.decode_timeout, min(cores(), MAX_THREADS))


def find_shots(decoder: DecoderProcess, source: Source, cutting: Cutting) -> list[Shot]:
    """Return the shots in order, with no gaps. Raises DecodeError."""
    return decoder.scan(source, SIDE, partial(_shots_of, cutting=cutting))


def _shots_of(scan: Scan, cutting: Cutting) -> list[Shot]:
    from pipeline.corpus.boundaries import find_boundaries  # OpenCV is slow to import

    times = np.append(scan.times, scan.end)  # Each frame's start, and then the video's end.
    rate = len(scan.times) / (scan.end - times[0]) if scan.end else 0.0
    with TemporaryFile() as spool:
        notes = FrameNotes(rate, spool)
        frames = notes.watch(chain.from_iterable(scan.blocks))
        boundaries = find_boundaries(frames, rate) if cutting.detect and rate else []
        deque(frames, maxlen=0)
        edges = [0, *boundaries, len(scan.times)]
        edges = split_long(merge_short(edges, times, cutting.shortest), times, cutting.longest)
        # Frames that repeat a timestamp must not make a shot of no length.
        edges = list({written_time(times[edge]): edge for edge in edges}.values()) if scan.end else edges
        return [
            Shot(
                start=written_time(times[first]),
                end=written_time(times[stop]),
                width=scan.size[1],
                height=scan.size[0],
                fps=round(float(rate), 3),
                motion=notes.motion(first, stop),
                recorded=scan.recorded,
                thumbnail=notes.thumbnail((first + stop) // 2),
            )
            for first, stop in pairwise(edges)
        ]


def merge_short(edges: list[int], times: np.ndarray, shortest: float) -> list[int]:
    """Join a short shot to the next, or at the end to the one before. `edges` are frame numbers."""
    kept = edges[:1]
    for edge in edges[1:-1]:
        if min(times[edge] - times[kept[-1]], times[edges[-1]] - times[edge]) >= shortest - 10**-DIGITS:
            kept.append(edge)
    return [*kept, edges[-1]]


def split_long(edges: list[int], times: np.ndarray, longest: float) -> list[int]:
    """Cut a long shot into the fewest equal parts, to the nearest frame."""
    found = set(edges)
    for start, end in pairwise(times[edges]) if longest else ():
        parts = math.ceil(round((end - start) / longest, DIGITS))
        found.update(times.searchsorted(np.linspace(start, end, parts + 1)[1:-1] - 10**-DIGITS).tolist())
    return sorted(found)


class FrameNotes:
    """What is kept of frames until the shots are known. Thumbnails wait on disk, so memory stays level."""

    def __init__(self, rate: float, spool: IO[bytes]) -> None:
        self.lag, self.step = (
            max(1, round(rate * seconds)) for seconds in (MOTION_SECONDS, THUMBNAIL_SECONDS)
        )
        self.spool, self.offsets = spool, [0]
        self.changes: list[float] = []  # The change from each frame to the one `lag` later.

    def watch(self, frames: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
        recent: deque[np.ndarray] = deque(maxlen=self.lag + 1)
        for number, frame in enumerate(frames):
            stop_if_cancelled("Finding shots")
            recent.append(frame[::2, ::2, 1].astype(np.int16))  # Green approximates the brightness.
            if len(recent) > self.lag:
                self.changes.append(float(np.abs(recent[-1] - recent[0]).mean()) / 255)
            if number % self.step == 0:
                Image.fromarray(frame).save(picture := io.BytesIO(), "JPEG")
                self.offsets.append(self.offsets[-1] + self.spool.write(picture.getbuffer()))
            yield frame

    def motion(self, first: int, stop: int) -> float:
        within = self.changes[first : max(first, stop - self.lag)]
        return round(float(np.median(within)), 4) if within else 0.0

    def thumbnail(self, number: int) -> bytes:
        start, end = self.offsets[number // self.step :][:2]
        self.spool.seek(start)
        return self.spool.read(end - start)

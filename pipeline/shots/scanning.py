"""One video's shots, each with its measures and a thumbnail, from one pass over its frames."""

import math
from collections import deque
from dataclasses import dataclass
from functools import partial
from itertools import chain, pairwise
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np

from pipeline.decoding.process import DecoderProcess
from pipeline.decoding.sampling import written_time
from pipeline.decoding.views import Scan, Source
from pipeline.runtime.processes import cores
from pipeline.settings.general import General

VERSION = 5  # Raise this when the same video would give other shots.
SIDE = 192  # The long side of a scanned frame, and so of a thumbnail, in pixels.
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
    clean_start: float  # This is its longest part with no cut and no frame of a dissolve or a fade.
    clean_end: float
    width: int
    height: int
    fps: float
    motion: float  # The mean speed of the picture, in widths a second.
    sharpness: float
    recorded: str | None
    byte_rate: int  # The file's bytes a second, which hints at the quality of a copy.
    thumbnail: bytes  # A JPEG.
    signature: bytes


def scanning_decoder(settings: General) -> DecoderProcess:
    """Return a decoder for one video at a time, which therefore takes all the cores."""
    threads = min(cores() + 1, MAX_THREADS)  # The spare one keeps them busy while a frame is being scaled.
    return DecoderProcess(settings.decoder, settings.decode_timeout, threads)


def find_shots(decoder: DecoderProcess, source: Source, cutting: Cutting) -> list[Shot]:
    """Return the shots in order, with no gaps. Raises DecodeError."""
    return decoder.scan(source, SIDE, partial(_shots_of, cutting=cutting, file=Path(source.path)))


def _shots_of(scan: Scan, cutting: Cutting, file: Path) -> list[Shot]:
    from pipeline.shots.notes import FrameNotes  # These import OpenCV, which is slow.
    from pipeline.shots.transitions import find_transitions

    times = np.append(scan.times, scan.end)  # Each frame's start, and then the video's end.
    rate = len(scan.times) / (scan.end - times[0]) if scan.end else 0.0
    with TemporaryFile() as thumbnails, TemporaryFile() as tiny_frames:
        notes = FrameNotes(times, thumbnails, tiny_frames)
        frames = notes.watch(chain.from_iterable(scan.blocks))
        transitions = find_transitions(frames, scan.times, rate) if cutting.detect and rate else []
        deque(frames, maxlen=0)
        is_clean, is_cut = np.ones(len(times), bool), np.zeros(len(times), bool)
        for boundary, first, stop in transitions:
            is_clean[first:stop], is_cut[boundary] = False, True
        edges = [0, *np.flatnonzero(is_cut[1:-1]) + 1, len(scan.times)]
        edges = split_long(merge_short(edges, times, cutting.shortest), times, cutting.longest)
        # Frames that repeat a timestamp must not make a shot of no length.
        edges = list({written_time(times[edge]): edge for edge in edges}.values()) if scan.end else edges

        def measured(first: int, stop: int) -> Shot:
            clean = longest_clean_part(first, stop, is_clean, is_cut, times)
            part = clean if clean[0] < clean[1] else (first, stop)
            return Shot(
                start=written_time(times[first]),
                end=written_time(times[stop]),
                clean_start=written_time(times[clean[0]]),
                clean_end=written_time(times[clean[1]]),
                width=scan.size[1],
                height=scan.size[0],
                fps=round(float(rate), 3),
                motion=notes.motion(*part),
                sharpness=notes.sharpness(*part),
                recorded=scan.recorded,
                byte_rate=round(file.stat().st_size / (scan.end or 1)),
                thumbnail=notes.thumbnail(*part),
                signature=notes.signature(*part),
            )

        return [measured(first, stop) for first, stop in pairwise(edges)]


def longest_clean_part(
    first: int, stop: int, is_clean: np.ndarray, is_cut: np.ndarray, times: np.ndarray
) -> tuple[int, int]:
    """Return the longest run of a shot's frames with no cut and no mixed frame. It may be empty."""
    frames = np.arange(first + 1, stop)
    edges = [first, *frames[is_cut[frames] | (is_clean[frames] != is_clean[frames - 1])].tolist(), stop]
    runs = (run for run in pairwise(edges) if is_clean[run[0]])
    return max(runs, key=lambda run: times[run[1]] - times[run[0]], default=(first, first))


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

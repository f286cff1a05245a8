"""Writes shots as a set for the trainer of a video model: clips of one shape, their captions and a table."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path

import cv2
import numpy as np

from data.names import printable_name
from data.readers.files import read_text
from pipeline.corpus.left_out import LEFT_OUT_FILE
from pipeline.decoding.process import DecoderProcess
from pipeline.decoding.sampling import CLOCK_TICK, Timeline
from pipeline.decoding.views import Scan, Source, View
from pipeline.exporting import clip_encoding
from pipeline.exporting.clips import Unsuitable, cut_clips
from pipeline.exporting.folder import ExportFolder
from pipeline.exporting.options import ClipShape
from pipeline.retrieval.shots import IndexedShot
from pipeline.shots.bars import bar_widths
from pipeline.storage.files import digest
from pipeline.storage.spreadsheets import tsv_table

VERSION = 1  # Raise this when the same shot and shape would give another clip.
METADATA_FILE = "metadata.jsonl"
BAR_FRAMES = 4  # Bars are what stays black in this many frames.
BAR_BLUR = 2  # This many pixels next to a bar are darkened by compression.


@dataclass(frozen=True)
class Sampling:
    """The frames of a clip: so many at this rate, of which the first is shown at `start`."""

    start: float
    rate: float
    frames: int

    @classmethod
    def of(cls, shot: IndexedShot, shape: ClipShape) -> "Sampling":
        """Take them from the middle of the shot's clean part. Raises Unsuitable."""
        start, end = shot.clean_part or (0, 0)
        rate = shape.fps or shot.fps or 1
        fitting = int((end - start + 2 * CLOCK_TICK) * rate)
        if fitting < (shape.frames or 1):
            raise Unsuitable(f"too short: it has {fitting} frames at {rate:g} a second")
        frames = shape.frames or fitting
        return cls(max(start, (start + end - frames / rate) / 2), rate, frames)

    @property
    def end(self) -> float:
        return self.start + self.frames / self.rate


def write_training_set(
    shots: Sequence[IndexedShot], shape: ClipShape, prefix: str, folder: ExportFolder
) -> tuple[int, dict[IndexedShot, str]]:
    """Bring the folder up to date. Return the number of clips, and why each unsuitable shot gives none.

    Files are named by their ids, since `datasets` would take "train" or "test" in a name for a split.
    """
    names = {shot: f"{shot.id}.mp4" for shot in shots}
    captions = {shot: " ".join(f"{prefix} {shot.caption or ''}".split()) for shot in shots}
    origins = {
        name: digest(VERSION, clip_encoding.VERSION, asdict(shape), shot.clean_part)
        for shot, name in names.items()
    }
    texts = {f"{shot.id}.txt": f"{caption}\n" for shot, caption in captions.items()}
    folder.remove_stale(
        origins | {name: digest(text) for name, text in texts.items()}, renewed=(METADATA_FILE, LEFT_OUT_FILE)
    )
    unsuitable = cut_clips(names, origins, partial(_cut, shape), folder)

    rows = []
    for shot in (shot for shot in shots if folder.has(names[shot])):
        folder.write_text(f"{shot.id}.txt", texts[f"{shot.id}.txt"])
        # The file is there, whether it was written now or the user has edited it.
        caption = " ".join(read_text(folder.path / f"{shot.id}.txt").split())
        source = {"id": shot.id, "source": printable_name(str(shot.path)), "checked": shot.checked}
        rows.append({"file_name": names[shot], "media_path": names[shot], "caption": caption, **source})
    folder.write_text(METADATA_FILE, "".join(json.dumps(row) + "\n" for row in rows))
    if unsuitable:
        listed = [
            (shot.id, printable_name(str(shot.path)), f"{shot.start:g}", why)
            for shot, why in unsuitable.items()
        ]
        folder.write_text(LEFT_OUT_FILE, tsv_table([("id", "file", "start", "cause"), *listed]))
    return len(rows), unsuitable


def _cut(shape: ClipShape, decoder: DecoderProcess, shot: IndexedShot, path: Path) -> None:
    sampling, size = Sampling.of(shot, shape), (shot.height or 0, shot.width or 0)
    _fitted(size, (0, 0), shape)  # A shot that is too small as it is needs no decoding.
    clean_start, clean_end = shot.clean_part or (0, 0)
    # The frame that is shown at the start may begin before it, but not before the shot.
    start = max(clean_start, sampling.start - 1 / (shot.fps or 1))
    source = Source(str(shot.path), start, min(sampling.end, clean_end))
    [samples] = decoder.decode(source, [View(BAR_FRAMES, size, size, grey=True)])
    crop, output_size = _fitted(size, bar_widths(samples.pixels.max((0, 1, 4))), shape)

    def encode(scan: Scan) -> None:
        times = sampling.start + np.arange(sampling.frames) / sampling.rate
        shown = Timeline(scan.times, scan.end).shown_at(times + 0.5 / sampling.rate)
        frames = (
            cv2.resize(frame[crop], output_size[::-1], interpolation=cv2.INTER_AREA)
            for frame in _taken(scan, shown)
        )
        clip = replace(
            scan, times=times, end=sampling.end, size=output_size, blocks=(frame[None] for frame in frames)
        )
        clip_encoding.encode_clip(clip, Source(source.path), sampling.rate, path)

    decoder.scan(source, max(size), encode, playback=True)


def _taken(scan: Scan, numbers: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the frames with these ascending numbers. The others are read too, as a scan requires."""
    for count, frame in zip(
        np.bincount(numbers, minlength=len(scan.times)), chain.from_iterable(scan.blocks), strict=True
    ):
        yield from [frame] * count


def _fitted(
    size: tuple[int, int], bars: tuple[int, int], shape: ClipShape
) -> tuple[tuple[slice, slice], tuple[int, int]]:
    """Return the rows and columns to keep, and the clip's height and width. Raises Unsuitable."""
    inside = np.subtract(size, np.multiply(bars, 2))
    if shape.size and (inside < shape.size[::-1]).any():
        raise Unsuitable(f"too small: its picture is {inside[1]}x{inside[0]}")
    inside -= 2 * BAR_BLUR * (np.array(bars) > 0)
    output = np.array(shape.size[::-1]) if shape.size else inside // 2 * 2
    kept = np.round(output * (inside / output).min()).astype(int) if shape.size else output
    (top, left), (height, width) = (np.subtract(size, kept) // 2).tolist(), kept.tolist()
    return np.s_[top : top + height, left : left + width], (int(output[0]), int(output[1]))

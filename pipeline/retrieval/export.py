"""An index as a spreadsheet whose captions can be corrected, or as clips with sidecar captions."""

import logging
import os
import shutil
from collections.abc import Generator
from contextlib import closing
from fractions import Fraction
from functools import partial
from itertools import chain, takewhile
from pathlib import Path
from typing import Any

import av
import numpy as np
import pyarrow.parquet as pq

from data.names import safe_file_name
from data.readers.shots import MARK, MODEL_CAPTION
from data.readers.times import format_time
from pipeline.corpus.shots import scanning_decoder
from pipeline.decoding.errors import DecodeError
from pipeline.decoding.sound import placed_sound
from pipeline.decoding.views import Scan, Source
from pipeline.retrieval.published import TABLE_FILE, check_whole, find_index
from pipeline.runtime.errors import PipelineError
from pipeline.runtime.progress import progress
from pipeline.settings.general import General
from pipeline.storage.files import replacing, write_text
from pipeline.storage.spreadsheets import write_spreadsheet

SPREADSHEETS = (".csv", ".xlsx")
HEADER = ("file", "start", "end", "caption", MARK, MODEL_CAPTION)
TICK, SOUND_RATE = Fraction(1, 90_000), 48_000
QUALITY = {"crf": "18", "preset": "veryfast"}

Row = dict[str, Any]

log = logging.getLogger("reelcap")


def export_index(work_dir: Path, target: Path) -> tuple[int, int]:
    """Returns how many shots are in the target, and how many could not be cut."""
    folder, record = find_index(work_dir)
    check_whole(folder, [TABLE_FILE], work_dir)
    with (folder / TABLE_FILE).open("rb") as file:
        rows = (
            pq.ParquetFile(file)
            .read(["file", "start", "end", "caption", "width", "height", "fps"])
            .to_pylist()
        )
    root = Path(record.details["root"])
    if target.suffix.lower() in SPREADSHEETS:
        _write_sheet(rows, root, target)
        return len(rows), 0
    if target.suffix and not target.is_dir():
        raise PipelineError(f"--to {target} is neither a .csv or .xlsx file nor a folder. Name one of those.")
    failed = _write_clips(rows, root, target)
    return len(rows) - failed, failed


def _write_sheet(rows: list[Row], root: Path, path: Path) -> None:
    if os.path.lexists(path):
        raise PipelineError(f"{path} exists, and may hold your corrections. Name another file.")
    path.parent.mkdir(parents=True, exist_ok=True)

    def cells(row: Row) -> list[Any]:
        times = (row["start"], row["end"]) if row["end"] else (None, None)
        return [str(root / row["file"]), *times, row["caption"], None, row["caption"]]

    write_spreadsheet(path, HEADER, map(cells, rows))


def _write_clips(rows: list[Row], root: Path, folder: Path) -> int:
    """Write the files that are not there yet, so that an export resumes and no edited caption is lost."""
    failed = 0
    with scanning_decoder(General()) as decoder:
        for row in progress(rows, "Exporting", "shot"):
            source, own = root / row["file"], Path(row["file"])
            *parents, name = map(safe_file_name, own.parts[own.is_absolute() :])
            times = f"_{format_time(row['start'])}-{format_time(row['end'])}.mp4" if row["end"] else ""
            clip = folder.joinpath(*parents, name + times)
            clip.parent.mkdir(parents=True, exist_ok=True)
            try:
                if not os.path.lexists(clip):
                    with replacing(clip) as draft:
                        if times:
                            shot = Source(str(source), row["start"], row["end"])
                            encode = partial(_encode, source=source, fps=row["fps"], path=draft)
                            decoder.scan(shot, max(row["width"], row["height"]), encode)
                        else:
                            shutil.copyfile(source, draft)
            except (DecodeError, FileNotFoundError) as error:
                log.error("%s at %g s: %s", source, row["start"], error)
                failed += 1
                continue
            if row["caption"] and not os.path.lexists(sidecar := clip.with_suffix(".txt")):
                write_text(sidecar, " ".join(row["caption"].split()) + "\n")
    return failed


def _encode(scan: Scan, source: Path, fps: float, path: Path) -> None:
    """Write upright H.264 with stereo AAC. It is encoded anew, since a shot seldom starts at a key frame."""
    start = float(scan.times[0])
    with av.open(path, "w", "mp4") as container, closing(_sound(source, start, scan.end)) as sound:
        video = container.add_stream("libx264", Fraction(fps).limit_denominator(1001), QUALITY)
        video.height, video.width = (max(2, own // 2 * 2) for own in scan.size)
        video.pix_fmt, video.codec_context.time_base = "yuv420p", TICK
        video.codec_context.colorspace = 5  # BT.601, which the conversion from RGB uses
        opening = next(sound, None)
        audio = container.add_stream("aac", SOUND_RATE, layout="stereo") if opening else None
        for time, pixels in zip(scan.times, chain.from_iterable(scan.blocks), strict=True):
            frame = av.VideoFrame.from_ndarray(
                np.ascontiguousarray(pixels[: video.height, : video.width]), "rgb24"
            )
            frame.pts, frame.time_base = round((time - start) / TICK), TICK
            container.mux(video.encode(frame))
        container.mux(video.encode())
        for piece in chain([opening], sound, [None]) if audio else ():
            container.mux(audio.encode(piece))  # type: ignore[union-attr]


def _sound(path: Path, start: float, end: float) -> Generator[av.AudioFrame, None, None]:
    length, done = round((end - start) * SOUND_RATE), 0
    with closing(placed_sound(path, start, SOUND_RATE, "stereo")) as pieces:
        for place, piece in takewhile(lambda own: own[0] < length, pieces):
            part = np.pad(
                piece[:, max(done - place, 0) : length - place], [(0, 0), (max(place - done, 0), 0)]
            )
            if part.size:
                frame = av.AudioFrame.from_ndarray(np.nan_to_num(part), "fltp", "stereo")
                frame.rate, frame.pts, frame.time_base = SOUND_RATE, done, Fraction(1, SOUND_RATE)
                done += frame.samples
                yield frame

"""Exports an index as a spreadsheet whose captions can be corrected, or as clips with sidecar captions."""

import json
import logging
import math
import os
import shutil
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path, PurePosixPath

import av
import pyarrow.parquet as pq

from data.names import printable_name, real_name, safe_file_name
from data.readers.shots import MARK, MODEL_CAPTION
from data.readers.times import format_time
from pipeline import upgrades
from pipeline.corpus.shots import scanning_decoder
from pipeline.decoding.errors import DecodeError
from pipeline.decoding.process import DecoderProcess
from pipeline.decoding.views import Source
from pipeline.grounding.score import GROUNDING
from pipeline.retrieval import clip_encoding
from pipeline.retrieval.export_folder import ExportFolder
from pipeline.retrieval.footage import SOURCES_FILE, Footage, read_footage
from pipeline.retrieval.published import TABLE_FILE, check_whole, find_index
from pipeline.runtime.errors import PipelineError
from pipeline.runtime.progress import progress
from pipeline.settings.general import General
from pipeline.storage.files import digest
from pipeline.storage.spreadsheets import SPREADSHEETS, write_spreadsheet

HEADER = ("file", "start", "end", "caption", MARK, MODEL_CAPTION, GROUNDING)
REPLACED = "%s has changed since it was indexed, so its shots are left out. Run `reelcap index` again."
UNREADABLE = "%s cannot be read: %s. Restore it, or run `reelcap index` again."

log = logging.getLogger("reelcap")


@dataclass(frozen=True)
class IndexedShot:
    file: str  # This is the name on disk, relative to the index's root.
    start: float
    end: float  # An image ends at 0.
    caption: str | None
    width: int
    height: int
    fps: float
    grounding: float | None = None  # A shot with no caption has none.

    @property
    def clip_name(self) -> str:
        path = PurePosixPath(self.file)
        times = f"_{format_time(self.start)}-{format_time(self.end)}.mp4" if self.end else ""
        return "/".join(map(safe_file_name, path.parts[path.is_absolute() :])) + times


def export_index(work_dir: Path, target: Path) -> tuple[int, int]:
    """Export the shots, and return how many are in the target and how many were left out."""
    folder, record = find_index(work_dir)
    check_whole(folder, [TABLE_FILE, SOURCES_FILE], work_dir)
    shots, footage = _read_shots(folder / TABLE_FILE), read_footage(folder, record, work_dir)
    if target.suffix.lower() in SPREADSHEETS:
        exported = write_sheet(shots, footage, target)
    elif (target.suffix or target.exists()) and not target.is_dir():
        raise PipelineError(f"--to {target} is neither a .csv or .xlsx file nor a folder. Name one of those.")
    elif target.resolve() == footage.root.resolve():
        raise PipelineError(
            f"--to {target} is the indexed folder, so the clips would be indexed as footage. Name another "
            f"folder, such as {target / 'clips'}."
        )
    else:
        exported = write_clips(shots, footage, ExportFolder(target, work_dir, footage.root))
    return exported, len(shots) - exported


def _read_shots(path: Path) -> list[IndexedShot]:
    with path.open("rb") as file:
        table = pq.ParquetFile(file)
        upgrades.INDEX.upgrade(json.loads(table.schema_arrow.metadata[b"reelcap"]), path)
        columns = [name for name in table.schema_arrow.names if name in IndexedShot.__annotations__]
        rows = table.read(columns).to_pylist()
    return [IndexedShot(**row | {"file": real_name(row["file"])}) for row in rows]


def write_sheet(shots: Sequence[IndexedShot], footage: Footage, path: Path) -> int:
    """Write the shots of all files but the replaced ones, least grounded first, and return their number."""
    if os.path.lexists(path):
        raise PipelineError(f"{path} exists, and may hold your corrections. Name another file.")
    replaced = set()
    for name in dict.fromkeys(shot.file for shot in shots):
        try:
            if footage.is_replaced(name):
                log.error(REPLACED, footage.root / name)
                replaced.add(name)
        except OSError as error:  # The captions can be corrected while the footage's disk is unplugged.
            log.warning(UNREADABLE, footage.root / name, error.strerror)

    def cells(shot: IndexedShot) -> list[str | float | None]:
        times = (shot.start, shot.end) if shot.end else (None, None)
        return [
            printable_name(str(footage.root / shot.file)),
            *times,
            shot.caption,
            None,
            shot.caption,
            shot.grounding,
        ]

    if current := [shot for shot in shots if shot.file not in replaced]:
        current.sort(key=lambda shot: -math.inf if shot.grounding is None else shot.grounding)
        path.parent.mkdir(parents=True, exist_ok=True)
        write_spreadsheet(path, HEADER, map(cells, current))
    return len(current)


def write_clips(shots: Sequence[IndexedShot], footage: Footage, folder: ExportFolder) -> int:
    """Bring the folder up to date, and return the number of shots that have a clip there."""
    sidecars = _sidecar_names(shots)
    origins = {
        shot.clip_name: digest(clip_encoding.VERSION, footage.digests.get(shot.file), shot.start, shot.end)
        for shot in shots
    } | {name: digest(shot.caption) for shot, name in sidecars.items()}
    folder.remove_stale(origins)

    is_intact = cache(partial(_is_intact, footage))  # Each file is reported once, not for each of its shots.
    exported = 0
    with scanning_decoder(General()) as decoder:
        for shot in progress(shots, "Exporting", "shot"):
            if not folder.has(shot.clip_name):
                if not is_intact(shot.file):
                    continue
                try:
                    with folder.writing(shot.clip_name, origins[shot.clip_name]) as draft:
                        _cut(decoder, shot, footage.root / shot.file, draft)
                except (DecodeError, av.FFmpegError) as error:
                    log.error("%s at %g s: %s", footage.root / shot.file, shot.start, error)
                    continue
            exported += 1
            if shot.caption and not folder.has(sidecars[shot]):
                with folder.writing(sidecars[shot], origins[sidecars[shot]]) as draft:
                    draft.write_text(" ".join(shot.caption.split()) + "\n", encoding="utf-8")
    return exported


def _sidecar_names(shots: Sequence[IndexedShot]) -> dict[IndexedShot, str]:
    """Return the name of each caption's file: a.txt, or a.jpg.txt if there is an a.png too."""
    stems = {shot.clip_name: str(PurePosixPath(shot.clip_name).with_suffix("")) for shot in shots}
    counts = Counter(stems.values())
    unique = {name: stem if counts[stem] == 1 else name for name, stem in stems.items()}
    return {shot: f"{unique[shot.clip_name]}.txt" for shot in shots if shot.caption}


def _is_intact(footage: Footage, name: str) -> bool:
    """Return whether a file is still what was indexed, and log the cause if it is not."""
    try:
        if not footage.is_replaced(name):
            return True
        log.error(REPLACED, footage.root / name)
    except OSError as error:
        log.error(UNREADABLE, footage.root / name, error.strerror)
    return False


def _cut(decoder: DecoderProcess, shot: IndexedShot, media: Path, path: Path) -> None:
    if shot.end:
        source = Source(str(media), shot.start, shot.end)
        encode = partial(clip_encoding.encode_clip, shot=source, fps=shot.fps, path=path)
        decoder.scan(source, max(shot.width, shot.height), encode, playback=True)
    else:
        shutil.copyfile(media, path)

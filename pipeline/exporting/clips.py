"""Writes shots as clips, each with its caption in a file beside it."""

import logging
import shutil
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import count
from pathlib import Path, PurePosixPath

import av

from data.names import safe_file_name
from data.readers.times import format_time
from pipeline.corpus.shots import scanning_decoder
from pipeline.corpus.sources import Span
from pipeline.decoding.errors import DecodeError
from pipeline.decoding.process import DecoderProcess
from pipeline.decoding.views import Source
from pipeline.exporting import clip_encoding
from pipeline.exporting.folder import ExportFolder
from pipeline.exporting.footage import usable_shots
from pipeline.retrieval.shots import IndexedShot
from pipeline.runtime.progress import progress
from pipeline.settings.general import General
from pipeline.storage.files import digest

log = logging.getLogger("reelcap")


def clip_names(shots: Sequence[IndexedShot]) -> dict[IndexedShot, str]:
    """Name each clip after its file and its times. A name that is taken gets its folder's before it."""
    owners: dict[str, Path] = {}
    names = {}
    for shot in shots:
        path = PurePosixPath(shot.file)
        plain, root = (
            "/".join(map(safe_file_name, path.parts[path.is_absolute() :])),
            safe_file_name(Path(shot.root).name),
        )
        choices = (
            f"{root}{f'-{number}' if number > 1 else ''}/{plain}" if number else plain for number in count()
        )
        name = next(name for name in choices if owners.setdefault(name, shot.path) == shot.path)
        names[shot] = name + (f"_{format_time(shot.start)}-{format_time(shot.end)}.mp4" if shot.end else "")
    return names


def write_clips(shots: Sequence[IndexedShot], folder: ExportFolder, work_dir: Path) -> int:
    """Bring the folder up to date, and return the number of shots that have a clip there."""
    names = clip_names(shots)
    sidecars = _sidecar_names(names)
    origins = {name: digest(clip_encoding.VERSION, Span.from_id(shot.id)) for shot, name in names.items()}
    origins |= {name: digest(shot.caption) for shot, name in sidecars.items()}
    folder.remove_stale(origins)

    to_cut = usable_shots((shot for shot in shots if not folder.has(names[shot])), work_dir, needs_files=True)
    with scanning_decoder(General()) as decoder:
        for shot in progress(to_cut, "Exporting", "shot"):
            try:
                with folder.writing(names[shot], origins[names[shot]]) as draft:
                    _cut(decoder, shot, draft)
            except (DecodeError, av.FFmpegError) as error:
                log.error("%s at %g s: %s", shot.path, shot.start, error)
    exported = [shot for shot in shots if folder.has(names[shot])]
    for shot in exported:
        if shot.caption and not folder.has(sidecars[shot]):
            with folder.writing(sidecars[shot], origins[sidecars[shot]]) as draft:
                draft.write_text(" ".join(shot.caption.split()) + "\n", encoding="utf-8")
    return len(exported)


def _sidecar_names(clips: Mapping[IndexedShot, str]) -> dict[IndexedShot, str]:
    """Return the name of each caption's file: a.txt, or a.jpg.txt if there is an a.png too."""
    stems = {name: str(PurePosixPath(name).with_suffix("")) for name in clips.values()}
    counts = Counter(stems.values())
    unique = {name: stem if counts[stem] == 1 else name for name, stem in stems.items()}
    return {shot: f"{unique[name]}.txt" for shot, name in clips.items() if shot.caption}


def _cut(decoder: DecoderProcess, shot: IndexedShot, path: Path) -> None:
    if shot.end:
        source = Source(str(shot.path), shot.start, shot.end)
        encode = partial(clip_encoding.encode_clip, shot=source, fps=shot.fps or 0, path=path)
        decoder.scan(source, max(shot.width or 0, shot.height or 0), encode, playback=True)
    else:
        shutil.copyfile(shot.path, path)

"""Writes shots as clips, each with its caption in a file beside it."""

import logging
import shutil
from collections import Counter, deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from itertools import count
from pathlib import Path, PurePosixPath
from queue import SimpleQueue

import av

from data.names import safe_file_name
from data.readers.times import format_time
from pipeline.corpus.sources import CONTENT_DIGITS
from pipeline.decoding.errors import DecodeError
from pipeline.decoding.process import DecoderProcess
from pipeline.decoding.views import Source
from pipeline.exporting import clip_encoding
from pipeline.exporting.folder import ExportFolder
from pipeline.exporting.footage import usable_shots
from pipeline.retrieval.shots import IndexedShot
from pipeline.runtime.processes import cores
from pipeline.runtime.progress import progress
from pipeline.storage.files import digest

log = logging.getLogger("reelcap")


Cut = Callable[[DecoderProcess, IndexedShot, Path], None]


class Unsuitable(Exception):
    """A shot gives no clip. The message is the cause, and then any details after a colon."""


def clip_names(shots: Sequence[IndexedShot], handles: float = 0) -> dict[IndexedShot, str]:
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
        names[shot] = name + (f"_{'-'.join(map(format_time, _times(shot, handles)))}.mp4" if shot.end else "")
    return names


def write_clips(
    shots: Sequence[IndexedShot], folder: ExportFolder, handles: float = 0, keeps_others: bool = False
) -> tuple[int, dict[IndexedShot, str]]:
    """Bring the folder up to date. Return the number of clips, and why each unsuitable shot gives none."""
    names = clip_names(shots, handles)
    sidecars = _sidecar_names(names)
    texts = {name: " ".join(str(shot.caption).split()) + "\n" for shot, name in sidecars.items()}
    origins = {name: digest(clip_encoding.VERSION, shot.id[:CONTENT_DIGITS]) for shot, name in names.items()}
    folder.remove_stale(origins | {name: digest(text) for name, text in texts.items()}, keeps_others)
    unsuitable = cut_clips(names, origins, partial(_cut, handles), folder)
    exported = [shot for shot in shots if folder.has(names[shot])]
    for name in (sidecars[shot] for shot in exported if shot in sidecars):
        folder.write_text(name, texts[name])
    return len(exported), unsuitable


def cut_clips(
    names: Mapping[IndexedShot, str], origins: Mapping[str, str], cut: Cut, folder: ExportFolder
) -> dict[IndexedShot, str]:
    """Write the clips that the folder lacks, on all cores. Return the cause for each unsuitable shot."""
    missing = [shot for shot, name in names.items() if not folder.has(name)]
    unsuitable = {shot: "only sound" for shot in missing if not shot.has_picture}
    to_cut = usable_shots((shot for shot in missing if shot.has_picture), folder.work_dir, needs_files=True)
    idle: SimpleQueue[DecoderProcess] = SimpleQueue()

    def write(shot: IndexedShot) -> None:
        decoder = idle.get()
        try:
            with folder.writing(names[shot], origins[names[shot]]) as draft:
                cut(decoder, shot, draft)
        except Unsuitable as error:
            unsuitable[shot] = str(error)
        except (DecodeError, av.FFmpegError) as error:
            log.error("%s at %g s: %s", shot.path, shot.start, error)
        finally:
            idle.put(decoder)

    with ExitStack() as stack:
        workers = max(1, min(cores(), len(to_cut)))
        decoders = [stack.enter_context(DecoderProcess()) for _ in range(workers)]
        threads = ThreadPoolExecutor(workers)
        stack.callback(threads.shutdown, cancel_futures=True)
        for decoder in decoders:
            idle.put(decoder)
            stack.callback(decoder.interrupt)  # After an error or Ctrl-C, no clip is waited for.
        deque(progress(threads.map(write, to_cut), "Exporting", "shot", total=len(to_cut)), maxlen=0)
    return {shot: unsuitable[shot] for shot in names if shot in unsuitable}


def _sidecar_names(clips: Mapping[IndexedShot, str]) -> dict[IndexedShot, str]:
    """Return the name of each caption's file: a.txt, or a.jpg.txt if there is an a.png too."""
    stems = {name: str(PurePosixPath(name).with_suffix("")) for name in clips.values()}
    counts = Counter(stems.values())
    unique = {name: stem if counts[stem] == 1 else name for name, stem in stems.items()}
    return {shot: f"{unique[name]}.txt" for shot, name in clips.items() if shot.caption}


def _times(shot: IndexedShot, handles: float) -> tuple[float, float]:
    start, end = shot.clean_part or (shot.start, shot.end)
    return max(start - handles, 0), end + handles


def _cut(handles: float, decoder: DecoderProcess, shot: IndexedShot, path: Path) -> None:
    if not shot.end:
        shutil.copyfile(shot.path, path)
        return
    if not shot.clean_part:
        raise Unsuitable("all within a dissolve or a fade")
    source = Source(str(shot.path), *_times(shot, handles))
    encode = partial(clip_encoding.encode_clip, shot=source, fps=shot.fps or 0, path=path)
    decoder.scan(source, max(shot.width or 0, shot.height or 0), encode, playback=True)

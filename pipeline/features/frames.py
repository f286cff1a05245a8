"""Decoded frames: many videos at once, a few ahead of whoever reads them, and those kept on disk."""

import os
from collections import deque
from collections.abc import Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path
from queue import SimpleQueue
from zipfile import BadZipFile

import numpy as np

from pipeline.catalogue import Catalogue
from pipeline.decoding.errors import DecodeError
from pipeline.decoding.process import DecoderProcess
from pipeline.decoding.views import Samples, Source, View
from pipeline.features.failures import report_failures
from pipeline.features.recipes import VERSION
from pipeline.files import aside, digest
from pipeline.outputs import Outcome
from pipeline.progress import progress
from pipeline.settings.general import General

HEADERS = 1024  # bytes: more than the headers in a file of kept frames take

Job = tuple[str, Source, Sequence[View]]  # an item's key, its media, and what is wanted of them
Decoded = dict[View, Samples] | DecodeError


@dataclass(frozen=True)
class KeptFrames:
    """The frames that DecodeVideos leaves for extraction to pick up."""

    folder: Path
    decoder: str

    def path(self, key: str, view: View) -> Path:
        return self.folder / digest(asdict(view), self.decoder, VERSION) / f"{key}.npz"

    def load(self, key: str, view: View) -> Samples | None:
        try:
            with np.load(self.path(key, view)) as saved:
                return Samples(saved["pixels"], saved["times"])
        except (OSError, BadZipFile, EOFError, ValueError):
            return None

    def save(self, key: str, view: View, samples: Samples) -> int:
        path = self.path(key, view)
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = aside(path)
        with draft.open("wb") as file:
            np.savez(file, pixels=samples.pixels, times=samples.times)
        return draft.replace(path).stat().st_size

    def free(self, key: str, view: View) -> None:
        self.path(key, view).unlink(missing_ok=True)

    def size(self) -> int:
        return sum(path.stat().st_size for path in self.folder.glob("*/*.npz"))


def decode_ahead(
    jobs: Iterable[Job], settings: General, kept: KeptFrames | None = None
) -> Generator[tuple[str, Decoded], None, None]:
    """Each job's frames, in order. Only a few are in memory at a time."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    workers = settings.decoders or min(8, max(1, cores // 2))
    idle: SimpleQueue[DecoderProcess] = SimpleQueue()

    def decode(key: str, source: Source, views: Sequence[View]) -> tuple[str, Decoded]:
        found = {view: samples for view in views if kept and (samples := kept.load(key, view))}
        if missing := [view for view in views if view not in found]:
            process = idle.get()
            try:
                found |= zip(missing, process.decode(source, missing), strict=True)
            except DecodeError as error:
                return key, error
            finally:
                idle.put(process)
        return key, found

    with ExitStack() as stack:
        for _ in range(workers):
            idle.put(stack.enter_context(DecoderProcess(settings.decoder, settings.decode_timeout)))
        threads = ThreadPoolExecutor(workers)
        stack.callback(threads.shutdown, cancel_futures=True)
        ahead: deque[Future[tuple[str, Decoded]]] = deque()
        for job in jobs:
            ahead.append(threads.submit(decode, *job))
            if len(ahead) > 2 * workers:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()


def decode_videos(
    catalogue: Catalogue, views: Sequence[View], work_dir: Path, settings: General, folder: Path
) -> Outcome:
    """Decode everything, list what fails, and keep the frames that the scratch space has room for."""
    kept, sources = KeptFrames(work_dir / "frames", settings.decoder), catalogue.sources()
    room = settings.scratch_gb * 1e9 - kept.size()
    failures, count = {}, 0
    jobs = ((key, source, views) for key, source in sources.items())
    for key, decoded in progress(decode_ahead(jobs, settings), "Decoding", "video", total=len(sources)):
        if isinstance(decoded, DecodeError):
            failures[key] = str(decoded)
            continue
        new = {view: samples for view, samples in decoded.items() if not kept.path(key, view).exists()}
        if sum(samples.pixels.nbytes + samples.times.nbytes + HEADERS for samples in new.values()) <= room:
            room -= sum(kept.save(key, view, samples) for view, samples in new.items())
            count += 1
    failed = report_failures(catalogue, failures, settings.max_failures, folder)
    summary = f"{len(sources) - len(failures):,} decode, {failed:,} do not; the frames of {count:,} are kept"
    return Outcome(summary, {"failed": failed, "kept": count})

"""Decoding many videos at once, ahead of extraction, and keeping their frames on disk."""

import math
import time
from collections import deque
from collections.abc import Container, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, closing, suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from zipfile import BadZipFile

import numpy as np

from pipeline.decoding.errors import Cause, DecodeError
from pipeline.decoding.process import DecoderProcess
from pipeline.decoding.views import Samples, Source, View
from pipeline.executors.worker_cache import worker_cached
from pipeline.features.recipes import VERSION
from pipeline.runtime.errors import PipelineError
from pipeline.runtime.processes import cores
from pipeline.settings.general import General
from pipeline.storage.files import digest, replacing
from pipeline.storage.ownership import is_marked, mark

HEADERS = 1024  # The headers in a file of kept frames take fewer bytes than this.
ABANDONED_SECONDS = 600  # No live writer leaves its file alone for so long.

DecodeJob = tuple[str, Source, Sequence[View]]  # An item's key, its media, and what is wanted of them.
Decoded = dict[View, Samples] | DecodeError


@dataclass(frozen=True)
class KeptFrames:
    """Frames that were decoded ahead, for extraction to pick up."""

    folder: Path
    decoder: str

    def path(self, key: str, view: View) -> Path:
        return self.folder / digest(asdict(view), self.decoder, VERSION) / f"{key}.npz"

    def load(self, key: str, view: View) -> Samples | None:
        try:
            with np.load(self.path(key, view)) as saved:
                return Samples(saved["pixels"], saved["times"])
        except (OSError, BadZipFile, EOFError, ValueError, KeyError, NotImplementedError):
            return None

    def save(self, key: str, view: View, samples: Samples) -> None:
        path = self.path(key, view)
        mark(path.parent)
        with replacing(path) as draft, draft.open("wb") as file:
            np.savez(file, pixels=samples.pixels, times=samples.times)

    def free(self, key: str, view: View) -> None:
        self.path(key, view).unlink(missing_ok=True)

    def capacity(self, views: Iterable[View], scratch_gb: float, keys: Container[str]) -> int:
        """Return how many of these items' frames fit beside what is kept of others."""
        each = sum(math.prod(view.shape) + 4 * math.prod(view.shape[:2]) + HEADERS for view in set(views))
        return max(0, int((scratch_gb * 1e9 - self.size(but=keys)) / max(1, each)))

    def size(self, but: Container[str] = ()) -> int:
        """Return the bytes of all but these keys' frames. It also removes what a killed decoder left."""
        total = 0
        for path in (
            path for folder in filter(is_marked, self.folder.glob("*")) for path in folder.iterdir()
        ):
            with suppress(FileNotFoundError):  # Another run may have read and removed it.
                stat = path.stat()
                if path.suffix == ".tmp" and time.time() - stat.st_mtime > ABANDONED_SECONDS:
                    path.unlink()
                elif path.stem not in but:
                    total += stat.st_size
        return total


def cached_decoder(settings: General, number: int = 0) -> AbstractContextManager[DecoderProcess]:
    how = (settings.decoder, settings.decode_timeout)
    return worker_cached((*how, number), partial(DecoderProcess, *how))


def decode_ahead(
    jobs: Iterable[DecodeJob],
    settings: General,
    kept: KeptFrames | None = None,
    on_gpu: bool = False,
    missing_ok: bool = False,
) -> Generator[tuple[str, Decoded], None, None]:
    """Yield each job's frames or its error, in order. Only a few are in memory at a time.

    A missing file stops a stage, which saw it when it began, unless that is `missing_ok`.
    """
    # On a CPU the decoders share the cores with the backbone, and whichever is ahead waits for the other.
    workers = settings.decoders or (max(1, min(16, cores() - 1)) if on_gpu else min(8, cores()))
    idle: SimpleQueue[DecoderProcess] = SimpleQueue()

    def decode(key: str, source: Source, views: Sequence[View]) -> tuple[str, Decoded]:
        found = {view: samples for view in views if kept and (samples := kept.load(key, view))}
        if missing := [view for view in dict.fromkeys(views) if view not in found]:
            process = idle.get()
            try:
                found |= zip(missing, process.decode(source, missing), strict=True)
            except DecodeError as error:
                if error.cause == Cause.MISSING and not missing_ok:
                    raise PipelineError(
                        f"{source.path} was there when the run began, and is gone or out of this node's "
                        "sight. Put it back, or run again with the data set's new place."
                    ) from error
                return key, error
            finally:
                idle.put(process)
        return key, found

    with ExitStack() as stack:
        processes = [stack.enter_context(cached_decoder(settings, number)) for number in range(workers)]
        for process in processes:
            idle.put(process)
        threads = ThreadPoolExecutor(workers)
        stack.callback(threads.shutdown, cancel_futures=True)
        ahead: deque[Future[tuple[str, Decoded]]] = deque()
        try:
            for job in jobs:
                ahead.append(threads.submit(decode, *job))
                if len(ahead) > 2 * workers:
                    yield ahead.popleft().result()
            while ahead:
                yield ahead.popleft().result()
        except BaseException:  # Ctrl-C must not wait for a decoder that hangs
            for process in processes:
                process.interrupt()
            raise


def keep_frames(
    kept: KeptFrames, settings: General, jobs: Sequence[tuple[DecodeJob, bool]]
) -> Iterator[DecodeError | None]:
    """Decode each job, and yield its error or None. Each comes with whether to keep its frames on disk."""
    on_all_cores = replace(settings, decoders=settings.decoders or cores())
    with closing(decode_ahead((job for job, _ in jobs), on_all_cores, kept)) as results:
        for (_, should_keep), (key, decoded) in zip(jobs, results, strict=True):
            if isinstance(decoded, DecodeError):
                yield decoded
                continue
            if should_keep:
                for view, samples in decoded.items():
                    kept.save(key, view, samples)
            yield None

"""Collects a worker's results into shards, and writes them in the background."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pipeline.cache.shards import ItemCache
from pipeline.runtime.errors import PipelineError
from pipeline.storage.files import remove_folder

SAVE_SECONDS = 60.0  # A result waits at most this long before it is on disk.


@contextmanager
def repeating(seconds: float, action: Callable[[], object]) -> Iterator[None]:
    """Call `action` in a thread at this interval until the block ends, and then raise any error of it."""
    stopped = threading.Event()

    def repeat() -> None:
        while not stopped.wait(seconds):
            action()

    with ThreadPoolExecutor(1) as thread:
        repeats = thread.submit(repeat)
        try:
            yield
        finally:
            stopped.set()
    repeats.result()


class ShardWriter:
    """The shard that is being filled, while a thread writes the previous one.

    An unfinished shard that was saved is replaced as it grows. The final shards therefore do not depend on
    the machine's speed, and a feature store can link to them because they are full.
    """

    def __init__(self, cache: ItemCache, thread: ThreadPoolExecutor) -> None:
        self.cache, self.thread = cache, thread
        self.lock = threading.Lock()
        self.outputs: dict[str, Any] = {}
        self.result_count = 0  # Failed items take up no space in a shard.
        self.has_unsaved = False
        self.last_write: Future[Path] | None = None
        self.is_last_write_full = False

    def add(self, key: str, output: Any) -> None:
        with self.lock:
            self.outputs[key], self.has_unsaved = output, True
            self.result_count += not isinstance(output, PipelineError)
            if self.result_count == self.cache.shard_size:
                self._start_write(is_full=True)
                self.outputs, self.result_count = {}, 0
        if self.cache.saves_at_once:
            self.save()

    def save(self) -> None:
        """Write the unfinished shard, and wait until everything so far is on disk."""
        with self.lock:
            if self.has_unsaved:
                self._start_write(is_full=False)
            if self.last_write:
                self.last_write.result()

    def _start_write(self, is_full: bool) -> None:
        previous = self.last_write.result() if self.last_write else None
        outdated = None if self.is_last_write_full else previous
        self.last_write = self.thread.submit(self._write, dict(self.outputs), outdated)
        self.is_last_write_full, self.has_unsaved = is_full, False

    def _write(self, outputs: dict[str, Any], outdated: Path | None) -> Path:
        folder = self.cache.write_shard(outputs)
        if outdated:
            remove_folder(outdated)
        return folder


@contextmanager
def open_writer(cache: ItemCache) -> Iterator[ShardWriter]:
    """Yield a writer that saves every minute, and at the end of the block even after an error."""
    with ThreadPoolExecutor(1) as thread:
        writer = ShardWriter(cache, thread)
        try:
            with repeating(SAVE_SECONDS, writer.save):
                yield writer
        finally:
            writer.save()

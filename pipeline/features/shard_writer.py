"""A worker's part of extraction: decode each video once, feed the backbones that need it, write shards."""

from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from pipeline.decoding.errors import DecodeError
from pipeline.decoding.views import Samples, Source
from pipeline.executors.worker_cache import worker_cached
from pipeline.features.engines import EngineOptions
from pipeline.features.extractor import Extractor
from pipeline.features.frames import Decoded, KeptFrames, decode_ahead
from pipeline.features.recipes import Recipe
from pipeline.features.shards import write_shard
from pipeline.features.store import Row
from pipeline.runtime.devices import choose_device
from pipeline.runtime.progress import progress
from pipeline.runtime.stopwatch import Stopwatch
from pipeline.settings.general import General


@dataclass
class ShardWriter:
    """The shard that is being filled for one recipe. The one before it is written meanwhile."""

    cache: Path
    capacity: int
    thread: ThreadPoolExecutor
    clock: Stopwatch

    def __post_init__(self) -> None:
        self.rows: dict[str, Row] = {}
        self.failures: dict[str, str] = {}
        self.writing: Future[None] | None = None

    def add(self, key: str, row: Row) -> None:
        self.rows[key] = row
        if len(self.rows) == self.capacity:
            self.write()

    def write(self) -> None:
        self.await_written()
        if self.rows or self.failures:
            self.writing = self.thread.submit(
                write_shard, self.cache, self.rows, self.failures, self.capacity
            )
            self.rows, self.failures = {}, {}

    def await_written(self) -> None:
        with self.clock.timing("writing"):
            if self.writing:
                self.writing.result()


def fill_shards(
    lacking: Mapping[Recipe, set[str]],
    sources: Mapping[str, Source],
    failures: Mapping[str, str],
    work_dir: Path,
    settings: General,
) -> dict[str, float]:
    """Extract the keys that each recipe lacks, and return where the seconds went.

    `failures` are those that decoding has met already.
    """
    device, options = choose_device(settings.device), EngineOptions.for_stage(settings)
    clock, kept = Stopwatch(), KeptFrames(work_dir / "frames", settings.decoder)
    views = {recipe: recipe.view for recipe in lacking}

    def recipes_of(key: str) -> list[Recipe]:
        return [recipe for recipe, keys in lacking.items() if key in keys]

    def fail(key: str, cause: str) -> None:
        for recipe in recipes_of(key):
            writers[recipe].failures[key] = cause

    def readable(results: Iterable[tuple[str, Decoded]]) -> Iterator[tuple[str, dict[Recipe, Samples]]]:
        for key, decoded in progress(results, "Extracting", "video", total=len(sources) - len(failures)):
            if isinstance(decoded, DecodeError):
                fail(key, str(decoded))
                continue
            yield key, {recipe: decoded[views[recipe]] for recipe in recipes_of(key)}
            for view in decoded:
                kept.free(key, view)

    with ExitStack() as held:
        thread = held.enter_context(ThreadPoolExecutor(1))
        writers = {
            own: ShardWriter(own.cache(work_dir), settings.shard_size, thread, clock) for own in lacking
        }
        load = partial(Extractor, lacking, device, options)
        extractor = held.enter_context(worker_cached((*lacking, device, options), load))
        if not sources:  # a trial of the worker itself, on a blank video
            blank = {r: Samples(np.zeros(v.shape, np.uint8), np.zeros(v.shape[:2])) for r, v in views.items()}
            list(extractor.extract([("", blank)]))
        for key, cause in failures.items():
            fail(key, cause)
        jobs = (
            (key, source, [views[recipe] for recipe in recipes_of(key)])
            for key, source in sources.items()
            if key not in failures
        )
        results = held.enter_context(closing(decode_ahead(jobs, settings, kept, on_gpu=device.type != "cpu")))
        held.enter_context(clock.timing("all"))
        for key, recipe, row in extractor.extract(readable(clock.waiting("decoding", results))):
            writers[recipe].add(key, row)
        for writer in writers.values():
            writer.write()
            writer.await_written()
    return dict(clock.seconds)

"""The ExtractFeatures stage: decode each video once, run the backbones that need it, and write a store."""

from collections import deque
from collections.abc import Collection, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from pipeline.cache.jobs import Errors, Filled, Job, Output, Request, fill
from pipeline.cache.shards import Attempt, CacheIndex, ItemCache
from pipeline.corpus.catalogue import Catalogue
from pipeline.corpus.failures import report_failures
from pipeline.decoding.errors import DecodeError
from pipeline.decoding.views import Samples, Source, View
from pipeline.executors.config import ExecutorConfig
from pipeline.executors.worker_cache import worker_cached
from pipeline.features.frames import Decoded, DecodeJob, KeptFrames, decode_ahead, keep_frames
from pipeline.features.recipes import Recipe
from pipeline.features.shards import FeatureEncoding, snapshot
from pipeline.features.store import STORE
from pipeline.runtime.progress import progress
from pipeline.runtime.stopwatch import Stopwatch
from pipeline.settings.general import General
from pipeline.storage.outputs import Outcome


def _decode_jobs(views: Mapping[ItemCache, View], requests: Sequence[Request]) -> list[DecodeJob]:
    return [(request.key, request.item, [views[cache] for cache in request.caches]) for request in requests]


def _decode_to_disk(
    views: Mapping[ItemCache, View], kept: KeptFrames, settings: General, requests: Sequence[Request]
) -> Errors:
    jobs = [(job, True) for job in _decode_jobs(views, requests)]
    errors = zip(
        requests,
        progress(keep_frames(kept, settings, jobs), "Decoding", "item", total=len(jobs)),
        strict=True,
    )
    return {request.key: error for request, error in errors if error}


def _extract_rows(
    recipes: Mapping[ItemCache, Recipe],
    kept: KeptFrames,
    settings: General,
    needed: Sequence[ItemCache],
    requests: Sequence[Request],
    clock: Stopwatch,
) -> Generator[Output, None, None]:
    # These import torch, which the driver of remote workers does not need.
    from pipeline.features.engines import EngineOptions
    from pipeline.features.extractor import Extractor
    from pipeline.runtime.devices import choose_device

    caches = {recipes[cache]: cache for cache in needed}
    views = {cache: recipe.view for recipe, cache in caches.items()}
    failures: deque[Output] = deque()

    def readable(videos: Iterable[tuple[str, Decoded]]) -> Iterator[tuple[str, dict[Recipe, Samples]]]:
        for request, (key, decoded) in zip(requests, videos, strict=True):
            if isinstance(decoded, DecodeError):
                failures.extend((key, cache, decoded) for cache in request.caches)
                continue
            yield key, {recipes[cache]: decoded[views[cache]] for cache in request.caches}
            for view in decoded:
                kept.free(key, view)

    device, options = choose_device(settings.device), EngineOptions.for_stage(settings)
    with (
        worker_cached((*caches, device, options), partial(Extractor, caches, device, options)) as extractor,
        closing(decode_ahead(_decode_jobs(views, requests), settings, kept, device.type != "cpu")) as videos,
        clock.timing("all"),
    ):
        if not requests:  # A call with no items tests the worker itself.
            list(extractor.extract([("", {recipe: _black_frames(recipe.view) for recipe in caches})]))
        for key, recipe, row in extractor.extract(readable(clock.waiting("decoding", videos))):
            while failures:
                yield failures.popleft()
            yield key, caches[recipe], row
        yield from failures


def _black_frames(view: View) -> Samples:
    return Samples(np.zeros(view.shape, np.uint8), np.zeros(view.shape[:2]))


def extraction_job(
    recipes: Sequence[Recipe], keys: Collection[str], work_dir: Path, settings: General
) -> Job:
    """Return the job that fills the first recipe's cache, and the other recipes' caches in the same pass.

    A pass has one decoder, so a recipe with a different one is left to its own job.
    """
    settings = replace(settings, decoder=recipes[0].decoder)
    by_cache = {
        ItemCache(recipe.cache(work_dir), FeatureEncoding(), settings.shard_size): recipe
        for recipe in recipes
        if recipe.decoder == settings.decoder
    }
    views = {cache: recipe.view for cache, recipe in by_cache.items()}
    kept = KeptFrames(work_dir / "frames", settings.decoder)
    cache, *companions = by_cache
    return Job(
        "Extracting",
        cache,
        partial(_extract_rows, by_cache, kept, settings),
        companions=companions,
        prepare=partial(_decode_to_disk, views, kept, settings),
        prepare_limit=kept.capacity(views.values(), settings.scratch_gb, keys),
    )


def _describe(filled: Filled) -> str:
    if not (total := filled.seconds.get("all")):
        return f"decoded {filled.computed:,}"
    decoding, writing = (filled.seconds.get(name, 0) / total for name in ("decoding", "writing"))
    return (
        f"decoded {filled.computed:,} with the device waiting {decoding:.0%} of the time for frames "
        f"and {writing:.0%} for the disk"
    )


def count_missing(recipe: Recipe, keys: Iterable[str], work_dir: Path) -> int:
    """Return how many of these content keys have neither features nor a failure in the recipe's cache."""
    done = CacheIndex(recipe.cache(work_dir)).done
    return sum(key not in done for key in keys)


def extract_part(
    recipes: Sequence[Recipe], sources: Mapping[str, Source], executor_config: ExecutorConfig, command: str
) -> str:
    """Fill the recipes' caches with one --part job's sources, and return a summary."""
    job = extraction_job(recipes, sources, executor_config.work_dir, executor_config.general)
    with fill(job, sources, executor_config, Attempt(command, is_part=True)) as filled:
        return _describe(filled)


def fill_store(
    recipes: Sequence[Recipe],
    catalogue: Catalogue,
    executor_config: ExecutorConfig,
    attempt: Attempt,
    folder: Path,
) -> tuple[Filled, dict[str, str]]:
    """Fill the caches of all the recipes, and write the first recipe's store into the folder.

    Return that recipe's cache, and the causes of the items that failed by their keys.
    """
    settings, sources = executor_config.general, catalogue.sources()
    job = extraction_job(recipes, sources, executor_config.work_dir, settings)
    with fill(job, sources, executor_config, attempt) as filled:
        failures = filled.failures()
        kept = KeptFrames(executor_config.work_dir / "frames", recipes[0].decoder)
        for key in failures:  # An item that crashed its workers leaves its frames behind.
            kept.free(key, recipes[0].view)
        if len(failures) < len(sources):
            snapshot(
                filled.shards, catalogue.keys, folder / STORE, recipes[0].describe(), settings.shard_size
            )
    return filled, failures


def extract_store(
    recipes: Sequence[Recipe],
    catalogue: Catalogue,
    executor_config: ExecutorConfig,
    attempt: Attempt,
    folder: Path,
) -> Outcome:
    """Write the stage's output: the first recipe's store, and the list of what is left out."""
    filled, failures = fill_store(recipes, catalogue, executor_config, attempt, folder)
    failed = report_failures(catalogue, failures, executor_config.general.max_failures, folder)
    count = len(catalogue.keys) - failed
    summary = f"{count:,} items" + (f", {failed:,} left out" if failed else "")
    details = {"items": count, "failed": failed, "decoded": filled.computed}
    return Outcome(
        f"{summary}; {_describe(filled)}" if filled.computed else summary,
        {**details, "pool": filled.cache.folder.name, "recipe": recipes[0].describe()},
    )

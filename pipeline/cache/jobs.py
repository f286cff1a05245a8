"""Fills a cache: finds the missing items, and runs a job's function on them with any executor."""

from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

from pipeline.cache.shards import Attempt, CacheIndex, ItemCache, Shard
from pipeline.cache.writer import open_writer, repeating
from pipeline.decoding.errors import Cause, DecodeError
from pipeline.executors.base import Call
from pipeline.executors.chunks import ShardedJob, run_job
from pipeline.executors.config import ExecutorConfig
from pipeline.runtime.errors import PipelineError
from pipeline.runtime.progress import counter, stop_if_cancelled
from pipeline.runtime.stopwatch import Stopwatch

PROGRESS_SECONDS = 5.0  # How often the driver counts the items that remote workers have saved.


@dataclass(frozen=True)
class Request:
    """An item to process, with the caches that are missing its result."""

    key: str
    item: Any
    caches: Sequence[ItemCache]


Output = tuple[str, ItemCache, Any]  # An item's key, a cache, and the result or a PipelineError for it.
Errors = Mapping[str, PipelineError]


def _prepare_nothing(requests: Sequence[Request]) -> Errors:
    return {}


@dataclass(frozen=True)
class Job:
    """A function from items to results, and the cache of those results. Most jobs come from `for_each`.

    The functions run on workers, so they must pickle. Given no items, a function should still load its
    model: that is how an item that crashes workers is told from a worker that crashes by itself.
    """

    title: str
    cache: ItemCache
    # It is given the caches that are missing any of the job's items, and may yield in any order.
    compute: Callable[[Sequence[ItemCache], Sequence[Request], Stopwatch], Generator[Output, None, None]]
    kind: str = "extract"  # The kind of worker that `compute` needs.
    companions: Sequence[ItemCache] = ()  # Other caches that are filled in the same pass over the items.
    # If the executor has decode workers, they run `prepare` on up to `prepare_limit` items ahead.
    prepare: Callable[[Sequence[Request]], Errors] = _prepare_nothing
    prepare_limit: int = 0

    @classmethod
    def for_each(
        cls,
        title: str,
        cache: ItemCache,
        function: Callable[[list[Any]], Iterable[Any]],
        kind: str = "extract",
    ) -> "Job":
        """Make a job of a function that yields a result or a PipelineError for each item, in order."""
        return cls(title, cache, partial(_compute_in_order, function), kind)


def _compute_in_order(
    function: Callable[[list[Any]], Iterable[Any]],
    caches: Sequence[ItemCache],
    requests: Sequence[Request],
    clock: Stopwatch,
) -> Generator[Output, None, None]:
    for request, output in zip(requests, function([request.item for request in requests]), strict=True):
        yield request.key, caches[0], output


def _compute_and_save(
    job: Job, caches: Sequence[ItemCache], requests: Sequence[Request], known_errors: Errors
) -> dict[str, float]:
    """Run a job's function on a worker, and save its outputs. Return the seconds spent, by activity."""
    clock = Stopwatch()
    outputs_due = {request.key: len(request.caches) for request in requests}
    with ExitStack() as stack:
        writers = {cache: stack.enter_context(open_writer(cache)) for cache in caches}
        for request in requests:
            for cache in request.caches if request.key in known_errors else ():
                writers[cache].add(request.key, known_errors[request.key])
        remaining = [request for request in requests if request.key not in known_errors]
        bar = stack.enter_context(counter(job.title, "item", len(remaining)))
        for key, cache, output in stack.enter_context(closing(job.compute(caches, remaining, clock))):
            with clock.timing("writing"):
                writers[cache].add(key, output)
            outputs_due[key] -= 1
            if not outputs_due[key]:
                bar.update()
            stop_if_cancelled(job.title)
    return dict(clock.seconds)


class _Filling(ShardedJob):
    """A job with its items, in the form that `run_job` splits among workers."""

    def __init__(self, job: Job, items: Mapping[str, Any]) -> None:
        self.job, self.items = job, items
        self.title, self.kind = job.title, job.kind
        self.shard_size, self.prepare_limit = job.cache.shard_size, job.prepare_limit
        indexes = {cache: CacheIndex(cache.folder) for cache in (job.cache, *job.companions)}
        self.indexes = {cache: index for cache, index in indexes.items() if items.keys() - index.done}

    def missing(self, keys: Sequence[str]) -> list[str]:
        for index in self.indexes.values():
            index.refresh()
        return [key for key in keys if self._caches_without(key)]

    def call(self, keys: Sequence[str], prepared: Errors | None) -> Call:
        work = partial(_compute_and_save, self.job, list(self.indexes), self._requests(keys), prepared or {})
        return Call(self.kind, work)

    def prepare(self, keys: Sequence[str]) -> Call:
        return Call("decode", partial(self.job.prepare, self._requests(keys)))

    def record_crash(self, key: str, cause: str) -> None:
        for cache in self._caches_without(key):
            cache.write_shard({key: DecodeError(Cause.FATAL, cause)})

    def _caches_without(self, key: str) -> list[ItemCache]:
        return [cache for cache, index in self.indexes.items() if key not in index.done]

    def _requests(self, keys: Sequence[str]) -> list[Request]:
        return [
            Request(key, self.items[key], caches) for key in keys if (caches := self._caches_without(key))
        ]


@dataclass(frozen=True)
class Filled:
    """A cache that has a result or a failure for each of some keys."""

    cache: ItemCache
    keys: frozenset[str]
    computed: int  # How many items were missing, and so were processed just now.
    seconds: Mapping[str, float] = field(default_factory=dict)  # The workers' time, by activity.

    @cached_property
    def shards(self) -> list[Shard]:
        shards = self.cache.shards()
        if lost := self.keys.difference(*([*shard.keys, *shard.failures] for shard in shards)):
            raise PipelineError(
                f"{len(lost):,} items were removed from {self.cache.folder} while this command ran. "
                "Run it again."
            )
        return shards

    def results(self) -> dict[str, Any]:
        """Return the result of each key that did not fail. Large results are better read shard by shard."""
        return {
            key: result
            for shard in self.shards
            if not self.keys.isdisjoint(shard.keys)
            for key, result in zip(shard.keys, self.cache.encoding.read(shard), strict=True)
            if key in self.keys
        }

    def failures(self) -> dict[str, str]:
        """Return the error message of each key that has no result."""
        failed = self.keys.difference(*(shard.keys for shard in self.shards))
        return {key: cause for shard in self.shards for key, cause in shard.failures.items() if key in failed}


@contextmanager
def fill(
    job: Job, items: Mapping[str, Any], executor_config: ExecutorConfig | None, attempt: Attempt
) -> Iterator[Filled]:
    """Process the items, given by key, that the job's caches are missing. They stay locked in the block.

    Without an `executor_config` the job runs right here, which suits a caller that is on a worker already.
    """
    with ExitStack() as locks:
        # Every command takes the locks in the same order, so that two commands cannot deadlock.
        for cache in sorted((job.cache, *job.companions), key=lambda cache: cache.folder):
            locks.enter_context(cache.open(attempt))
        if not attempt.is_part:  # A --part job shares the lock, and reads no results.
            job.cache.remove_damaged(items.keys())
        filling, seconds = _Filling(job, items), Counter[str]()
        if keys := filling.missing(list(items)):
            for call_seconds in _run(filling, keys, executor_config):
                seconds.update(call_seconds)
        yield Filled(job.cache, frozenset(items), len(keys), seconds)


def _run(filling: _Filling, keys: list[str], executor_config: ExecutorConfig | None) -> list[Any]:
    if executor_config is None:
        return [filling.call(keys, None).run()]
    with executor_config.open(filling.kind, many=len(keys) > filling.shard_size) as executor:
        if not executor.is_remote:
            return run_job(filling, keys, executor)
        watcher = _Filling(filling.job, filling.items)  # The progress thread needs indexes of its own.
        with (
            counter(filling.title, "item", len(keys)) as bar,
            repeating(PROGRESS_SECONDS, lambda: bar.update(len(keys) - len(watcher.missing(keys)) - bar.n)),
        ):
            return run_job(filling, keys, executor)

"""Splits a job's items into chunks for the workers, and retries the chunks whose worker is lost."""

import logging
import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from pipeline.executors.base import MAX_LOSSES, Call, Executor, Lost

# The most shards in a chunk. Larger chunks leave fewer partial shards, and smaller ones balance the load.
MAX_SHARDS = 16
# After this many crashes a chunk is split, or its only item is recorded as failed.
MAX_CRASHES = 2

log = logging.getLogger("reelcap")


class ShardedJob:
    """A job over many keys, whose results are saved shard by shard."""

    title: str
    kind = "extract"  # The kind of worker that the calls need.
    shard_size: int
    prepare_limit = 0  # How many prepared items may be on disk at once. With 0, nothing is prepared.

    def missing(self, keys: Sequence[str]) -> list[str]:
        """Return the keys that have no saved result."""
        raise NotImplementedError

    def call(self, keys: Sequence[str], prepared: Any) -> Call:
        """Return the call that processes the keys. With no keys, it still loads and tests all it needs."""
        raise NotImplementedError

    def prepare(self, keys: Sequence[str]) -> Call:
        """Return an optional call that does part of the work beforehand, on another kind of worker."""
        raise NotImplementedError

    def record_crash(self, key: str, cause: str) -> None:
        """Save the item as failed, because it crashes its worker."""
        raise NotImplementedError


@dataclass(frozen=True)
class Chunk:
    keys: Sequence[str]
    crashes: int = 0  # The workers that died running this chunk since it last made progress.
    interruptions: int = 0  # The workers that were stopped from outside.
    is_new: bool = True
    # An empty chunk tests the worker. If it succeeds, then this item caused the crashes.
    suspect: tuple[str, Lost] | None = None


def chunk_size(job: ShardedJob, executor: Executor, items: int) -> int:
    if not executor.is_remote:
        return items
    width, limit = executor.width(job.kind), job.prepare_limit if executor.has_decode_workers else 0
    shards = min(
        MAX_SHARDS, items / job.shard_size / width / 4, (limit or items) / job.shard_size / width / 2
    )
    return job.shard_size * max(1, math.floor(shards))


def chunks_to_retry(job: ShardedJob, chunk: Chunk, lost: Lost) -> list[Chunk]:
    """Return the chunks to retry. One that keeps crashing workers is halved until a single item is left."""
    left = job.missing(chunk.keys)
    if len(left) < len(chunk.keys):
        return [Chunk(left, is_new=False)] if left else []
    chunk = replace(
        chunk,
        crashes=chunk.crashes + (not lost.is_external),
        interruptions=chunk.interruptions + lost.is_external,
        is_new=False,
    )
    if chunk.interruptions == MAX_LOSSES or (chunk.suspect and chunk.crashes == MAX_CRASHES):
        raise lost.error(job.title)
    if chunk.crashes < MAX_CRASHES:
        return [chunk]
    if len(left) == 1:
        return [Chunk([], is_new=False, suspect=(left[0], lost))]
    halves = (left[: len(left) // 2], left[len(left) // 2 :])
    return [Chunk(half, crashes=(MAX_CRASHES - 1) * (len(half) > 1), is_new=False) for half in halves]


def run_job(job: ShardedJob, keys: Sequence[str], executor: Executor) -> list[Any]:
    """Run the job until each key has a result or is recorded as failed. Return the calls' results."""
    size = chunk_size(job, executor, len(keys))
    waiting = deque(Chunk(keys[start : start + size]) for start in range(0, len(keys), size))
    limit = job.prepare_limit if executor.has_decode_workers else 0
    prepared: set[str] = set()  # The keys that count against the limit.
    submitted: dict[Call, Chunk] = {}
    returned = []

    def submit(call: Call, chunk: Chunk) -> None:
        submitted[call] = chunk
        executor.submit(call)

    def top_up() -> None:
        while waiting:
            chunk, width = waiting[0], executor.width(job.kind)
            if chunk.is_new and len(prepared) + len(chunk.keys) <= limit:
                if len(submitted) >= 2 * width + executor.width("decode"):
                    return
                prepared.update(chunk.keys)
                submit(replace(job.prepare(chunk.keys), is_optional=True), waiting.popleft())
            elif len(submitted) < width * (1 if limit else 2):  # A low limit must not leave workers idle.
                submit(job.call(chunk.keys, None), waiting.popleft())
            else:
                return

    top_up()
    for call, result in executor.results():
        chunk, is_lost = submitted.pop(call), isinstance(result, Lost)
        if is_lost:
            log.info("%s continues with another worker: %s.", job.title, result.cause)
        if call.is_optional:
            submit(job.call(chunk.keys, None if is_lost else result), chunk)
            continue
        retries = chunks_to_retry(job, chunk, result) if is_lost else []
        if chunk.suspect and not is_lost:
            job.record_crash(chunk.suspect[0], chunk.suspect[1].cause)
        elif not is_lost:
            returned.append(result)
        ended = set(chunk.keys).difference(*(part.keys for part in retries))
        prepared.difference_update(ended)
        waiting.extendleft(reversed(retries))
        top_up()
    return returned

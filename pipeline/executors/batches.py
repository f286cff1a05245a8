"""Many items, cut into batches for the workers, and what is done when a batch loses its worker."""

import logging
import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from pipeline.executors.base import MOST_SETBACKS, Call, Executor, Lost
from pipeline.progress import counter

MOST_SHARDS = 16  # in a batch. With more, fewer shards end part-filled; with fewer, workers finish together
STRIKES = 2  # workers that a batch may kill before it is split, or its one item is blamed

log = logging.getLogger("reelcap")


class Work:
    """Something to do for each of many keys, whose results are saved shard by shard as it goes."""

    title: str
    kind = "extract"  # of its calls
    shard_size: int
    room = 0  # how many items may lie prepared at one time; 0 if they are not prepared

    def lacking(self, keys: Sequence[str]) -> list[str]:
        """Those that have no saved result."""
        raise NotImplementedError

    def call(self, keys: Sequence[str], prepared: Any) -> Call:
        """With no keys, it still loads all that it would need."""
        raise NotImplementedError

    def prepare(self, keys: Sequence[str]) -> Call:
        """What other workers can do beforehand. It saves the call some work, and may be left out."""
        raise NotImplementedError

    def blame(self, key: str, cause: str) -> None:
        raise NotImplementedError


@dataclass(frozen=True)
class Batch:
    keys: Sequence[str]
    strikes: int = 0  # workers that died on it, perhaps of it, since it last got on
    setbacks: int = 0  # those that were stopped from outside
    is_new: bool = True
    accused: tuple[str, Lost] | None = None  # an item that is to blame if this empty batch does no harm


def batch_size(work: Work, executor: Executor, items: int) -> int:
    if not executor.is_remote:
        return items
    width = executor.width(work.kind)
    shards = min(
        MOST_SHARDS, items / work.shard_size / width / 4, (work.room or items) / work.shard_size / width / 2
    )
    return work.shard_size * max(1, math.floor(shards))


def after_loss(work: Work, batch: Batch, lost: Lost) -> list[Batch]:
    """What takes the batch's place. One that keeps killing workers is halved until a single item is left."""
    left = work.lacking(batch.keys)
    if len(left) < len(batch.keys):
        return [Batch(left, is_new=False)] if left else []
    batch = replace(
        batch,
        strikes=batch.strikes + (not lost.blameless),
        setbacks=batch.setbacks + lost.blameless,
        is_new=False,
    )
    if batch.setbacks == MOST_SETBACKS or (batch.accused and batch.strikes == STRIKES):
        raise lost.error(work.title)
    if batch.strikes < STRIKES:
        return [batch]
    if len(left) == 1:
        return [Batch([], is_new=False, accused=(left[0], lost))]
    halves = (left[: len(left) // 2], left[len(left) // 2 :])
    return [Batch(half, strikes=(STRIKES - 1) * (len(half) > 1), is_new=False) for half in halves]


def work_through(work: Work, keys: Sequence[str], executor: Executor) -> list[Any]:
    """See that each key has a result or is blamed. Returns what the calls returned."""
    size = batch_size(work, executor, len(keys))
    waiting = deque(Batch(keys[start : start + size]) for start in range(0, len(keys), size))
    prepares = executor.decodes_apart and work.room >= size
    begun: dict[Call, Batch] = {}
    returned = []

    def begin(call: Call, batch: Batch) -> None:
        begun[call] = batch
        executor.submit(call)

    def top_up() -> None:
        most = 2 * executor.width(work.kind)
        if prepares:
            most = min(most + executor.width("decode"), work.room // size)
        while waiting and len(begun) < most:
            batch = waiting.popleft()
            begin(
                work.prepare(batch.keys) if prepares and batch.is_new else work.call(batch.keys, None), batch
            )

    top_up()
    with counter(work.title, "video", len(keys), shown=executor.is_remote) as bar:
        for call, result in executor.results():
            batch, is_lost = begun.pop(call), isinstance(result, Lost)
            if is_lost:
                log.info("%s goes on with a new worker: %s.", work.title, result.cause)
            if call.kind != work.kind:
                begin(work.call(batch.keys, None if is_lost else result), batch)
            elif is_lost:
                again = after_loss(work, batch, result)
                waiting.extendleft(reversed(again))
                bar.update(len(batch.keys) - sum(len(part.keys) for part in again))
            elif batch.accused:
                work.blame(batch.accused[0], batch.accused[1].cause)
            else:
                returned.append(result)
                bar.update(len(batch.keys))
            top_up()
    return returned

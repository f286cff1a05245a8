"""The executor interface: submit calls, and iterate over their results."""

import logging
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Self

from pipeline.runtime.errors import PipelineError

MAX_LOSSES = 4  # A call fails after losing this many workers in a row without making progress.

log = logging.getLogger("reelcap")


@dataclass(frozen=True, eq=False)
class Call:
    """A unit of work for an executor."""

    kind: str  # This is the kind of worker that the call needs, one of `settings.cluster.KINDS`.
    run: Callable[[], Any]  # This is a `partial` of a module-level function, so that it can be pickled.
    is_optional: bool = False  # An optional call is skipped, and returns None, if it would keep workers idle.


@dataclass(frozen=True)
class Lost:
    """The result of a call whose worker was lost. Calls can be retried, and keep what they had saved."""

    cause: str
    is_external: bool = False  # The worker was stopped from outside, so the call did not crash it.

    def error(self, title: str) -> PipelineError:
        return PipelineError(
            f"{title} keeps losing its worker before it has saved anything: {self.cause}. "
            "Give the workers more memory or time, and run it again."
        )


class Executor:
    is_remote = True  # Calls run in other processes.

    def __init__(self) -> None:
        self.queues: dict[str, deque[Call]] = defaultdict(deque)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        self.close(failed=failure is not None)

    def close(self, failed: bool) -> None:
        raise NotImplementedError

    def width(self, kind: str) -> int:
        """Return how many calls of this kind can run at once."""
        raise NotImplementedError

    @property
    def has_decode_workers(self) -> bool:
        """Return whether decoding has its own workers, which write frames to disk for extraction."""
        return False

    def results(self) -> Iterator[tuple[Call, Any]]:
        """Yield each call with its result or `Lost`, until none is left. More can be submitted meanwhile."""
        raise NotImplementedError

    def submit(self, call: Call) -> None:
        self.queues[call.kind].append(call)

    def finish(self, call: Call, title: str, saved: Callable[[], object] = lambda: None) -> Any:
        """Return one call's result, retrying on lost workers. `saved()` changes as it makes progress."""
        losses, before = 0, saved()
        while True:
            self.submit(call)
            [(_, result)] = self.results()
            if not isinstance(result, Lost):
                return result
            now = saved()
            losses, before = losses + 1 if now == before else 0, now
            if losses == MAX_LOSSES:
                raise result.error(title)
            log.info("%s continues with a new worker: %s.", title, result.cause)

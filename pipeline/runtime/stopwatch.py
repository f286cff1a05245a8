"""Accumulates elapsed time by name."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")


class Stopwatch:
    def __init__(self) -> None:
        self.seconds: dict[str, float] = defaultdict(float)

    @contextmanager
    def timing(self, name: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.seconds[name] += time.perf_counter() - started

    def waiting(self, name: str, items: Iterator[T]) -> Iterator[T]:
        """Yield the items, none of which may be None, and time the wait for each under `name`."""
        while True:
            with self.timing(name):
                item = next(items, None)
            if item is None:
                return
            yield item

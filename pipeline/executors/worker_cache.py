"""Objects that a worker keeps from one call to the next: its backbones and its decoder processes."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

T = TypeVar("T")

_idle: dict[Hashable, Any] = {}


@contextmanager
def worker_cached(name: Hashable, make: Callable[[], T]) -> Iterator[T]:
    """Yield the cached object of that name, creating it on first use."""
    value = _idle.pop(name, None) or make()
    try:
        yield value
    finally:
        _idle[name] = value


def clear_worker_cache() -> None:
    """Close and drops every cached object that is not in use."""
    while _idle:
        _, value = _idle.popitem()
        getattr(value, "close", lambda: None)()

"""Progress bars, which are hidden for quick work and do not flood a log file."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from tqdm import tqdm

from pipeline.runtime.errors import PipelineError

T = TypeVar("T")

_is_cancelled: ContextVar[Callable[[], bool]] = ContextVar("is_cancelled", default=lambda: False)


@contextmanager
def stopping_when(is_cancelled: Callable[[], bool]) -> Iterator[None]:
    """Make `stop_if_cancelled` raise once `is_cancelled()` is true. Every long loop calls it."""
    token = _is_cancelled.set(is_cancelled)
    try:
        yield
    finally:
        _is_cancelled.reset(token)


def _style() -> dict[str, Any]:
    # With no smoothing the rate is the mean since the start, which work that comes in bursts needs.
    counts = "{n_fmt}/{total_fmt}, {rate_fmt}, {remaining} left"
    if sys.stderr.isatty():
        return {"smoothing": 0, "delay": 1, "leave": False, "bar_format": "{desc}: |{bar}| " + counts}
    line = "{desc}: " + counts + "\n"
    return {"smoothing": 0, "delay": 60, "mininterval": 60, "maxinterval": 600, "bar_format": line}


def stop_if_cancelled(title: str) -> None:
    if _is_cancelled.get()():
        raise PipelineError(f"{title} was cancelled.")


def progress(items: Iterable[T], title: str, unit: str, **options: Any) -> Iterator[T]:
    for item in tqdm(items, title, unit=unit, **_style(), **options):
        stop_if_cancelled(title)
        yield item


def counter(title: str, unit: str, total: int, shown: bool = True, done: int = 0) -> tqdm:
    """Return a progress bar that the caller updates."""
    return tqdm(desc=title, total=total, initial=done, unit=unit, disable=not shown, **_style())

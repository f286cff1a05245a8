"""Progress bars, which stay out of the way of quick work and do not flood a log file."""

import sys
from collections.abc import Iterable
from typing import Any, TypeVar

from tqdm import tqdm

T = TypeVar("T")


def progress(items: Iterable[T], title: str, unit: str, **options: Any) -> Iterable[T]:
    if sys.stderr.isatty():
        return tqdm(items, title, unit=unit, delay=1, leave=False, **options)
    line = "{desc}: {n_fmt}/{total_fmt}, {rate_fmt}, {remaining} left\n"
    return tqdm(
        items, title, unit=unit, delay=60, mininterval=60, maxinterval=600, bar_format=line, **options
    )

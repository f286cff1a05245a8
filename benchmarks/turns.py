"""Timing whole processes by turns, so that a shared machine's changes of speed fall on all alike."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from pipeline.upkeep.cpu import cpu_name

BIN = Path(sys.executable).parent
STOCK = [sys.executable, "-P", Path(__file__).absolute().with_name("stock.py")]


def output_of(command: Sequence[object], **options: Any) -> str:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    if done.returncode:
        raise SystemExit(done.stderr)
    return done.stdout


def by_turns(sides: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """Print and return each side's median seconds. The others are compared with the last."""
    seconds: dict[str, list[float]] = {name: [] for name in sides}
    for _ in range(rounds):
        for name, work in sides.items():
            started = time.perf_counter()
            work()
            seconds[name].append(time.perf_counter() - started)
    medians = {name: statistics.median(timings) for name, timings in seconds.items()}
    *_, other = sides
    print(f"{cpu_name()}; the median of {rounds} rounds")
    for name, timings in seconds.items():
        ratio = "" if name == other else f", {medians[other] / medians[name]:.2f}x as fast as {other}"
        print(f"{name}: {medians[name]:.2f} s ({min(timings):.2f} to {max(timings):.2f}){ratio}", flush=True)
    return medians

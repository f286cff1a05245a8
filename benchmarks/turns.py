"""Timing whole processes by turns, so that a shared machine's changes of speed fall on all alike."""

import platform
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from pipeline.runtime.processes import cores

BIN = Path(sys.executable).parent
STOCK = [sys.executable, "-P", Path(__file__).absolute().with_name("stock.py")]


def cpu_name() -> str:
    """With the instructions that decide what int8 gains."""
    if not (file := Path("/proc/cpuinfo")).exists():
        return f"{platform.processor()}, {cores()} cores"
    text = file.read_text()
    name = next(iter(re.findall(r"model name\s*: (.*)", text)), platform.machine())
    extras = sorted(set(re.findall(r"\b(?:avx2|avx512f|avx512_vnni|avx_vnni|amx_int8)\b", text)))
    return f"{name} ({', '.join(extras)}{'' if 'vnni' in text else '; no VNNI'}), {cores()} cores"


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

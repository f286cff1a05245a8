"""Running a command while watching its memory. It needs psutil."""

import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil


@dataclass(frozen=True)
class Measured:
    seconds: float
    memory: int  # the most that the command and its children held together
    scratch: int
    log: str

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.memory / 1e9:.2f} GB"


def run_measured(
    command: Sequence[str | Path], folder: Path, scratch_bytes: Callable[[], int] = int
) -> Measured:
    started, memory, scratch = time.perf_counter(), 0, 0
    with (folder / "log").open("w") as log:
        process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess, FileNotFoundError):
                family = [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
                memory = max(memory, sum(member.memory_info().rss for member in family))
                scratch = max(scratch, scratch_bytes())
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.2)
    said = (folder / "log").read_text()
    if process.returncode:
        raise SystemExit(said)
    return Measured(time.perf_counter() - started, memory, scratch, said)

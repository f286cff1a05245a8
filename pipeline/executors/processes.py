"""Worker processes on this machine: one for each GPU, or each with a share of the cores."""

import os
import subprocess
import sys
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from pipeline.executors.base import Lost
from pipeline.executors.worker_pool import WorkerHandle, WorkerPool
from pipeline.runtime.processes import child_environment, cores, describe_exit, killed_with_parent


class LocalWorkers(WorkerPool):
    def __init__(self, jobs: Path, count: int, gpus: Sequence[str], dashboard: str = "") -> None:
        super().__init__(jobs, {"host": "127.0.0.1"}, dashboard)
        self.count = count
        self.gpus = gpus
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        self.gpu_of: dict[str, str] = {}

    def width(self, kind: str) -> int:
        return self.count

    def start_worker(self, handle: WorkerHandle) -> None:
        threads = max(1, cores() // self.count)
        environment = os.environ | child_environment() | {"OMP_NUM_THREADS": str(threads)}
        if self.gpus:
            least_used = min(self.gpus, key=list(self.gpu_of.values()).count)
            environment["CUDA_VISIBLE_DEVICES"] = self.gpu_of[handle.name] = least_used
        command = [sys.executable, "-m", "pipeline.executors.worker", self.address, "--name", handle.name]
        command += ["--key-file", str(self.key_file), "--cores", str(threads)]
        with handle.log.open("wb") as log:
            self.processes[handle.name] = subprocess.Popen(
                killed_with_parent(command),
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                process_group=0,  # The terminal's Ctrl-C then reaches only the driver, which handles it.
            )

    def stop_workers(self, handles: Collection[WorkerHandle]) -> None:
        for handle in handles:
            self.gpu_of.pop(handle.name, None)
            if process := self.processes.pop(handle.name, None):
                process.kill()
                process.wait()

    def check_exit(self, handle: WorkerHandle, is_gone: bool = False) -> Lost | None:
        with suppress(subprocess.TimeoutExpired):
            status = self.processes[handle.name].wait(2 if is_gone else 0)
            return Lost(f"its process ended with {describe_exit(status)}")
        return None

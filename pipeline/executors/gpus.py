"""Allocates this machine's GPUs to tasks, with locks that are released when their process exits."""

import json
import logging
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

from pipeline.runtime.processes import child_environment
from pipeline.storage.locks import is_held, try_lock

log = logging.getLogger("reelcap")


def usable_gpus(device: str, works_here: bool = False) -> dict[int, str]:
    """Return the working GPUs that `device` allows, as their CUDA_VISIBLE_DEVICES names by torch index.

    A probe leaves a CUDA context on the GPU until its process exits, which takes memory and, in exclusive
    mode, the whole GPU. Probes therefore run in a child process, unless there is only one GPU and
    `works_here` says that this process is about to use it.
    """
    if device != "auto" and not device.startswith("cuda"):
        return {}
    import torch

    count, listed = torch.cuda.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
    names = [name.strip() for name in listed.split(",")] if listed else map(str, range(count))
    wanted = device.partition(":")[2]
    gpus = {n: name for n, name in zip(range(count), names, strict=False) if wanted in ("", str(n))}
    # A GPU that another task holds was probed by that task. It may now be too full for a probe.
    free = tuple(number for number, name in gpus.items() if not is_held(lock_file(name)))
    failing = failing_gpus(free, len(gpus) > 1 or not works_here)
    return {number: name for number, name in gpus.items() if number not in failing}


@cache
def failing_gpus(numbers: tuple[int, ...], in_child: bool) -> list[int]:
    """Return the GPUs that cannot run a kernel."""
    from pipeline.runtime.devices import fault_of

    if not (numbers and in_child):
        return [number for number in numbers if fault_of(f"cuda:{number}")]
    code = f"from {__name__} import failing_gpus; print(failing_gpus({numbers}, False))"
    environment = os.environ | child_environment()
    probe = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, check=False)
    return list(numbers) if probe.returncode else json.loads(probe.stdout.splitlines()[-1])


def lock_file(gpu: str) -> Path:
    # Slurm calls each job's first GPU 0, whichever card that is.
    job = os.environ.get("SLURM_JOB_ID", "")
    return Path(tempfile.gettempdir(), f"reelcap-{os.getuid()}-{job}-gpu-{gpu.replace('/', '-')}.lock")


@contextmanager
def locked_gpus(gpus: Sequence[str], limit: int) -> Iterator[list[str]]:
    """Lock up to `limit` of these GPUs that no other task holds, waiting until at least one is free."""
    with ExitStack() as locks:
        taken: list[str] = []
        has_waited = False
        while True:
            for gpu in gpus:
                if len(taken) < limit and (lock := try_lock(lock_file(gpu))):
                    locks.enter_context(lock)
                    taken.append(gpu)
            if taken or not gpus:
                break
            if not has_waited:
                log.info("Waiting for a GPU, since other tasks are using all of them.")
            has_waited = True
            time.sleep(0.2)
        yield taken


@contextmanager
def exclusive_gpu(device: str) -> Iterator[None]:
    """Lock a free GPU, and make it this process's current CUDA device."""
    gpus = usable_gpus(device, works_here=True)
    with locked_gpus(list(gpus.values()), 1) as taken:
        if not taken:
            yield
            return
        import torch

        with torch.cuda.device(next(number for number, name in gpus.items() if name in taken)):
            try:
                yield
            finally:
                torch.cuda.empty_cache()

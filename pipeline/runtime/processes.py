"""CPU thread limits, and child processes that do not outlive their parent."""

import ctypes
import os
import platform
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

PR_SET_PDEATHSIG = 1
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # These are parameters of glibc's mallopt.

# This script asks Linux for a SIGKILL when the parent exits, and then executes the command.
_EXEC_WITH_PDEATHSIG = f"""
import ctypes, os, sys
ctypes.CDLL(None).prctl({PR_SET_PDEATHSIG}, 9, 0, 0, 0)
if os.getppid() == int(sys.argv[1]):
    os.execv(sys.argv[2], sys.argv[2:])
"""


def killed_with_parent(command: Sequence[str]) -> list[str]:
    """Wrap a command so that Linux kills it when the *thread* that started it exits."""
    if sys.platform != "linux":
        return list(command)
    return [sys.executable, "-I", "-S", "-c", _EXEC_WITH_PDEATHSIG, str(os.getpid()), *command]


def end_with(parent: int, signum: signal.Signals = signal.SIGKILL) -> None:
    """Ask Linux to signal this process when `parent` exits, or signal it at once if `parent` is gone."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, int(signum), 0, 0, 0)
    if os.getppid() != parent:
        signal.raise_signal(signum)


def child_environment() -> dict[str, str]:
    """Return variables with which a child imports reelcap, not a data/ or models/ in the user's folder."""
    our_root = str(Path(__file__).resolve().parents[2])
    path = dict.fromkeys([our_root, *filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))])
    return {"PYTHONSAFEPATH": "1", "PYTHONPATH": os.pathsep.join(path)}


def describe_exit(status: int) -> str:
    return f"signal {-status} ({signal.strsignal(-status)})" if status < 0 else f"status {status}"


def cores() -> int:
    """Return the number of CPU cores that this process may use."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return min(allowed, int(asked)) if asked.isdecimal() and int(asked) else allowed


def reuse_freed_memory() -> None:
    """Have glibc keep up to 1 GB that was freed, so that a batch need not fault in its pages again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_THRESHOLD, 2**25)  # This is the most that it allows.
        libc.mallopt(M_TRIM_THRESHOLD, 2**30)


def allow_threads(count: int) -> None:
    """Set the thread count for `cores` and for torch, whether or not it has been imported yet."""
    os.environ["OMP_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = str(count)
    if "torch" in sys.modules:
        sys.modules["torch"].set_num_threads(count)

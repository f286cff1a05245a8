"""Graceful shutdown, so that workers are stopped and cluster jobs released."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from luigi.worker import TaskProcess

from pipeline.runtime.processes import end_with


class Terminated(KeyboardInterrupt):
    """Raised on SIGTERM, as at a job's wall time. Luigi lets only a KeyboardInterrupt propagate."""


def _terminate(*_: object) -> None:
    raise Terminated


@contextmanager
def stoppable() -> Iterator[None]:
    """Treat SIGTERM like Ctrl-C, unless the program has installed its own handler."""
    is_ours = threading.current_thread() is threading.main_thread()
    is_ours = is_ours and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    parent = multiprocessing.parent_process()
    is_forked = parent and isinstance(multiprocessing.current_process(), TaskProcess)  # --workers forks.
    try:
        if is_ours:
            signal.signal(signal.SIGTERM, _terminate)
        if is_forked and parent and parent.pid:
            end_with(parent.pid, signal.SIGTERM)
        yield
    except KeyboardInterrupt:
        if is_forked:
            os._exit(1)  # This prints no traceback. The parent reports what happened.
        raise
    finally:
        if is_ours:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)

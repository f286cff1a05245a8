"""Packing a call, and running it on a Dask worker."""

import logging
import pickle
import sys
import threading
from logging.handlers import BufferingHandler
from typing import Any

from distributed import get_worker

from models import plugins
from pipeline.executors.base import Call
from pipeline.runtime.processes import allow_threads
from pipeline.runtime.progress import stopping_when

LogLines = list[tuple[int, str]]  # Each pair is the level and the text of a log message.

_one_call_at_a_time = threading.Lock()  # A worker has one GPU, even if several runs share the worker.


def pack(call: Call) -> bytes:
    """Pickle the call separately from the plug-ins, which a worker must load before unpickling it."""
    return pickle.dumps((plugins.loaded(), pickle.dumps(call)))


def run_call(packed: bytes) -> tuple[Any, LogLines]:
    """Run a packed call. Calls are packed so that the scheduler does not have to import their modules."""
    worker, logger, lines = get_worker(), logging.getLogger("reelcap"), BufferingHandler(sys.maxsize)
    task = worker.state.tasks[worker.get_current_task()]
    with _one_call_at_a_time, stopping_when(lambda: task.state == "cancelled"):
        # Dask's nanny limits libraries to one thread, however many cores the worker has.
        allow_threads(getattr(worker, "cores", worker.state.nthreads))
        logger.setLevel(logging.INFO)
        logger.addHandler(lines)
        try:
            needed, pickled = pickle.loads(packed)
            plugins.load_again(needed)
            call: Call = pickle.loads(pickled)
            return call.run(), [(line.levelno, line.getMessage()) for line in lines.buffer]
        finally:
            logger.removeHandler(lines)

"""Small pieces of work for real workers, which import this file."""

import logging
import os
import signal
import time
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from pipeline.executors.base import Call
from pipeline.executors.chunks import ShardedJob
from pipeline.executors.worker_cache import worker_cached
from pipeline.runtime.errors import PipelineError
from pipeline.runtime.processes import cores
from pipeline.runtime.progress import progress


def describe(seconds=0):
    time.sleep(seconds)
    logging.getLogger("reelcap").warning("logged on the worker")
    with worker_cached("thing", lambda: [time.time_ns()]) as thing:
        return {"pid": os.getpid(), "cores": cores(), "made": thing[0], "env": dict(os.environ)}


def refuse():
    raise PipelineError("that will not do")


def linger(note):
    """Run until it is stopped, but returns at once the second time."""
    if note.exists():
        return "went on"
    note.with_suffix(".new").write_text(str(os.getpid()))
    note.with_suffix(".new").rename(note)
    try:
        for _ in progress(range(3000), "Lingering", "moment"):
            time.sleep(0.1)
    finally:
        note.with_suffix(".stopped").touch()
    return "was not stopped"


def touch_each(folder, keys):
    for key in keys:
        if key == "poison":
            os.kill(os.getpid(), signal.SIGKILL)
        (folder / key).touch()


@dataclass
class Touching(ShardedJob):
    folder: Path
    shard_size: int = 2
    title: str = "Touching"
    crashes: dict = field(default_factory=dict)

    def missing(self, keys):
        return [key for key in keys if not (self.folder / key).exists()]

    def call(self, keys, prepared):
        return Call(self.kind, partial(touch_each, self.folder, keys))

    def record_crash(self, key, cause):
        self.crashes[key] = cause


def results_of(executor, *calls):
    for call in calls:
        executor.submit(call)
    return [result for _, result in executor.results()]

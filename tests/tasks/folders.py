"""Helpers for tests that run the real command on a copy of the tiny run."""

import json
import os
import shutil
from pathlib import Path

import luigi

from tests.conftest import TINY, TinyRun


def copy_small(source, target):
    """No test writes into a backbone's weights."""
    return os.link(source, target) if Path(source).stat().st_size > 1e7 else shutil.copy2(source, target)


def copy_of(run, folder):
    """Both the data set and the work folder move, which by itself must cost nothing."""
    shutil.copytree(run.dataset, folder / "data set")
    shutil.copytree(run.work, folder / "work folder", copy_function=copy_small)
    return TinyRun(folder / "data set", folder / "work folder")


def build(stage, run, settings="", **parameters):
    """In this process, as a program would, which also spares a test the import of torch."""
    task = stage(
        dataset=run.dataset, work_dir=run.work, preset="demo", set=f"{TINY},{settings}", **parameters
    )
    assert luigi.build([task], local_scheduler=True, log_level="WARNING")


def stages_in(log):
    """The titles of the stages that a log says were done."""
    return [line.partition(":")[0] for line in log.splitlines() if line.endswith(" s)")]


def to_do(listing):
    return [line.removeprefix("to do").strip() for line in listing.splitlines() if line.startswith("to do")]


def newest(work, pattern):
    return max(work.glob(pattern), key=lambda folder: (folder / "record.json").stat().st_mtime_ns)


def read(path):
    return json.loads(Path(path).read_text())

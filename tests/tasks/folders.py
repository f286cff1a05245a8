"""Helpers for tests that run the real command on a copy of the tiny run."""

import json
import os
import shutil
from pathlib import Path

from tests.conftest import TinyRun


def copy_small(source, target):
    """No test writes into a backbone's weights."""
    return os.link(source, target) if Path(source).stat().st_size > 1e7 else shutil.copy2(source, target)


def copy_of(run, folder):
    """Both the data set and the work folder move, which by itself must cost nothing."""
    shutil.copytree(run.dataset, folder / "data set")
    shutil.copytree(run.work, folder / "work folder", copy_function=copy_small)
    return TinyRun(folder / "data set", folder / "work folder")


def stages_in(log):
    """The titles of the stages that a log says were done."""
    return [line.partition(":")[0] for line in log.splitlines() if line.endswith(" s)")]


def to_do(listing):
    return [line.removeprefix("to do").strip() for line in listing.splitlines() if line.startswith("to do")]


def newest(work, pattern):
    return max(work.glob(pattern), key=lambda folder: (folder / "record.json").stat().st_mtime_ns)


def read(path):
    return json.loads(Path(path).read_text())

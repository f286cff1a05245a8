"""Freeing what nothing current uses.

Current are the named runs, the run at the top of the work folder, and the latest use of each command
on each data set. Only what reelcap wrote is ever removed.
"""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from pipeline.errors import PipelineError
from pipeline.executors.choice import JOBS
from pipeline.files import read_json, remove_folder
from pipeline.locks import lock_of
from pipeline.outputs import RECORD_FILE
from pipeline.runs import RUN_FILE
from pipeline.upkeep.journal import read_journals
from pipeline.upkeep.status import check_work_dir, files_in

FINGERPRINTED = re.compile(r"(.+-)?[0-9a-f]{12}(\.partial)?")
ABANDONED = re.compile(r"\..+\.[0-9a-f]{8}\.tmp")


def check_idle(work_dir: Path) -> None:
    if live := [account.command for account in read_journals(work_dir) if account.is_live]:
        raise PipelineError(f"{live[0]} is running in {work_dir}, so nothing is removed. Clean when it ends.")


def _shelved(work_dir: Path) -> Iterator[Path]:
    for path in sorted(work_dir.glob("*/*")):
        is_output = path.suffix == ".partial" or (path / RECORD_FILE).exists() or path.parent.name == "frames"
        if path.parent.name == JOBS and re.fullmatch(r"[0-9a-f]{8}", path.name):
            yield path
        if ABANDONED.fullmatch(path.name) or (is_output and FINGERPRINTED.fullmatch(path.name)):
            yield path


def unused(work_dir: Path) -> list[Path]:
    check_work_dir(work_dir)
    check_idle(work_dir)
    accounts = read_journals(work_dir)
    used = {stage["folder"] for account in accounts for stage in account.stages.values() if "folder" in stage}
    latest = read_json(work_dir / RUN_FILE) or {}
    runs = {path.parent: read_json(path) or {} for path in sorted(work_dir.glob(f"runs/*/{RUN_FILE}"))}
    old_runs = []
    for folder, run in runs.items():
        is_current = run.get("outputs") and used.issuperset(run["outputs"])
        if run.get("named", True) or folder.name == latest.get("name") or is_current:
            used.update(run.get("outputs", ()))
        else:
            old_runs.append(folder)
    used.update(latest.get("outputs", ()))
    used.update(f"captions/{folder.name}" for folder in work_dir.glob("captions/[!.]*"))  # an end product

    outputs = [
        path
        for path in _shelved(work_dir)
        if f"{path.parent.name}/{path.name.removesuffix('.partial')}" not in used
    ]
    # A command that has not finished has yet to say which shards it is going to read.
    if not all(account.is_finished for account in accounts):
        return old_runs + outputs
    records = (read_json(work_dir / folder / RECORD_FILE) or {} for folder in used)
    pools = {record.get("details", {}).get("pool") for record in records}
    old_pools = [pool for pool in sorted(work_dir.glob("shards/[!.]*")) if pool.name not in pools]
    return old_runs + outputs + [pool for pool in old_pools if FINGERPRINTED.fullmatch(pool.name)]


def bytes_freed(work_dir: Path, paths: Sequence[Path]) -> int:
    """A file that also has a name elsewhere frees nothing."""
    others = [
        path
        for path in (*work_dir.glob("*/*"), *filter(Path.is_file, work_dir.iterdir()))
        if path not in paths
    ]
    staying = files_in(others)
    return sum(size for inode, size in files_in(paths).items() if inode not in staying)


def remove(work_dir: Path, paths: Sequence[Path]) -> None:
    check_idle(work_dir)  # again, since the user may have taken a while to agree
    for path in paths:
        if path.is_dir():
            remove_folder(path)
            lock_of(path).unlink(missing_ok=True)
        else:
            path.unlink(missing_ok=True)

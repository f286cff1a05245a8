"""Locks that end with their process, however that ends."""

import errno
import fcntl
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from pipeline.errors import PipelineError

log = logging.getLogger("reelcap")


def try_lock(path: Path, shared: bool = False, wait: bool = False) -> BinaryIO | None:
    """An open file that holds the lock until it is closed, or None if another has the lock."""
    file = path.open("a+b")
    try:
        fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB))
    except OSError as error:
        file.close()
        if error.errno in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
            raise PipelineError(
                f"The file system of {path.parent} has no locks ({error.strerror}). Put the work folder on "
                "another, or have it mounted with flock."
            ) from error
        if isinstance(error, BlockingIOError):
            return None
        raise
    return file


def is_held(path: Path) -> bool:
    if not path.exists():
        return False
    if lock := try_lock(path, shared=True):
        lock.close()
    return lock is None


def lock_of(folder: Path) -> Path:
    return folder.with_name(f".{folder.name}.lock")


@contextmanager
def locked(folder: Path, shared: bool = False) -> Iterator[None]:
    """One writer at a time; or, if `shared`, any number of those that keep out of one another's way."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    if not (lock := try_lock(lock_of(folder), shared)):
        log.info("Waiting for another process, which is writing %s", folder)
        lock = try_lock(lock_of(folder), shared, wait=True)
    assert lock
    with lock:
        yield

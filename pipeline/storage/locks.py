"""File locks that are released when their process exits, however it exits.

Linux takes a byte-range lock, because on GPFS `flock` holds within one node only. It is an open file
description lock (`F_OFD_SETLK`), so closing another descriptor does not release it. Other systems have
no such lock, and take `flock`.
"""

import errno
import fcntl
import logging
import os
import struct
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from pipeline.runtime.errors import PipelineError
from pipeline.storage.mounts import warn_of_local_locks

TAKEN = (errno.EAGAIN, errno.EACCES)
UNSUPPORTED = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.EINVAL)

log = logging.getLogger("reelcap")


def _acquire(file: BinaryIO, shared: bool, wait: bool = False) -> bool:
    """Lock an open file. Return False if the lock is held elsewhere."""
    try:
        if sys.platform == "linux":
            # This is a struct flock. The zeros for whence, start, length and pid select the whole file.
            request = struct.pack("hhqqi0q", fcntl.F_RDLCK if shared else fcntl.F_WRLCK, 0, 0, 0, 0)
            fcntl.fcntl(file, fcntl.F_OFD_SETLKW if wait else fcntl.F_OFD_SETLK, request)
        else:
            fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB))
    except OSError as error:
        if error.errno in UNSUPPORTED:
            raise PipelineError(
                f"The file system of {file.name} has no locks ({error.strerror}). Put the work folder on "
                "another file system, or have this one mounted with locking enabled."
            ) from error
        if error.errno in TAKEN and not wait:
            return False
        raise
    return True


def _open(path: Path) -> BinaryIO:
    try:
        return open(path, "a+b", opener=lambda name, flags: os.open(name, flags | os.O_NOFOLLOW, 0o666))
    except OSError as error:
        if path.is_symlink():
            raise PipelineError(
                f"{path} should be a lock file, and is a symbolic link. Remove the link, and run this again."
            ) from error
        raise


def try_lock(path: Path, shared: bool = False, wait: bool = False) -> BinaryIO | None:
    """Return an open file that holds the lock until it is closed, or None if the lock is held elsewhere."""
    warn_of_local_locks(path.parent)
    while True:
        with ExitStack() as stack:
            file = stack.enter_context(_open(path))
            if not _acquire(file, shared, wait):
                return None
            with suppress(FileNotFoundError):  # A lock on a file that was since removed excludes nobody.
                if os.path.samestat(os.fstat(file.fileno()), path.lstat()):
                    stack.pop_all()
                    return file


def is_held(path: Path) -> bool:
    """Return whether a writer holds the lock, without writing anything."""
    with suppress(FileNotFoundError):
        if path.is_file():
            with path.open("rb") as file:
                return not _acquire(file, shared=True)
    return False


def lock_of(folder: Path) -> Path:
    return folder.with_name(f".{folder.name}.lock")


@contextmanager
def locked(folder: Path, shared: bool = False) -> Iterator[None]:
    """Hold the folder's lock: exclusively, or `shared` among writers that do not conflict."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    if not (lock := try_lock(lock_of(folder), shared)):
        log.info("Waiting for another process, which is writing %s", folder)
        lock = try_lock(lock_of(folder), shared, wait=True)
    assert lock
    with lock:
        yield

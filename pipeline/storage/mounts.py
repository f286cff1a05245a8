"""Detects shared file systems that are mounted so that a lock holds within one node only."""

import logging
import os
import re
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

MOUNTS = Path("/proc/self/mounts")
# These mount options, by file system type, make a byte-range lock local to one node.
LOCAL_OPTIONS = {
    "lustre": ("localflock",),
    "gfs2": ("localflocks",),
    **dict.fromkeys(("nfs", "nfs4"), ("nolock", "local_lock=all", "local_lock=posix")),
    **dict.fromkeys(("cifs", "smb3"), ("nobrl",)),
}

log = logging.getLogger("reelcap")


class Mount(NamedTuple):
    point: Path
    type: str
    options: tuple[str, ...]


def mount_of(folder: Path) -> Mount | None:
    """Return the mount that contains the folder, or None if the system does not list its mounts."""
    found, real = None, folder.resolve()
    with suppress(OSError):
        for line in os.fsdecode(MOUNTS.read_bytes()).split("\n")[:-1]:
            _, point, kind, options = (_unescaped(part) for part in line.split(" ")[:4])
            # The deepest mount point counts, and of several on one point, the last.
            if real.is_relative_to(point) and (not found or Path(point).is_relative_to(found.point)):
                found = Mount(Path(point), kind, tuple(options.split(",")))
    return found


def _unescaped(text: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), text)


def local_lock_option(mount: Mount) -> str:
    """Return the mount option that makes locks local to a node, or "" if there is none."""
    if mount.type == "beegfs":  # Its options name a configuration file, which has the setting.
        files = [option.removeprefix("cfgFile=") for option in mount.options if option.startswith("cfgFile=")]
        with suppress(OSError, IndexError):
            config = Path(files[0]).read_text(encoding="utf-8", errors="replace")
            if re.search(r"^\s*tuneUseGlobalFileLocks\s*=\s*(true|1|yes)\b", config, re.MULTILINE):
                return ""
        return "tuneUseGlobalFileLocks=false"
    return next((option for option in LOCAL_OPTIONS.get(mount.type, ()) if option in mount.options), "")


@cache
def warn_of_local_locks(folder: Path) -> None:
    if mount := mount_of(folder):
        _warn_once(mount)


@cache
def _warn_once(mount: Mount) -> None:
    if option := local_lock_option(mount):
        log.warning(
            "%s is %s with %s, so its locks hold within one node only. Never let commands on two nodes write "
            "to one work folder there at once, or have that option changed.",
            *(mount.point, mount.type, option),
        )

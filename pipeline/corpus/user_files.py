"""Digests of a user's media, features and weights, so that results are still found after the files move."""

import os
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from stat import S_ISREG
from typing import NamedTuple

from data.corpus import Corpus
from pipeline.executors.base import Call, Lost
from pipeline.executors.config import ExecutorConfig
from pipeline.executors.local import InProcess
from pipeline.runtime.errors import PipelineError
from pipeline.runtime.progress import counter
from pipeline.storage.files import digest, file_digest, read_json, write_json

DIGESTS = "digests"  # the subdirectory of the work folder that caches them
FILES_PER_CALL = 256
BYTES_FOR_WORKERS = 50e9  # less is hashed locally before jobs would even start
SAVE_SECONDS = 120


class Stat(NamedTuple):
    """The metadata whose change makes a file be hashed again. Tools restore mtime, but not ctime."""

    size: int
    mtime_ns: int
    ctime_ns: int
    inode: int


def digest_files(root: Path, names: Sequence[str]) -> dict[str, str]:
    try:
        return {name: file_digest(root / name)[:32] for name in names}
    except OSError as error:
        raise PipelineError(
            f"{error.filename or root} cannot be read: {(error.strerror or str(error)).lower()}. "
            "Put that right and run again."
        ) from error


class UserFiles:
    """The named files that exist under `root`, with the work folder's cache of their digests."""

    def __init__(self, root: Path, names: Iterable[str], work_dir: Path) -> None:
        self.root, self.cache_file = root, work_dir / DIGESTS / f"files-{digest(str(root))}.json"
        self.stats: dict[str, Stat] = {}
        for name in dict.fromkeys(names):
            with suppress(OSError, ValueError):
                found = os.stat(os.path.join(root, name))  # noqa: PTH116, PTH118 (pathlib is slow)
                if S_ISREG(found.st_mode):
                    self.stats[name] = Stat(found.st_size, found.st_mtime_ns, found.st_ctime_ns, found.st_ino)
        self._cache: dict[str, list[int | str]] = {}  # by name: the file's Stat, then its digest
        self._cache_time = 0
        self._unread = list(self.stats)

    def unread(self) -> list[str]:
        """Returns the files that have no digest yet, reloading the cache if another process changed it."""
        with suppress(OSError, AttributeError, TypeError):  # a cache that is absent or damaged is no loss
            if self._unread and self._cache_time != (changed := self.cache_file.stat().st_mtime_ns):
                saved = (read_json(self.cache_file) or {}).get("digests", {})
                unread = [name for name in self._unread if saved.get(name, [])[:-1] != [*self.stats[name]]]
                read = {name: self._cache[name] for name in self.stats.keys() - self._unread}
                self._cache, self._cache_time, self._unread = saved | read, changed, unread
        return self._unread

    def is_much_to_read(self) -> bool:
        return sum(self.stats[name].size for name in self.unread()) > BYTES_FOR_WORKERS

    def forget(self) -> None:
        """Clears the cache, so that every file is hashed again."""
        self.cache_file.unlink(missing_ok=True)
        self._cache, self._unread = {}, list(self.stats)

    def known_digests(self) -> dict[str, str]:
        """Returns the digests that take no reading, and "" for the other files."""
        unread = set(self.unread())
        return {name: "" if name in unread else str(self._cache[name][-1]) for name in self.stats}

    def digests(self, executor_config: ExecutorConfig) -> dict[str, str]:
        if unread := self.unread():
            try:
                self._read(unread, executor_config)
            finally:
                self._save()
            self._unread = []
        return {name: str(self._cache[name][-1]) for name in self.stats}

    def _read(self, names: Sequence[str], executor_config: ExecutorConfig) -> None:
        saved_at = time.monotonic()
        with (
            executor_config.open("decode", many=True) if self.is_much_to_read() else InProcess() as executor,
            counter("Hashing", "file", len(names)) as bar,
        ):
            for start in range(0, len(names), FILES_PER_CALL):
                executor.submit(
                    Call("decode", partial(digest_files, self.root, names[start : start + FILES_PER_CALL]))
                )
            for call, result in executor.results():
                digests = call.run() if isinstance(result, Lost) else result
                self._cache |= {name: [*self.stats[name], sha] for name, sha in digests.items()}
                bar.update(len(digests))
                if time.monotonic() - saved_at > SAVE_SECONDS:
                    self._save()
                    saved_at = time.monotonic()

    def _save(self) -> None:
        with suppress(OSError):  # a read-only work folder can still be found done
            self.cache_file.parent.mkdir(parents=True, exist_ok=True)
            write_json(self.cache_file, {"root": str(self.root), "digests": self._cache}, indent=None)


def media_of(corpus: Corpus, work_dir: Path) -> UserFiles:
    return UserFiles(corpus.media_root, (item.media for item in corpus.items), work_dir)


def files_at(path: Path, work_dir: Path) -> UserFiles:
    """Returns the file at `path` or, for a folder, its files."""
    if path.is_dir():
        return UserFiles(path, sorted(file.name for file in path.glob("*")), work_dir)
    return UserFiles(path.parent, [path.name], work_dir)


def bytes_of(files: Iterable[UserFiles]) -> int:
    return sum(stat.size for own in files for stat in own.stats.values())

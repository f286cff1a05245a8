"""Digests of a user's media, features and weights, so that results are still found after the files move."""

import os
import posixpath
import time
from collections.abc import Iterable, Mapping, Sequence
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

DIGESTS = "digests"  # This subdirectory of the work folder caches the digests.
FILES_PER_CALL = 256
BYTES_FOR_WORKERS = 50e9  # Fewer bytes can be hashed locally in the time that workers take to start.
SAVE_SECONDS = 120


class Stat(NamedTuple):
    """The metadata whose change makes a file be hashed again. Tools restore mtime, but not ctime."""

    size: int
    mtime_ns: int
    ctime_ns: int
    inode: int


def digest_files(root: Path, names: Sequence[str], skip_unreadable: bool = False) -> dict[str, str]:
    digests = {}
    for name in names:
        try:
            digests[name] = file_digest(root / name)[:32]
        except OSError as error:
            if not skip_unreadable:
                cause = (error.strerror or str(error)).lower()
                raise PipelineError(
                    f"{root / name} cannot be read: {cause}. Fix that and run again."
                ) from error
    return digests


class UserFiles:
    """The named files that exist under `root`, with the work folder's cache of their digests.

    An unreadable file is an error, unless the files are media. Then it gets a stand-in digest that is never
    cached, so the decoder reports it as it does any bad file, and the next run tries to hash it again.
    """

    def __init__(self, root: Path, names: Iterable[str], work_dir: Path, *, are_media: bool = False) -> None:
        self.are_media = are_media
        self.root, self.cache_file = root, work_dir / DIGESTS / f"files-{digest(str(root))}.json"
        self.stats: dict[str, Stat] = {}
        for name in dict.fromkeys(names):
            with suppress(OSError, ValueError):
                stat = os.stat(os.path.join(root, name))  # noqa: PTH116, PTH118 (pathlib is slow)
                if S_ISREG(stat.st_mode):
                    self.stats[name] = Stat(stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino)
        self._cache: dict[str, list[int | str]] = {}  # Each value is a file's Stat and then its digest.
        self._cache_time, self._has_looked_elsewhere = 0, False
        self._unread = list(self.stats)

    def unread(self) -> list[str]:
        """Return the files that have no digest yet, reloading the cache if another process changed it."""
        with suppress(OSError, AttributeError, TypeError):  # A missing or damaged cache is rebuilt.
            if self._unread and self._cache_time != (changed := self.cache_file.stat().st_mtime_ns):
                saved = (read_json(self.cache_file) or {}).get("digests", {})
                unread = [name for name in self._unread if not self._is_current(saved, name)]
                hashed = {name: self._cache[name] for name in self.stats.keys() - self._unread}
                self._cache, self._cache_time, self._unread = saved | hashed, changed, unread
        if self._unread and not self._has_looked_elsewhere:
            self._has_looked_elsewhere = True
            self._adopt_moved_files()
        return self._unread

    def _adopt_moved_files(self) -> None:
        """Take the digests of files that were hashed before their folder was moved or renamed."""
        wanted = {(posixpath.basename(name), *self.stats[name]): name for name in self._unread}
        for cache_file in self.cache_file.parent.glob("files-*.json"):
            with suppress(OSError, AttributeError, TypeError):
                for old_name, entry in (read_json(cache_file) or {}).get("digests", {}).items():
                    if name := wanted.get((posixpath.basename(old_name), *entry[:-1])):
                        self._cache[name] = entry
        self._unread = [name for name in self._unread if not self._is_current(self._cache, name)]

    def _is_current(self, cache: Mapping[str, list[int | str]], name: str) -> bool:
        return cache.get(name, [])[:-1] == [*self.stats[name]]

    def is_much_to_read(self) -> bool:
        return sum(self.stats[name].size for name in self.unread()) > BYTES_FOR_WORKERS

    def forget(self) -> None:
        """Clear the cache, so that every file is hashed again."""
        self.cache_file.unlink(missing_ok=True)
        self._cache, self._unread, self._has_looked_elsewhere = {}, list(self.stats), True

    def known_digests(self) -> dict[str, str]:
        """Return the digests that take no reading, and "" for the other files."""
        unread = set(self.unread())
        return {name: "" if name in unread else str(self._cache[name][-1]) for name in self.stats}

    def digests(self, executor_config: ExecutorConfig) -> dict[str, str]:
        if unread := self.unread():
            try:
                self._read(unread, executor_config)
            finally:
                self._save()
                self._unread = [name for name in unread if not self._is_current(self._cache, name)]
        return {
            name: sha or f"unreadable{digest(str(self.root / name), self.stats[name])}"
            for name, sha in self.known_digests().items()
        }

    def _read(self, names: Sequence[str], executor_config: ExecutorConfig) -> None:
        saved_at = time.monotonic()
        with (
            executor_config.open("decode", many=True) if self.is_much_to_read() else InProcess() as executor,
            counter("Hashing", "file", len(names)) as bar,
        ):
            for start in range(0, len(names), FILES_PER_CALL):
                batch = names[start : start + FILES_PER_CALL]
                executor.submit(Call("decode", partial(digest_files, self.root, batch, self.are_media)))
            for call, result in executor.results():
                digests = call.run() if isinstance(result, Lost) else result
                self._cache |= {name: [*self.stats[name], sha] for name, sha in digests.items()}
                bar.update(len(digests))
                if time.monotonic() - saved_at > SAVE_SECONDS:
                    self._save()
                    saved_at = time.monotonic()

    def _save(self) -> None:
        with suppress(OSError):  # A finished work folder may be read-only.
            self.cache_file.parent.mkdir(parents=True, exist_ok=True)
            write_json(self.cache_file, {"root": str(self.root), "digests": self._cache}, indent=None)


def media_of(corpus: Corpus, work_dir: Path) -> UserFiles:
    return UserFiles(corpus.media_root, (item.media for item in corpus.items), work_dir, are_media=True)


def files_at(path: Path, work_dir: Path) -> UserFiles:
    """Return the file at `path` or, for a folder, its files."""
    if path.is_dir():
        return UserFiles(path, sorted(file.name for file in path.glob("*")), work_dir)
    return UserFiles(path.parent, [path.name], work_dir)


def bytes_of(files: Iterable[UserFiles]) -> int:
    return sum(stat.size for group in files for stat in group.stats.values())

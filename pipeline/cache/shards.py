"""A cache on disk: a folder of shards, each with a manifest that lists its finished and failed items."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from pipeline import upgrades
from pipeline.decoding.errors import Cause, may_pass
from pipeline.runtime.errors import PipelineError
from pipeline.storage.checksums import (
    damaged_files,
    has_checksum,
    lists_all,
    read_checksums,
    write_checksums,
)
from pipeline.storage.files import (
    digest,
    file_digest,
    file_sizes,
    flush_files,
    has_fields,
    has_files,
    read_json,
    remove_folder,
    sweep,
    temporary_path,
    write_json,
    write_text,
)
from pipeline.storage.locks import locked
from pipeline.storage.outputs import reset_for_rerun

MANIFEST_FILE = "receipt.json"
LAST_COMMAND_FILE = "last-command"

log = logging.getLogger("reelcap")


@dataclass(frozen=True)
class Attempt:
    """One command's attempt to fill caches."""

    command: str
    rerun_token: str = ""
    retry_failed: bool = False
    is_part: bool = False  # Several --part jobs fill one cache at once, each with different keys.


@dataclass(frozen=True)
class Shard:
    """A folder of results, which never change once it is written."""

    folder: Path
    manifest: dict[str, Any]

    @property
    def keys(self) -> list[str]:
        """The keys of the results, in their stored order."""
        return self.manifest["keys"]

    @property
    def failures(self) -> dict[str, str]:
        """The error message of each failed item, by key."""
        return self.manifest["failures"]


class Encoding(Protocol):
    """How one kind of result is stored in a shard."""

    def write(self, results: Sequence[Any], folder: Path, capacity: int) -> dict[str, Any]:
        """Write any files into the shard's folder, and return the fields to add to its manifest."""

    def read(self, shard: Shard) -> Sequence[Any]:
        """Return the shard's results, in the order of its keys."""


@dataclass(frozen=True)
class JsonEncoding:
    """Stores small results in the manifest itself."""

    def write(self, results: Sequence[Any], folder: Path, capacity: int) -> dict[str, Any]:
        return {"results": results}

    def read(self, shard: Shard) -> Sequence[Any]:
        return shard.manifest["results"]


def shards_in(cache: Path) -> list[Path]:
    return sorted(path for path in cache.glob("[!.]*") if path.is_dir())


def load_manifest(shard: Path) -> dict[str, Any] | None:
    """Return a shard's manifest, or None if it is missing, malformed or differs from its checksum."""
    manifest = read_json(shard / MANIFEST_FILE) or {}
    if not has_fields(manifest, keys=list, failures=dict, sizes=dict):
        return None
    checksum = read_checksums(shard).get(MANIFEST_FILE)
    return manifest if checksum is None or has_checksum(shard / MANIFEST_FILE, checksum) else None


def read_shard(folder: Path) -> Shard | None:
    """Return the shard, or None unless each of its files has a checksum and the recorded size."""
    with suppress(FileNotFoundError):  # A worker may be replacing the shard with a larger one.
        if manifest := load_manifest(folder):
            sizes = manifest["sizes"]
            if lists_all(folder, {MANIFEST_FILE, *sizes}) and has_files(folder, sizes):
                return Shard(folder, manifest)
    return None


def write_manifest(shard: Path, manifest: dict[str, Any], checksums: Mapping[str, str]) -> None:
    """Write the manifest and the list of checksums. `checksums` are those of the shard's other files."""
    write_json(shard / MANIFEST_FILE, manifest, indent=None)
    write_checksums(shard, {**checksums, MANIFEST_FILE: file_digest(shard / MANIFEST_FILE)})


def awaits_store(cache: Path) -> bool:
    """Return whether --part jobs were the last to fill a cache, so that no store has their shards yet."""
    is_retired = any(map(upgrades.predates_checksums, shards_in(cache)))
    return not (is_retired or (cache / LAST_COMMAND_FILE).exists())


def is_permanent(message: str) -> bool:
    """Return whether a failure's message names a fault of the media, which a retry cannot fix."""
    return message.partition(":")[0] in list(Cause) and not may_pass(message)


@dataclass(frozen=True)
class ItemCache:
    """The results of one function. The folder's name must cover everything else that changes them."""

    folder: Path
    encoding: Encoding
    shard_size: int
    saves_at_once: bool = False  # Whether each result is saved as it comes, as one that costs money is.

    def shards(self) -> list[Shard]:
        """Return the shards that are whole. The items of any other shard count as missing."""
        return [shard for folder in shards_in(self.folder) if (shard := read_shard(folder))]

    def write_shard(self, outputs: Mapping[str, Any]) -> Path:
        """Write a shard in one atomic step, and return its folder. An output is a result or an error."""
        errors = {key: output for key, output in outputs.items() if isinstance(output, PipelineError)}
        results = {key: output for key, output in outputs.items() if key not in errors}
        folder = self.folder / digest(list(results), list(errors))
        draft = temporary_path(folder)
        draft.mkdir(parents=True)
        fields = self.encoding.write(list(results.values()), draft, self.shard_size) if results else {}
        sizes = file_sizes(draft)
        manifest = {
            "keys": list(results),
            "failures": {key: str(error) for key, error in errors.items()},
            "capacity": self.shard_size,
            "sizes": sizes,
            **fields,
        }
        flush_files(draft)
        write_manifest(draft, manifest, {name: file_digest(draft / name) for name in sizes})
        if (existing := read_shard(folder)) is None or existing.failures.keys() != errors.keys():
            remove_folder(folder)  # The existing shard is damaged, or its failures have been retried.
        try:
            draft.rename(folder)
        except OSError:
            if not read_shard(folder):
                raise
            remove_folder(draft)  # Another job has just written the same items.
        return folder

    def remove_damaged(self, keys: Set[str]) -> None:
        """Remove the shards that hold any of these keys and fail their checksums."""
        for shard in self.shards():
            if not keys.isdisjoint(shard.keys) and damaged_files(shard.folder):
                log.warning("%s is damaged, so its %d items are done again.", shard.folder, len(shard.keys))
                remove_folder(shard.folder)

    def forget_failures(self, including_permanent: bool) -> None:
        """Make failed items count as missing, so that they are tried again."""
        for shard in self.shards():
            permanent = {key: message for key, message in shard.failures.items() if is_permanent(message)}
            kept = {} if including_permanent else permanent
            if kept != shard.failures:
                manifest = {**shard.manifest, "failures": kept}
                write_manifest(shard.folder, manifest, read_checksums(shard.folder))

    def missing(self, keys: Iterable[str], attempt: Attempt) -> set[str]:
        """Return the keys that this attempt has to fill, for a job that must prepare for them."""
        wanted = set(keys)
        with self.open(attempt):
            self.remove_damaged(wanted)
            return wanted - CacheIndex(self.folder).done

    @contextmanager
    def open(self, attempt: Attempt) -> Iterator[None]:
        """Lock the cache for filling, and clear away what earlier commands left."""
        with locked(self.folder, shared=attempt.is_part):
            if attempt.rerun_token:
                reset_for_rerun(self.folder, attempt.rerun_token)
            self.folder.mkdir(exist_ok=True)
            last_command = self.folder / LAST_COMMAND_FILE
            if attempt.is_part:
                last_command.unlink(missing_ok=True)
            elif not (last_command.exists() and last_command.read_bytes() == attempt.command.encode()):
                sweep(self.folder)
                self.forget_failures(attempt.retry_failed)
                write_text(last_command, attempt.command)
            yield


class CacheIndex:
    """The keys that are finished or failed in a cache's folder. A refresh reads only new manifests."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.done: set[str] = set()
        self._already_read: set[Path] = set()
        self.refresh()

    def refresh(self) -> None:
        for folder in shards_in(self.folder):
            if folder not in self._already_read and (shard := read_shard(folder)):
                self.done.update(shard.keys, shard.failures)
                # A shard whose failures were forgotten is replaced under the same name if they fail again.
                if shard.keys:
                    self._already_read.add(folder)

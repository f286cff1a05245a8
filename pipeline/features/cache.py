"""A cache of shards, whose manifests say which keys are done and which failed."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pipeline.decoding.errors import may_pass
from pipeline.storage.checksums import damaged_files, read_checksums, write_checksums
from pipeline.storage.files import (
    file_digest,
    has_fields,
    has_files,
    read_json,
    sweep,
    write_json,
    write_text,
)
from pipeline.storage.locks import locked
from pipeline.storage.outputs import start_anew

MANIFEST_FILE = "receipt.json"
LAST_COMMAND_FILE = "last-command"


@dataclass(frozen=True)
class Attempt:
    """One command's attempt to fill caches."""

    command: str
    rerun_token: str = ""
    retry_failed: bool = False
    is_part: bool = False  # one of several jobs at once, each with keys of its own


def load_manifest(shard: Path) -> dict[str, Any] | None:
    """A shard's manifest, or None if it is absent or damaged."""
    manifest = read_json(shard / MANIFEST_FILE) or {}
    is_complete = has_fields(manifest, keys=list, failures=dict) and (
        has_fields(manifest, sizes=dict, capacity=int) or has_fields(manifest, captions=list)
    )
    return manifest if is_complete and not damaged_files(shard, MANIFEST_FILE.__eq__) else None


def read_manifest(shard: Path) -> dict[str, Any] | None:
    """A shard's manifest, or None unless all its files are there. Its items then count as not done."""
    manifest = load_manifest(shard)
    return manifest if manifest and has_files(shard, manifest.get("sizes", {})) else None


def write_manifest(shard: Path, manifest: dict[str, Any], checksums: Mapping[str, str]) -> None:
    """Write the manifest last, with the `checksums` of the shard's other files."""
    write_json(shard / MANIFEST_FILE, manifest, indent=None)
    write_checksums(shard, {**checksums, MANIFEST_FILE: file_digest(shard / MANIFEST_FILE)})


def shards_in(cache: Path) -> list[Path]:
    return sorted(path for path in cache.glob("[!.]*") if path.is_dir())


class CacheIndex:
    """The keys that a cache has. Each manifest is read once, however often it is refreshed."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.done: set[str] = set()
        self._read: set[Path] = set()
        self.refresh()

    def refresh(self) -> None:
        for shard in shards_in(self.folder):
            if shard not in self._read and (manifest := read_manifest(shard)):
                self.done.update(manifest["keys"], manifest["failures"])
                if manifest["keys"]:  # one of failures alone may yet be replaced
                    self._read.add(shard)


def forget_failures(cache: Path, every: bool) -> None:
    """Forget the failures that may have been the machine's fault, or every one."""
    for shard in shards_in(cache):
        if manifest := load_manifest(shard):
            kept = {
                key: cause for key, cause in manifest["failures"].items() if not (every or may_pass(cause))
            }
            if kept != manifest["failures"]:
                write_manifest(shard, {**manifest, "failures": kept}, read_checksums(shard))


def awaits_store(cache: Path) -> bool:
    """Whether --part jobs were the last to fill it, so that no store has their shards yet."""
    return not (cache / LAST_COMMAND_FILE).exists()


@contextmanager
def open_cache(cache: Path, attempt: Attempt) -> Iterator[None]:
    """Lock a cache for filling, and clear away what earlier commands left."""
    with locked(cache, shared=attempt.is_part):
        if attempt.rerun_token:
            start_anew(cache, attempt.rerun_token)
        cache.mkdir(exist_ok=True)
        last_command = cache / LAST_COMMAND_FILE
        if attempt.is_part:
            last_command.unlink(missing_ok=True)
        elif not (last_command.exists() and last_command.read_bytes() == attempt.command.encode()):
            sweep(cache)
            forget_failures(cache, attempt.retry_failed)
            write_text(last_command, attempt.command)
        yield

"""Publishing: copying stages' files to fixed names, in a folder that may hold the user's files too."""

import filecmp
import logging
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from pipeline.runtime.errors import PipelineError
from pipeline.storage.checksums import has_checksum
from pipeline.storage.files import (
    file_digest,
    flush_file,
    has_fields,
    has_files,
    link_or_copy,
    read_json,
    replacing,
    sweep,
    write_json,
)
from pipeline.storage.outputs import output_files
from pipeline.storage.ownership import is_within, keep_as_backup, remove_files

log = logging.getLogger("reelcap")


@dataclass(frozen=True)
class Publication:
    """The files to publish, and what the manifest says about them."""

    stamp: str  # It changes whenever one of the files does.
    sources: Mapping[str, Path]  # The files to copy, by published name, in the order of copying.
    description: Mapping[str, Any]


class PublishedFolder:
    """A folder with published files, and a manifest that lists their sizes and checksums.

    The manifest's `stamp` is empty while the files are being copied.
    """

    manifest_name: ClassVar[str]

    def __init__(self, folder: Path, work_dir: Path) -> None:
        self.folder, self.work_dir = folder, work_dir
        self.manifest_path = folder / self.manifest_name
        manifest = read_json(self.manifest_path) or {}
        self.manifest = manifest if self.is_valid(manifest) else {}

    def is_valid(self, manifest: dict[str, Any]) -> bool:
        return has_fields(manifest, stamp=str, sizes=dict, checksums=dict)

    def source_pattern(self, name: str) -> str:
        """Return a glob for the files that `name` may be a copy of, or "" if it is never published."""
        raise NotImplementedError

    @property
    def listed(self) -> list[str]:
        """The names that were published here, in the order of copying."""
        return [*self.manifest.get("sizes", {}) | self.manifest.get("checksums", {})]

    def has(self, publication: Publication) -> bool:
        is_same = self.manifest.get("stamp") == publication.stamp
        return is_same and bool(self.manifest["sizes"]) and has_files(self.folder, self.manifest["sizes"])

    def is_ours(self, name: str) -> bool:
        """Return whether a file is unchanged since it was published, by its checksum or by its source."""
        base, inner_name = self._split(name)
        path, pattern = base / inner_name, self.source_pattern(name)
        if not (pattern and is_within(base, inner_name) and path.is_file()):
            return False
        if has_checksum(path, self.manifest.get("checksums", {}).get(name, "")):
            return True
        sources = filter(self._is_in_output, self.work_dir.glob(pattern))
        return any(filecmp.cmp(path, source, shallow=False) for source in sources)

    def foreign_files(self, names: Iterable[str]) -> Iterator[Path]:
        """Yield the files under these names that reelcap never published. An edited one is not among them."""
        for name in names:
            if os.path.lexists(self.folder / name) and name not in self.listed and not self.is_ours(name):
                yield self.folder / name

    def publish(self, publication: Publication, obsolete: Iterable[str] = ()) -> None:
        """Replace what was published before, and the `obsolete` files. The caller must hold a lock."""
        sources, checksums = publication.sources, self.manifest.get("checksums", {})
        sizes = {name: source.stat().st_size for name, source in sources.items()}
        self.folder.mkdir(parents=True, exist_ok=True)
        # If this process is killed, the next one still finds the old files in the manifest.
        old_and_new = {"sizes": self.manifest.get("sizes", {}) | sizes, "checksums": checksums}
        write_json(self.manifest_path, {**publication.description, "stamp": "", **old_and_new})

        # The file that marks a model as complete is copied last, so it is removed first.
        for name in filter(self.is_ours, dict.fromkeys([*obsolete, *reversed(self.listed), *sources])):
            base, inner_name = self._split(name)
            remove_files(base, [inner_name])
        for name, source in sources.items():
            _copy(source, self.folder / name)

        checksums = {name: file_digest(source) for name, source in sources.items()}
        self.manifest = {**publication.description, "stamp": publication.stamp}
        self.manifest |= {"sizes": sizes, "checksums": checksums}
        write_json(self.manifest_path, self.manifest)

    def _is_in_output(self, path: Path) -> bool:
        """Return whether a stage wrote this file. The user may have put others into its output."""
        subdirectory, output, *name = path.relative_to(self.work_dir).parts
        return "/".join(name) in output_files(self.work_dir / subdirectory / output)

    def _split(self, name: str) -> tuple[Path, str]:
        """Split off a name's first folder, such as models/. It alone may be a symbolic link."""
        first, _, rest = name.partition("/")
        return (self.folder / first, rest) if rest else (self.folder, name)


def _copy(source: Path, target: Path) -> None:
    if os.path.lexists(target):
        log.warning(
            "%s was changed after it was published. It is kept as %s.", target, keep_as_backup(target)
        )
    target.parent.mkdir(parents=True, exist_ok=True)
    sweep(target.parent, target.name)
    with replacing(target) as temporary:
        # Only weights are linked. Users edit the other files, and that must not change a stage's output.
        (link_or_copy if source.suffix == ".safetensors" else shutil.copyfile)(source, temporary)
        flush_file(temporary)


def refuse_to_replace(paths: Iterable[Path]) -> None:
    """Raise an error if there are any paths, each of which is the user's and in the way of publishing."""
    if names := ", ".join(map(str, paths)):
        raise PipelineError(
            f"Publishing would replace files that reelcap did not write: {names}. Move them away, or give "
            "another --work-dir."
        )

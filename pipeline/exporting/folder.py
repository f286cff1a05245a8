"""A folder of exported files, with a manifest that proves which of them reelcap wrote."""

import json
import logging
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from data.litter import EXPORT_FILE
from pipeline.storage.checksums import has_checksum
from pipeline.storage.files import digest, file_digest, flush_file, replacing, write_text
from pipeline.storage.ownership import remove_files

log = logging.getLogger("reelcap")


@dataclass(frozen=True)
class ExportedFile:
    """A line of the manifest."""

    file: str
    sha256: str
    origin: str  # This is a digest of all that the file was made from.
    # These digests of the work folder and of the indexed folders identify the index. Either may change.
    work_dir: str
    root: str
    format_version: int = 1

    def line(self) -> str:
        return json.dumps(asdict(self)) + "\n"


class ExportFolder:
    def __init__(self, path: Path, work_dir: Path, roots: Sequence[Path]) -> None:
        self.path, self.work_dir, self._manifest = path, work_dir, path / EXPORT_FILE
        self._work_dir, self._root = digest(str(work_dir.resolve())), digest(*map(str, roots))
        self._files: dict[str, ExportedFile] = {}
        for line in self._manifest.read_bytes().splitlines() if self._manifest.exists() else []:
            with suppress(ValueError, TypeError):  # A kill or a full disk can leave half a line.
                entry = ExportedFile(**json.loads(line))
                if os.path.lexists(path / entry.file):
                    self._files[entry.file] = entry

    def has(self, name: str) -> bool:
        return os.path.lexists(self.path / name)

    def remove_stale(
        self, origins: Mapping[str, str], keeps_others: bool = False, renewed: Collection[str] = ()
    ) -> None:
        """Remove the unedited files of this index's earlier exports that it would no longer write.

        `origins` has the name and the origin of each file that it would write now, but for the `renewed`
        ones, which it always writes again. If it `keeps_others`, only files of those names are removed.
        """
        origins = {**origins, **dict.fromkeys(renewed, "")}
        stale = {
            name: entry
            for name, entry in self._files.items()
            if entry.origin != origins.get(name) and (name in origins or not keeps_others)
        }
        ours = [
            name for name, old in stale.items() if old.work_dir == self._work_dir or old.root == self._root
        ]
        unedited = [name for name in ours if has_checksum(self.path / name, stale[name].sha256)]
        remove_files(self.path, unedited)
        if count := len(set(unedited).difference(renewed)):
            log.info("Removed %d files of an earlier export that no longer match the index.", count)
        if self._manifest.exists():
            self._files = {name: entry for name, entry in self._files.items() if self.has(name)}
            write_text(self._manifest, "".join(entry.line() for entry in self._files.values()))

        in_the_way = (name for name in origins if name in stale or name not in self._files)
        if kept := sorted(filter(self.has, {*ours, *in_the_way})):
            log.warning(
                "%d files may not match the index, and are kept because they were edited or this export did "
                "not write them (the first: %s). To replace one, delete it and export again.",
                *(len(kept), self.path / kept[0]),
            )

    def write_text(self, name: str, text: str) -> None:
        """Write a file unless it is there. Its origin is the digest of its text."""
        if not self.has(name):
            with self.writing(name, digest(text)) as draft:
                draft.write_text(text, encoding="utf-8")

    @contextmanager
    def writing(self, name: str, origin: str) -> Iterator[Path]:
        """Yield a temporary path to write, which is added to the manifest before it gets its name."""
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        with replacing(self.path / name) as draft:
            yield draft
            flush_file(draft)
            with self._manifest.open("a", encoding="utf-8") as manifest:
                manifest.write(
                    ExportedFile(name, file_digest(draft), origin, self._work_dir, self._root).line()
                )

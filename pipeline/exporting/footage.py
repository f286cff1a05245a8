"""Checks that the footage of an index is still what was indexed."""

import logging
import os
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from pipeline.corpus.sources import CONTENT_DIGITS
from pipeline.corpus.user_files import UserFiles
from pipeline.retrieval.shots import IndexedShot
from pipeline.runtime.errors import PipelineError
from pipeline.storage.files import file_digest

REPLACED = "%s has changed since it was indexed, so its shots are left out. Run `reelcap index` again."
UNREADABLE = "%s cannot be read: %s. Restore it, or run `reelcap index` again."

log = logging.getLogger("reelcap")


def usable_shots(shots: Iterable[IndexedShot], work_dir: Path, needs_files: bool) -> list[IndexedShot]:
    """Return the shots whose files have not changed, and log each of the other files once.

    Unless it `needs_files`, an export goes on while a disk is unplugged.
    """
    shots = list(shots)
    contents: dict[str, dict[str, str]] = defaultdict(dict)
    for shot in shots:
        contents[shot.root][shot.file] = shot.id[:CONTENT_DIGITS]
    usable = set()
    for root, indexed in contents.items():
        known = UserFiles(Path(root), indexed, work_dir).known_digests()
        for name, content in indexed.items():
            if _is_usable(Path(root, name), content, known.get(name, ""), needs_files):
                usable.add((root, name))
    return [shot for shot in shots if (shot.root, shot.file) in usable]


def refuse_existing(paths: Iterable[Path]) -> None:
    for path in filter(os.path.lexists, paths):
        raise PipelineError(f"{path} exists, and may hold your corrections. Name another file.")


def _is_usable(path: Path, content: str, known_digest: str, needs_file: bool) -> bool:
    try:
        if (known_digest or file_digest(path)).startswith(content):
            return True
    except OSError as error:
        log.log(logging.ERROR if needs_file else logging.WARNING, UNREADABLE, path, error.strerror)
        return not needs_file
    log.error(REPLACED, path)
    return False

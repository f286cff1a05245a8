"""Stages that read the user's own files, whose fingerprints cover the bytes of those."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from pipeline.corpus.user_files import DIGESTS, UserFiles
from pipeline.storage.files import read_json, write_json
from pipeline.storage.outputs import RECORD_FILE, Record, load_record, read_record
from pipeline.storage.ownership import marked_name
from tasks.base import Stage


class ReadsUserFiles(Stage):
    """Planning hashes files only where that may show the stage to be done, and never very many bytes.

    The first releases had each file's size and mtime in the fingerprint, in place of its bytes. Such an
    output keeps its name for as long as it is of the same bytes, so that nothing after it is done again.
    """

    @cached_property
    def files(self) -> Sequence[UserFiles]:
        raise NotImplementedError

    @cached_property
    def digests(self) -> list[dict[str, str]]:
        return [own.digests(self.executor_config) for own in self.files]

    def released_cache_key(self, own: dict[str, Any]) -> dict[str, Any] | None:
        """What an output of the first releases was made from, if there is one of these very bytes."""
        return None

    def may_be_done(self) -> bool:
        return any(self.siblings())

    def can_locate(self) -> bool:
        if not super().can_locate():
            return False
        if self.is_located or not any(own.unread() for own in self.files):
            return True
        return self.may_be_done() and not any(own.is_much_to_read() for own in self.files)

    @cached_property
    def cache_key(self) -> dict[str, Any]:
        own = {"version": self.version, **self.made_from()}
        return own if self.folder_for(own).exists() else self.released_cache_key(own) or own

    def run(self) -> None:
        if self.rerun_token:  # for a file system on which a file can change and leave no trace
            for own in self.files:
                own.forget()
            for name in ("digests", "cache_key"):
                vars(self).pop(name, None)
        super().run()


class ConvertsUserFiles(ReadsUserFiles):
    """A stage whose released outputs do not say which bytes they were made from."""

    def made_from_as_released(self) -> dict[str, Any] | None:
        raise NotImplementedError

    def changed_ns(self) -> int:
        """The time of the last change to any file that the stage reads."""
        return max((stat.ctime_ns for own in self.files for stat in own.stats.values()), default=0)

    def released_cache_key(self, own: dict[str, Any]) -> dict[str, Any] | None:
        """The key of an output that was made after the files last changed. It is noted, so they may move."""
        if not self.files:
            return None
        note = self.plan.work_dir / DIGESTS / f"{self.folder_for(own).name}.json"
        if (noted := read_json(note)) and self.folder_for(noted).exists():
            return noted
        if not (any(self.siblings()) and (made_from := self.made_from_as_released())):
            return None
        cache_key = {"version": self.version, **made_from}
        folder = self.folder_for(cache_key)
        is_released = load_record(folder) and not marked_name(folder)
        if not is_released or self.changed_ns() > (folder / RECORD_FILE).stat().st_mtime_ns:
            return None
        with suppress(OSError):  # a read-only work folder can still be found done
            write_json(note, cache_key)
        return cache_key

    def is_equal(self, made: Path, released: Path) -> bool:
        """Whether two outputs give the same to all that reads them."""
        raise NotImplementedError

    def equal_output(self, made: Path) -> Record | None:
        """Find an equal released output, in case its files were copied and only their bytes can tell."""
        if self.rerun_token or not self.files:
            return None
        released = [(folder, record) for folder, record in self.siblings() if not marked_name(folder)]
        released.sort(key=lambda sibling: -(sibling[0] / RECORD_FILE).stat().st_mtime_ns)
        whole = ((folder, record) for folder, record in released if read_record(folder))
        return next((record for folder, record in whole if self.is_equal(made, folder)), None)

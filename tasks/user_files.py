"""Stages that read the user's own files, whose fingerprints cover the bytes of those."""

from collections.abc import Sequence
from functools import cached_property

from pipeline.corpus.user_files import UserFiles
from tasks.base import Stage


class ReadsUserFiles(Stage):
    """Planning hashes files only where that may show the stage to be done, and never very many bytes."""

    @cached_property
    def files(self) -> Sequence[UserFiles]:
        raise NotImplementedError

    @cached_property
    def digests(self) -> list[dict[str, str]]:
        return [own.digests(self.executor_config) for own in self.files]

    def may_be_done(self) -> bool:
        return any(self.siblings())

    def can_locate(self) -> bool:
        if not super().can_locate():
            return False
        if self.is_located or not any(own.unread() for own in self.files):
            return True
        return self.may_be_done() and not any(own.is_much_to_read() for own in self.files)

    def run(self) -> None:
        if self.rerun_token:  # for a file system on which a file can change and leave no trace
            for own in self.files:
                own.forget()
            for name in ("digests", "cache_key"):
                vars(self).pop(name, None)
        super().run()

"""Running a stage as a Luigi task."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import luigi

from models import plugins
from pipeline.cache.shards import Attempt
from pipeline.corpus.user_files import UserFiles
from pipeline.executors.base import Call
from pipeline.planning.costs import save_rate
from pipeline.planning.dry_run import rate_name
from pipeline.planning.reasons import why
from pipeline.planning.stage import Stage, lineage
from pipeline.runtime.errors import PipelineError
from pipeline.storage.checksums import DamagedFile
from pipeline.storage.locks import locked
from pipeline.storage.outputs import RECORD_FILE, Draft, Outcome, draft_of, remove_damaged_files
from tasks.console import TERMINAL
from tasks.parameters import ValueParameter
from tasks.signals import stoppable

log = logging.getLogger("reelcap")


class InnerTask(luigi.Task):
    """A task that a command requires. It is given the command's configuration in place of flags."""

    task_namespace = "reelcap"

    config: Any = ValueParameter()


class StageTask(Stage, InnerTask):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.plugins = plugins.loaded()  # A Luigi worker that is spawned, not forked, loads them again.

    def requires(self) -> Sequence[Stage]:
        return self.upstream

    def complete(self) -> bool:
        return self.is_done()

    def output(self) -> list[luigi.LocalTarget]:
        """Return the record, whose path is known only once the inputs are done."""
        is_known = all(stage.is_done() for stage in self.upstream) and self.can_locate()
        return [luigi.LocalTarget(str(self.folder / RECORD_FILE))] if is_known else []

    @property
    def summary(self) -> str:
        return self.record.summary

    @property
    def attempt(self) -> Attempt:
        return Attempt(self.config.invocation, self.rerun_token, self.config.flags.retry_failed)

    def execute(
        self, job_kind: str, work: Callable[[], Outcome], progress: Callable[[], object] = lambda: None
    ) -> Outcome:
        """Have the executor do the work. `progress` returns a value that changes whenever the work saves."""
        with self.config.executor_config.open(job_kind) as executor:
            return executor.finish(Call(job_kind, work), self.title, progress)

    def run(self) -> None:
        plugins.load_again(self.plugins)
        TERMINAL.flags = self.config.flags.as_arguments()
        with stoppable(), locked(self.folder):
            if self.find_record():  # Another process made the output while this one waited for the lock.
                return
            log.info("Starting %s: %s", self.title, why(self))
            is_resumed = draft_of(self.folder).exists()
            with verified(lineage(self.upstream)):
                workload = self.workload()
                draft = Draft(self.folder, self.resumable, self.rerun_token)
                outcome = self.make(draft.path)
            if self.config.flags.retry_failed:
                outcome = replace(outcome, details={**outcome.details, "retried": self.config.invocation})
            self._record = record = draft.publish(self.command, self.fingerprint, outcome)
            self._is_verified = True  # Its checksums were taken just now.
        if not is_resumed:
            save_rate(rate_name(self), workload, record.seconds, sum(record.sizes.values()))
        log.info("%s: %s (%.0f s)", self.title, self.summary, record.seconds)


class ReadsUserFiles(StageTask):
    """A stage whose fingerprint covers the bytes of the user's files.

    Planning hashes the files only if that may show the stage to be done, and if they are not very large.
    """

    @cached_property
    def files(self) -> Sequence[UserFiles]:
        raise NotImplementedError

    @cached_property
    def digests(self) -> list[dict[str, str]]:
        return [group.digests(self.config.executor_config) for group in self.files]

    def may_be_done(self) -> bool:
        return any(self.earlier_outputs())

    def can_locate(self) -> bool:
        if not super().can_locate():
            return False
        if self.is_located or not any(group.unread() for group in self.files):
            return True
        return self.may_be_done() and not any(group.is_much_to_read() for group in self.files)

    def run(self) -> None:
        # On some file systems a file can change and leave no trace, so --rerun hashes every file again.
        if self.is_rerun:
            for group in self.files:
                group.forget()
            for cached in ("digests", "fingerprint"):
                vars(self).pop(cached, None)
        super().run()


@contextmanager
def verified(stages: Sequence[Stage]) -> Iterator[None]:
    """Check these stages' outputs for the work in the block. The next command makes a damaged one again."""
    try:
        for stage in stages:
            stage.verify()
        yield
    except DamagedFile as error:
        # One file may be linked into several outputs, so all of them are checked now.
        titles: dict[Path, str] = {}
        for stage in stages:
            with locked(stage.folder):
                titles |= {stage.folder / name: stage.title for name in remove_damaged_files(stage.folder)}
        if not titles:
            raise
        raise PipelineError(
            f"{next(iter(titles))} was damaged: it failed its checksum. Run the same command again, which "
            f"will redo {', '.join(dict.fromkeys(titles.values()))}."
        ) from error

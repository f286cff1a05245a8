"""What all tasks share: the flags, and the rule for when an output is done."""

import logging
import os
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import luigi

from models import plugins
from pipeline.cache.shards import Attempt
from pipeline.corpus.subsets import Subset
from pipeline.evaluation.runs import lasting_start
from pipeline.executors.base import Call
from pipeline.executors.config import ExecutorConfig
from pipeline.runtime.errors import USER_ERRORS, PipelineError
from pipeline.storage.checksums import DamagedFile, damaged_files
from pipeline.storage.files import digest
from pipeline.storage.locks import locked
from pipeline.storage.outputs import (
    RECORD_FILE,
    Draft,
    Outcome,
    Record,
    draft_of,
    load_record,
    read_record,
    remove_damaged_files,
)
from pipeline.upkeep.changes import fingerprint_changes
from pipeline.upkeep.costs import Workload, save_rate
from tasks.config_file import log_config_files
from tasks.console import TERMINAL, run_side_by_side
from tasks.parameters import CountParameter, PathParameter, RepeatedParameter, internal
from tasks.plan import Plan
from tasks.preview import preview
from tasks.reasons import why
from tasks.signals import stoppable

log = logging.getLogger("reelcap")

T = TypeVar("T", bound="Task")

# A command replaces the last one that differs from it in no more than these.
CHANGEABLE = (
    "set",
    "preset",
    "rerun",
    "media_dir",
    "format",
    "work_dir",
    "sweep",
    "seeds",
    "init_from",
    "run_name",
)

RUN_FLAGS = (
    *("dataset", "media_dir", "format", "work_dir", "preset", "set", "init_from"),
    *("limit", "folds", "fold"),
)

_shared_plan = lru_cache(maxsize=4)(Plan)


class Task(luigi.Task):
    dataset: Any = PathParameter("", description="a folder or an annotation file; the demo if left out")
    media_dir: Any = PathParameter("", description="where the media lie, if not with the annotations")
    format: Any = luigi.Parameter("", positional=False, description="of the data set; detected if left out")
    work_dir: Any = PathParameter("work", description="where everything is written")
    preset: Any = luigi.Parameter("", description="demo, cpu, gpu, paper, best or finetune; mostly cpu")
    captioners: Any = RepeatedParameter(
        "", description="such as marn,my_module:Mine; all that fit if left out"
    )
    set: Any = RepeatedParameter("", description="settings, such as seed=2,marn.top_k=5")
    executor: Any = luigi.Parameter("local", significant=False, description="local, dask or slurm")
    rerun: Any = luigi.BoolParameter(description="do this stage anew, and so all that follows it")
    retry_failed: Any = luigi.BoolParameter(significant=False, description="try again the media that failed")
    dry_run: Any = luigi.BoolParameter(significant=False, description="say what would be done, and stop")
    init_from: Any = PathParameter("", description="a trained model's folder to start training from")
    limit: Any = CountParameter("a quick trial on this many items")
    folds: Any = CountParameter("cross-validate over this many folds of the training split")
    fold: Any = CountParameter("only this one of them, from 1")

    # Each command that is typed has its own, which its tasks inherit. What they remember lasts no longer.
    invocation = internal(significant=False)
    redo = internal(significant=False)  # the command that was given --rerun
    typed_kind = internal(significant=False)  # the typed command's `command_kind`

    @classmethod
    def get_param_values(cls, params: Any, args: Any, kwargs: Any) -> Any:
        return super().get_param_values(params, args, {"invocation": uuid.uuid4().hex, **kwargs})

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        data = (self.dataset, self.media_dir, self.format)
        flags = (*data, Path(self.work_dir), self.preset, self.named(), self.set)
        self.is_command = "invocation" not in kwargs  # typed by the user, and not required by another
        self.made_by_pid = os.getpid()
        start, command = self.init_from, self.typed_kind.partition("-")[0] or self.task_family
        if start and self.is_command:
            start = str(lasting_start(Path(start), Path(self.work_dir), self.start_command))
        self.plan = _shared_plan(*flags, start, self.invocation, self.subset, command)
        if self.is_command:
            self.take_terminal()
        self.settings = self.plan.settings
        if self.is_command:
            if self.reads_captions:
                self.plan.explain_preset()
            self.check()
            log_config_files()
        self.plugins = plugins.loaded()
        if self.is_command:
            if self.executor == "slurm":
                run_side_by_side(self.settings.cluster.jobs["train"].jobs)
            preview(self)

    @property
    def subset(self) -> Subset:
        return Subset(self.limit, self.folds, self.fold)

    @property
    def executor_config(self) -> ExecutorConfig:
        return ExecutorConfig(self.executor, self.settings.general, self.settings.cluster, self.plan.work_dir)

    @property
    def start_command(self) -> str:
        """A digest that is equal for commands that train the same from the same --init-from."""
        given = (self.init_from, self.dataset, self.preset, self.named(), self.set)
        return digest(*given, *self.subset.given().items())

    @cached_property
    def command_kind(self) -> str:
        """A name that is equal for commands of which a later one replaces the earlier."""
        if self.typed_kind:
            return self.typed_kind
        parameters = {name: own for name, own in self.to_str_params(True).items() if name not in CHANGEABLE}
        unset = vars(self.plan.subset).keys() - self.plan.subset.given()  # which released commands lack
        return f"{self.task_family}-{digest({k: own for k, own in parameters.items() if k not in unset})}"

    @property
    def reads_captions(self) -> bool:
        """Whether the typed command does."""
        return self.plan.reads_captions

    def flags(self, **replaced: object) -> list[str]:
        """The flags that make another command be about the same run."""
        own = {name: getattr(self, name) for name in RUN_FLAGS} | {"captioners": self.named()}
        own |= {"executor": "" if self.executor == "local" else self.executor, **replaced}
        given = ((f"--{name.replace('_', '-')}", str(value)) for name, value in own.items() if value)
        return [part for flag in given for part in flag]

    def take_terminal(self) -> None:
        """Make the messages from here on suit this task."""
        TERMINAL.flags = self.flags()

    def named(self) -> str:
        """The captioners that the command names."""
        return self.captioners

    def check(self) -> None:
        """Refuse, before any work, a command that cannot succeed. Only the command's own task is asked."""
        if self.folds and not self.fold:
            raise PipelineError(
                f"{self.task_family} does one fold at a time. Name it with --fold 1, or run RunAll."
            )
        self.executor_config.check()
        self.plan.wanted  # noqa: B018
        luigi.task.flatten(self.requires())

    def stages(self) -> list["Stage"]:
        """All the stages that this task depends on, each once and after its own inputs."""
        visited: dict[Task, None] = {}

        def visit(task: Task) -> None:
            if task not in visited:
                for required in luigi.task.flatten(task.requires()):
                    visit(required)
                visited[task] = None

        visit(self)
        return [task for task in visited if isinstance(task, Stage)]

    def upstream(self, kind: type[T], **parameters: Any) -> T:
        redo = self.task_family if self.rerun else self.redo
        own = {"captioners": self.named(), "rerun": False, "redo": redo, "init_from": self.plan.init_from}
        return self.clone(kind, **own | {"typed_kind": self.command_kind} | parameters)


class Command(Task, luigi.WrapperTask):
    """A name for several stages, such as the training of each captioner."""


class Stage(Task):
    """A task that makes one folder, whose name ends in a fingerprint of all that it is made from."""

    subdirectory: ClassVar[str]  # the part of the work folder that it lies in
    version: ClassVar[int] = 1  # raised when the same inputs would give another output
    resumable: ClassVar[bool] = False  # whether `make` can go on from what a killed attempt left
    other_change: ClassVar[str] = (
        "its inputs changed"  # the reason for doing it, where no better one is found
    )

    _record: Record | None = None
    _is_verified = False

    def label(self) -> str:
        """What this output is, among its stage's."""
        return ""

    @property
    def title(self) -> str:
        return f"{self.commands()[0]} {self.label()}".strip()

    def commands(self) -> Sequence[str]:
        """The commands that --rerun does this stage again for. The first is its name in the log."""
        return [self.task_family]

    def inputs(self) -> Sequence["Stage"]:
        return []

    def made_from(self) -> dict[str, Any]:
        """Every setting and upstream hash that changes the output. It needs the inputs to be done."""
        raise NotImplementedError

    def known_part(self) -> dict[str, Any]:
        """The part of `made_from` that is known while the inputs are still to do."""
        return {}

    def make(self, folder: Path) -> Outcome:
        raise NotImplementedError

    def changes(self, folder: Path, earlier: Record) -> list[str]:
        """How it differs from an earlier output, apart from its inputs."""
        now = self.cache_key if self.can_locate() else earlier.made_from | self.known_part()
        return fingerprint_changes(earlier.made_from, now)

    @property
    def conditions(self) -> list[object]:
        """What a stage's speed depends on most, beside the machine."""
        general = self.settings.general
        return [self.plan.preset_name, self.executor, general.device, general.precision, general.java]

    def workload(self) -> Workload:
        return Workload(digest(type(self).__name__, self.label(), self.conditions))

    @cached_property
    def identity(self) -> str:
        """A name that is equal for the stages of several runs that will have one output."""
        return digest(
            type(self).__name__, self.label(), self.known_part(), [s.identity for s in self.sources]
        )

    def siblings(self) -> Iterator[tuple[Path, Record]]:
        """The outputs that this stage has made under the same label, from whatever."""
        pattern = "-".join(filter(None, [self.label(), "[0-9a-f]" * 12]))
        for folder in sorted((self.plan.work_dir / self.subdirectory).glob(pattern)):
            if record := load_record(folder):
                yield folder, record

    def execute(
        self, kind: str, work: Callable[[], Outcome], saved: Callable[[], object] = lambda: None
    ) -> Outcome:
        """Have the executor do this stage's work. `saved` changes whenever the work saves progress."""
        with self.executor_config.open(kind) as executor:
            return executor.finish(Call(kind, work), self.title, saved)

    def requires(self) -> Sequence["Stage"]:
        return self.inputs()

    @cached_property
    def cache_key(self) -> dict[str, Any]:
        return {"version": self.version, **self.made_from()}

    def folder_for(self, cache_key: dict[str, Any]) -> Path:
        return (
            self.plan.work_dir / self.subdirectory / "-".join(filter(None, [self.label(), digest(cache_key)]))
        )

    @property
    def folder(self) -> Path:
        return self.folder_for(self.cache_key)

    @property
    def is_located(self) -> bool:
        """Whether its folder's name has been worked out already."""
        return "cache_key" in vars(self)

    def can_locate(self) -> bool:
        """Whether planning can work it out, which takes the inputs' output hashes."""
        return all(task.find_record() for task in self.sources)

    @property
    def rerun_token(self) -> str:
        return self.invocation if self.rerun or self.redo in self.commands() else ""

    @property
    def attempt(self) -> Attempt:
        return Attempt(self.invocation, self.rerun_token, self.retry_failed)

    @cached_property
    def sources(self) -> Sequence["Stage"]:
        return self.inputs()

    def lineage(self) -> list["Stage"]:
        """This stage and all that it is made from, each once."""
        found = [self]
        for task in found:
            found += [source for source in dict.fromkeys(task.sources) if source not in found]
        return found

    def find_record(self) -> Record | None:
        if self._record is None and self.can_locate():
            record = read_record(self.folder)
            if record and self.rerun_token in ("", record.token) and not self.wants_retry(record):
                self._record = record
        return self._record

    def wants_retry(self, record: Record) -> bool:
        has_failures = self.retry_failed and record.details.get("failed")
        return bool(has_failures) and record.details.get("retried") != self.invocation

    @property
    def record(self) -> Record:
        record = self.find_record()
        if record is None:
            raise PipelineError(f"The output of {self.title} went away. Give the same command again.")
        return record

    @property
    def summary(self) -> str:
        return self.record.summary

    def complete(self) -> bool:
        try:
            return self.find_record() is not None
        except USER_ERRORS:
            return False  # `run` meets the same error, and that is where Luigi reports errors well

    def output(self) -> list[luigi.LocalTarget]:
        """The record, whose place is known only once the inputs are done."""
        known = all(task.complete() for task in self.inputs()) and self.can_locate()
        return [luigi.LocalTarget(str(self.folder / RECORD_FILE))] if known else []

    def verify(self) -> None:
        """Check the output against its checksums. A store's own files are checked by whoever reads them."""
        if not self._is_verified and (
            damaged := damaged_files(self.folder, lambda name: ".zarr/" not in name)
        ):
            raise DamagedFile(f"{self.folder / damaged[0]} is damaged: it fails its checksum.")
        self._is_verified = True

    def run(self) -> None:
        plugins.load_again(self.plugins)  # a Luigi worker that was spawned has none
        self.take_terminal()
        with stoppable(), locked(self.folder):
            if self.find_record():  # another process made it while this one waited
                return
            log.info("Starting %s: %s", self.title, why(self))
            is_resumed = draft_of(self.folder).exists()
            with verified(self.lineage()[1:]):
                workload = self.workload()
                draft = Draft(self.folder, self.resumable, self.rerun_token)
                outcome = self.make(draft.path)
            if self.retry_failed:
                outcome = replace(outcome, details={**outcome.details, "retried": self.invocation})
            self._record = draft.publish(self.commands()[0], self.cache_key, outcome)
        if not is_resumed:
            save_rate(workload, self._record.seconds, sum(self._record.sizes.values()))
        log.info("%s: %s (%.0f s)", self.title, self.summary, self._record.seconds)


@contextmanager
def verified(stages: Sequence[Stage]) -> Iterator[None]:
    """Check these stages' outputs for the work inside. The next command remakes any that is damaged."""
    try:
        for stage in stages:
            stage.verify()
        yield
    except DamagedFile as error:
        # All of them now, since one file may have a name in several, and the next run should need no third.
        found: dict[Path, str] = {}
        for stage in stages:
            with locked(stage.folder):
                found |= {stage.folder / name: stage.title for name in remove_damaged_files(stage.folder)}
        if not found:
            raise
        raise PipelineError(
            f"{next(iter(found))} was damaged: it failed its checksum. Give the same command again, which "
            f"will redo {', '.join(dict.fromkeys(found.values()))}."
        ) from error

"""Commands: the tasks that users name. Each turns its flags into a run configuration, and requires stages."""

import logging
import os
import uuid
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import fields
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import luigi
from luigi.parameter import ParameterVisibility

from pipeline.captioning.server import check_server
from pipeline.evaluation.runs import resolve_start
from pipeline.planning.checks import check_run, explain_choices
from pipeline.planning.config import RunConfig
from pipeline.planning.costs import disk_warning
from pipeline.planning.dry_run import dry_run_lines, estimate_costs
from pipeline.planning.flags import Flags, Purpose
from pipeline.planning.stage import Stage, lineage
from pipeline.storage.files import digest
from tasks.config_file import config_sections, log_config_files
from tasks.console import TERMINAL, set_default_workers
from tasks.parameters import CountParameter, PathParameter, RepeatedParameter

# A command supersedes an earlier one that differs from it only in these flags.
CHANGEABLE_FLAGS = (
    *("set", "preset", "rerun", "media_dir", "format", "work_dir"),
    *("sweep", "seeds", "init_from", "run_name"),
)
SUBSET_FLAGS = ("limit", "folds", "fold")
TRAINING_FLAGS = ("captioners", "init_from", "folds", "fold")

log = logging.getLogger("reelcap")


class Command(luigi.WrapperTask):
    purpose: ClassVar[Purpose] = Purpose()
    unlisted_flags: ClassVar[tuple[str, ...]] = ("folds", "fold")  # The help leaves these out.

    dataset: Any = PathParameter("", description="a folder or an annotation file; the demo if left out")
    media_dir: Any = PathParameter("", description="the media's folder, if not the annotations' one")
    format: Any = luigi.Parameter("", positional=False, description="of the data set; detected if left out")
    work_dir: Any = PathParameter("work", description="where everything is written")
    preset: Any = luigi.Parameter("", description="demo, cpu, gpu, paper, best or finetune; mostly cpu")
    captioners: Any = RepeatedParameter(
        "", description="such as marn,my_module:Mine; all that fit if left out"
    )
    set: Any = RepeatedParameter("", description="settings, such as seed=2,marn.top_k=5")
    executor: Any = luigi.Parameter("local", significant=False, description="local, dask or slurm")
    rerun: Any = luigi.BoolParameter(description="do this stage again, and so all that follows it")
    retry_failed: Any = luigi.BoolParameter(significant=False, description="try again the media that failed")
    dry_run: Any = luigi.BoolParameter(significant=False, description="say what would be done, and stop")
    init_from: Any = PathParameter("", description="a trained model's folder to start training from")
    limit: Any = CountParameter("--limit", "a quick trial on this many items")
    folds: Any = CountParameter("--folds", "cross-validate over this many folds of the training split")
    fold: Any = CountParameter("--fold", "only this one of the folds, counted from 1")

    # Luigi reuses a task that has equal parameters. This one differs each time, so nothing stale is reused.
    invocation: Any = luigi.Parameter("", significant=False, visibility=ParameterVisibility.HIDDEN)
    # `reelcap settings` sets this, to read the flags of a run that it does not start.
    skip_checks: Any = luigi.BoolParameter(significant=False, visibility=ParameterVisibility.HIDDEN)

    @classmethod
    def get_param_values(cls, params: Any, args: Any, kwargs: Any) -> Any:
        return super().get_param_values(params, args, {**kwargs, "invocation": uuid.uuid4().hex})

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.main_pid = os.getpid()
        if not self.skip_checks:
            self.prepare()  # Luigi has no later hook that can refuse a command without a traceback.

    # What each command defines, beside `requires`.

    def chosen_captioners(self) -> str:
        return self.captioners

    def check(self) -> None:
        """Refuse a command that cannot succeed."""
        check_run(self.config)

    def show(self) -> None:
        """Tell the user of the result. It is called at the end, even if there was nothing left to do."""

    # The configuration.

    @cached_property
    def config(self) -> RunConfig:
        return self.configure()

    def configure(self) -> RunConfig:
        values = {field.name: getattr(self, field.name) for field in fields(Flags)}
        values["captioners"] = self.chosen_captioners()
        if self.init_from:
            start = resolve_start(Path(self.init_from), Path(self.work_dir), self.training_digest)
            values["init_from"] = str(start)
        flags, name = Flags(**values), self.task_family
        return RunConfig(name, flags, self.purpose, config_sections(), self.invocation, self.log_name)

    @property
    def training_digest(self) -> str:
        """A digest that is equal for commands that train the same models from the same --init-from."""
        subset = [(name, getattr(self, name)) for name in SUBSET_FLAGS if getattr(self, name)]
        return digest(self.init_from, self.dataset, self.preset, self.chosen_captioners(), self.set, *subset)

    @property
    def log_name(self) -> str:
        ignored = {*CHANGEABLE_FLAGS, *(name for name in SUBSET_FLAGS if not getattr(self, name))}
        values = self.to_str_params(only_significant=True)
        return f"{self.task_family}-{digest({name: values[name] for name in values.keys() - ignored})}"

    def stages(self) -> list[Stage]:
        """Return all the stages that the command needs, each once and after its inputs."""
        return lineage(_nearest_stages(self))

    def prepare(self) -> None:
        """Check the command before any work. With --dry-run, list its stages and exit."""
        config = self.config
        TERMINAL.flags = config.flags.as_arguments()
        # The server is asked first, since the name of its model is one of the settings.
        server_fault = check_server(config.server) if config.server and not self.dry_run else None
        explain_choices(config)
        self.check()
        log_config_files()
        if self.executor == "slurm":
            set_default_workers(config.settings.cluster.jobs["train"].jobs)

        stages = self.stages()
        costs = estimate_costs(stages)
        if server_fault and any(cost.requests != 0 for cost in costs.values()):
            raise server_fault
        with suppress(OSError):  # The first stage reports what is wrong with the work folder.
            if warning := disk_warning([*costs.values()], config.work_dir):
                log.warning("%s", warning)
        if self.dry_run:
            print(*dry_run_lines(stages, costs, config.work_dir), sep="\n")
            raise SystemExit(0)


def _nearest_stages(task: luigi.Task) -> Iterator[Stage]:
    for required in luigi.task.flatten(task.requires()):
        yield from [required] if isinstance(required, Stage) else _nearest_stages(required)


@Command.event_handler(luigi.Event.SUCCESS)
@Command.event_handler(luigi.Event.DEPENDENCY_PRESENT)
def show_result(command: Command) -> None:
    command.show()

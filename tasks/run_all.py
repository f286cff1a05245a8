"""The whole pipeline as one command, which ends by publishing the run."""

import logging
import re
from functools import cached_property
from typing import Any

import luigi

from pipeline.errors import USER_ERRORS, PipelineError
from pipeline.files import digest
from pipeline.report.materials import PAGE_FILE, REPORT_FILES
from pipeline.results import RESULTS_FILE, predictions_file
from pipeline.runs import Run, is_published, publish
from tasks.report import EndsInReport

log = logging.getLogger("reelcap")


class RunFlag(luigi.Config):
    """`--run NAME`. A task cannot have that parameter itself, since `run` is its method."""

    use_cmdline_section = False

    run: Any = luigi.Parameter("", always_in_help=True, description="a name to keep this run under")


class RunAll(EndsInReport):
    """Everything, and then this run's results, report and models at the top of the work folder."""

    run_name: Any = luigi.Parameter("", description="the same as --run")

    _has_run = False

    @cached_property
    def given_name(self) -> str:
        name = self.run_name or RunFlag().run
        if name and not re.fullmatch(r"\w[\w.=+,-]{0,99}", name):
            raise PipelineError(f"--run cannot be '{name}'. Use letters, digits, dots and dashes.")
        return name

    def check(self) -> None:
        self.given_name  # noqa: B018
        super().check()

    def as_run(self) -> Run:
        scores, settings = self.scores, self.settings.describe(list(self.plan.chosen))
        predictions = {task.captioner: task for task in scores.predictions()}
        report = self.report
        outputs = sorted(
            {task.folder.relative_to(self.plan.work_dir).as_posix() for task in report.lineage()}
        )
        made_from = [
            task.origin for task in scores.lineage() if task.shelf in ("corpus", "trained", "scores")
        ]
        return Run(
            name=self.given_name or f"{self.plan.preset_name}-{digest(made_from)[:8]}",
            description={
                "named": bool(self.given_name),
                "dataset": self.dataset,
                "preset": self.plan.preset_name,
                "settings": settings,
                "outputs": outputs,
            },
            stamp=digest(scores.record.stamp, report.record.stamp, outputs),
            files={RESULTS_FILE: scores.folder / RESULTS_FILE}
            | {name: report.folder / name for name in REPORT_FILES},
            models={name: task.model.folder for name, task in predictions.items()},
            predictions={name: task.folder / predictions_file() for name, task in predictions.items()},
        )

    def complete(self) -> bool:
        if not self.report.complete() or (self.rerun and not self._has_run):
            return False
        try:
            return is_published(self.as_run(), self.plan.work_dir)
        except USER_ERRORS:
            return False

    def run(self) -> None:
        publish(self.as_run(), self.plan.work_dir)
        self._has_run = True

    def show(self) -> None:
        super().show()
        log.info("%s, %s and models/ are in %s", PAGE_FILE, RESULTS_FILE, self.plan.work_dir)

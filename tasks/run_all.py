"""The whole pipeline as one command, which ends by publishing its runs."""

import logging
import re
import shlex
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import luigi

from models.errors import stage_command
from pipeline.evaluation.published import MODELS, SUMMARY_FILE, PublishedFolder
from pipeline.evaluation.results import LATEX_FILE, PAGE_FILE, REPORT_FILES, RESULTS_FILE
from pipeline.evaluation.runs import Run, is_published, publish, publish_folders
from pipeline.evaluation.sweeps import (
    SweepPoint,
    check_distinct,
    format_summary,
    merged_assignments,
    summarise,
    sweep_points,
)
from pipeline.runtime.errors import USER_ERRORS, PipelineError
from pipeline.storage.files import digest, read_json, write_json
from pipeline.trained.metadata import predictions_file
from tasks.base import Stage, verified
from tasks.parameters import RepeatedParameter, internal
from tasks.report import EndsInReport, MeanTables

log = logging.getLogger("reelcap")


class Publishes(EndsInReport):
    """A command that publishes models, with their scores and report if there is a test split."""

    def splits(self) -> list[str]:
        return super().splits() if self.plan.is_scored else self.plan.needed_splits

    def last_stages(self) -> list[Stage]:
        return [self.report] if self.plan.is_scored else list(self.models().values())


class Publish(Publishes):
    """Publish a run's results, report and models under runs/<name>/ and at the top of the work folder."""

    run_name: Any = luigi.Parameter("")
    on_top: Any = luigi.BoolParameter()
    typed_start = internal(significant=False)  # the `start_command` of the command that the user ran
    averaged: Any = luigi.TupleParameter((), significant=False)  # the runs of `MeanTables`, if it has any

    def mean_tables(self) -> list[MeanTables]:
        return [self.upstream(MeanTables, runs=self.averaged)] if self.averaged else []

    def requires(self) -> list[Stage]:
        return [*self.last_stages(), *self.mean_tables()]

    def lineage(self) -> list[Stage]:
        return list(dict.fromkeys(task for last in self.last_stages() for task in last.lineage()))

    def as_run(self) -> Run:
        lineage, is_scored = self.lineage(), self.plan.is_scored
        outputs = sorted({task.folder.relative_to(self.plan.work_dir).as_posix() for task in lineage})
        made_from = [
            task.cache_key for task in lineage if task.subdirectory in ("corpus", "trained", "scores")
        ]
        start = {"command": self.typed_start, "model": Path(self.init_from).name}
        last = [self.scores, self.report] if is_scored else self.last_stages()
        code = {name: spec.plugin.source for name, spec in self.plan.trained.items() if spec.plugin}
        run = Run(
            name=self.run_name
            or f"{self.plan.preset_name}{'-trial' * bool(self.limit)}-{digest(made_from)[:8]}",
            description={
                "named": bool(self.run_name),
                "dataset": self.dataset,
                "preset": self.plan.preset_name,
                "settings": self.settings.describe(list(self.plan.chosen)),
                "outputs": outputs,
                "flags": self.flags(work_dir=""),  # which may move
                **self.plan.subset.given(),
                **({"plugins": code} if code else {}),
                **({"start": start} if self.init_from else {}),
                **({} if is_scored else {"scored": False}),
            },
            output_hash=digest(*(task.record.output_hash for task in last), outputs),
            files={},
            models={name: task.folder for name, task in self.models().items()},
            on_top=self.on_top,
            predictions={},
        )
        if not is_scored:
            return run
        files = {RESULTS_FILE: self.scores.folder / RESULTS_FILE}
        files |= {name: self.report.folder / name for name in REPORT_FILES}
        predictions = {task.captioner: task.folder / predictions_file() for task in self.scores.predictions()}
        tables = next((task.folder for task in self.mean_tables()), None)
        return replace(run, files=files, predictions=predictions, tables=tables)

    def complete(self) -> bool:
        if not all(task.complete() for task in self.requires()):
            return False
        try:
            return is_published(self.as_run(), self.plan.work_dir)
        except USER_ERRORS:
            return False

    def run(self) -> None:
        with verified([*self.lineage(), *self.mean_tables()]):
            publish(self.as_run(), self.plan.work_dir)

    def check_publish_folders(self, has_summary: bool) -> None:
        work_dir = self.plan.work_dir
        for folder in publish_folders(self.run_name, self.on_top, work_dir):
            PublishedFolder(folder, work_dir).check_no_conflicts(
                self.plan.chosen, has_summary and folder == work_dir
            )

    def show(self) -> None:
        """Print nothing, since RunAll shows all its runs together."""


class RunFlag(luigi.Config):
    """The flag `--run NAME`. A task cannot have that parameter itself, since `run` is its method."""

    use_cmdline_section = False

    run: Any = luigi.Parameter("", always_in_help=True, description="a name to keep this run under")


class RunAll(Publishes):
    """Run every stage, and publish the models, scores and report."""

    run_name: Any = luigi.Parameter("", description="a name to keep this run under")
    sweep: Any = RepeatedParameter("", description="a run for each value, such as marn.top_k=1,3,5")
    seeds: Any = RepeatedParameter("", description="a run for each seed, such as 1,2,3, and their mean")

    @property
    def is_sweep(self) -> bool:
        return bool(self.sweep) or self.is_averaged

    @property
    def is_averaged(self) -> bool:
        return bool(self.seeds or (self.folds and not self.fold))

    @cached_property
    def runs(self) -> dict[SweepPoint, Publish]:
        name = self.run_name or RunFlag().run
        if name and not re.fullmatch(r"\w[\w.=+,-]{0,99}", name):
            raise PipelineError(f"--run cannot be '{name}'. Use letters, digits, dots and dashes.")
        points = sweep_points(
            name, self.sweep, self.seeds, [self.fold] if self.fold else range(1, self.folds + 1)
        )
        settings = {own: merged_assignments(own, self.set) if own.assignments else self.set for own in points}
        averaged = tuple((own.group, settings[own], own.fold) for own in points) * self.is_averaged
        return {
            point: self.upstream(
                Publish,
                set=settings[point],
                fold=point.fold,
                averaged=averaged if point == points[-1] else (),
                typed_start=self.start_command,
                run_name=point.name,
                on_top=point == points[-1],
            )
            for point in points
        }

    def requires(self) -> list[Any]:
        return list(self.runs.values())

    def check(self) -> None:
        if self.rerun:
            raise PipelineError(
                "--rerun does one stage anew, and RunAll then redoes all that follows it. Give it to that "
                f"stage, as in {stage_command('Train --rerun')}; or start afresh with another --work-dir."
            )
        if self.is_sweep and not self.plan.is_scored:
            raise PipelineError(
                "--sweep and --seeds compare scores, and this data set has no test split. Add --folds 5, or "
                "a 'split' column that names one."
            )
        check_distinct({point: (run.settings, list(run.plan.wanted)) for point, run in self.runs.items()})
        for run in self.runs.values():
            run.check()
            run.check_publish_folders(self.is_sweep)

    def summary(self) -> dict[str, Any]:
        return summarise({point: run.results() for point, run in self.runs.items()})

    def complete(self) -> bool:
        if not all(run.complete() for run in self.runs.values()):
            return False
        return not self.is_sweep or read_json(self.plan.work_dir / SUMMARY_FILE) == self.summary()

    def run(self) -> None:
        if self.is_sweep:
            write_json(self.plan.work_dir / SUMMARY_FILE, self.summary())

    def show(self) -> None:
        work_dir = self.plan.work_dir
        if self.is_sweep:
            print(f"\n{format_summary(self.summary())}\n", flush=True)
            log.info("This table is %s, and each run is in %s", work_dir / SUMMARY_FILE, work_dir / "runs")
            if self.is_averaged:
                log.info(
                    "%s has the means too, and so have the CSV and Markdown files", work_dir / LATEX_FILE
                )
            for point, run in self.runs.items():
                for warning in run.bad_results():
                    log.warning("%s: %s", point.name, warning)
        elif not self.plan.is_scored:
            model = shlex.quote(str(work_dir / MODELS / next(iter(self.plan.chosen))))
            log.info("There is no test split, so there are no scores. Try the model on other clips:")
            log.info("  reelcap caption FILE... --model %s", model)
        else:
            super().show()
            log.info("%s, %s and models/ are in %s", PAGE_FILE, RESULTS_FILE, work_dir)

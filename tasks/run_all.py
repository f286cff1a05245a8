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
from pipeline.evaluation.published import MODELS, SUMMARY_FILE, RunFolder
from pipeline.evaluation.results import LATEX_FILE, PAGE_FILE, REPORT_FILES, RESULTS_FILE
from pipeline.evaluation.runs import FinishedRun, is_published, keeps_full_model, publish_run
from pipeline.evaluation.sweeps import SweepPoint, check_distinct, format_summary, summarise
from pipeline.planning.stage import Stage, lineage
from pipeline.runtime.errors import USER_ERRORS, PipelineError
from pipeline.storage.files import digest, read_json, write_json
from pipeline.storage.publishing import refuse_to_replace
from pipeline.trained.metadata import predictions_file
from tasks.parameters import RepeatedParameter, ValueParameter
from tasks.report import MeansStage, ReportStage
from tasks.results import ScoreStage, check_scoring
from tasks.stage import InnerTask, verified
from tasks.training import TrainsCaptioners, model_stages

log = logging.getLogger("reelcap")


class Publish(InnerTask):
    """Publish a run's models and any scores under runs/<name>/, and at the top of the work folder."""

    run_name: Any = luigi.Parameter()
    on_top: Any = luigi.BoolParameter()
    averaged_runs: Any = ValueParameter(significant=False)  # The runs of a table of means, if there is one.
    training_digest: Any = luigi.Parameter(significant=False)

    def last_stages(self) -> list[Stage]:
        return [ReportStage(config=self.config)] if self.config.is_scored else [*model_stages(self.config)]

    @property
    def means(self) -> MeansStage | None:
        return MeansStage(config=self.config, runs=self.averaged_runs) if self.averaged_runs else None

    def requires(self) -> list[Stage]:
        return [*self.last_stages(), *filter(None, [self.means])]

    def complete(self) -> bool:
        if not all(stage.is_done() for stage in self.requires()):
            return False
        try:
            return is_published(self.finished_run(), self.config.work_dir)
        except USER_ERRORS:
            return False  # `run` meets the same error, and reports it then.

    def run(self) -> None:
        with verified(lineage(self.requires())):
            publish_run(self.finished_run(), self.config.work_dir)

    def given_name(self) -> str:
        """Return the name from --run or the sweep. A trial gets a suffix if a full run has that name."""
        folder = self.config.work_dir / "runs" / self.run_name
        is_taken = self.run_name and keeps_full_model(self.config.flags.is_trial, folder)
        return f"{self.run_name},trial" if is_taken else self.run_name

    def finished_run(self) -> FinishedRun:
        config, flags, stages = self.config, self.config.flags, lineage(self.last_stages())
        outputs = sorted({stage.folder.relative_to(config.work_dir).as_posix() for stage in stages})
        results = [
            stage.fingerprint for stage in stages if stage.subdirectory in ("corpus", "trained", "scores")
        ]
        prefix = f"{config.preset}-trial" if flags.limit else config.preset
        run = FinishedRun(
            name=self.given_name() or f"{prefix}-{digest(results)[:8]}",
            description={**self.description(), "outputs": outputs},
            output_hash=digest([stage.record.output_hash for stage in self.last_stages()], outputs),
            models={stage.captioner: stage.folder for stage in model_stages(config)},
            on_top=self.on_top,
        )
        if not config.is_scored:
            return run
        scores, report = ScoreStage(config=config), ReportStage(config=config)
        return replace(
            run,
            files={RESULTS_FILE: scores.folder / RESULTS_FILE}
            | {name: report.folder / name for name in REPORT_FILES},
            predictions={
                stage.captioner: stage.folder / predictions_file() for stage in scores.predictions()
            },
            mean_tables=self.means.folder if self.means else None,
        )

    def description(self) -> dict[str, Any]:
        config, flags = self.config, self.config.flags
        description = {
            "named": bool(self.run_name),
            "dataset": flags.dataset,
            "preset": config.preset,
            "settings": config.settings.describe(list(config.captioners)),
            "flags": flags.as_arguments(work_dir=""),  # The work folder may be moved.
            **flags.subset.given(),
        }
        specs = config.captioners_and_members.items()
        if plugins := {name: spec.plugin.source for name, spec in specs if spec.plugin}:
            description["plugins"] = plugins
        if flags.init_from:
            description["start"] = {"command": self.training_digest, "model": Path(flags.init_from).name}
        if not config.is_scored:
            description["scored"] = False
        return description

    def check_no_conflicts(self, has_summary: bool) -> None:
        work_dir, captioners = self.config.work_dir, self.config.captioners
        if self.run_name:
            refuse_to_replace(
                RunFolder(work_dir / "runs" / self.given_name(), work_dir).conflicts(captioners)
            )
        if self.on_top:
            refuse_to_replace(RunFolder(work_dir, work_dir).conflicts(captioners, has_summary))


class RunFlag(luigi.Config):
    """The flag `--run NAME`. A task cannot have that parameter itself, since `run` is its method."""

    use_cmdline_section = False

    run: Any = luigi.Parameter("", always_in_help=True, description="a name to keep this run under")


class RunAll(TrainsCaptioners):
    """Run every stage, and publish the models, scores and report."""

    unlisted_flags = ("rerun",)

    run_name: Any = luigi.Parameter("", description="a name to keep this run under")
    sweep: Any = RepeatedParameter("", description="a run for each value, such as marn.top_k=1,3,5")
    seeds: Any = RepeatedParameter("", description="a run for each seed, such as 1,2,3, and their mean")

    @property
    def is_averaged(self) -> bool:
        return bool(self.seeds or (self.folds and not self.fold))

    @property
    def is_sweep(self) -> bool:
        return bool(self.sweep) or self.is_averaged

    @property
    def is_on_top(self) -> bool:
        """Whether the last run goes to the top of the work folder, where a trial never replaces a model."""
        return not keeps_full_model(self.config.flags.is_trial, self.config.work_dir)

    @cached_property
    def runs(self) -> dict[SweepPoint, Publish]:
        name = self.run_name or RunFlag().run
        if name and not re.fullmatch(r"\w[\w.=+,-]{0,99}", name):
            raise PipelineError(f"--run cannot be '{name}'. Use letters, digits, dots and dashes.")
        configs = self.config.sweep(name, self.sweep, self.seeds)
        averaged = tuple((point.group, config) for point, config in configs.items() if self.is_averaged)
        *_, last = configs
        return {
            point: Publish(
                config=config,
                run_name=point.name,
                on_top=point == last,
                averaged_runs=averaged if point == last else (),
                training_digest=self.training_digest,
            )
            for point, config in configs.items()
        }

    def requires(self) -> list[Publish]:
        return list(self.runs.values())

    def check(self) -> None:
        if self.rerun:
            raise PipelineError(
                "--rerun applies to one stage, and RunAll then redoes all that follows it. Give it to that "
                f"stage, as in {stage_command('Train --rerun')}, or start again with another --work-dir."
            )
        if self.is_sweep and not self.config.is_scored:
            raise PipelineError(
                "--sweep and --seeds compare scores, and this data set has no test split. Add --folds 5, or "
                "a 'split' column that names one."
            )
        configs = {point: run.config for point, run in self.runs.items()}
        check_distinct(
            {point: (config.settings, list(config.requested)) for point, config in configs.items()}
        )
        for run in self.runs.values():
            check_scoring(run.config, needs_test=run.config.is_scored)
            run.check_no_conflicts(has_summary=self.is_sweep)

    def summary(self) -> dict[str, Any]:
        return summarise({point: ScoreStage(config=run.config).results() for point, run in self.runs.items()})

    def complete(self) -> bool:
        if not all(run.complete() for run in self.runs.values()):
            return False
        has_summary = self.is_sweep and self.is_on_top
        return not has_summary or read_json(self.config.work_dir / SUMMARY_FILE) == self.summary()

    def run(self) -> None:
        if self.is_sweep and self.is_on_top:
            write_json(self.config.work_dir / SUMMARY_FILE, self.summary())

    def show(self) -> None:
        work_dir, last = self.config.work_dir, self.requires()[-1]
        folder = work_dir if self.is_on_top else work_dir / "runs" / last.finished_run().name
        if self.is_sweep:
            print(f"\n{format_summary(self.summary())}\n", flush=True)
            for point, run in self.runs.items():
                for warning in ScoreStage(config=run.config).warnings():
                    log.warning("%s: %s", point.name, warning)
            log.info("Each run is in %s", work_dir / "runs")
            if self.is_on_top:
                log.info("This table is %s", work_dir / SUMMARY_FILE)
            if last.means:
                latex_table = (work_dir if self.is_on_top else last.means.folder) / LATEX_FILE
                log.info("%s has the means, and so have the CSV and Markdown files beside it", latex_table)
        elif last.config.is_scored:
            ScoreStage(config=last.config).show()
            files = "%s, %s and models/" if model_stages(last.config) else "%s and %s"
            log.info("%s are in %s", files % (PAGE_FILE, RESULTS_FILE), folder)
        else:
            model = folder / MODELS / next(iter(last.config.captioners))
            log.info("There is no test split, so there are no scores. Try the model on other clips:")
            log.info("  reelcap caption FILE... --model %s", shlex.quote(str(model)))
        if not self.is_on_top:
            log.info(
                "This is a trial, so the models in %s, which were trained in full, stay.", work_dir / MODELS
            )

"""The Report stage, and the table of means over several runs."""

import logging
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any

from pipeline.evaluation.results import PAGE_FILE
from pipeline.evaluation.score_table import TABLE_FILES, build_mean_table, write_table
from pipeline.planning.stage import Part, Stage, lineage
from pipeline.report.inputs import ClipCaptionerOutput, ReportInputs, StageOutput, TrainedCaptioner
from pipeline.storage.outputs import Outcome
from tasks.corpus import ReadsCorpus
from tasks.parameters import ValueParameter
from tasks.results import PredictionStage, ScoresCaptioners, ScoreStage
from tasks.stage import StageTask

log = logging.getLogger("reelcap")


def output_of(stage: Stage) -> StageOutput:
    return StageOutput(stage.folder, stage.record)


class ReportStage(ReadsCorpus):
    command, subdirectory = "Report", "reports"

    def inputs(self) -> list[Stage | Part]:
        # The page shows frames even of media from which no features were extracted.
        return [*self.corpus_parts("media", "ids"), ScoreStage(config=self.config)]

    def make(self, folder: Path) -> Outcome:
        from pipeline.report.page import write_report

        scores = ScoreStage(config=self.config)
        models = {
            stage.captioner: TrainedCaptioner(
                stage.model.card,
                {name: output_of(phase) for name, phase in stage.all_phases().items()},
                [output_of(store) for store in stage.stores().values()],
                stage.folder,
            )
            for stage in scores.predictions()
            if isinstance(stage, PredictionStage)
        }
        clip_captioners = {
            stage.captioner: ClipCaptionerOutput(stage.spec, stage.folder)
            for stage in scores.predictions()
            if stage.captioner not in models
        }
        outputs = [output_of(stage) for stage in lineage([scores])]
        inputs = ReportInputs(
            self.corpus, scores.folder, models, outputs, self.config.settings.general, clip_captioners
        )
        return self.execute("score", partial(write_report, inputs, folder))


class MeansStage(StageTask):
    """The score table of runs that differ in their seed or fold, with means and standard deviations."""

    command, subdirectory = "Report", "reports"

    runs: Any = ValueParameter()  # Each run is a pair of its group's name and its configuration.

    def label(self) -> str:
        return "means"

    def inputs(self) -> list[ScoreStage]:
        return [ScoreStage(config=config) for _, config in self.runs]

    def contents(self) -> dict[str, object]:
        return {"the list of runs": [group for group, _ in self.runs]}

    def make(self, folder: Path) -> Outcome:
        groups = defaultdict(list)
        for group, config in self.runs:
            groups[group].append(ScoreStage(config=config).folder)
        table = build_mean_table(groups)
        for name in TABLE_FILES:
            write_table(table, folder / name)
        return Outcome(f"of {len(self.runs)} runs")


class Report(ScoresCaptioners):
    """Write report.html, and the table as CSV, Markdown and LaTeX."""

    def requires(self) -> ReportStage:
        return ReportStage(config=self.config)

    def show(self) -> None:
        ScoreStage(config=self.config).show()
        log.info("The report is %s", self.requires().folder / PAGE_FILE)

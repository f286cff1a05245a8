"""The Predict and Score stages."""

import logging
import shlex
from functools import partial
from pathlib import Path
from typing import Any, cast

import luigi

from models.captioners.clip_spec import ClipSpec
from pipeline.captioning.clips import check_has_model
from pipeline.captioning.files import caption_clips, clip_fingerprint
from pipeline.captioning.predict import SHARDS, predict, write_clip_predictions
from pipeline.corpus.text import TRIPLES_FILE
from pipeline.evaluation.results import (
    COUNTED_CAUTIONS,
    RESULTS_FILE,
    Predicted,
    ScoreInputs,
    bad_results,
    format_scores,
)
from pipeline.scoring.java import find_java
from pipeline.storage.files import read_json
from pipeline.storage.outputs import Outcome
from pipeline.upkeep.costs import Workload
from tasks.base import Command, Stage, verified
from tasks.corpus import CorpusStage, ExtractSVO
from tasks.features import FeatureStore
from tasks.training import AboutCaptioners, CaptionerStage, ModelFolder

log = logging.getLogger("reelcap")


class Predictions(CaptionerStage):
    subdirectory = "predictions"
    version = 2
    resumable = True

    def commands(self) -> list[str]:
        return ["Predict"]

    @property
    def model(self) -> ModelFolder:
        return self.upstream(ModelFolder)

    def inputs(self) -> list[Stage]:
        return [self.model]

    def is_of_edited_code(self) -> bool:
        return self.is_edited() or any(phase.is_edited() for phase in self.all_phases().values())

    def made_from(self) -> dict[str, Any]:
        return {**self.partial_hashes("test inputs"), "model": self.model.record.output_hash}

    def workload(self) -> Workload:
        return self.workload_for("test")

    def make(self, folder: Path) -> Outcome:
        from pipeline.captioning.stored import StoreCaptioner

        stores = {name: store.folder for name, store in self.stores().items()}
        card, device = self.model.card, self.settings.general.device
        captioner = StoreCaptioner(self.spec, card.folder, stores, card.pretrained, device)
        variants = {variant: self.phases()[phase].folder for variant, phase in self.spec.variants().items()}
        work = partial(predict, captioner, variants, self.reading.catalogue.corpus, folder)
        return self.execute("train", work, saved=lambda: sorted(folder.glob(f"{SHARDS}/*/*")))


class ClipPredictions(CaptionerStage):
    """The test captions of a captioner that reads clips itself."""

    subdirectory = "predictions"

    def commands(self) -> list[str]:
        return ["Predict"]

    def made_from(self) -> dict[str, Any]:
        model = clip_fingerprint(cast(ClipSpec, self.spec))
        return {**self.partial_hashes("media", "test inputs"), "model": model}

    def make(self, folder: Path) -> Outcome:
        catalogue, spec = self.reading.catalogue.only("test"), cast(ClipSpec, self.spec)
        captions = caption_clips(self.captioner, spec, catalogue, self.executor_config, self.attempt)
        return write_clip_predictions(captions, catalogue, self.settings.general.max_failures, folder)


class Predict(AboutCaptioners, Command):
    """Caption the test split."""

    def requires(self) -> list[CaptionerStage]:
        return [
            self.upstream(ClipPredictions if isinstance(spec, ClipSpec) else Predictions, captioner=name)
            for name, spec in self.plan.chosen.items()
        ]


class ScoreFiles(CorpusStage):
    """One stage for all of a run's captioners, since METEOR takes longer to start than to score."""

    subdirectory = "scores"
    version = 2
    other_change = "it scores other captioners"

    def commands(self) -> list[str]:
        return ["Score"]

    def predictions(self) -> list[Predictions]:
        return [self.upstream(Predictions, captioner=name) for name in self.plan.chosen]

    def triples(self) -> list[ExtractSVO]:
        return (
            [self.upstream(ExtractSVO)]
            if any(spec.needs_triples for spec in self.plan.chosen.values())
            else []
        )

    def baseline_store(self) -> FeatureStore:
        """The run's store that is best for finding the nearest training item."""
        stores = (store for task in self.predictions() for store in task.stores().values())
        return min(
            stores, key=lambda s: (s.stream.layer in ("pixels", "regions"), s.stream.layer != "pooled")
        )

    @property
    def has_java(self) -> bool:
        return self.settings.general.java and find_java() is not None

    def inputs(self) -> list[Stage]:
        return [*self.predictions(), *self.triples(), self.baseline_store()]

    def made_from(self) -> dict[str, Any]:
        edited = [task.captioner for task in self.predictions() if task.is_of_edited_code()]
        cautions = {"edited": edited, "copies": self.reading.record.details.get("copies", 0)}
        cautions |= {"limit": self.limit, "folds": self.folds}
        return {
            **{name: value for name, value in cautions.items() if value},
            **self.partial_hashes("train", "test"),
            "inputs": [task.record.output_hash for task in self.inputs()],
            **self.known_part(),
        }

    def known_part(self) -> dict[str, Any]:
        return {"java": self.has_java}

    def make(self, folder: Path) -> Outcome:
        predicted = [
            Predicted(
                task.model.card,
                task.folder,
                list(task.phases().values())[-1].record.details["val_cider"],
                is_edited=task.captioner in self.cache_key.get("edited", ()),
                cautions={key: self.cache_key[key] for key in COUNTED_CAUTIONS if key in self.cache_key},
            )
            for task in self.predictions()
        ]
        triples = next(
            ((task.folder / TRIPLES_FILE, self.settings.general.svo) for task in self.triples()), None
        )
        corpus, features = self.reading.catalogue.corpus, self.baseline_store().folder
        inputs = ScoreInputs(predicted, corpus, triples, features, self.has_java)
        from pipeline.evaluation.results import score_run

        return self.execute("score", partial(score_run, inputs, folder))


class EndsInScores(AboutCaptioners):
    def splits(self) -> list[str]:
        return [*super().splits(), "test"]

    @property
    def scores(self) -> ScoreFiles:
        return self.upstream(ScoreFiles)

    def requires(self) -> list[Stage]:
        return [self.scores]

    def is_edited(self, captioner: str) -> bool:
        return self.upstream(Predictions, captioner=captioner).is_of_edited_code()

    def check(self) -> None:
        for name in self.plan.chosen:
            check_has_model(name)
        super().check()
        if self.settings.general.java and not self.scores.has_java:
            log.warning(
                "Java was not found, so there will be no METEOR, and captions will be tokenised in Python. "
                "Install a Java runtime to have the published scorers."
            )

    def results(self) -> dict[str, Any]:
        with verified([self.scores]):
            return read_json(self.scores.folder / RESULTS_FILE) or {}

    def bad_results(self) -> list[str]:
        data = self.flags(**dict.fromkeys(("dataset", "preset", "set", "captioners", "init_from"), ""))
        return bad_results(self.results(), shlex.join([self.dataset or "DATASET", *data]))

    def show(self) -> None:
        print(f"\n{format_scores(self.results())}\n", flush=True)
        for warning in self.bad_results():
            log.warning("%s", warning)


@EndsInScores.event_handler(luigi.Event.SUCCESS)
@EndsInScores.event_handler(luigi.Event.DEPENDENCY_PRESENT)
def show_table(task: EndsInScores) -> None:
    """Show the scores, also when there was nothing left to do."""
    task.show()


class Score(EndsInScores, Command):
    """Score the predictions and print the table."""

    def show(self) -> None:
        super().show()
        log.info("The scores are in %s", self.scores.folder / RESULTS_FILE)

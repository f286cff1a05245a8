"""The Predict and Score stages."""

import logging
import shlex
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, cast

from models.captioners.clip_spec import ClipSpec
from models.captioners.server_spec import ServerSpec
from models.captioners.spec import GROUNDING_STREAM
from pipeline.captioning.files import caption_clips, clip_fingerprint
from pipeline.captioning.predict import SHARDS, predict, write_clip_predictions
from pipeline.corpus.text import TRIPLES_FILE
from pipeline.evaluation.results import RESULTS_FILE, Predicted, ScoreInputs, bad_results, format_scores
from pipeline.planning.checks import check_run
from pipeline.planning.config import RunConfig
from pipeline.planning.costs import Workload
from pipeline.planning.stage import Part, Stage
from pipeline.scoring.java import find_java
from pipeline.storage.files import read_json
from pipeline.storage.outputs import Outcome
from tasks.captions import server_workload
from tasks.corpus import ReadsCorpus, TriplesStage
from tasks.features import StoreSpec, StoreStage, extraction_stages, store_stages
from tasks.stage import verified
from tasks.training import CaptionerStage, ModelStage, TrainsCaptioners, check_captioners
from tasks.weights import TextTowerStage

log = logging.getLogger("reelcap")


class PredictionStage(CaptionerStage):
    command, subdirectory, resumable = "Predict", "predictions", True

    def inputs(self) -> list[Stage | Part]:
        return [*self.corpus_parts("test inputs"), self.model]

    def workload(self) -> Workload:
        return self.workload_for("test")

    def make(self, folder: Path) -> Outcome:
        from pipeline.captioning.stored import StoreCaptioner

        stores = {name: store.folder for name, store in self.stores().items()}
        card, general = self.model.card, self.config.settings.general
        captioner = StoreCaptioner(
            self.spec, card.folder, stores, card.pretrained, general.device, card.precision, general.engine
        )
        variants = {variant: self.phases()[phase].folder for variant, phase in self.spec.variants().items()}
        work = partial(predict, captioner, variants, self.corpus, folder)
        return self.execute("train", work, progress=lambda: sorted(folder.glob(f"{SHARDS}/*/*")))

    @property
    def model(self) -> ModelStage:
        return ModelStage(config=self.config, captioner=self.captioner)

    def predicted(self) -> Predicted:
        return Predicted(
            self.captioner,
            self.folder,
            variants=list(self.spec.variants()),
            validation_cider=self.model.last_phase.record.details["val_cider"],
            random_weights=self.model.card.random_weights,
            is_edited=self.is_of_old_code(),
        )


class ClipPredictionStage(CaptionerStage):
    """The test captions of a captioner that reads the clips itself."""

    command, subdirectory = "Predict", "predictions"

    def settings(self) -> dict[str, object]:
        return self.with_full_names(self.spec.values_for())

    def inputs(self) -> list[Part]:
        return self.corpus_parts("media", "test inputs")

    def contents(self) -> dict[str, object]:
        return {"the captioner": clip_fingerprint(cast(ClipSpec, self.spec))}

    def workload(self) -> Workload:
        if isinstance(self.spec, ServerSpec):
            return server_workload(self, self.spec, "test")
        return self.workload_for("test")

    def predicted(self) -> Predicted:
        return Predicted(self.captioner, self.folder)

    def make(self, folder: Path) -> Outcome:
        catalogue, spec = self.corpus_stage.catalogue.only("test"), cast(ClipSpec, self.spec)
        captions = caption_clips(self.captioner, spec, catalogue, self.config.executor_config, self.attempt)
        return write_clip_predictions(captions, catalogue, self.config.settings.general.max_failures, folder)


def prediction_stages(config: RunConfig) -> list[PredictionStage | ClipPredictionStage]:
    return [
        (ClipPredictionStage if isinstance(spec, ClipSpec) else PredictionStage)(
            config=config, captioner=captioner
        )
        for captioner, spec in config.captioners.items()
    ]


class ScoreStage(ReadsCorpus):
    """One stage scores all of a run's captioners, since METEOR takes longer to start than to score."""

    command, subdirectory = "Score", "scores"

    def settings(self) -> dict[str, object]:
        flags, captioners = self.config.flags, ",".join(self.config.captioners)
        return {
            "java": self.has_java,
            "--captioners": captioners,
            "--limit": flags.limit,
            "--folds": flags.folds,
        }

    def inputs(self) -> list[Stage | Part]:
        triples = [TriplesStage(config=self.config)] if self.needs_triples else []
        stores = filter(None, [self.baseline_store()])
        grounding = self.grounding_stages() or ()
        return [*self.corpus_parts("train", "test"), *self.predictions(), *triples, *stores, *grounding]

    def contents(self) -> dict[str, object]:
        return {
            "the captioners' code": [
                stage.captioner for stage in self.predictions() if stage.is_of_old_code()
            ],
            "the number of copies": self.corpus_stage.record.details["copies"],
        }

    def make(self, folder: Path) -> Outcome:
        from pipeline.evaluation.results import score_run

        flags, general = self.config.flags, self.config.settings.general
        counts = {
            "copies": self.corpus_stage.record.details["copies"],
            "limit": flags.limit,
            "folds": flags.folds,
        }
        cautions = {name: count for name, count in counts.items() if count}
        predicted = [replace(stage.predicted(), cautions=cautions) for stage in self.predictions()]
        triples = (
            (TriplesStage(config=self.config).folder / TRIPLES_FILE, general.svo)
            if self.needs_triples
            else None
        )
        store = self.baseline_store()
        inputs = ScoreInputs(predicted, self.corpus, triples, store.folder if store else None, self.has_java)
        if stages := self.grounding_stages():
            inputs = replace(inputs, grounding=(stages[0].folder, stages[1].folder))
        return self.execute("score", partial(score_run, inputs, folder))

    def predictions(self) -> list[PredictionStage | ClipPredictionStage]:
        return prediction_stages(self.config)

    def grounding_stages(self) -> tuple[StoreStage, TextTowerStage] | None:
        """Return the test split's embeddings, which a captioner may read too, and the text tower."""
        config = self.config
        if not config.scores_grounding:
            return None
        [own_store] = extraction_stages(config, [StoreSpec(GROUNDING_STREAM, is_test_only=True)])
        store = store_stages(config, config.streams).get(GROUNDING_STREAM, own_store)
        return store, TextTowerStage(config=config)

    def baseline_store(self) -> StoreStage | None:
        """Return the run's store that is best for finding the nearest training item."""

        def rank(store: StoreStage) -> tuple[bool, bool]:
            return store.stream.layer in ("pixels", "regions"), store.stream.layer != "pooled"

        stores = (store for stage in self.predictions() for store in stage.stores().values())
        return min(stores, key=rank, default=None)

    @property
    def needs_triples(self) -> bool:
        return any(spec.needs_triples for spec in self.config.captioners.values())

    @property
    def has_java(self) -> bool:
        return self.config.settings.general.java and find_java() is not None

    def results(self) -> dict[str, Any]:
        with verified([self]):
            return read_json(self.folder / RESULTS_FILE) or {}

    def warnings(self) -> list[str]:
        """Return a warning for each result that is too bad to be meant, with what to try next."""
        flags = self.config.flags
        data_flags = flags.as_arguments(dataset="", preset="", set="", captioners="", init_from="")
        return bad_results(self.results(), shlex.join([flags.dataset or "DATASET", *data_flags]))

    def show(self) -> None:
        print(f"\n{format_scores(self.results())}\n", flush=True)
        for warning in self.warnings():
            log.warning("%s", warning)


def check_scoring(config: RunConfig, needs_test: bool = True) -> None:
    """Check a run that trains its captioners and then scores them on any test split."""
    check_run(config)
    scores = ScoreStage(config=config)
    splits = [*config.needed_splits, "test"] if needs_test else config.needed_splits
    check_captioners(config, splits, scores.predictions())
    if needs_test and config.settings.general.java and not scores.has_java:
        log.warning(
            "Java was not found, so there will be no METEOR, and captions will be tokenised in Python. "
            "Install a Java runtime to have the published scorers."
        )


class Predict(TrainsCaptioners):
    """Caption the test split."""

    def requires(self) -> list[PredictionStage | ClipPredictionStage]:
        return prediction_stages(self.config)


class ScoresCaptioners(TrainsCaptioners):
    def check(self) -> None:
        check_scoring(self.config)


class Score(ScoresCaptioners):
    """Score the predictions and print the table."""

    def requires(self) -> ScoreStage:
        return ScoreStage(config=self.config)

    def show(self) -> None:
        self.requires().show()
        log.info("The scores are in %s", self.requires().folder / RESULTS_FILE)

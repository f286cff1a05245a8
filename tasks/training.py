"""Training: a chain of phases for each captioner, which ends in a model's folder."""

import logging
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import luigi

from models.captioners.registry import CAPTIONERS
from models.captioners.spec import EMBEDDINGS, Phase, Spec
from models.errors import LUIGI
from pipeline.captioning.clips import check_has_model
from pipeline.corpus.text import TRIPLES_FILE, VOCABULARY_FILE, warn_of_long_captions
from pipeline.planning.checks import check_training
from pipeline.planning.config import RunConfig
from pipeline.planning.costs import Workload, videos_trained_on
from pipeline.planning.stage import Part, Stage
from pipeline.runtime.errors import PipelineError
from pipeline.storage.outputs import Outcome
from pipeline.trained.folder import ModelCard, weights_digest, write_model
from pipeline.trained.metadata import checkpoints_in
from pipeline.trained.source import code_details, is_edited
from pipeline.training.inputs import TrainInputs
from tasks.base import Command
from tasks.corpus import ReadsCorpus, TriplesStage, VocabularyStage
from tasks.features import StoreStage, store_stages
from tasks.weights import TextTowerStage, WeightsStage, check_weights, weights_for

log = logging.getLogger("reelcap")

WITH_MEMORY = [
    name for name, spec in CAPTIONERS.items() if any(phase.kind == "memory" for phase in spec().phases())
]


class CaptionerStage(ReadsCorpus):
    """A stage of one captioner."""

    captioner: Any = luigi.Parameter()

    @property
    def spec(self) -> Spec:
        return self.config.captioners_and_members[self.captioner]

    def label(self) -> str:
        return self.captioner

    def contents(self) -> dict[str, object]:
        return {"the plug-in's code": self.spec.plugin.source if self.spec.plugin else ""}

    def with_full_names(self, values: Mapping[str, object]) -> dict[str, object]:
        return {f"{self.captioner}.{name}": value for name, value in values.items() if name != "plugin"}

    def execute(
        self, job_kind: str, work: Callable[[], Outcome], progress: Callable[[], object] = lambda: None
    ) -> Outcome:
        code = code_details(self.spec)  # It is read first, since the user may edit the code during the work.
        outcome = super().execute(job_kind, work, progress)
        return replace(outcome, details={**outcome.details, **code})

    def stores(self) -> dict[str, StoreStage]:
        stages = store_stages(self.config, self.config.streams)
        return {name: stages[stream] for name, stream in self.spec.inputs().items()}

    @property
    def text_tower(self) -> TextTowerStage | None:
        return TextTowerStage(config=self.config) if EMBEDDINGS in self.stores() else None

    def phases(self) -> dict[str, "PhaseStage"]:
        return {
            phase.name: PhaseStage(config=self.config, captioner=self.captioner, phase_name=phase.name)
            for phase in self.spec.phases()
        }

    def member_phases(self) -> list[list["PhaseStage"]]:
        return [
            [
                PhaseStage(config=self.config, captioner=name, phase_name=phase.name)
                for phase in member.spec.phases()
            ]
            for name, member in self.spec.members().items()
        ]

    def all_phases(self) -> dict[str, "PhaseStage"]:
        """Return the captioner's phases, after those of its members if it is an ensemble."""
        return {stage.label(): stage for chain in self.member_phases() for stage in chain} | self.phases()

    def is_of_old_code(self) -> bool:
        """Return whether the captioner's code was edited after this stage, or one of its phases, ran."""
        done = (stage for stage in (self, *self.all_phases().values()) if stage.is_done())
        with_code = (stage for stage in done if "source" in stage.record.details)
        return any(is_edited(stage.spec, stage.record.details, self.config.work_dir) for stage in with_code)


class PhaseStage(CaptionerStage):
    subdirectory, resumable = "training", True

    phase_name: Any = luigi.Parameter()

    @property
    def command(self) -> str:  # type: ignore[override]
        return "BuildMemory" if self.phase.kind == "memory" else "Train"

    @property
    def is_rerun(self) -> bool:
        return self.config.flags.rerun and self.config.command in (self.command, "Train")

    def label(self) -> str:
        return f"{self.captioner}-{self.phase_name}"

    def settings(self) -> dict[str, object]:
        return self.with_full_names(self.spec.values_for([*self.earlier_phases, self.phase_name]))

    def inputs(self) -> list[Stage | Part]:
        return [
            *self.corpus_parts("train", "val"),
            *([VocabularyStage(config=self.config)] if self.spec.is_word_level else []),
            *([Part(TriplesStage(config=self.config), "train")] if self.spec.needs_triples else []),
            *self.stores().values(),
            *filter(None, [self.text_tower]),
            *self.previous(),
        ]

    def stores(self) -> dict[str, StoreStage]:
        """Only MBR's phase reads the embeddings, so turning grounding on or off trains nothing again."""
        is_mbr = self.phase.kind == "datastore"
        return {name: store for name, store in super().stores().items() if is_mbr or name != EMBEDDINGS}

    def contents(self) -> dict[str, object]:
        start = weights_digest(self.start_model) if self.start_model else ""
        return {**super().contents(), "the model of --init-from": start}

    def workload(self) -> Workload:
        workload = self.workload_for("train" if self.phase.kind in ("fit", "memory") else "val")
        if self.phase.kind == "fit" and (items := self.expected_items("train")):
            workload = Workload(videos_trained_on(self.spec, self.phase, items))
        return replace(workload, disk=None)

    def make(self, folder: Path) -> Outcome:
        from pipeline.training.phases import run_phase

        if self.spec.is_word_level and not self.previous():
            warn_of_long_captions(self.corpus, self.spec.max_words)
        work = partial(run_phase, self.train_inputs(), folder)
        return self.execute("train", work, progress=lambda: checkpoints_in(folder))

    @property
    def phase(self) -> Phase:
        return next(phase for phase in self.spec.phases() if phase.name == self.phase_name)

    @property
    def earlier_phases(self) -> list[str]:
        names = [phase.name for phase in self.spec.phases()]
        return names[: names.index(self.phase_name)]

    @property
    def start_model(self) -> ModelCard | None:
        card = self.config.start_model
        return card if card and self.captioner in (card.captioner, *card.spec.members()) else None

    def previous(self) -> list["PhaseStage"]:
        """Return the phases whose weights this one starts from: the one before it, or each member's last."""
        if self.phase.kind == "join":
            return [chain[-1] for chain in self.member_phases()]
        return [self.phases()[name] for name in self.earlier_phases[-1:]]

    def train_inputs(self) -> TrainInputs:
        config, spec, start = self.config, self.spec, self.start_model
        general = config.settings.general
        if config.flags.executor == "slurm":  # A short job must not end before it has saved a checkpoint.
            minutes = min(general.checkpoint_minutes, config.settings.cluster.jobs["train"].minutes / 4)
            general = replace(general, checkpoint_minutes=minutes or general.checkpoint_minutes)
        previous = {stage.captioner: stage.folder for stage in self.previous()}
        is_join = self.phase.kind == "join"
        pretrained = weights_for(config, spec.pretrained_backbones())
        return TrainInputs(
            self.captioner,
            spec,
            self.phase,
            general,
            self.corpus,
            stores={name: store.folder for name, store in self.stores().items()},
            vocabulary=VocabularyStage(config=config).folder / VOCABULARY_FILE
            if spec.is_word_level
            else None,
            triples=TriplesStage(config=config).folder / TRIPLES_FILE if spec.needs_triples else None,
            previous=None if is_join else previous.get(self.captioner),
            members=previous if is_join else {},
            pretrained={stage.backbone: stage.folder for stage in pretrained},
            text_tower=self.text_tower.folder if self.text_tower else None,
            start=start.folder if start else None,
            start_member=self.captioner if start and self.captioner in start.spec.members() else "",
        )


class ModelStage(CaptionerStage):
    command, subdirectory = "Train", "trained"

    def settings(self) -> dict[str, object]:
        return self.with_full_names(self.spec.values_for())

    def inputs(self) -> list[Stage | Part]:
        weights = (stage.values for stage in self.backbones())
        return [self.last_phase, *weights, *filter(None, [self.text_tower])]

    def make(self, folder: Path) -> Outcome:
        backbones = {stage.backbone: stage.folder for stage in self.backbones()}
        text_tower = self.text_tower.folder if self.text_tower else None
        write_model(replace(self.card, folder=folder), self.last_phase.folder, backbones, text_tower)
        return Outcome(f"the model is in {self.folder}")

    @property
    def last_phase(self) -> PhaseStage:
        return [*self.phases().values()][-1]

    def backbones(self) -> list[WeightsStage]:
        return weights_for(self.config, self.config.extracted_backbones(self.spec))

    @property
    def card(self) -> ModelCard:
        general, features = self.config.settings.general, self.config.settings.features
        imported = tuple(sorted({stream.backbone for stream in self.spec.inputs().values()} & {*features}))
        return ModelCard(self.folder, self.captioner, self.spec, general.decoder, general.precision, imported)


def model_stages(config: RunConfig) -> list[ModelStage]:
    return [
        ModelStage(config=config, captioner=captioner)
        for captioner, spec in config.captioners.items()
        if spec.phases()
    ]


def check_captioners(config: RunConfig, splits: Sequence[str], last_stages: Sequence[CaptionerStage]) -> None:
    """Check that the captioners can be trained on these splits, and warn of any whose code was edited."""
    check_training(config, splits)
    check_weights(config, (stream.backbone for stream in config.streams))
    for stage in last_stages:
        if stage.is_of_old_code():
            start = config.start_model
            init_from = start.folder if start and start.captioner == stage.captioner else ""
            flags = config.flags.as_arguments(captioners="", init_from=init_from)
            log.warning(
                "The code of %s was edited after it was trained, so its results are those of the old code. "
                "To train it again:\n  %s Train %s",
                *(stage.captioner, LUIGI, shlex.join(["--captioner", stage.captioner, "--rerun", *flags])),
            )


class TrainsCaptioners(Command):
    """A command that needs its captioners to be trained."""

    unlisted_flags: ClassVar[tuple[str, ...]] = ()

    captioner: Any = luigi.Parameter("", description="one captioner; those of --captioners if left out")

    def chosen_captioners(self) -> str:
        return self.captioner or self.captioners

    def check(self) -> None:
        super().check()
        check_captioners(self.config, self.config.needed_splits, model_stages(self.config))


class Train(TrainsCaptioners):
    """Take each captioner through all its phases of training."""

    def requires(self) -> list[ModelStage]:
        for captioner in self.config.captioners:
            check_has_model(captioner)
        return model_stages(self.config)


class BuildMemory(TrainsCaptioners):
    """Build MARN's word memory, and train what it is built from."""

    def chosen_captioners(self) -> str:
        return super().chosen_captioners() or ",".join(WITH_MEMORY)

    def requires(self) -> list[PhaseStage]:
        phases = (stage for model in model_stages(self.config) for stage in model.all_phases().values())
        if memories := [stage for stage in phases if stage.phase.kind == "memory"]:
            return memories
        raise PipelineError(
            f"{self.chosen_captioners()} has no memory to build. Choose from: {', '.join(WITH_MEMORY)}."
        )

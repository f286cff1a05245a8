"""Training: a chain of phases for each captioner, which ends in a model's folder."""

import logging
import shlex
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import luigi

from models.captioners.registry import CAPTIONERS
from models.captioners.spec import Phase, Spec
from models.errors import LUIGI
from pipeline.corpus.catalogue import check_splits
from pipeline.corpus.text import TRIPLES_FILE, VOCABULARY_FILE, warn_of_long_captions
from pipeline.runtime.errors import PipelineError
from pipeline.storage.outputs import Outcome, Record
from pipeline.trained.folder import ModelCard, check_model, weights_digest, write_model
from pipeline.trained.metadata import checkpoints_in
from pipeline.trained.source import code_details, is_edited
from pipeline.training.inputs import TrainInputs
from pipeline.upkeep.changes import PHRASES, value_changes
from pipeline.upkeep.costs import Workload, videos_trained_on
from tasks.base import Command, Stage, Task
from tasks.corpus import BuildVocabulary, CorpusStage, ExtractSVO
from tasks.features import FeatureStore, check_weights, store_for, weights_for

log = logging.getLogger("reelcap")

WITH_MEMORY = [
    name for name, spec in CAPTIONERS.items() if any(phase.kind == "memory" for phase in spec().phases())
]


class CaptionerStage(CorpusStage):
    captioner: Any = luigi.Parameter()

    @property
    def spec(self) -> Spec:
        return self.plan.trained[self.captioner]

    def label(self) -> str:
        return self.captioner

    def execute(
        self, kind: str, work: Callable[[], Outcome], saved: Callable[[], object] = lambda: None
    ) -> Outcome:
        code = code_details(self.spec)  # before the work, during which the user may edit it
        outcome = super().execute(kind, work, saved)
        return replace(outcome, details={**outcome.details, **code})

    def siblings(self) -> Iterator[tuple[Path, Record]]:
        """Without the pretrained captioner's folder, which has the label of a fine-tuned one."""
        return ((folder, record) for folder, record in super().siblings() if record.stage != "FetchWeights")

    def changes(self, folder: Path, earlier: Record) -> list[str]:
        if not (now := self.known_part().get("settings")):
            return super().changes(folder, earlier)
        before = earlier.made_from.get("settings", {})
        # A setting that is at its default may be left out of a fingerprint.
        defaults = {own.name: own.default for own in self.spec.settings() if own.name in {**before, **now}}
        old, new = ({**defaults, **own, "plugin": ""} for own in (before, now))
        changes = value_changes(old, new, f"{self.captioner}.")
        changes += [PHRASES["plugin"]] * (before.get("plugin") != now.get("plugin"))
        return changes + [own for own in super().changes(folder, earlier) if own != PHRASES["settings"]]

    def is_edited(self) -> bool:
        """Whether it is done, and the captioner's code was edited since."""
        return self.complete() and is_edited(self.spec, self.record.details, self.plan.work_dir)

    def stores(self) -> dict[str, FeatureStore]:
        return {
            name: store_for(self, stream, self.plan.streams) for name, stream in self.spec.inputs().items()
        }

    def phases(self) -> dict[str, "TrainPhase"]:
        return self.phases_of(self.captioner, self.spec)

    def phases_of(self, captioner: str, spec: Spec) -> dict[str, "TrainPhase"]:
        return {
            phase.name: self.upstream(TrainPhase, captioner=captioner, phase_name=phase.name)
            for phase in spec.phases()
        }

    def member_phases(self) -> list[list["TrainPhase"]]:
        return [list(self.phases_of(name, own.spec).values()) for name, own in self.spec.members().items()]

    def all_phases(self) -> dict[str, "TrainPhase"]:
        """The captioner's phases, after those of its members if it is an ensemble."""
        return {phase.label(): phase for chain in self.member_phases() for phase in chain} | self.phases()


class TrainPhase(CaptionerStage):
    subdirectory = "training"
    resumable = True

    phase_name: Any = luigi.Parameter()

    @property
    def phase(self) -> Phase:
        return next(phase for phase in self.spec.phases() if phase.name == self.phase_name)

    @property
    def earlier(self) -> list[str]:
        names = [phase.name for phase in self.spec.phases()]
        return names[: names.index(self.phase_name)]

    def label(self) -> str:
        return f"{self.captioner}-{self.phase_name}"

    def commands(self) -> list[str]:
        return ["BuildMemory", "Train"] if self.phase.kind == "memory" else ["Train"]

    @property
    def vocabulary(self) -> BuildVocabulary | None:
        return self.upstream(BuildVocabulary) if self.spec.is_word_level else None

    @property
    def triples(self) -> ExtractSVO | None:
        return self.upstream(ExtractSVO) if self.spec.needs_triples else None

    @property
    def start(self) -> ModelCard | None:
        card = self.plan.start
        return card if card and self.captioner in (card.captioner, *card.spec.members()) else None

    def before(self) -> list["TrainPhase"]:
        """The phases whose weights it starts from: the one before it, or the last of each member."""
        if self.phase.kind == "join":
            return [chain[-1] for chain in self.member_phases()]
        return [self.phases()[name] for name in self.earlier[-1:]]

    def inputs(self) -> list[Stage]:
        labels = filter(None, [self.vocabulary, self.triples])
        return [self.reading, *labels, *self.stores().values(), *self.before()]

    def made_from(self) -> dict[str, Any]:
        return {
            **self.partial_hashes("train", "val"),
            **self.known_part(),
            "vocabulary": self.vocabulary and self.vocabulary.record.output_hash,
            "triples": [self.triples.record.partial_hashes["train"]] if self.triples else [],
            "features": {name: store.record.output_hash for name, store in self.stores().items()},
            "before": [task.record.output_hash for task in self.before()],
            **({"start": weights_digest(self.start)} if self.start else {}),
        }

    def known_part(self) -> dict[str, Any]:
        return {"settings": self.spec.values_for([*self.earlier, self.phase_name])}

    def workload(self) -> Workload:
        workload = self.workload_for("train" if self.phase.kind in ("fit", "memory") else "val")
        if self.phase.kind == "fit" and (items := self.items("train")):
            workload = replace(workload, units=videos_trained_on(self.spec, self.phase, items))
        return replace(workload, disk=None)

    def train_inputs(self) -> TrainInputs:
        settings, start = self.settings.general, self.start
        if self.executor == "slurm":  # or a short job would end before it had saved anything
            often_enough = min(settings.checkpoint_minutes, self.settings.cluster.jobs["train"].minutes / 4)
            settings = replace(settings, checkpoint_minutes=often_enough or settings.checkpoint_minutes)
        before, is_join = {task.captioner: task.folder for task in self.before()}, self.phase.kind == "join"
        return TrainInputs(
            self.captioner,
            self.spec,
            self.phase,
            settings,
            self.reading.catalogue.corpus,
            stores={name: store.folder for name, store in self.stores().items()},
            vocabulary=self.vocabulary.folder / VOCABULARY_FILE if self.vocabulary else None,
            triples=self.triples.folder / TRIPLES_FILE if self.triples else None,
            previous=None if is_join else before.get(self.captioner),
            members=before if is_join else {},
            pretrained={
                task.backbone: task.folder for task in weights_for(self, self.spec.pretrained_backbones())
            },
            start=start.folder if start else None,
            start_member=self.captioner if start and self.captioner in start.spec.members() else "",
        )

    def make(self, folder: Path) -> Outcome:
        from pipeline.training.phases import run_phase

        if self.vocabulary and not self.before():
            warn_of_long_captions(self.reading.catalogue.corpus, self.spec.max_words)
        work = partial(run_phase, self.train_inputs(), folder)
        return self.execute("train", work, saved=lambda: checkpoints_in(folder))


class ModelFolder(CaptionerStage):
    subdirectory = "trained"

    def commands(self) -> list[str]:
        return ["Train"]

    def inputs(self) -> list[Stage]:
        return [*self.phases().values(), *weights_for(self, self.plan.extracted(self.spec))]

    def made_from(self) -> dict[str, Any]:
        return {**self.known_part(), "trained": list(self.phases().values())[-1].record.output_hash}

    def known_part(self) -> dict[str, Any]:
        return {"settings": self.spec.values_for()}

    @property
    def card(self) -> ModelCard:
        return self.card_in(self.folder)

    def card_in(self, folder: Path) -> ModelCard:
        general, extracted = self.settings.general, self.plan.extracted(self.spec)
        imported = {stream.backbone for stream in self.spec.inputs().values()} - set(extracted)
        return ModelCard(
            folder, self.captioner, self.spec, general.decoder, general.precision, tuple(sorted(imported))
        )

    def make(self, folder: Path) -> Outcome:
        backbones = {task.backbone: task.folder for task in weights_for(self, self.plan.extracted(self.spec))}
        write_model(self.card_in(folder), list(self.phases().values())[-1].folder, backbones)
        return Outcome(f"the model is in {self.folder}")


class AboutCaptioners(Task):
    """A command that needs its captioners trained."""

    captioner: Any = luigi.Parameter("", description="one captioner; those of --captioners if left out")

    def named(self) -> str:
        return self.captioner or self.captioners

    def splits(self) -> list[str]:
        """The splits that must have captions."""
        return self.plan.needed_splits

    def models(self) -> dict[str, ModelFolder]:
        return {name: self.upstream(ModelFolder, captioner=name) for name in self.plan.chosen}

    def check(self) -> None:
        super().check()
        plan = self.plan
        if not plan.is_demo:
            needs_media = any(plan.extracted(spec) for spec in plan.chosen.values())
            check_splits(plan.corpus, self.splits(), plan.media.stats if needs_media else None)
        check_weights(self, plan.streams)
        if plan.start:
            check_model(plan.start)
        for warning in plan.effective(self.executor).warnings():
            log.warning("%s", warning)
        for name in plan.chosen:
            if self.is_edited(name):
                log.warning(
                    "The code of %s was edited after it was trained, so its results are those of the old "
                    "code. To train it again:\n  %s",
                    *(name, self.command_to_train(name)),
                )

    def is_edited(self, captioner: str) -> bool:
        return any(phase.is_edited() for phase in self.models()[captioner].all_phases().values())

    def command_to_train(self, captioner: str) -> str:
        start = self.plan.start
        flags = self.flags(captioners="", init_from=start and start.captioner == captioner and start.folder)
        return shlex.join([*LUIGI.split(), "Train", "--captioner", captioner, "--rerun", *flags])


class Train(AboutCaptioners, Command):
    """Take each captioner through all its phases of training."""

    def requires(self) -> list[ModelFolder]:
        return list(self.models().values())


class BuildMemory(AboutCaptioners, Command):
    """Build MARN's word memory, and train what it is built from."""

    def named(self) -> str:
        return super().named() or ",".join(WITH_MEMORY)

    def requires(self) -> list[TrainPhase]:
        phases = (phase for model in self.models().values() for phase in model.all_phases().values())
        if memories := [phase for phase in phases if phase.phase.kind == "memory"]:
            return memories
        raise PipelineError(f"{self.named()} has no memory to build. Choose from: {', '.join(WITH_MEMORY)}.")

"""Training: a chain of links for each captioner, which ends in a model's folder."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import luigi

from models.captioners.registry import CAPTIONERS
from models.captioners.spec import Link, Spec
from pipeline.catalogue import check_splits
from pipeline.errors import PipelineError
from pipeline.files import file_digest
from pipeline.model_folder import ModelCard, source_digest, write_model
from pipeline.outputs import Outcome
from pipeline.text import TRIPLES_FILE, VOCABULARY_FILE
from pipeline.training.materials import Materials
from pipeline.training.shape import WEIGHTS_FILE, checkpoints_in
from tasks.base import Command, Stage, Task
from tasks.corpus import BuildVocabulary, CorpusStage, ExtractSVO
from tasks.features import Features, check_weights, store_for, weights_for

log = logging.getLogger("reelcap")

WITH_MEMORY = [
    name for name, spec in CAPTIONERS.items() if any(link.kind == "memory" for link in spec().links())
]


class CaptionerStage(CorpusStage):
    captioner: Any = luigi.Parameter()

    @property
    def spec(self) -> Spec:
        return self.plan.trained[self.captioner]

    def label(self) -> str:
        return self.captioner

    def stores(self) -> dict[str, Features]:
        return {
            name: store_for(self, stream, self.plan.streams) for name, stream in self.spec.inputs().items()
        }

    def links(self) -> dict[str, "TrainLink"]:
        return self.links_of(self.captioner, self.spec)

    def links_of(self, captioner: str, spec: Spec) -> dict[str, "TrainLink"]:
        return {
            link.name: self.upstream(
                JoinLink if link.kind == "join" else TrainLink, captioner=captioner, link_name=link.name
            )
            for link in spec.links()
        }

    def member_links(self) -> list[list["TrainLink"]]:
        return [list(self.links_of(name, own.spec).values()) for name, own in self.spec.members().items()]

    def all_links(self) -> dict[str, "TrainLink"]:
        """Its own, after those of its members if it is an ensemble."""
        return {link.label(): link for chain in self.member_links() for link in chain} | self.links()


class TrainLink(CaptionerStage):
    shelf = "training"
    resumable = True

    link_name: Any = luigi.Parameter()

    @property
    def link(self) -> Link:
        return next(link for link in self.spec.links() if link.name == self.link_name)

    @property
    def earlier(self) -> list[str]:
        names = [link.name for link in self.spec.links()]
        return names[: names.index(self.link_name)]

    def label(self) -> str:
        return f"{self.captioner}-{self.link_name}"

    def commands(self) -> list[str]:
        return ["BuildMemory", "Train"] if self.link.kind == "memory" else ["Train"]

    def labels(self) -> list[Stage]:
        return [
            self.upstream(BuildVocabulary),
            *([self.upstream(ExtractSVO)] if self.spec.needs_triples else []),
        ]

    @property
    def start(self) -> Path | None:
        card = self.plan.start
        return card.folder if card and self.captioner in (card.captioner, *card.spec.members()) else None

    def before(self) -> list["TrainLink"]:
        return [self.links()[name] for name in self.earlier[-1:]]

    def inputs(self) -> list[Stage]:
        return [self.reading, *self.labels(), *self.stores().values(), *self.before()]

    def made_from(self) -> dict[str, Any]:
        vocabulary, *triples = self.labels()
        return {
            **self.facets("train", "val"),
            "settings": self.spec.values_for([*self.earlier, self.link_name]),
            "vocabulary": vocabulary.record.stamp,
            "triples": [task.record.facets["train"] for task in triples],
            "features": {name: store.record.stamp for name, store in self.stores().items()},
            "before": [task.record.stamp for task in self.before()],
            **({"start": file_digest(self.start / WEIGHTS_FILE)} if self.start else {}),
        }

    def materials(self) -> Materials:
        vocabulary, *triples = self.labels()
        is_member = self.plan.start and self.captioner in self.plan.start.spec.members()
        return Materials(
            self.reading.catalogue.corpus,
            {name: store.folder for name, store in self.stores().items()},
            vocabulary.folder / VOCABULARY_FILE,
            next((task.folder / TRIPLES_FILE for task in triples), None),
            self.start,
            self.captioner if is_member else "",
        )

    def make(self, folder: Path) -> Outcome:
        before = next((task.folder for task in self.before()), None)
        settings = self.settings.general
        if self.executor == "slurm":  # or a short job would end before it had saved anything
            often_enough = min(settings.checkpoint_minutes, self.settings.cluster.jobs["train"].minutes / 4)
            settings = replace(settings, checkpoint_minutes=often_enough or settings.checkpoint_minutes)
        arguments = (self.captioner, self.spec, self.link, before, self.materials(), settings, folder)
        outcome = self.execute(
            "train", "pipeline.training.links:run_link", *arguments, saved=lambda: checkpoints_in(folder)
        )
        return Outcome(outcome.summary, {**outcome.details, "source": source_digest(self.spec)})


class JoinLink(TrainLink):
    resumable = False

    def before(self) -> list[TrainLink]:
        return [chain[-1] for chain in self.member_links()]

    def make(self, folder: Path) -> Outcome:
        members = {link.captioner: link.folder for link in self.before()}
        arguments = (self.spec, members, self.materials(), self.settings.general.device, folder)
        outcome = self.execute("train", "pipeline.training.joining:join", *arguments)
        return Outcome(outcome.summary, {**outcome.details, "source": source_digest(self.spec)})


class Model(CaptionerStage):
    shelf = "trained"

    def commands(self) -> list[str]:
        return ["Train"]

    def inputs(self) -> list[Stage]:
        return [*self.links().values(), *weights_for(self, self.plan.extracted(self.spec))]

    def made_from(self) -> dict[str, Any]:
        return {"settings": self.spec.values_for(), "trained": list(self.links().values())[-1].record.stamp}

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
        write_model(self.card_in(folder), list(self.links().values())[-1].folder, backbones)
        return Outcome(f"the model is in {self.folder}")


class AboutCaptioners(Task):
    """A command that needs its captioners trained."""

    splits: tuple[str, ...] = ("train", "val")

    captioner: Any = luigi.Parameter("", description="one captioner; those of --captioners if left out")

    def named(self) -> str:
        return self.captioner or self.captioners

    def models(self) -> dict[str, Model]:
        return {name: self.upstream(Model, captioner=name) for name in self.plan.chosen}

    def check(self) -> None:
        super().check()
        plan = self.plan
        if not plan.is_demo:
            needs_media = any(plan.extracted(spec) for spec in plan.chosen.values())
            check_splits(plan.corpus, self.splits, plan.media_stats if needs_media else None)
        check_weights(self, plan.streams)
        for name, model in self.models().items():
            done = (link for link in model.all_links().values() if link.complete())
            if any(link.record.details["source"] != source_digest(link.spec) for link in done):
                log.warning(
                    "The code of %s has changed since it was trained. To train it anew: "
                    "Train --captioner %s --rerun",
                    *(name, name),
                )


class Train(AboutCaptioners, Command):
    """Take each captioner through all its links of training."""

    def requires(self) -> list[Model]:
        return list(self.models().values())


class BuildMemory(AboutCaptioners, Command):
    """Build the word memory of each captioner that has one, and train what it is built from."""

    def named(self) -> str:
        return super().named() or ",".join(WITH_MEMORY)

    def requires(self) -> list[TrainLink]:
        links = (link for model in self.models().values() for link in model.all_links().values())
        if memories := [link for link in links if link.link.kind == "memory"]:
            return memories
        raise PipelineError(f"{self.named()} has no memory to build. Choose from: {', '.join(WITH_MEMORY)}.")

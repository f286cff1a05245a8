"""Captions for a whole folder, from a trained model or from the pretrained captioner."""

import logging
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import luigi

from pipeline.features import recipes
from pipeline.settings.plugins import load_typed
from pipeline.storage.files import digest
from pipeline.storage.outputs import Outcome
from pipeline.trained.folder import ModelCard, check_model, link_backbones, model_digests, read_model
from pipeline.trained.pretrained import CAPTIONER, pretrained_card, write_pretrained
from pipeline.upkeep.costs import Workload
from tasks.base import Stage, Task
from tasks.corpus import CorpusStage
from tasks.features import Weights
from tasks.parameters import PathParameter, RepeatedParameter

CAPTIONS_FILE = "captions.jsonl"

log = logging.getLogger("reelcap")


class PretrainedModel(Stage):
    """The pretrained captioner's folder, in the work folder, where a cluster's workers can read it."""

    subdirectory = "trained"

    def commands(self) -> list[str]:
        return ["FetchWeights"]

    def label(self) -> str:
        return CAPTIONER

    def inputs(self) -> list[Weights]:
        backbones = pretrained_card(self.settings, Path()).spec.pretrained_backbones()
        return [self.upstream(Weights, backbone=name) for name in backbones]

    def made_from(self) -> dict[str, Any]:
        card = pretrained_card(self.settings, Path())
        weights = [task.record.partial_hashes["weights"] for task in self.inputs()]
        return {"settings": [card.spec.values_for(), card.decoder, card.precision], "weights": weights}

    def make(self, folder: Path) -> Outcome:
        card = pretrained_card(self.settings, folder)
        link_backbones(card, {task.backbone: task.folder for task in self.inputs()})
        write_pretrained(card)
        return Outcome("as it was pretrained")


class ChoosesModel(Task):
    model: Any = PathParameter("", description="such as work/models/marn; the pretrained vlm if left out")
    captioner: Any = RepeatedParameter("", significant=False, description="a plug-in, as module:Class")
    backbone: Any = RepeatedParameter("", significant=False, description="a plug-in, as module:Class")


class CaptionFiles(ChoosesModel, CorpusStage):
    """Caption every video and image of a folder."""

    subdirectory = "captions"
    version = 3
    other_change = "the model changed"

    def check(self) -> None:
        if self.model:
            self.model_hash  # noqa: B018
            check_model(self.card)
        else:
            pretrained_card(self.settings, Path())
        super().check()

    def inputs(self) -> list[Stage]:
        return [self.reading] if self.model else [self.reading, self.upstream(PretrainedModel)]

    @cached_property
    def card(self) -> ModelCard:
        load_typed(captioner=self.captioner, backbone=self.backbone)
        return read_model(Path(self.model) if self.model else self.upstream(PretrainedModel).folder)

    @cached_property
    def model_hash(self) -> str:
        """A hash of the model's content, since models/<captioner> changes with each run and may be copied."""
        return digest(self.version, recipes.VERSION, model_digests(self.card))

    def label(self) -> str:
        return self.card.captioner if self.model else CAPTIONER

    def made_from(self) -> dict[str, Any]:
        items = digest([(item.id, item.media, item.category) for item in self.reading.catalogue.corpus.items])
        return {**self.partial_hashes("media"), "items": items, "model": self.model_hash}

    def workload(self) -> Workload:
        items = len(self.reading.corpus.items) if self.reading.is_readable else None
        return replace(super().workload(), units=items)

    def make(self, folder: Path) -> Outcome:
        from pipeline.captioning.files import caption_files

        cache = self.plan.work_dir / "shards" / f"captions-{self.label()}-{self.model_hash}"
        catalogue, output = self.reading.catalogue, folder / CAPTIONS_FILE
        return caption_files(self.card, catalogue, cache, self.executor_config, self.attempt, output)


@CaptionFiles.event_handler(luigi.Event.SUCCESS)
@CaptionFiles.event_handler(luigi.Event.DEPENDENCY_PRESENT)
def show_output(task: CaptionFiles) -> None:
    """Say where the captions are, also when there was nothing left to do."""
    if warning := task.record.details["warning"]:
        log.warning("%s", warning)
    if task.is_command:
        log.info("The captions are in %s", task.folder / CAPTIONS_FILE)

"""Captions for a whole folder, from a trained model or from the pretrained captioner."""

import logging
from dataclasses import astuple, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import luigi

from models.captioners.clip_spec import ClipSpec
from models.captioners.spec import Spec, Stream
from pipeline.captioning.clips import named_clip_captioner
from pipeline.captioning.files import (
    CAPTIONS_FILE,
    VERSION,
    caption_clips,
    caption_stores,
    check_reads_files,
    clip_fingerprint,
    model_recipe,
    write_captions,
)
from pipeline.features.recipes import Recipe
from pipeline.settings.plugins import load_typed
from pipeline.settings.resolve import check_together
from pipeline.storage.files import digest
from pipeline.storage.outputs import Outcome
from pipeline.trained.folder import ModelCard, check_model, link_backbones, model_digests, read_model
from pipeline.trained.pretrained import CAPTIONER, pretrained_card, write_pretrained
from pipeline.upkeep.costs import Workload
from tasks.base import Stage, Task
from tasks.corpus import CorpusStage
from tasks.features import ExtractedFeatures, Weights
from tasks.parameters import PathParameter, RepeatedParameter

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

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        # The plug-ins are loaded before the settings are resolved, since those may name them.
        load_typed(backbone=kwargs.get("backbone", ""))
        self.clip_captioner = named_clip_captioner(kwargs.get("captioner", ""), bool(kwargs.get("model")))
        super().__init__(*args, **kwargs)

    @cached_property
    def card(self) -> ModelCard:
        return read_model(Path(self.model) if self.model else self.upstream(PretrainedModel).folder)

    @cached_property
    def spec(self) -> Spec:
        if self.clip_captioner:
            return self.settings.captioners[self.clip_captioner]
        return (self.card if self.model else pretrained_card(self.settings, Path())).spec

    def captioner_store(self, stream: Stream) -> "FootageFeatures":
        return self.upstream(FootageFeatures, fields=astuple(stream), of_model=bool(self.model))

    def embedding_store(self) -> "FootageFeatures":
        return self.upstream(FootageFeatures, fields=astuple(self.settings.index.stream), of_model=False)


class FootageFeatures(ChoosesModel, ExtractedFeatures):
    """A store that CaptionFiles or the index reads. All of a command's share one pass over the videos."""

    extracted_together: Any = None
    of_model: Any = luigi.BoolParameter()  # Whether its backbone is the one in the folder of --model.

    @property
    def is_test_only(self) -> bool:
        return False

    def group(self) -> list[ExtractedFeatures]:
        has_captions = not self.plan.is_index or self.settings.index.index_captions
        stores = (
            [self.captioner_store(stream) for stream in self.spec.inputs().values()] if has_captions else []
        )
        return list(dict.fromkeys([*stores, self.embedding_store()] if self.plan.is_index else stores))

    def inputs(self) -> list[Stage]:
        return [self.reading] if self.of_model else super().inputs()

    @property
    def has_recipe(self) -> bool:
        return self.of_model or super().has_recipe

    @property
    def recipe(self) -> Recipe:
        if self.of_model:
            return model_recipe(self.card, self.stream, self.settings.general.precision)
        return super().recipe


class CaptionFiles(ChoosesModel, CorpusStage):
    """Caption every video and image of a folder."""

    subdirectory = "captions"
    version = VERSION
    other_change = "the model changed"

    def check(self) -> None:
        if self.model:
            check_reads_files(self.card)
            model_digests(self.card)
            check_model(self.card)
        check_together(self.label(), self.spec)
        super().check()

    def stores(self) -> dict[str, FootageFeatures]:
        return {name: self.captioner_store(stream) for name, stream in self.spec.inputs().items()}

    def inputs(self) -> list[Stage]:
        pretrained = [] if self.model or self.clip_captioner else [self.upstream(PretrainedModel)]
        return [self.reading, *pretrained, *self.stores().values()]

    def label(self) -> str:
        return self.card.captioner if self.model else self.clip_captioner or CAPTIONER

    def made_from(self) -> dict[str, Any]:
        items = digest([(item.id, item.media, item.category) for item in self.reading.catalogue.corpus.items])
        model = clip_fingerprint(self.spec) if isinstance(self.spec, ClipSpec) else model_digests(self.card)
        features = {name: store.record.output_hash for name, store in self.stores().items()}
        return {**self.partial_hashes("media"), "items": items, "model": digest(model), "features": features}

    def workload(self) -> Workload:
        items = len(self.reading.corpus.items) if self.reading.is_readable else None
        return replace(super().workload(), units=items)

    def make(self, folder: Path) -> Outcome:
        catalogue, executor_config = self.reading.catalogue, self.executor_config
        if isinstance(self.spec, ClipSpec):
            captions = caption_clips(self.label(), self.spec, catalogue, executor_config, self.attempt)
        else:
            stores = {name: store.folder for name, store in self.stores().items()}
            captions = caption_stores(self.card, stores, catalogue, executor_config, self.attempt)
        return write_captions(captions, catalogue, self.settings.general.max_failures, folder)


@CaptionFiles.event_handler(luigi.Event.SUCCESS)
@CaptionFiles.event_handler(luigi.Event.DEPENDENCY_PRESENT)
def show_output(task: CaptionFiles) -> None:
    """Say where the captions are, also when there was nothing left to do."""
    if warning := task.record.details["warning"]:
        log.warning("%s", warning)
    if task.is_command:
        log.info("The captions are in %s", task.folder / CAPTIONS_FILE)

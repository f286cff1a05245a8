"""Captions for a whole folder, from a trained model, the pretrained captioner or a clip captioner."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import luigi

from models.captioners.clip_spec import ClipSpec
from models.captioners.server_spec import ServerSpec
from pipeline.captioning import files
from pipeline.captioning.clips import named_clip_captioner, server_assignments
from pipeline.features.recipes import Recipe
from pipeline.planning.config import RunConfig
from pipeline.planning.costs import Workload
from pipeline.planning.flags import Purpose
from pipeline.planning.stage import Part, Stage
from pipeline.settings.plugins import load_typed
from pipeline.settings.resolve import check_together
from pipeline.storage.files import digest
from pipeline.storage.outputs import Outcome
from pipeline.trained.folder import ModelCard, check_model, link_backbones, model_digests, read_model
from pipeline.trained.pretrained import CAPTIONER, pretrained_card, write_pretrained
from tasks.base import TRAINING_FLAGS, Command
from tasks.corpus import ReadsCorpus
from tasks.features import ExtractionStage, StoreSpec, extraction_stages
from tasks.parameters import PathParameter, RepeatedParameter
from tasks.stage import StageTask
from tasks.weights import TextTowerStage, WeightsStage, text_tower_for, weights_for

log = logging.getLogger("reelcap")


class PretrainedStage(StageTask):
    """The pretrained captioner's folder. It is in the work folder, where a cluster's workers can read it."""

    command, subdirectory = "FetchWeights", "trained"

    def label(self) -> str:
        return CAPTIONER

    def settings(self) -> dict[str, object]:
        card = pretrained_card(self.config.settings, Path())
        values = {f"{CAPTIONER}.{name}": value for name, value in card.spec.values_for().items()}
        return {**values, "decoder": card.decoder, "precision": card.precision}

    def inputs(self) -> list[Stage | Part]:
        return [*(stage.values for stage in self.backbones()), *filter(None, [self.text_tower])]

    def make(self, folder: Path) -> Outcome:
        card = pretrained_card(self.config.settings, folder)
        backbones = {stage.backbone: stage.folder for stage in self.backbones()}
        link_backbones(card, backbones, self.text_tower.folder if self.text_tower else None)
        write_pretrained(card)
        return Outcome("as it was pretrained")

    def backbones(self) -> list[WeightsStage]:
        return weights_for(self.config, self.config.extracted_backbones(self.config.file_captioner.spec))

    @property
    def text_tower(self) -> TextTowerStage | None:
        return text_tower_for(self.config, self.config.file_captioner.spec)


def server_workload(stage: ReadsCorpus, spec: ServerSpec, split: str = "") -> Workload:
    """Return the requests that a stage will make for the items of one split, or of all."""
    if not stage.corpus_stage.is_readable:
        return Workload(None, requests=None)
    catalogue = stage.corpus_stage.expected_catalogue
    catalogue = catalogue.only(split) if split else catalogue
    count = (
        len(catalogue.keys)
        if stage.is_rerun
        else files.count_requests(spec, catalogue, stage.config.executor_config)
    )
    return Workload(count, variant=digest(spec.url, spec.model), requests=count)


class CaptionsStage(ReadsCorpus):
    command, subdirectory, version = "CaptionFiles", "captions", files.VERSION
    priority = 6  # It runs before the index's store for grounding, whose frames it then decodes with its own.

    def label(self) -> str:
        return self.config.file_captioner.captioner

    def settings(self) -> dict[str, object]:
        values = self.config.file_captioner.spec.values_for()
        return {f"{self.label()}.{name}": value for name, value in values.items() if name != "plugin"}

    def inputs(self) -> list[Stage | Part]:
        is_pretrained = not (self.config.model_folder or self.config.clip_captioner)
        pretrained = [PretrainedStage(config=self.config)] if is_pretrained else []
        return [*self.corpus_parts("media"), *pretrained]

    def contents(self) -> dict[str, object]:
        spec = self.config.file_captioner.spec
        items: dict[str, object] = {
            "the items' names": digest([(item.id, item.media, item.category) for item in self.corpus.items])
        }
        if isinstance(spec, ClipSpec):
            return {**items, "the captioner": files.clip_fingerprint(spec)}
        items["the features"] = digest([recipe.name for recipe in self.recipes().values()])
        return {**items, "the model": digest(model_digests(self.card))} if self.config.model_folder else items

    def workload(self) -> Workload:
        if isinstance(spec := self.config.file_captioner.spec, ServerSpec):
            return server_workload(self, spec)
        if not self.corpus_stage.is_readable:
            return Workload(None, disk=None)
        tokens = sum(stage.workload().disk or 0 for stage in self.extractions().values())
        return Workload(len(self.corpus_stage.corpus.items), disk=tokens or None)

    def make(self, folder: Path) -> Outcome:
        catalogue, executor_config = self.corpus_stage.catalogue, self.config.executor_config
        if isinstance(spec := self.config.file_captioner.spec, ClipSpec):
            captions = files.caption_clips(self.label(), spec, catalogue, executor_config, self.attempt)
        else:
            captions = files.caption_features(
                self.card, self.recipes(), catalogue, executor_config, self.attempt, folder / "stores"
            )
        return files.write_captions(captions, catalogue, self.config.settings.general.max_failures, folder)

    @property
    def card(self) -> ModelCard:
        return (
            self.config.model
            if self.config.model_folder
            else read_model(PretrainedStage(config=self.config).folder)
        )

    def extractions(self) -> dict[str, ExtractionStage]:
        """Return what describes the features of each input. `make` extracts those that it needs."""
        uses_model, streams = bool(self.config.model_folder), self.config.file_captioner.spec.inputs()
        specs = {name: StoreSpec(stream, uses_model=uses_model) for name, stream in streams.items()}
        stages = {stage.spec: stage for stage in extraction_stages(self.config, [*specs.values()])}
        return {name: stages[spec] for name, spec in specs.items()}

    def recipes(self) -> dict[str, Recipe]:
        return {name: stage.recipe for name, stage in self.extractions().items()}

    def check(self) -> None:
        if self.config.model_folder:
            files.check_reads_files(self.card)
            model_digests(self.card)  # This refuses a folder with missing files.
            check_model(self.card)
        check_together(self.label(), self.config.file_captioner.spec)

    def show_warning(self) -> None:
        if warning := self.record.details["warning"]:
            log.warning("%s", warning)


class CaptionsMedia(Command):
    """A command that captions media with a captioner that it does not train."""

    unlisted_flags: ClassVar[tuple[str, ...]] = TRAINING_FLAGS

    model: Any = PathParameter("", description="such as work/models/marn; the pretrained vlm if left out")
    captioner: Any = RepeatedParameter("", significant=False, description="a plug-in, as module:Class")
    backbone: Any = RepeatedParameter("", significant=False, description="a plug-in, as module:Class")
    server: Any = luigi.Parameter("", description="caption by OpenAI's chat API at this address")
    server_model: Any = luigi.Parameter("", description="its model, if it has more than one")

    def configure(self) -> RunConfig:
        load_typed(backbone=self.backbone)
        assignments = ",".join([self.set, *server_assignments(self.server, self.server_model)]).strip(",")
        named = named_clip_captioner(self.captioner, bool(self.model), has_server=bool(self.server))
        config = super().configure().with_flags(set=assignments)
        return replace(config, model_folder=self.model, clip_captioner=named)


class CaptionFiles(CaptionsMedia):
    """Caption every video and image of a folder."""

    purpose = Purpose(reads_captions=False, prefers_int8=True)

    def requires(self) -> CaptionsStage:
        return CaptionsStage(config=self.config)

    def check(self) -> None:
        super().check()
        self.requires().check()

    def show(self) -> None:
        self.requires().show_warning()
        log.info("The captions are in %s", self.requires().folder / files.CAPTIONS_FILE)

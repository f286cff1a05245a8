"""The index: a folder's pictures, speech, text and captions, each published as soon as it is done."""

import logging
import shlex
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import luigi

from models.captioners.server_spec import SERVER
from models.captioners.spec import EMBEDDING_BACKBONE, GROUNDING_STREAM, Stream
from pipeline.captioning.files import CAPTIONS_FILE
from pipeline.corpus.left_out import LEFT_OUT_FILE
from pipeline.grounding import score
from pipeline.planning.config import RunConfig
from pipeline.planning.flags import Purpose
from pipeline.planning.stage import Stage
from pipeline.retrieval.corrections import read_corrections
from pipeline.retrieval.folders import (
    CAPTIONS,
    INDEXES,
    PICTURES,
    SPEECH,
    TABLE_FILE,
    TEXT,
    IndexedFolder,
    is_held_back,
    with_folder,
)
from pipeline.retrieval.published import PAGE_FILE, IndexFolder
from pipeline.runtime.errors import PipelineError
from pipeline.settings.values import parse_assignments
from pipeline.storage.outputs import Outcome
from pipeline.upkeep.index_status import unplaced_warning
from tasks.base import TRAINING_FLAGS
from tasks.captions import CaptionsMedia, CaptionsStage
from tasks.corpus import CorpusStage, ReadsCorpus, check_has_pictures
from tasks.features import ExtractionStage, StoreSpec, extraction_stages
from tasks.stage import InnerTask, StageTask, verified
from tasks.weights import TextTowerStage
from tasks.words import ScreenTextStage, SpeechStage

if TYPE_CHECKING:
    from pipeline.retrieval.layers import EmbeddedShots

# The layers that are quick, and that a search gains most from, come first.
PRIORITIES = {PICTURES: 40, SPEECH: 30, TEXT: 20, CAPTIONS: 0}

log = logging.getLogger("reelcap")


class EmbeddedLayer(ReadsCorpus):
    """A layer that is made from the shots' embeddings, and from the text tower that belongs to them."""

    command, subdirectory = "IndexVideos", INDEXES

    @property
    def stream(self) -> Stream:
        raise NotImplementedError

    @property
    def embeddings(self) -> ExtractionStage:
        return extraction_stages(self.config, [StoreSpec(self.stream)])[0]

    @property
    def text_tower(self) -> TextTowerStage:
        return TextTowerStage(config=self.config, backbone=self.stream.backbone)

    def inputs(self) -> list[Stage]:
        return [self.corpus_stage, self.text_tower, self.embeddings]

    def embedded_shots(self) -> "EmbeddedShots":
        from pipeline.retrieval.layers import EmbeddedShots  # Planning does without its imports.

        shots, embeddings = self.corpus_stage, self.embeddings
        return EmbeddedShots(
            shots.catalogue,
            shots.folder,
            embeddings.folder,
            embeddings.weights.folder,
            self.text_tower.folder,
        )


class PicturesLayer(EmbeddedLayer):
    def label(self) -> str:
        return PICTURES

    @property
    def stream(self) -> Stream:
        return self.config.settings.search_stream

    def make(self, folder: Path) -> Outcome:
        from pipeline.retrieval.layers import write_pictures

        return write_pictures(self.embedded_shots(), self.config.work_dir, folder)


class CaptionsLayer(EmbeddedLayer):
    def label(self) -> str:
        return CAPTIONS

    @property
    def stream(self) -> Stream:
        return GROUNDING_STREAM

    @property
    def captions(self) -> CaptionsStage:
        return CaptionsStage(config=self.config)

    def inputs(self) -> list[Stage]:
        return [*super().inputs(), self.captions]

    def contents(self) -> dict[str, object]:
        return {"the grounding score": score.VERSION}

    def make(self, folder: Path) -> Outcome:
        from pipeline.retrieval.layers import write_captions

        captions, executor_config = self.captions, self.config.executor_config
        return write_captions(
            self.embedded_shots(), captions.folder, captions.label(), executor_config, self.attempt, folder
        )


def layer_stages(config: RunConfig) -> dict[str, StageTask]:
    """Return the stage of each layer that the settings ask for. A folder of sound files has only speech."""
    index, has_pictures = config.settings.index, config.is_demo or bool(config.corpus.items)
    wanted: dict[str, tuple[bool, type[StageTask]]] = {
        PICTURES: (has_pictures, PicturesLayer),
        SPEECH: (index.index_speech, SpeechStage),
        TEXT: (has_pictures and index.index_text, ScreenTextStage),
        CAPTIONS: (has_pictures and index.index_captions, CaptionsLayer),
    }
    return {name: stage(config=config) for name, (is_wanted, stage) in wanted.items() if is_wanted}


class PublishLayer(InnerTask):
    """Publishes a folder once this layer is done, with any other that is done by then."""

    layer: Any = luigi.Parameter()

    @property
    def priority(self) -> int:  # type: ignore[override]
        return PRIORITIES[self.layer]

    @cached_property
    def stages(self) -> Mapping[str, StageTask]:
        return layer_stages(self.config)

    def requires(self) -> list[luigi.Task]:
        is_after_pictures = self.layer != PICTURES and PICTURES in self.stages
        return [self.stages[self.layer], *([self.clone(layer=PICTURES)] if is_after_pictures else [])]

    @property
    def root(self) -> Path:
        return CorpusStage(config=self.config).corpus.media_root

    def is_held_back(self) -> bool:
        return is_held_back(IndexFolder(self.config.work_dir).folders, self.root, self.config.flags.limit)

    def changed(self, folders: list[IndexedFolder]) -> list[IndexedFolder]:
        """Return the index's folders with this one as it is now."""
        flags, work_dir = self.config.flags, self.config.work_dir
        done = {name: stage.folder for name, stage in self.stages.items() if stage.is_done()}
        layers = {name: folder.relative_to(work_dir).as_posix() for name, folder in done.items()}
        dataset = flags.dataset if flags.dataset and not Path(flags.dataset).is_dir() else str(self.root)
        assignments = parse_assignments(flags.set).items()
        settings = ",".join(
            f"{name}={value}" for name, value in assignments if not name.startswith(f"{SERVER}.")
        )
        new = IndexedFolder(dataset, str(self.root), layers, flags.limit, settings)
        return with_folder(folders, new, [name for name in self.stages if name not in done], work_dir)

    def complete(self) -> bool:
        published = IndexFolder(self.config.work_dir)
        is_done = self.stages[self.layer].is_done()
        return is_done and (self.is_held_back() or published.shows(self.changed(published.folders)))

    def run(self) -> None:
        from pipeline.retrieval.publisher import update_index

        if self.is_held_back():
            return
        with verified([stage for stage in self.stages.values() if stage.is_done()]):
            update_index(self.config.work_dir, self.changed)
        if self.layer == PICTURES and not all(stage.is_done() for stage in self.stages.values()):
            log.info("The pictures of %s can be searched now. The rest is added as it is done.", self.root)


class IndexVideos(CaptionsMedia):
    """Add footage to the index, to search and browse."""

    purpose = Purpose(reads_captions=False, reads_footage=True, prefers_int8=True)
    unlisted_flags = (*TRAINING_FLAGS, "format", "backbone", "workers")

    def configure(self) -> RunConfig:
        config = super().configure()
        return replace(config, purpose=replace(self.purpose, reads_speech=config.settings.index.index_speech))

    def requires(self) -> list[PublishLayer]:
        return [PublishLayer(config=self.config, layer=name) for name in layer_stages(self.config)]

    def check(self) -> None:
        settings, index = self.config.settings, self.config.settings.index
        for backbone in {settings.search_stream.backbone, EMBEDDING_BACKBONE} & settings.features.keys():
            raise PipelineError(f"The index cannot read imported features. Leave out features.{backbone}.")
        if (self.model or self.config.clip_captioner) and not index.index_captions:
            raise PipelineError(
                "A captioner is named, but index_captions is false. Leave out one of the two."
            )
        settings.check_stream(settings.search_stream, "The index")
        super().check()
        if not index.index_speech:
            check_has_pictures(self.config)
        published = IndexFolder(self.config.work_dir)
        published.check_no_conflicts()
        published.folders  # noqa: B018 (it refuses a damaged manifest)
        read_corrections(self.config.work_dir)
        if CAPTIONS in layer_stages(self.config):
            CaptionsStage(config=self.config).check()

    def show(self) -> None:
        work_dir, stages = self.config.work_dir, layer_stages(self.config)
        if CAPTIONS in stages:
            (captions := CaptionsStage(config=self.config)).show_warning()
        if self.requires()[0].is_held_back():
            result = (
                captions.folder / CAPTIONS_FILE if CAPTIONS in stages else next(iter(stages.values())).folder
            )
            log.info("This trial does not replace the full index. Its result is %s", result)
        elif joined := IndexFolder(work_dir).joined:  # Otherwise another command is just changing it.
            output, record = joined
            if count := record.details["left_out"]:
                causes = output / LEFT_OUT_FILE
                log.warning(
                    "Files, folders or shots that were left out: %d. %s has the causes.", count, causes
                )
            if warning := unplaced_warning(record, work_dir):
                log.warning("%s", warning)
            log.info(
                "%s and %s are in %s, with %s. To search them:",
                TABLE_FILE,
                PAGE_FILE,
                work_dir,
                record.summary,
            )
            log.info('  reelcap search "a dog on a beach" --work-dir %s', shlex.quote(str(work_dir)))

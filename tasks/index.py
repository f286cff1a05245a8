"""The index: a row for each shot, with its caption and its embedding."""

import logging
import os
import shlex
from pathlib import Path

from models.captioners.spec import EMBEDDING_BACKBONE
from pipeline.captioning.files import CAPTIONS_FILE
from pipeline.corpus.left_out import LEFT_OUT_FILE
from pipeline.grounding import score
from pipeline.planning.flags import Purpose
from pipeline.planning.stage import Stage
from pipeline.retrieval.published import (
    INDEXES,
    PAGE_FILE,
    TABLE_FILE,
    IndexFolder,
    is_published,
    publish_index,
)
from pipeline.runtime.errors import PipelineError
from pipeline.storage.files import digest
from pipeline.storage.outputs import Outcome
from tasks.base import TRAINING_FLAGS
from tasks.captions import CaptionsMedia, CaptionsStage, footage_stores
from tasks.corpus import ReadsCorpus
from tasks.features import ExtractionStage, StoreSpec
from tasks.stage import verified
from tasks.weights import TextTowerStage

log = logging.getLogger("reelcap")


class IndexStage(ReadsCorpus):
    command, subdirectory = "IndexVideos", INDEXES

    def inputs(self) -> list[Stage]:
        return [self.corpus_stage, self.text_tower, self.embeddings, *filter(None, [self.captions])]

    def contents(self) -> dict[str, object]:
        # The page's links are relative to the work folder.
        footage_path = os.path.relpath(self.corpus.media_root, self.config.work_dir)
        return {
            "the path from the work folder to the footage": digest(footage_path),
            "the grounding score": score.VERSION,
        }

    def make(self, folder: Path) -> Outcome:
        from pipeline.retrieval.index import IndexInputs, write_index

        inputs = IndexInputs(
            self.corpus,
            self.config.work_dir,
            output=self.folder,
            shots=self.corpus_stage.folder,
            features=self.embeddings.folder,
            weights=self.embeddings.weights.folder,
            text_encoder=self.text_tower.folder,
            captions=self.captions.folder / CAPTIONS_FILE if self.captions else None,
            captioner=self.captions.label() if self.captions else "",
        )
        return write_index(inputs, self.config.executor_config, self.attempt, folder)

    @property
    def text_tower(self) -> TextTowerStage:
        return TextTowerStage(config=self.config)

    @property
    def embeddings(self) -> ExtractionStage:
        return footage_stores(self.config)[StoreSpec(self.config.settings.index.stream)]

    @property
    def captions(self) -> CaptionsStage | None:
        return CaptionsStage(config=self.config) if self.config.settings.index.index_captions else None


class IndexVideos(CaptionsMedia):
    """Index footage as captioned shots, to search and browse."""

    purpose = Purpose(reads_captions=False, reads_footage=True, prefers_int8=True)
    unlisted_flags = (*TRAINING_FLAGS, "format", "backbone", "workers")

    def requires(self) -> IndexStage:
        return IndexStage(config=self.config)

    def check(self) -> None:
        settings = self.config.settings
        if EMBEDDING_BACKBONE in settings.features:
            raise PipelineError(
                f"The index cannot read imported features. Leave out features.{EMBEDDING_BACKBONE}."
            )
        if (self.model or self.config.clip_captioner) and not settings.index.index_captions:
            raise PipelineError(
                "A captioner is named, but index_captions is false. Leave out one of the two."
            )
        settings.check_stream(settings.index.stream, "The index")
        super().check()
        IndexFolder(self.config.work_dir).check_no_conflicts()
        if captions := self.requires().captions:
            captions.check()

    def complete(self) -> bool:
        index = self.requires()
        return index.is_done() and is_published(index.folder, index.record, self.config.work_dir, self.limit)

    def run(self) -> None:
        with verified([index := self.requires()]):
            publish_index(index.folder, index.record, self.config.work_dir, self.limit)

    def show(self) -> None:
        index, work_dir = self.requires(), self.config.work_dir
        if index.captions:
            index.captions.show_warning()
        if count := index.record.details["left_out"]:
            causes = index.folder / LEFT_OUT_FILE
            log.warning("Files, folders or shots that were left out: %d. %s has the causes.", count, causes)
        if IndexFolder(work_dir).keeps_full_index(self.limit):
            log.info("This trial does not replace the full index. Its table is %s", index.folder / TABLE_FILE)
            return
        log.info(
            "%s and %s are in %s, with %s. To search them:", TABLE_FILE, PAGE_FILE, work_dir, index.summary
        )
        log.info('  reelcap search "a dog on a beach" --work-dir %s', shlex.quote(str(work_dir)))

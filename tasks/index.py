"""The index: a row for each shot, with its caption and its embedding."""

import logging
import os
import shlex
from functools import cached_property
from pathlib import Path
from typing import Any

import luigi

from pipeline.retrieval.published import (
    INDEXES,
    PAGE_FILE,
    TABLE_FILE,
    check_no_conflicts,
    is_published,
    publish,
)
from pipeline.retrieval.query_bank import QUERY_BANK
from pipeline.runtime.errors import PipelineError
from pipeline.settings.index import BACKBONE
from pipeline.storage.files import digest
from pipeline.storage.outputs import Outcome
from pipeline.upkeep.costs import Workload
from tasks.base import Stage, Task, verified
from tasks.captions import CAPTIONS_FILE, CaptionFiles, ChoosesModel
from tasks.corpus import CorpusStage
from tasks.features import FeatureStore, Weights

log = logging.getLogger("reelcap")


class TextTower(Weights):
    """The half of the index's backbone that embeds queries, from the same source as the other."""

    def label(self) -> str:
        return f"{super().label()}-text"

    def made_from(self) -> dict[str, Any]:
        return {**super().made_from(), "bank": digest(QUERY_BANK)}

    @cached_property
    def identity(self) -> str:
        return digest(self.label(), self.source)

    def workload(self) -> Workload:
        return Workload(self.identity)

    def make(self, folder: Path) -> Outcome:
        from pipeline.retrieval.text_encoder import write_text_encoder

        return write_text_encoder(self.source, folder)


class Index(ChoosesModel, CorpusStage):
    subdirectory = INDEXES
    other_change = "the footage or the work folder moved"

    def commands(self) -> list[str]:
        return ["IndexVideos"]

    @cached_property
    def store(self) -> FeatureStore:
        return self.embedding_store()

    @cached_property
    def text_tower(self) -> TextTower:
        return self.upstream(TextTower, backbone=BACKBONE)

    @cached_property
    def captions(self) -> list[CaptionFiles]:
        return [self.upstream(CaptionFiles)] if self.settings.index.index_captions else []

    def inputs(self) -> list[Stage]:
        return [self.reading, self.text_tower, self.store, *self.captions]

    def made_from(self) -> dict[str, Any]:
        way = os.path.relpath(self.reading.corpus.media_root, self.plan.work_dir)  # which its page links by
        return {"inputs": [task.record.output_hash for task in self.inputs()], "footage": digest(way)}

    def make(self, folder: Path) -> Outcome:
        from pipeline.retrieval.index import IndexInputs, write_index

        inputs = IndexInputs(
            self.reading.corpus,
            self.plan.work_dir,
            output=self.folder,
            shots=self.reading.folder,
            features=self.store.folder,
            weights=self.upstream(Weights, backbone=BACKBONE).folder,
            text_encoder=self.text_tower.folder,
            captions=next((task.folder / CAPTIONS_FILE for task in self.captions), None),
            captioner=next((task.label() for task in self.captions), ""),
        )
        return write_index(inputs, folder)


class IndexVideos(ChoosesModel, Task):
    """Index footage as captioned shots, to search and browse."""

    def requires(self) -> Index:
        return self.upstream(Index)

    def check(self) -> None:
        if BACKBONE in self.settings.features:
            raise PipelineError(f"The index cannot read imported features. Leave out features.{BACKBONE}.")
        if (self.model or self.clip_captioner) and not self.settings.index.index_captions:
            raise PipelineError(
                "A captioner is named, but index_captions is false. Leave out one of the two."
            )
        self.settings.check_stream(self.settings.index.stream, "The index")
        super().check()
        check_no_conflicts(self.plan.work_dir)
        for captions in self.requires().captions:
            captions.check()

    def complete(self) -> bool:
        return self.requires().complete() and is_published(self.requires().folder, self.plan.work_dir)

    def run(self) -> None:
        with verified([self.requires()]):
            publish(self.requires().folder, self.plan.work_dir)


@IndexVideos.event_handler(luigi.Event.SUCCESS)
@IndexVideos.event_handler(luigi.Event.DEPENDENCY_PRESENT)
def show_index(task: IndexVideos) -> None:
    from pipeline.features.failures import LEFT_OUT_FILE

    index, work_dir = task.requires(), task.plan.work_dir
    if count := index.record.details["left_out"]:
        log.warning(
            "Files or shots that could not be read: %d. %s has the causes.",
            count,
            index.folder / LEFT_OUT_FILE,
        )
    log.info("%s and %s are in %s, with %s. To search them:", TABLE_FILE, PAGE_FILE, work_dir, index.summary)
    log.info('  reelcap search "a dog on a beach" --work-dir %s', shlex.quote(str(work_dir)))

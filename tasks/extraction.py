"""The commands that ask for features, and their helpers: decoding ahead, and one job's part of the work."""

import logging
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import luigi

from models.backbones.registry import known_backbone
from models.captioners.registry import CAPTIONERS
from models.captioners.spec import Stream, capped
from pipeline.decoding.views import Source, View
from pipeline.features.extraction import count_missing, extract_part
from pipeline.features.recipes import VERSION, Recipe
from pipeline.planning.config import RunConfig
from pipeline.planning.flags import Purpose
from pipeline.planning.stage import Part, Stage, lineage
from pipeline.runtime.errors import PipelineError
from pipeline.settings.cluster import parse_part
from pipeline.settings.resolve import fields_of
from pipeline.settings.values import parse_value
from pipeline.storage.files import digest
from pipeline.storage.outputs import Outcome
from tasks.base import Command
from tasks.corpus import ReadsCorpus
from tasks.features import ExtractionStage, store_stages
from tasks.parameters import ValueParameter
from tasks.signals import stoppable
from tasks.stage import InnerTask, verified
from tasks.weights import check_weights

log = logging.getLogger("reelcap")


def extracted_stores(config: RunConfig, streams: Sequence[Stream]) -> list[ExtractionStage]:
    return [stage for stage in store_stages(config, streams).values() if isinstance(stage, ExtractionStage)]


class DecodingStage(ReadsCorpus):
    command, subdirectory, version = "DecodeVideos", "decoding", VERSION

    def settings(self) -> dict[str, object]:
        return {"decoder": self.config.settings.general.decoder}

    def inputs(self) -> list[Part]:
        # The weights decide the size of the frames.
        stores = extracted_stores(self.config, self.config.streams)
        return [*self.corpus_parts("media"), *(store.weights.values for store in stores)]

    def contents(self) -> dict[str, object]:
        return {"the sampling": digest([asdict(view) for view in self.views()])}

    def make(self, folder: Path) -> Outcome:
        from pipeline.features.checking import decode_videos

        return decode_videos(self.corpus_stage.catalogue, self.views(), self.config.executor_config, folder)

    def views(self) -> list[View]:
        stores = extracted_stores(self.config, self.config.streams)
        return list(dict.fromkeys(store.recipe.view for store in stores))


class ExtractPart(InnerTask):
    """One job's share of the shards that some stores need. The stores are made once all shards exist."""

    streams: Any = ValueParameter()
    share: Any = ValueParameter()  # The job's number, counted from 0, and the number of jobs.

    def requires(self) -> list[Stage]:
        stores = extracted_stores(self.config, self.streams)
        return list(dict.fromkeys(stage for store in stores for stage in store.upstream))

    def work(self) -> tuple[list[Recipe], dict[str, Source]]:
        """Return the recipes, and every n-th source in order, so that the jobs need not communicate."""
        stores, (number, count) = extracted_stores(self.config, self.streams), self.share
        sources = stores[0].items_of(stores[0].corpus_stage.catalogue).sources() if stores else {}
        share = {key: sources[key] for key in sorted(sources)[number::count]}
        return [store.recipe for store in stores], share

    def complete(self) -> bool:
        if not all(stage.is_done() for stage in self.requires()):
            return False
        recipes, sources = self.work()
        return not any(count_missing(recipe, sources, self.config.work_dir) for recipe in recipes)

    def run(self) -> None:
        with stoppable(), verified(lineage(self.requires())):
            summary = extract_part(*self.work(), self.config.executor_config, self.config.invocation)
        log.info("Part %d of %d: %s", self.share[0] + 1, self.share[1], summary)


class DecodeVideos(Command):
    """Check that every video decodes, and keep its frames."""

    purpose = Purpose(reads_captions=False)

    def requires(self) -> DecodingStage:
        return DecodingStage(config=self.config)


class ExtractsStreams(Command):
    purpose = Purpose(reads_captions=False)

    part: Any = luigi.Parameter("", description="only a share, such as 3/16; or `array` in a Slurm array")

    def streams(self) -> Sequence[Stream]:
        raise NotImplementedError

    def requires(self) -> Sequence[luigi.Task]:
        if self.part:
            return [
                ExtractPart(config=self.config, streams=tuple(self.streams()), share=parse_part(self.part))
            ]
        return list(store_stages(self.config, self.streams()).values())

    def check(self) -> None:
        super().check()
        if self.part and (self.rerun or self.retry_failed):
            raise PipelineError("--rerun and --retry-failed apply to whole stores. Leave out --part.")
        check_weights(self.config, (stream.backbone for stream in self.streams()))
        for stream in self.streams():
            if stream.rate:
                is_clip = (known := known_backbone(stream.backbone)) and known.kind == "clip"
                rate, count = ("clips_a_second", "clips") if is_clip else ("frame_rate", "frames")
                log.warning("%s=%g %s.", rate, stream.rate, capped(stream.rate, count, stream.count))


class ExtractFeatures(ExtractsStreams):
    """Run one backbone, or all that the captioners read."""

    backbone: Any = luigi.Parameter("", description="a 2D or 3D network; all of the run's if left out")
    layer: Any = luigi.Parameter("", description="such as pooled, grid or fc6")
    frames: Any = luigi.Parameter("", description="how many frames, or clips, to take of each video")

    def streams(self) -> Sequence[Stream]:
        count = 0 if self.frames == "" else parse_value(fields_of("frame")["frames"], self.frames, "--frames")
        if self.backbone or count or self.layer:
            backbone = self.backbone or self.config.settings.frame.backbone
            return [self.config.stream_of(backbone, self.layer, count)]
        # A part finds the regions too, which saves a second array of jobs and a second decoding.
        return [stream for stream in self.config.streams if stream.layer != "regions" or self.part]


class DetectRegions(ExtractsStreams):
    """Find the objects in each video's centre frame."""

    detector: Any = luigi.Parameter("", description="detr, faster-rcnn or cells; the run's if left out")

    def streams(self) -> Sequence[Stream]:
        settings = self.config.settings_with({"detector": self.detector} if self.detector else {})
        specs = (settings.captioners[name] for name in (*CAPTIONERS, *self.config.named_captioners))
        streams = [stream for spec in specs for stream in spec.inputs().values() if stream.layer == "regions"]
        for stream in streams:
            settings.check_stream(stream, "DetectRegions")
        return streams

"""The commands that ask for features and weights, and one job's part of an extraction."""

import logging
from collections.abc import Sequence
from typing import Any

import luigi

from models.backbones.registry import find_backbone, known_backbone
from models.captioners.registry import CAPTIONERS
from models.captioners.spec import Stream, capped
from pipeline.decoding.views import Source
from pipeline.features.extraction import count_missing, extract_part
from pipeline.features.recipes import Recipe
from pipeline.runtime.errors import PipelineError
from pipeline.settings.cluster import parse_part
from pipeline.settings.plugins import short_name
from pipeline.settings.resolve import fields_of
from pipeline.settings.values import parse_value
from tasks.base import Command, Stage, Task, verified
from tasks.features import ExtractedFeatures, Weights, check_weights, store_for, weights_for
from tasks.signals import stoppable

log = logging.getLogger("reelcap")


class ExtractedPart(Task):
    """One job's share of the shards that some stores need. The stores are made once all are there."""

    extracted_together: Any = luigi.TupleParameter()
    share: Any = luigi.TupleParameter()  # its number from 0, and how many there are

    def stores(self) -> list[ExtractedFeatures]:
        return [
            self.upstream(ExtractedFeatures, fields=fields, extracted_together=self.extracted_together)
            for fields in self.extracted_together
        ]

    def requires(self) -> list[Stage]:
        return [needed for store in self.stores()[:1] for needed in store.requires()]

    def work(self) -> tuple[list[Recipe], dict[str, Source]]:
        """The recipes, and every n-th source in order, so that the jobs need not communicate."""
        stores, (number, count) = self.stores(), self.share
        sources = stores[0].catalogue.sources() if stores else {}
        own = {key: sources[key] for key in sorted(sources)[number::count]}
        return [store.recipe for store in stores], own

    def complete(self) -> bool:
        if not all(task.complete() for task in self.requires()):
            return False
        recipes, sources = self.work()
        return not any(count_missing(recipe, sources, self.plan.work_dir) for recipe in recipes)

    def run(self) -> None:
        with stoppable(), verified(self.stages()):
            extracted = extract_part(*self.work(), self.executor_config, self.invocation)
        log.info("Part %d of %d: %s", self.share[0] + 1, self.share[1], extracted)


class StreamCommand(Command):
    part: Any = luigi.Parameter("", description="only a share, such as 3/16; or `array` in a Slurm array")

    def streams(self) -> Sequence[Stream]:
        raise NotImplementedError

    def check(self) -> None:
        super().check()
        if self.part and (self.rerun or self.retry_failed):
            raise PipelineError("--rerun and --retry-failed are about whole stores. Leave out --part.")
        check_weights(self, self.streams())
        for stream in (own for own in self.streams() if own.rate):
            is_clip = (known := known_backbone(stream.backbone)) and known.kind == "clip"
            rate, count = ("clips_a_second", "clips") if is_clip else ("frame_rate", "frames")
            log.warning("%s=%g %s.", rate, stream.rate, capped(stream.rate, count, stream.count))

    def requires(self) -> Sequence[Task]:
        stores = [store_for(self, stream, self.streams()) for stream in self.streams()]
        if not self.part:
            return stores
        extracted_together = tuple(store.fields for store in stores if isinstance(store, ExtractedFeatures))
        return [
            self.upstream(ExtractedPart, extracted_together=extracted_together, share=parse_part(self.part))
        ]


class ExtractFeatures(StreamCommand):
    """Run one backbone, or all that the captioners read."""

    backbone: Any = luigi.Parameter("", description="a 2D or 3D network; all of the run's if left out")
    layer: Any = luigi.Parameter("", description="such as pooled, grid or fc6")
    frames: Any = luigi.Parameter("", description="how many frames, or clips, to take of each video")

    def streams(self) -> Sequence[Stream]:
        frames = (
            0 if self.frames == "" else parse_value(fields_of("frame")["frames"], self.frames, "--frames")
        )
        if self.backbone or frames or self.layer:
            backbone = self.backbone or self.settings.frame.backbone
            return [self.plan.stream_of(backbone, self.layer, frames)]
        # A part finds the regions too, which spares a second array of jobs and a second decoding.
        return [stream for stream in self.plan.streams if stream.layer != "regions" or self.part]


class DetectRegions(StreamCommand):
    """Find the objects in each video's centre frame."""

    detector: Any = luigi.Parameter("", description="detr, faster-rcnn or cells; the run's if left out")

    def streams(self) -> Sequence[Stream]:
        settings = self.plan.settings_with({"detector": self.detector} if self.detector else {})
        specs = [
            spec for name, spec in settings.captioners.items() if name in (*CAPTIONERS, *self.plan.named)
        ]
        streams = [stream for spec in specs for stream in spec.inputs().values() if stream.layer == "regions"]
        for stream in streams:
            self.settings.check_stream(stream, "DetectRegions")
        return streams


class FetchWeights(Command):
    """Fetch the weights, so that no other stage needs a network."""

    backbone: Any = luigi.Parameter("", description="one network; all of the run's if left out")

    def requires(self) -> list[Weights]:
        if self.backbone:
            return weights_for(self, [find_backbone(short_name("backbone", self.backbone)).name])
        return weights_for(self, (stream.backbone for stream in self.plan.streams))

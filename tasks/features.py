"""The stages that turn media into features."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import asdict, astuple, replace
from itertools import takewhile
from pathlib import Path
from typing import Any

import luigi

from data.readers import id_aliases
from models.backbones.registry import find_backbone
from models.captioners.spec import Stream
from pipeline.decoding.views import Source
from pipeline.errors import PipelineError
from pipeline.executors.gpus import usable_gpus
from pipeline.features.pools import Attempt
from pipeline.features.recipes import Recipe, folder_name
from pipeline.features.weights import check_obtainable, fetch_weights, path_stamp
from pipeline.outputs import Outcome
from pipeline.settings.cluster import parse_part
from tasks.base import Command, Stage, Task
from tasks.corpus import CorpusStage
from tasks.signals import stoppable

log = logging.getLogger("reelcap")


class Weights(Stage):
    shelf = "weights"
    priority = 10  # so that weights that cannot be had stop the run before other work is done

    backbone: Any = luigi.Parameter()

    def label(self) -> str:
        return folder_name(self.backbone)

    def commands(self) -> list[str]:
        return ["FetchWeights"]

    def made_from(self) -> dict[str, Any]:
        source = self.plan.weights_source(self.backbone) or find_backbone(self.backbone).weights
        is_local = Path(source).is_absolute() and Path(source).exists()
        return {"backbone": self.backbone, "source": path_stamp(Path(source)) if is_local else source}

    def make(self, folder: Path) -> Outcome:
        return fetch_weights(self.backbone, self.plan.weights_source(self.backbone), folder)


def weights_for(task: Task, backbones: Iterable[str]) -> list[Weights]:
    names = dict.fromkeys(name for name in backbones if name not in task.settings.features)
    return [task.upstream(Weights, backbone=name) for name in names]


def check_weights(task: Task, streams: Iterable[Stream]) -> None:
    lacking = [
        weights for weights in weights_for(task, (s.backbone for s in streams)) if not weights.complete()
    ]
    check_obtainable({weights.backbone: task.plan.weights_source(weights.backbone) for weights in lacking})


class Features(CorpusStage):
    """One stream's store."""

    shelf = "features"
    priority = 5  # a captioner's log then reads in one piece

    fields: Any = luigi.TupleParameter()

    @property
    def stream(self) -> Stream:
        return Stream(*self.fields)

    def label(self) -> str:
        return f"{folder_name(self.stream.backbone)}-{self.stream.layer}-x{self.stream.count}"

    def commands(self) -> list[str]:
        return ["DetectRegions" if self.stream.layer == "regions" else "ExtractFeatures"]


class ImportedFeatures(Features):
    def paths(self) -> tuple[Path, ...]:
        name = self.stream.backbone
        paths = []
        for key in [name, f"{name}.boxes"] if self.stream.layer == "regions" else [name]:
            if key not in self.settings.features:
                raise PipelineError(f"The regions '{name}' need their boxes. Set features.{key}=PATH.")
            paths.append(Path(self.settings.features[key]).expanduser())
            if not paths[-1].exists():
                raise PipelineError(f"{paths[-1]} does not exist. Check the setting features.{key}.")
        return tuple(paths)

    def made_from(self) -> dict[str, Any]:
        stream = {name: getattr(self.stream, name) for name in ("backbone", "layer", "count", "parts")}
        return {**self.facets("ids"), "stream": stream, "files": list(map(path_stamp, self.paths()))}

    def make(self, folder: Path) -> Outcome:
        from pipeline.features.imported import import_store

        aliases = {} if self.plan.is_demo else id_aliases(Path(self.dataset))
        corpus, shard_size = self.reading.catalogue.corpus, self.settings.general.shard_size
        return import_store(self.stream, self.paths(), corpus, aliases, shard_size, folder)


class ExtractedFeatures(Features):
    """Whichever of a command's stores runs first extracts for them all, so that videos are decoded once."""

    company: Any = luigi.TupleParameter(significant=False)

    @property
    def resources(self) -> dict[str, int]:  # type: ignore[override]
        """So that with several Luigi workers, the others do something else meanwhile."""
        return {f"extraction-{self.invocation}": 1}

    @property
    def weights(self) -> Weights:
        return self.upstream(Weights, backbone=self.stream.backbone)

    def inputs(self) -> list[Stage]:
        return [self.reading, self.weights]

    def requires(self) -> list[Stage]:
        weights = weights_for(self, (Stream(*fields).backbone for fields in self.company))
        # In a chain, so that an extraction that fails is not tried again for each of the other stores.
        before = list(takewhile(lambda fields: fields != self.fields, self.company))[-1:]
        return [self.reading, *weights, *(self.clone(fields=fields) for fields in before)]

    @property
    def recipe(self) -> Recipe:
        general, stamp = self.settings.general, self.weights.record.facets["weights"]
        return Recipe(self.stream, self.weights.folder, general.decoder, general.precision, stamp)

    def made_from(self) -> dict[str, Any]:
        return {**self.facets("media"), "recipe": self.recipe.name}

    def suggest_gpu_preset(self) -> None:
        is_default = not self.preset and not self.plan.is_demo and self.executor == "local"
        if is_default and usable_gpus(self.settings.general.device):
            log.warning("There is a GPU, and the cpu preset is sized for a laptop. Consider --preset gpu.")

    def make(self, folder: Path) -> Outcome:
        from pipeline.features.extraction import assemble_store, extract

        self.suggest_gpu_preset()
        everyone = (self.clone(fields=fields) for fields in self.company)
        recipes = [task.recipe for task in everyone if not task.complete()]
        catalogue, work_dir, general = self.reading.catalogue, self.plan.work_dir, self.settings.general
        extracted = extract([self.recipe, *recipes], catalogue.sources(), self.site, self.attempt)
        outcome = assemble_store(self.recipe, catalogue, work_dir, general, folder)
        summary = outcome.summary + (f"; {extracted}" if extracted.decoded else "")
        return replace(outcome, summary=summary, details={**outcome.details, "decoded": extracted.decoded})


def store_for(task: Task, stream: Stream, company: Sequence[Stream]) -> Features:
    if stream.backbone in task.settings.features:
        return task.upstream(ImportedFeatures, fields=astuple(stream))
    extracted = tuple(astuple(other) for other in company if other.backbone not in task.settings.features)
    return task.upstream(ExtractedFeatures, fields=astuple(stream), company=extracted)


class ExtractedPart(Task):
    """One job's share of the shards that some stores need. The stores are made once all are there."""

    company: Any = luigi.TupleParameter()
    share: Any = luigi.TupleParameter()  # its number from 0, and how many there are

    def stores(self) -> list[ExtractedFeatures]:
        return [
            self.upstream(ExtractedFeatures, fields=fields, company=self.company) for fields in self.company
        ]

    def requires(self) -> list[Stage]:
        return [needed for store in self.stores()[:1] for needed in store.requires()]

    def work(self) -> tuple[list[Recipe], dict[str, Source]]:
        """Every n-th key in order, so that the jobs agree without a word between them."""
        stores, (number, count) = self.stores(), self.share
        sources = stores[0].reading.catalogue.sources() if stores else {}
        return [store.recipe for store in stores], {
            key: sources[key] for key in sorted(sources)[number::count]
        }

    def complete(self) -> bool:
        from pipeline.features.extraction import is_extracted

        is_ready = all(task.complete() for task in self.requires())
        return is_ready and is_extracted(*self.work(), self.plan.work_dir)

    def run(self) -> None:
        from pipeline.features.extraction import extract

        with stoppable():
            extracted = extract(*self.work(), self.site, Attempt(self.invocation, is_part=True))
        log.info("Part %d of %d: %s", self.share[0] + 1, self.share[1], extracted)


class StreamCommand(Command):
    part: Any = luigi.Parameter("", description="do only a share, such as 3/16; or `array` in a Slurm array")

    def streams(self) -> Sequence[Stream]:
        raise NotImplementedError

    def check(self) -> None:
        super().check()
        if self.part and (self.rerun or self.retry_failed):
            raise PipelineError("--rerun and --retry-failed are about whole stores. Leave out --part.")
        check_weights(self, self.streams())

    def requires(self) -> Sequence[Task]:
        stores = [store_for(self, stream, self.streams()) for stream in self.streams()]
        if not self.part:
            return stores
        company = tuple(store.fields for store in stores if isinstance(store, ExtractedFeatures))
        return [self.upstream(ExtractedPart, company=company, share=parse_part(self.part))]


class ExtractFeatures(StreamCommand):
    """Run one backbone, or all that the captioners read."""

    backbone: Any = luigi.Parameter("", description="a 2D or 3D network; all of the run's if left out")
    layer: Any = luigi.Parameter("", description="such as pooled, grid or fc6")
    frames: Any = luigi.Parameter("", description="how many frames, or clips, to take of each video")

    def streams(self) -> Sequence[Stream]:
        if self.frames != "" and not (str(self.frames).isdecimal() and int(self.frames) > 0):
            raise PipelineError(f"--frames cannot be '{self.frames}'. Write a whole number of at least 1.")
        if self.backbone or self.frames or self.layer:
            backbone = self.backbone or self.settings.frame.backbone
            return [self.plan.stream_of(backbone, self.layer, int(self.frames or 0))]
        # A part finds the regions too, which spares a second array of jobs and a second decoding.
        return [stream for stream in self.plan.streams if stream.layer != "regions" or self.part]


class DetectRegions(StreamCommand):
    """Find the objects in each video's centre frame."""

    detector: Any = luigi.Parameter("", description="detr, faster-rcnn or cells; the run's if left out")

    def streams(self) -> Sequence[Stream]:
        specs = self.plan.settings_with(
            {"detector": self.detector} if self.detector else {}
        ).captioners.values()
        streams = [stream for spec in specs for stream in spec.inputs().values() if stream.layer == "regions"]
        for stream in streams:
            self.settings.check_stream(stream, "DetectRegions")
        return streams


class FetchWeights(Command):
    """Download or read the weights once, so that the other stages need no network."""

    backbone: Any = luigi.Parameter("", description="one network; all of the run's if left out")

    def requires(self) -> list[Weights]:
        if self.backbone:
            return weights_for(self, [find_backbone(self.backbone).name])
        return weights_for(self, (stream.backbone for stream in self.plan.streams))


class DecodeVideos(CorpusStage):
    """Check that every video decodes, and keep the frames that fit for extraction to pick up."""

    shelf = "decoding"

    def stores(self) -> list[ExtractedFeatures]:
        stores = (store_for(self, stream, self.plan.streams) for stream in self.plan.streams)
        return [store for store in stores if isinstance(store, ExtractedFeatures)]

    def inputs(self) -> list[Stage]:
        return [self.reading, *(store.weights for store in self.stores())]  # weights decide the frames' size

    def made_from(self) -> dict[str, Any]:
        views = [asdict(store.recipe.view) for store in self.stores()]
        return {**self.facets("media"), "views": views, "decoder": self.settings.general.decoder}

    def make(self, folder: Path) -> Outcome:
        from pipeline.features.checking import decode_videos

        views = list(dict.fromkeys(store.recipe.view for store in self.stores()))
        return decode_videos(self.reading.catalogue, views, self.site, folder)

"""The stages that turn media into features."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import asdict, astuple, replace
from pathlib import Path
from typing import Any

import luigi

from data.readers import id_aliases
from models.backbones.registry import find_backbone
from models.captioners.spec import Stream
from pipeline.errors import PipelineError
from pipeline.features.recipes import Recipe, folder_name
from pipeline.features.weights import check_obtainable, fetch_weights, path_stamp
from pipeline.outputs import Outcome
from tasks.base import Command, Stage, Task
from tasks.corpus import CorpusStage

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
    def weights(self) -> Weights:
        return self.upstream(Weights, backbone=self.stream.backbone)

    def inputs(self) -> list[Stage]:
        return [self.reading, self.weights]

    def requires(self) -> list[Stage]:
        return [self.reading, *weights_for(self, (Stream(*fields).backbone for fields in self.company))]

    @property
    def recipe(self) -> Recipe:
        general, stamp = self.settings.general, self.weights.record.facets["weights"]
        return Recipe(self.stream, self.weights.folder, general.decoder, general.precision, stamp)

    def made_from(self) -> dict[str, Any]:
        return {**self.facets("media"), "recipe": self.recipe.name}

    def suggest_gpu_preset(self) -> None:
        from pipeline.devices import choose_device

        is_default = not self.preset and not self.plan.is_demo
        if is_default and choose_device(self.settings.general.device).type == "cuda":
            log.warning("There is a GPU, and the cpu preset is sized for a laptop. Consider --preset gpu.")

    def make(self, folder: Path) -> Outcome:
        from pipeline.features.extraction import assemble_store, extract

        self.suggest_gpu_preset()
        everyone = (self.clone(fields=fields) for fields in self.company)
        recipes = [task.recipe for task in everyone if not task.complete()]
        catalogue, work_dir, general = self.reading.catalogue, self.plan.work_dir, self.settings.general
        decoded = extract([self.recipe, *recipes], catalogue.sources(), work_dir, general, self.rerun_token)
        outcome = assemble_store(self.recipe, catalogue, work_dir, general, folder)
        summary = outcome.summary + (f"; decoded {decoded:,}" if decoded else "")
        return replace(outcome, summary=summary, details={**outcome.details, "decoded": decoded})


def store_for(task: Task, stream: Stream, company: Sequence[Stream]) -> Features:
    if stream.backbone in task.settings.features:
        return task.upstream(ImportedFeatures, fields=astuple(stream))
    extracted = tuple(astuple(other) for other in company if other.backbone not in task.settings.features)
    return task.upstream(ExtractedFeatures, fields=astuple(stream), company=extracted)


class StreamCommand(Command):
    def streams(self) -> Sequence[Stream]:
        raise NotImplementedError

    def check(self) -> None:
        super().check()
        check_weights(self, self.streams())

    def requires(self) -> Sequence[Stage]:
        return [store_for(self, stream, self.streams()) for stream in self.streams()]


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
        return [stream for stream in self.plan.streams if stream.layer != "regions"]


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
        from pipeline.features.frames import decode_videos

        views = list(dict.fromkeys(store.recipe.view for store in self.stores()))
        return decode_videos(self.reading.catalogue, views, self.plan.work_dir, self.settings.general, folder)

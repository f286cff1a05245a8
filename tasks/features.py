"""The stages that turn media into features."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import asdict, astuple, replace
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import Any

import luigi

from data.readers import id_aliases
from models.backbones.card import CARD_FILE, WEIGHTS_FILE
from models.backbones.registry import RANDOM_WEIGHTS, find_backbone
from models.backbones.sizes import SIZES, sample_bytes
from models.captioners.spec import Stream
from pipeline.corpus.catalogue import Catalogue
from pipeline.corpus.user_files import UserFiles, bytes_of, files_at
from pipeline.executors.gpus import usable_gpus
from pipeline.features.array_files import files_by_name, root_of
from pipeline.features.array_names import contested_names, possible_names
from pipeline.features.extraction import count_missing, extract_store
from pipeline.features.recipes import Recipe, folder_name, precision_for
from pipeline.features.weights import check_obtainable, fetch_weights, is_downloaded
from pipeline.runtime.errors import PipelineError
from pipeline.storage.files import digest
from pipeline.storage.outputs import Outcome, Record
from pipeline.upkeep.changes import recipe_changes
from pipeline.upkeep.costs import Workload
from tasks.base import Stage, Task
from tasks.corpus import CorpusStage
from tasks.user_files import ReadsUserFiles

log = logging.getLogger("reelcap")


class Weights(ReadsUserFiles):
    subdirectory = "weights"
    priority = 10  # so that weights that cannot be had stop the run before other work is done

    backbone: Any = luigi.Parameter()

    def label(self) -> str:
        return folder_name(self.backbone)

    def commands(self) -> list[str]:
        return ["FetchWeights"]

    @cached_property
    def source(self) -> str:
        return self.plan.weights_source(self.backbone) or find_backbone(self.backbone).weights

    @cached_property
    def files(self) -> list[UserFiles]:
        path = Path(self.source)
        if not (path.is_absolute() and path.exists()):
            return []
        if path.name == WEIGHTS_FILE and path.with_name(CARD_FILE).is_file():  # the two are read together
            return [UserFiles(path.parent, [WEIGHTS_FILE, CARD_FILE], self.plan.work_dir)]
        return [files_at(path, self.plan.work_dir)]

    def made_from(self) -> dict[str, Any]:
        source = {"content": digest([*self.digests[0].values()])} if self.files else {"source": self.source}
        plugin = find_backbone(self.backbone).plugin
        return {"backbone": self.backbone, **source, **({"plugin": plugin.source} if plugin else {})}

    @cached_property
    def identity(self) -> str:
        return digest(self.backbone, self.source)

    def workload(self) -> Workload:
        is_usual = self.source in (find_backbone(self.backbone).weights, RANDOM_WEIGHTS)
        size = 10**6 * SIZES[self.backbone].megabytes if is_usual and self.backbone in SIZES else None
        download = 0 if is_downloaded(self.source) else size
        disk = bytes_of(self.files) or size
        source = self.source if is_usual else f"the weights of {self.backbone}"  # a URL may hold a token
        return Workload(self.identity, units=0, disk=disk, download=download, source=source)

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


class FeatureStore(CorpusStage):
    """One stream's store."""

    subdirectory = "features"
    priority = 5  # a captioner's log then reads in one piece

    fields: Any = luigi.TupleParameter()

    @property
    def stream(self) -> Stream:
        return Stream(*self.fields)

    def label(self) -> str:
        return f"{folder_name(self.stream.backbone)}-{self.stream.layer}-x{self.stream.count}"

    def commands(self) -> list[str]:
        return ["DetectRegions" if self.stream.layer == "regions" else "ExtractFeatures"]

    @property
    def is_test_only(self) -> bool:
        return False

    def marked(self, outcome: Outcome) -> Outcome:
        """Record whether the store has only part of the data set, which `reelcap export` avoids."""
        is_subset = bool(self.subset.given()) or self.is_test_only
        return replace(outcome, details={**outcome.details, "subset": is_subset})


class ImportedFeatures(ReadsUserFiles, FeatureStore):
    version = 2

    def paths(self) -> tuple[Path, ...]:
        name = self.stream.backbone
        paths = []
        for key in [name, f"{name}.boxes"] if self.stream.layer == "regions" else [name]:
            if key not in self.settings.features:
                raise PipelineError(f"The regions '{name}' need their boxes. Set features.{key}=PATH.")
            paths.append(Path(self.settings.features[key]).expanduser())
            if not root_of(paths[-1]).exists():
                raise PipelineError(f"{paths[-1]} does not exist. Check the setting features.{key}.")
        return tuple(paths)

    @cached_property
    def files(self) -> list[UserFiles]:
        found = []
        for path in map(Path.absolute, self.paths()):
            root = root_of(path) if root_of(path).is_dir() else path.parent
            files = files_by_name(path).values() if root_of(path).is_dir() else [path]
            found.append(UserFiles(root, (str(file.relative_to(root)) for file in files), self.plan.work_dir))
        return found

    @cached_property
    def aliases(self) -> dict[str, str]:
        return {} if self.plan.is_demo else id_aliases(Path(self.dataset), self.plan.data_format[0])

    @cached_property
    def names(self) -> tuple[dict[str, list[str]], list[str]]:
        """The names that each item's array may have, and those that could mean two videos."""
        names = possible_names(self.reading.corpus, self.aliases)
        return names, contested_names(self.reading.corpus, names)

    def made_from(self) -> dict[str, Any]:
        # The names of a folder's files say whose features they are. That of an HDF5 file does not count.
        found = zip(self.paths(), self.digests, strict=True)
        content = [own if root_of(path).is_dir() else [*own.values()] for path, own in found]
        patterns = [str(path.relative_to(root_of(path))) for path in self.paths() if root_of(path) != path]
        stream = {name: getattr(self.stream, name) for name in ("backbone", "layer", "count", "parts")}
        files = {"names": digest(self.names, *patterns), "content": digest(content)}
        return {**self.partial_hashes("ids"), "stream": stream, **files}

    @cached_property
    def identity(self) -> str:
        return digest(self.fields, self.settings.features[self.stream.backbone])

    def workload(self) -> Workload:
        return replace(super().workload(), units=bytes_of(self.files), disk=bytes_of(self.files))

    def make(self, folder: Path) -> Outcome:
        from pipeline.features.imported import import_store

        corpus, shard_size = self.reading.catalogue.corpus, self.settings.general.shard_size
        return self.marked(import_store(self.stream, self.paths(), corpus, self.aliases, shard_size, folder))


class ExtractedFeatures(FeatureStore):
    """A store of extracted features. A command's first one extracts for all, so videos are decoded once."""

    extracted_together: Any = luigi.TupleParameter(significant=False)

    @property
    def resources(self) -> dict[str, int]:  # type: ignore[override]
        """One extraction at a time, so that other Luigi workers do something else meanwhile."""
        return {f"extraction-{self.invocation}": 1}

    @property
    def weights(self) -> Weights:
        return self.upstream(Weights, backbone=self.stream.backbone)

    def inputs(self) -> list[Stage]:
        return [self.reading, self.weights]

    def group(self) -> list["ExtractedFeatures"]:
        """Return the stores that share one pass over the videos, in order."""
        return [self.clone(fields=fields) for fields in self.extracted_together]

    def requires(self) -> list[Stage]:
        inputs = dict.fromkeys(stage for task in self.group() for stage in task.inputs())
        # In a chain, so that an extraction that fails is not tried again for each of the other stores.
        return [*inputs, *list(takewhile(lambda task: task != self, self.group()))[-1:]]

    @property
    def has_recipe(self) -> bool:
        return self.weights.complete()

    @property
    def recipe(self) -> Recipe:
        general, output_hash = self.settings.general, self.weights.record.partial_hashes["weights"]
        return Recipe(self.stream, self.weights.folder, general.decoder, self.precision, output_hash)

    @property
    def precision(self) -> str:
        return precision_for(self.stream.backbone, self.settings.general.precision)

    @property
    def is_test_only(self) -> bool:
        return self.plan.is_test_only and self.stream in self.plan.streams

    @property
    def catalogue(self) -> Catalogue:
        """The items that it holds."""
        whole = self.reading.catalogue
        return whole.only("test") if self.is_test_only else whole

    def made_from(self) -> dict[str, Any]:
        parts = ("media", "test inputs") if self.is_test_only else ("media",)
        return {**self.partial_hashes(*parts), "recipe": self.recipe.name}

    @cached_property
    def identity(self) -> str:
        return digest(self.fields, self.weights.identity, self.settings.general.decoder, self.precision)

    def changes(self, folder: Path, earlier: Record) -> list[str]:
        if not self.has_recipe:
            return []
        return super().changes(folder, earlier) + recipe_changes(
            earlier.details["recipe"], self.recipe.describe()
        )

    def lacking(self) -> int:
        """How many videos it has to extract. A file that has not been hashed yet counts as new."""
        whole = self.reading.planned
        keys = (whole.only("test") if self.is_test_only else whole).keys.values()
        is_cached = self.has_recipe and not self.rerun_token
        return count_missing(self.recipe, keys, self.plan.work_dir) if is_cached else len(keys)

    def workload(self) -> Workload:
        workload, stream = super().workload(), self.stream
        if not self.reading.is_readable:
            return replace(workload, units=None, disk=None)
        size = sample_bytes(stream.backbone, stream.layer, stream.size, stream.parts)
        disk = size and size * stream.count * self.lacking()
        left = [task for task in self.group() if not task.complete()]
        if left[:1] != [self]:  # the first extracts for all
            return replace(workload, units=0, disk=disk)
        samples = {task.stream: task.stream.count * task.lacking() for task in left}
        networks = sorted({(own.backbone, own.size, own.clip_frames) for own in samples if samples[own]})
        return Workload(digest(self.conditions, networks), sum(samples.values()), disk)

    def suggest_gpu_preset(self) -> None:
        is_default = not self.preset and not self.plan.is_demo and self.executor == "local"
        if is_default and usable_gpus(self.settings.general.device):
            log.warning("There is a GPU, and the cpu preset is sized for a laptop. Consider --preset gpu.")

    def make(self, folder: Path) -> Outcome:
        self.suggest_gpu_preset()
        if self.precision != self.settings.general.precision and self.stream.layer != "pixels":
            log.info("%s has no int8 form, so it is extracted in float32.", self.stream.backbone)
        recipes = [self.recipe, *(task.recipe for task in self.group() if not task.complete())]
        return self.marked(extract_store(recipes, self.catalogue, self.executor_config, self.attempt, folder))


def store_for(task: Task, stream: Stream, extracted_together: Sequence[Stream]) -> FeatureStore:
    if stream.backbone in task.settings.features:
        return task.upstream(ImportedFeatures, fields=astuple(stream))
    extracted = tuple(
        astuple(other) for other in extracted_together if other.backbone not in task.settings.features
    )
    return task.upstream(ExtractedFeatures, fields=astuple(stream), extracted_together=extracted)


class DecodeVideos(CorpusStage):
    """Check that every video decodes, and keep its frames."""

    subdirectory = "decoding"

    def stores(self) -> list[ExtractedFeatures]:
        stores = (store_for(self, stream, self.plan.streams) for stream in self.plan.streams)
        return [store for store in stores if isinstance(store, ExtractedFeatures)]

    def inputs(self) -> list[Stage]:
        return [self.reading, *(store.weights for store in self.stores())]  # weights decide the frames' size

    def made_from(self) -> dict[str, Any]:
        views = [asdict(store.recipe.view) for store in self.stores()]
        return {**self.partial_hashes("media"), "views": views, "decoder": self.settings.general.decoder}

    def make(self, folder: Path) -> Outcome:
        from pipeline.features.checking import decode_videos

        views = list(dict.fromkeys(store.recipe.view for store in self.stores()))
        return decode_videos(self.reading.catalogue, views, self.executor_config, folder)

"""The stages that make feature stores, by extracting or importing."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from data.readers import id_aliases
from models.backbones.sizes import sample_bytes
from models.captioners.spec import Stream
from pipeline.captioning.files import model_recipe
from pipeline.corpus.catalogue import Catalogue
from pipeline.corpus.user_files import UserFiles, bytes_of
from pipeline.executors.gpus import usable_gpus
from pipeline.features import recipes
from pipeline.features.array_files import files_by_name, root_of
from pipeline.features.array_names import contested_names, possible_names
from pipeline.features.extraction import count_missing, extract_store
from pipeline.planning.config import RunConfig
from pipeline.planning.costs import Workload
from pipeline.planning.stage import Part, Stage
from pipeline.runtime.errors import PipelineError
from pipeline.storage.files import digest
from pipeline.storage.outputs import Outcome
from tasks.corpus import ReadsCorpus
from tasks.parameters import ValueParameter
from tasks.stage import ReadsUserFiles
from tasks.weights import WeightsStage

log = logging.getLogger("reelcap")


@dataclass(frozen=True)
class StoreSpec:
    """What a feature store holds."""

    stream: Stream
    is_test_only: bool = False
    uses_model: bool = False  # Whether the backbone is the one in the folder of --model.


class StoreStage(ReadsCorpus):
    subdirectory = "features"
    priority = 5  # Stores are made before any training, so that each captioner's log reads in one piece.

    spec: Any = ValueParameter()

    @property
    def stream(self) -> Stream:
        return self.spec.stream

    @property
    def command(self) -> str:  # type: ignore[override]
        return "DetectRegions" if self.stream.layer == "regions" else "ExtractFeatures"

    def label(self) -> str:
        return f"{recipes.folder_name(self.stream.backbone)}-{self.stream.layer}-x{self.stream.count}"

    def marked(self, outcome: Outcome) -> Outcome:
        """Record whether the store has only part of the data set, which `reelcap export` avoids."""
        is_subset = bool(self.config.flags.subset.given()) or self.spec.is_test_only
        return replace(outcome, details={**outcome.details, "subset": is_subset})


class ImportStage(ReadsUserFiles, StoreStage):
    def settings(self) -> dict[str, object]:
        return {"backbone": self.stream.backbone, "parts": self.stream.parts}

    def inputs(self) -> list[Part]:
        return self.corpus_parts("ids")

    def contents(self) -> dict[str, object]:
        # In a folder, the files' names say whose features they are. The name of an HDF5 file does not matter.
        groups = zip(self.paths, self.digests, strict=True)
        digests = [by_name if root_of(path).is_dir() else [*by_name.values()] for path, by_name in groups]
        patterns = [str(path.relative_to(root_of(path))) for path in self.paths if root_of(path) != path]
        names = possible_names(self.corpus, self.aliases)
        return {
            "the feature files": digest(digests),
            "the arrays' names": digest(names, contested_names(self.corpus, names), patterns),
        }

    def workload(self) -> Workload:
        return Workload(units=bytes_of(self.files), disk=bytes_of(self.files))

    def make(self, folder: Path) -> Outcome:
        from pipeline.features.imported import import_store

        shard_size = self.config.settings.general.shard_size
        return self.marked(
            import_store(self.stream, self.paths, self.corpus, self.aliases, shard_size, folder)
        )

    @cached_property
    def identity(self) -> str:
        return digest(self.title, self.settings(), self.config.settings.features[self.stream.backbone])

    @cached_property
    def paths(self) -> tuple[Path, ...]:
        """The path of the features and, for regions, that of their boxes."""
        name, features = self.stream.backbone, self.config.settings.features
        paths = []
        for key in [name, f"{name}.boxes"] if self.stream.layer == "regions" else [name]:
            if key not in features:
                raise PipelineError(f"The regions '{name}' need their boxes. Set features.{key}=PATH.")
            paths.append(Path(features[key]).expanduser())
            if not root_of(paths[-1]).exists():
                raise PipelineError(f"{paths[-1]} does not exist. Check the setting features.{key}.")
        return tuple(paths)

    @cached_property
    def files(self) -> list[UserFiles]:
        groups = []
        for path in map(Path.absolute, self.paths):
            is_folder = root_of(path).is_dir()
            root, files = (
                (root_of(path), files_by_name(path).values()) if is_folder else (path.parent, [path])
            )
            groups.append(
                UserFiles(root, (str(file.relative_to(root)) for file in files), self.config.work_dir)
            )
        return groups

    @cached_property
    def aliases(self) -> dict[str, str]:
        config = self.config
        return {} if config.is_demo else id_aliases(Path(config.flags.dataset), config.data_format[0])


class ExtractionStage(StoreStage):
    """The first stage of a group extracts for the whole group, so that each video is decoded once."""

    version = recipes.VERSION

    group_specs: Any = ValueParameter(significant=False)

    def settings(self) -> dict[str, object]:
        source = self.recipe if self.spec.uses_model else self.config.settings.general
        precision = recipes.precision_for(self.stream.backbone, source.precision)
        stream = {name: value for name, value in asdict(self.stream).items() if value or name != "merging"}
        return {**stream, "decoder": source.decoder, "precision": precision}

    def inputs(self) -> list[Part]:
        items = (
            self.corpus_parts("media", "test inputs")
            if self.spec.is_test_only
            else self.corpus_parts("media")
        )
        return items if self.spec.uses_model else [*items, self.weights.values]

    @cached_property
    def fingerprint(self) -> dict[str, Any]:
        """A model's backbone counts as fetched weights do, so an adapter reuses the base model's store."""
        fingerprint = super().fingerprint
        model_weights = [self.recipe.weights_hash] if self.spec.uses_model else []
        return {**fingerprint, "inputs": fingerprint["inputs"] + model_weights}

    def workload(self) -> Workload:
        if not self.corpus_stage.is_readable:
            return Workload(units=None, disk=None)
        stream, source = self.stream, self.config.weights_source(self.stream.backbone)
        size = sample_bytes(stream.backbone, stream.layer, stream.size, stream.parts, source)
        disk = size and size * stream.count * self.count_missing()
        to_do = [stage for stage in self.group() if not stage.is_done()]
        if to_do[:1] != [self]:
            return Workload(units=0, disk=disk)
        samples = {stage.stream: stage.stream.count * stage.count_missing() for stage in to_do}
        networks = {
            (stream.backbone, stream.size, stream.clip_frames) for stream in samples if samples[stream]
        }
        return Workload(sum(samples.values()), disk, variant=digest(sorted(networks)))

    def make(self, folder: Path) -> Outcome:
        config, general = self.config, self.config.settings.general
        has_cpu_preset = not (config.flags.preset or config.is_demo) and config.flags.executor == "local"
        if has_cpu_preset and usable_gpus(general.device):
            log.warning("There is a GPU, and the cpu preset is sized for a laptop. Consider --preset gpu.")
        if (
            self.recipe.precision != general.precision
            and not self.spec.uses_model
            and self.stream.layer != "pixels"
        ):
            log.info("%s has no int8 form, so it is extracted in float32.", self.stream.backbone)
        to_extract = [self.recipe, *(stage.recipe for stage in self.group() if not stage.is_done())]
        catalogue = self.items_of(self.corpus_stage.catalogue)
        return self.marked(extract_store(to_extract, catalogue, config.executor_config, self.attempt, folder))

    def requires(self) -> list[Stage]:
        """Require the whole group's inputs, and the stage before this one in the group.

        With that chain, an extraction that fails is not tried again for each of the other stores.
        """
        group = self.group()
        inputs = dict.fromkeys(upstream for stage in group for upstream in stage.upstream)
        return [*inputs, *group[: group.index(self)][-1:]]

    @property
    def resources(self) -> dict[str, int]:  # type: ignore[override]
        """Allow one extraction at a time, so that other Luigi workers do something else meanwhile."""
        return {f"extraction-{self.config.invocation}": 1}

    @cached_property
    def identity(self) -> str:
        """The data set is left out, since all the folds of a run share their stores."""
        return digest(self.settings(), self.spec.uses_model or self.weights.identity)

    def group(self) -> list["ExtractionStage"]:
        return extraction_stages(self.config, self.group_specs)

    @property
    def weights(self) -> WeightsStage:
        return WeightsStage(config=self.config, backbone=self.stream.backbone)

    @property
    def recipe(self) -> recipes.Recipe:
        general = self.config.settings.general
        if self.spec.uses_model:
            return model_recipe(self.config.model, self.stream, general.precision)
        precision = recipes.precision_for(self.stream.backbone, general.precision)
        weights_hash = self.weights.record.partial_hashes["weights"]
        return recipes.Recipe(self.stream, self.weights.folder, general.decoder, precision, weights_hash)

    def items_of(self, catalogue: Catalogue) -> Catalogue:
        return catalogue.only("test") if self.spec.is_test_only else catalogue

    def count_missing(self) -> int:
        """Count the items that are not in the cache. A file that is not hashed yet counts as missing."""
        keys = self.items_of(self.corpus_stage.expected_catalogue).keys.values()
        has_cache = (self.spec.uses_model or self.weights.is_done()) and not self.is_rerun
        return count_missing(self.recipe, keys, self.config.work_dir) if has_cache else len(keys)


def extraction_stages(config: RunConfig, specs: Sequence[StoreSpec]) -> list[ExtractionStage]:
    """Return the stages of stores that share one pass over the videos."""
    group = tuple(dict.fromkeys(specs))
    return [ExtractionStage(config=config, spec=spec, group_specs=group) for spec in group]


def store_stages(config: RunConfig, streams: Sequence[Stream]) -> dict[Stream, StoreStage]:
    """Return the stage that makes each stream's store. Those that are not imported are extracted together."""
    extracted = [
        StoreSpec(stream, is_test_only=config.is_test_only and stream in config.streams)
        for stream in streams
        if stream.backbone not in config.settings.features
    ]
    stages = {stage.stream: stage for stage in extraction_stages(config, extracted)}
    return {
        stream: stages.get(stream) or ImportStage(config=config, spec=StoreSpec(stream)) for stream in streams
    }

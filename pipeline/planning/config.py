"""The run configuration: a command's flags, and the data set, settings and captioners that they select."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self, cast

from data.corpus import SPLITS, Corpus
from data.media import sound_files
from data.readers import read_corpus, read_footage
from data.readers.entries import Format
from data.readers.registry import BESIDE_MEDIA
from data.readers.sidecars import captioned_by_user
from models.backbones.registry import RANDOM_WEIGHTS, find_backbone
from models.captioners.registry import CAPTIONERS, spec_class
from models.captioners.server_spec import SERVER, ServerSpec
from models.captioners.spec import EMBEDDING_BACKBONE, SOUNDS, Member, Spec, Stream, listed
from models.errors import stage_command, suggest
from pipeline.captioning.server import last_model
from pipeline.corpus.user_files import UserFiles, media_of
from pipeline.evaluation.sweeps import SweepPoint, merged_assignments, sweep_points
from pipeline.executors.config import ExecutorConfig
from pipeline.grounding.text_encoder import has_text_tower
from pipeline.planning.flags import Flags, Purpose
from pipeline.runtime.errors import PipelineError
from pipeline.settings.effective import CONFIG, TYPED, EffectiveSettings
from pipeline.settings.index import INDEXING
from pipeline.settings.plugins import find_format, short_name, short_names, with_short_names
from pipeline.settings.presets import FINETUNE, INT8, PRESET_CAPTIONERS, PRESETS, TRIAL, DataKind
from pipeline.settings.resolve import Overrides, Settings, check_together, layer_from_sections, resolve
from pipeline.settings.values import parse_assignments
from pipeline.trained.folder import ModelCard, read_model, settings_layer
from pipeline.trained.pretrained import pretrained_card

log = logging.getLogger("reelcap")


@dataclass(frozen=True)
class RunConfig:
    """One run of one command. What it reads from disk is cached, and no other command shares it."""

    command: str  # The name that the user typed, such as RunAll.
    flags: Flags
    purpose: Purpose = field(default=Purpose(), repr=False)
    config_file: Mapping[str, Mapping[str, str]] = field(default_factory=dict, repr=False, compare=False)
    invocation: str = field(default="", repr=False)  # It is new each time that a command is given.
    log_name: str = field(default="", repr=False)  # A later command with this name supersedes an earlier one.
    model_folder: str = ""  # The --model of a command that captions files.
    clip_captioner: str = ""  # The --captioner of such a command, if it is one that reads clips itself.

    def with_flags(self, **changes: Any) -> Self:
        """Return the configuration of another run of this command, such as one fold or one seed."""
        return replace(self, flags=replace(self.flags, **changes))

    def sweep(self, name: str = "", values: str = "", seeds: str = "") -> dict[SweepPoint, Self]:
        """Return the configuration of each run that --sweep's `values`, --seeds and --folds ask for."""
        flags = self.flags
        points = sweep_points(name, values, seeds, [flags.fold] if flags.fold else range(1, flags.folds + 1))
        if points == [SweepPoint(name, "", name)]:
            return {points[0]: self}  # A copy would read the data set again.
        return {
            point: self.with_flags(set=merged_assignments(point, flags.set), fold=point.fold)
            for point in points
        }

    @property
    def work_dir(self) -> Path:
        return Path(self.flags.work_dir)

    @property
    def executor_config(self) -> ExecutorConfig:
        return ExecutorConfig(
            self.flags.executor, self.settings.general, self.settings.cluster, self.work_dir
        )

    # The data set.

    @property
    def is_demo(self) -> bool:
        return not self.flags.dataset

    @property
    def is_on_shots(self) -> bool:
        """Whether the stages read the shots of the data set, in place of its files."""
        purpose = self.purpose
        return purpose.reads_footage or (self.settings.index.shots and not purpose.reads_captions)

    @cached_property
    def data_format(self) -> tuple[Format | None, str]:
        """The format that --format names, and the digest of its source code if it is a plug-in."""
        return find_format(self.flags.format)

    @cached_property
    def whole_corpus(self) -> Corpus:
        """The user's data set as it was read. The demo has none, since a stage generates it."""
        dataset, data_format = Path(self.flags.dataset), self.data_format[0]
        media_dir = Path(self.flags.media_dir) if self.flags.media_dir else None
        if self.purpose.reads_footage:
            return read_footage(dataset, media_dir, data_format, self.work_dir)
        corpus = read_corpus(dataset, media_dir, data_format, sidecars=self.purpose.reads_captions)
        if corpus.format in (sidecar_format.name for sidecar_format in BESIDE_MEDIA):
            return captioned_by_user(corpus)  # The files that have no sidecar may be hours of footage.
        return corpus

    @cached_property
    def corpus(self) -> Corpus:
        """The data set as the stages see it, after --limit and --fold."""
        corpus, flags = self.whole_corpus, self.flags
        if self.uses_all_items:
            split = "train" if self.needed_splits or flags.folds else "test"
            corpus = replace(corpus, items=tuple(replace(item, split=split) for item in corpus.items))
        if self.purpose.reads_speech:
            sounds = set(sound_files(corpus.left_out))
            corpus = replace(
                corpus, left_out={n: cause for n, cause in corpus.left_out.items() if n not in sounds}
            )
        existing_files = media_of(corpus, self.work_dir).stats if flags.limit else ()
        return flags.subset.of(corpus, existing_files, needs_splits=self.purpose.reads_captions)

    @property
    def sound_files(self) -> list[str]:
        """The data set's files that have no picture, after --limit."""
        return [] if self.is_demo else sound_files(self.whole_corpus.left_out)[: self.flags.limit or None]

    @cached_property
    def media(self) -> UserFiles:
        return media_of(self.corpus if self.flags.subset.given() else self.whole_corpus, self.work_dir)

    @cached_property
    def data_kind(self) -> DataKind:
        return DataKind() if self.is_demo else DataKind.of(self.whole_corpus)

    @property
    def uses_all_items(self) -> bool:
        """Whether no item is held out, which is how `finetune` treats a tiny data set."""
        return self.preset == FINETUNE and self.data_kind.is_tiny and "val" not in self.needed_splits

    @property
    def needed_splits(self) -> list[str]:
        """The splits that the captioners' training cannot do without."""
        needed = {split for spec in self.requested.values() for split in spec.needed_splits()}
        return [split for split in SPLITS if split in needed]

    @property
    def is_test_only(self) -> bool:
        """Whether nothing is trained, so that only the test split needs features."""
        return self.names_captioners and not self.needed_splits

    @cached_property
    def is_scored(self) -> bool:
        """Whether RunAll ends in scores. `finetune` publishes its model even if there is no test split."""
        if self.is_demo or self.preset != FINETUNE or self.flags.folds or not self.needed_splits:
            return True
        return any(item.captions for item in self.corpus.split("test"))

    # The settings.

    @property
    def preset(self) -> str:
        return self.flags.preset or ("demo" if self.is_demo else "cpu")

    @property
    def preset_layer(self) -> Overrides:
        if self.preset not in PRESETS:
            raise PipelineError(f"There is no preset '{self.preset}'. {suggest(self.preset, PRESETS)}")
        return PRESETS[self.preset](self.data_kind)

    @cached_property
    def start_model(self) -> ModelCard | None:
        """The model that training starts from."""
        return read_model(Path(self.flags.init_from)) if self.flags.init_from else None

    def layers(self, command_values: Overrides) -> dict[str, Overrides]:
        """Return the layers of settings that override the preset, by their origin. Later ones win."""
        # Plug-ins are loaded first, since luigi.cfg and the model to start from may refer to them.
        self.named_captioners  # noqa: B018
        typed, command_values = map(with_short_names, (parse_assignments(self.flags.set), command_values))
        from_file = with_short_names(layer_from_sections(self.config_file))
        uses_int8 = self.purpose.prefers_int8 and "precision" not in self.preset_layer
        return {
            self.command: INT8 if uses_int8 else {},
            "--init-from": settings_layer(self.start_model) if self.start_model else {},
            "--limit": TRIAL if self.flags.limit else {},
            "The index": INDEXING if self.purpose.reads_footage else {},
            CONFIG: from_file,
            TYPED: typed,
            "The command": command_values,
        }

    def settings_with(self, command_values: Overrides) -> Settings:
        return resolve(self.layers(command_values), self.preset_layer)

    @cached_property
    def settings(self) -> Settings:
        settings = self.settings_with({})
        server = settings.captioners[SERVER]
        if isinstance(server, ServerSpec) and server.url and not server.model:
            return self.settings_with({f"{SERVER}.model": last_model(server)})
        return settings

    @property
    def server(self) -> ServerSpec | None:
        """The settings of the server that this run asks, as the user gave them."""
        if SERVER not in (self.clip_captioner, *self.named_captioners):
            return None
        spec = cast(ServerSpec, self.settings_with({}).captioners[SERVER])
        check_together(SERVER, spec)
        return spec

    @cached_property
    def effective_settings(self) -> EffectiveSettings:
        """The settings that are in force, each with its origin."""
        layers = {f"preset {self.preset}": self.preset_layer, **self.layers({})}
        return EffectiveSettings(self.settings, layers, self.requested, self.flags.executor, self.is_demo)

    def weights_source(self, backbone: str) -> str:
        """Return the source that the user set for a backbone's weights. A path is made absolute."""
        source = self.settings.weights.get(backbone, "")
        path = Path(source).expanduser()
        return str(path.absolute()) if source and source != RANDOM_WEIGHTS and path.exists() else source

    # The captioners, and the streams of features that they read.

    @cached_property
    def named_captioners(self) -> list[str]:
        """The short names of the captioners in --captioners."""
        typed = (name if ":" in name else name.lower() for name in listed(self.flags.captioners))
        names = short_names("captioner", ",".join(typed))
        for name in names:
            spec_class(name)  # This refuses an unknown name.
        return names

    @property
    def names_captioners(self) -> bool:
        """Whether --captioners, --init-from or the preset says which captioners to run."""
        return bool(self.named_captioners or self.start_model or self.preset in PRESET_CAPTIONERS)

    @cached_property
    def requested(self) -> dict[str, Spec]:
        """The captioners that were named, or else the default ones that suit this kind of data."""
        specs, names = self.settings.captioners, self.named_captioners
        if self.start_model:
            names = names or [self.start_model.captioner]
            if self.start_model.captioner not in names:
                raise PipelineError(
                    f"--init-from names a model of {self.start_model.captioner}, which this command does not "
                    "train. Add it to the captioners, or start from another model."
                )
        if not names and self.preset in PRESET_CAPTIONERS:
            names = [PRESET_CAPTIONERS[self.preset]]
        if not names:
            defaults = {name: spec for name, spec in CAPTIONERS.items() if spec.is_default}
            names = [name for name in defaults if defaults[name].for_images or not self.data_kind.is_images]
        for name in names:
            self.settings.check_captioner(name)
        return {name: specs[name] for name in names}

    @cached_property
    def captioners(self) -> dict[str, Spec]:
        """The captioners to run. Without media, the default ones need all their features imported."""
        if self.names_captioners or self.is_demo or self.media.stats or not self.settings.features:
            return self.requested
        missing = {name: self.extracted_backbones(spec) for name, spec in self.requested.items()}
        needs = "; ".join(f"{name} needs {', '.join(missing[name])}" for name in missing if missing[name])
        if all(missing.values()):
            raise PipelineError(
                f"There are no media, and no captioner has all its features imported: {needs}. Import them "
                "with --set features.<backbone>=PATH, or do without the 3D ones with motion_backbone=none."
            )
        if needs:
            log.warning("There are no media, so some captioners are left out: %s.", needs)
        return {name: spec for name, spec in self.requested.items() if not missing[name]}

    @cached_property
    def scores_grounding(self) -> bool:
        """Whether Score measures grounding. That needs media, and SigLIP with its text tower."""
        if not self.settings.general.grounding:
            return False
        if EMBEDDING_BACKBONE in self.settings.features or not (self.is_demo or self.media.stats):
            log.warning("Grounding is not scored, since it needs the media and not imported features.")
            return False
        if not has_text_tower(self.weights_source(EMBEDDING_BACKBONE)):
            log.warning("Grounding is not scored, since weights.%s has no text tower.", EMBEDDING_BACKBONE)
            return False
        return True

    @cached_property
    def captioners_and_members(self) -> dict[str, Spec]:
        """The captioners to run, and the members of any ensemble among them."""
        members = (member for spec in self.captioners.values() for member in spec.members().items())
        return {name: member.spec for name, member in members} | self.captioners

    @cached_property
    def model(self) -> ModelCard:
        return read_model(Path(self.model_folder))

    @cached_property
    def file_captioner(self) -> Member:
        """The captioner of a command that captions files. By default it is the pretrained one."""
        if self.clip_captioner:
            return Member(self.clip_captioner, self.settings.captioners[self.clip_captioner])
        card = self.model if self.model_folder else pretrained_card(self.settings, Path())
        return Member(card.captioner, card.spec)

    def extracted_backbones(self, spec: Spec) -> list[str]:
        """Return the backbones that have to be run for a captioner, since their features are not imported."""
        backbones = (stream.backbone for stream in spec.inputs().values())
        return [name for name in backbones if name not in self.settings.features]

    @property
    def streams(self) -> tuple[Stream, ...]:
        streams = (stream for spec in self.captioners.values() for stream in spec.inputs().values())
        return tuple(dict.fromkeys(streams))

    def stream_of(self, backbone: str, layer: str, count: int) -> Stream:
        """Return the stream of a backbone that is run by name, sampled as a captioner would sample it."""
        backbone = short_name("backbone", backbone)
        kind = "image" if backbone in self.settings.features else find_backbone(backbone).kind
        if kind == "detector":
            raise PipelineError(
                f"{backbone} is a detector. Run {stage_command(f'DetectRegions --detector {backbone}')}."
            )
        settings = self.settings_with({"backbone": backbone, "motion_backbone": backbone})
        stream = settings.clip.clip_stream(layer) if kind == "clip" else settings.frame.frame_stream(layer)
        if kind == "sound":
            stream = Stream(backbone, layer or "pooled", SOUNDS)
        stream = replace(stream, count=count or stream.count)
        settings.check_stream(stream, "--layer")
        return stream

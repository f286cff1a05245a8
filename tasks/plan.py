"""What one command means: its data set, its settings and the captioners that it is about."""

import logging
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from data.corpus import SPLITS, Corpus
from data.readers import read_corpus, read_footage
from data.readers.entries import Format
from data.readers.registry import BESIDE_MEDIA
from models.backbones.registry import RANDOM_WEIGHTS, find_backbone
from models.captioners.registry import CAPTIONERS, spec_class
from models.captioners.spec import SOUNDS, Spec, Stream, listed
from models.errors import stage_command, suggest
from pipeline.corpus.subsets import Subset
from pipeline.corpus.user_files import UserFiles, media_of
from pipeline.runtime.errors import PipelineError
from pipeline.settings.effective import CONFIG, TYPED, EffectiveSettings
from pipeline.settings.index import INDEXING
from pipeline.settings.plugins import find_format, short_name, short_names, with_short_names
from pipeline.settings.presets import (
    FEW_ITEMS,
    FINETUNE,
    INT8,
    PRESET_CAPTIONERS,
    PRESETS,
    TRIAL,
    DataKind,
    finetune_rule,
)
from pipeline.settings.resolve import Overrides, Settings, check_together, layer_from_sections, resolve
from pipeline.settings.values import parse_assignments
from pipeline.trained.folder import ModelCard, read_model, settings_layer
from tasks.config_file import config_sections

INDEX_COMMANDS = ("DetectShots", "IndexVideos")
IN_INT8 = ("CaptionFiles", "IndexVideos")  # unless the preset has a precision
WITHOUT_CAPTIONS = (
    *("CaptionFiles", "DecodeVideos", "DetectRegions", "ExtractFeatures", "FetchWeights"),
    *INDEX_COMMANDS,
)

log = logging.getLogger("reelcap")


@dataclass(frozen=True)
class Plan:
    """The flags, and what follows from them. It lives for one command, so nothing in it can go stale."""

    dataset: str
    media_dir: str
    format: str
    work_dir: Path
    preset: str
    captioners: str
    assignments: str
    init_from: str
    invocation: str
    subset: Subset
    command: str = ""  # the stage that was typed

    @property
    def reads_captions(self) -> bool:
        return self.command not in WITHOUT_CAPTIONS

    @property
    def is_index(self) -> bool:
        return self.command in INDEX_COMMANDS

    @property
    def is_on_shots(self) -> bool:
        """Whether the stages read what DetectShots makes of the data set."""
        return self.is_index or (self.settings.index.shots and not self.reads_captions)

    @property
    def is_demo(self) -> bool:
        return not self.dataset

    @property
    def preset_name(self) -> str:
        return self.preset or ("demo" if self.is_demo else "cpu")

    @cached_property
    def data_format(self) -> tuple[Format | None, str]:
        return find_format(self.format)

    @cached_property
    def given_corpus(self) -> Corpus:
        """The user's data set. The demo's is made by a stage."""
        media_dir = Path(self.media_dir) if self.media_dir else None
        if self.is_index:
            return read_footage(Path(self.dataset), media_dir, self.data_format[0], self.work_dir)
        corpus = read_corpus(Path(self.dataset), media_dir, self.data_format[0], sidecars=self.reads_captions)
        if corpus.format in (own.name for own in BESIDE_MEDIA):  # the rest may be hours of footage
            return replace(corpus, items=tuple(item for item in corpus.items if item.captions))
        return corpus

    @cached_property
    def corpus(self) -> Corpus:
        """The data set as the stages see it. `finetune` holds nothing out of a tiny one."""
        corpus = self.given_corpus
        if self.uses_all_items:
            split = "train" if self.needed_splits or self.subset.folds else "test"
            corpus = replace(corpus, items=tuple(replace(item, split=split) for item in corpus.items))
        return self.subset.of(corpus, media_of(corpus, self.work_dir).stats if self.subset.limit else ())

    @property
    def uses_all_items(self) -> bool:
        return self.preset_name == FINETUNE and self.data_kind.is_tiny and "val" not in self.needed_splits

    @property
    def needed_splits(self) -> list[str]:
        """The splits that the captioners' training cannot do without."""
        return [
            split for split in SPLITS if any(split in spec.needed_splits() for spec in self.wanted.values())
        ]

    @property
    def is_test_only(self) -> bool:
        """Whether nothing is trained, so that only the test split needs features."""
        return self.is_named and not self.needed_splits

    @cached_property
    def is_scored(self) -> bool:
        """Whether RunAll ends in scores. `finetune` publishes its model also if there is no test split."""
        if self.is_demo or self.preset_name != FINETUNE or self.subset.folds or not self.needed_splits:
            return True
        return any(item.captions for item in self.corpus.split("test"))

    def explain_preset(self) -> None:
        if self.preset_name != FINETUNE or PRESET_CAPTIONERS[FINETUNE] not in self.wanted:
            return
        if not (self.data_kind.clips and self.needed_splits):
            return
        log.info("%s", finetune_rule(self.data_kind))
        if self.uses_all_items and not self.subset.folds:
            log.info(
                "Only %d items would be held out, and fewer than %d are too few to score. So all %d are "
                "trained on, by a fixed schedule. To have scores anyway, add --folds 5.",
                *(self.data_kind.held_out, FEW_ITEMS, self.data_kind.clips + self.data_kind.held_out),
            )

    @cached_property
    def media(self) -> UserFiles:
        return media_of(self.corpus if self.subset.given() else self.given_corpus, self.work_dir)

    @cached_property
    def data_kind(self) -> DataKind:
        return DataKind() if self.is_demo else DataKind.of(self.given_corpus)

    @cached_property
    def named(self) -> list[str]:
        """The short names of the captioners that the command names."""
        typed = (own if ":" in own else own.lower() for own in listed(self.captioners))
        names = short_names("captioner", ",".join(typed))
        for name in names:
            spec_class(name)  # which refuses an unknown one
        return names

    @cached_property
    def start(self) -> ModelCard | None:
        """The model that training starts from."""
        return read_model(Path(self.init_from)) if self.init_from else None

    @property
    def preset_layer(self) -> Overrides:
        if self.preset_name not in PRESETS:
            raise PipelineError(f"There is no preset '{self.preset}'. {suggest(self.preset, PRESETS)}")
        return PRESETS[self.preset_name](self.data_kind)

    def layers(self, flags: Overrides) -> dict[str, Overrides]:
        """What goes over the preset, by origin. Later ones win."""
        # The plug-ins are loaded first, since luigi.cfg and the model to start from may refer to them.
        self.named  # noqa: B018
        typed, flags = with_short_names(parse_assignments(self.assignments)), with_short_names(flags)
        config = with_short_names(layer_from_sections(config_sections()))
        takes_int8 = self.command in IN_INT8 and "precision" not in self.preset_layer
        return {
            self.command: INT8 if takes_int8 else {},
            "--init-from": settings_layer(self.start) if self.start else {},
            "--limit": TRIAL if self.subset.limit else {},
            "The index": INDEXING if self.is_index else {},
            CONFIG: config,
            TYPED: typed,
            "The command": flags,
        }

    def settings_with(self, flags: Overrides) -> Settings:
        return resolve(self.layers(flags), self.preset_layer)

    def effective(self, executor: str) -> EffectiveSettings:
        layers = {f"preset {self.preset_name}": self.preset_layer, **self.layers({})}
        return EffectiveSettings(self.settings, layers, self.wanted, executor, self.is_demo)

    @cached_property
    def settings(self) -> Settings:
        return self.settings_with({})

    @cached_property
    def wanted(self) -> dict[str, Spec]:
        """The captioners that were named, or else all that are for this kind of data."""
        specs, names = self.settings.captioners, self.named
        if self.start:
            names = names or [self.start.captioner]
            if self.start.captioner not in names:
                raise PipelineError(
                    f"--init-from names a model of {self.start.captioner}, which this command does not "
                    "train. Add it to the captioners, or start from another model."
                )
        if not names and self.preset_name in PRESET_CAPTIONERS:
            names = [PRESET_CAPTIONERS[self.preset_name]]
        is_images = self.data_kind.is_images
        names = names or [
            n for n, own in CAPTIONERS.items() if own.is_default and (own.for_images or not is_images)
        ]
        wanted = {name: specs[name] for name in names}
        for name, spec in wanted.items():
            for captioner, own in [(name, spec), *spec.members().values()]:
                check_together(captioner, own)
            for stream in spec.inputs().values():
                self.settings.check_stream(stream, name)
            for backbone in spec.pretrained_backbones().keys() & self.settings.features.keys():
                raise PipelineError(f"{name} cannot read imported features. Leave out features.{backbone}.")
        return wanted

    @property
    def is_named(self) -> bool:
        """Whether the command says which captioners it is about."""
        return bool(self.named or self.start or self.preset_name in PRESET_CAPTIONERS)

    @cached_property
    def chosen(self) -> dict[str, Spec]:
        """The wanted captioners that there are media or features for, or all that were named."""
        if self.is_named or self.is_demo or self.media.stats or not self.settings.features:
            return self.wanted
        return self._with_imported_features(self.wanted)

    @cached_property
    def trained(self) -> dict[str, Spec]:
        """The chosen captioners, and the members of any ensemble among them."""
        members = (member for spec in self.chosen.values() for member in spec.members().items())
        return {name: member.spec for name, member in members} | self.chosen

    def _with_imported_features(self, specs: dict[str, Spec]) -> dict[str, Spec]:
        lacks = {name: self.extracted(spec) for name, spec in specs.items()}
        needs = "; ".join(f"{name} needs {', '.join(lacking)}" for name, lacking in lacks.items() if lacking)
        if all(lacks.values()):
            raise PipelineError(
                f"There are no media, and no captioner has all its features imported: {needs}. Import them "
                "with --set features.<backbone>=PATH, or do without the 3D ones with motion_backbone=none."
            )
        if needs:
            log.warning("There are no media, so some captioners are left out: %s.", needs)
        return {name: spec for name, spec in specs.items() if not lacks[name]}

    def extracted(self, spec: Spec) -> list[str]:
        """The backbones that have to be run for a captioner, since nothing stands in for them."""
        names = (stream.backbone for stream in spec.inputs().values())
        return [name for name in names if name not in self.settings.features]

    @property
    def streams(self) -> tuple[Stream, ...]:
        return tuple(
            dict.fromkeys(stream for spec in self.chosen.values() for stream in spec.inputs().values())
        )

    def stream_of(self, backbone: str, layer: str, count: int) -> Stream:
        """The stream of a backbone that is run by name, sampled as a captioner would sample it."""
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

    def weights_source(self, backbone: str) -> str:
        source = self.settings.weights.get(backbone, "")
        local = Path(source).expanduser()
        return str(local.absolute()) if source and source != RANDOM_WEIGHTS and local.exists() else source

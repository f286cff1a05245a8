"""A run's settings: the preset, then luigi.cfg, then the command line."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import Field, asdict, dataclass, fields, replace
from difflib import get_close_matches
from typing import Any

from models import plugins
from models.backbones.registry import IMAGENET, find_backbone
from models.backbones.sizes import check_context
from models.captioners.registry import (
    CAPTIONERS,
    EnsembleSpec,
    captioner_names,
    is_captioner,
    spec_class,
    spec_from,
)
from models.captioners.server_spec import SERVER
from models.captioners.spec import EMBEDDING_BACKBONE, ClipSettings, FrameSettings, Spec, Stream, listed
from models.errors import suggest
from pipeline.runtime.errors import PipelineError
from pipeline.settings.cluster import SECTIONS, Cluster, resolve_cluster
from pipeline.settings.general import General
from pipeline.settings.index import SEARCH_BACKBONE, SEARCH_STREAM, IndexSettings
from pipeline.settings.values import parse_value

# A layer maps names to values. `marn.epochs` is one captioner's; a bare `epochs` is every captioner's.
Overrides = Mapping[str, object]

MAX_VIDEO_BYTES = 16 * 10**9  # One stream's pixels are in memory all at once, and may take this much.
COMMON_SECTION = "reelcap"
PATH_SECTIONS = ("weights", "features")  # These sections give a path for each backbone.
INDEX_GROUP = "the index"  # The space leaves the name "index" free for a captioner.
SHARED_GROUPS = {"general": General, "frame": FrameSettings, "clip": ClipSettings, INDEX_GROUP: IndexSettings}
# No captioner may have these names.
RESERVED_NAMES = (COMMON_SECTION, *PATH_SECTIONS, *SECTIONS, *SHARED_GROUPS)

# What a preset says of these suits its own networks, and would spoil another's features.
TIED_TO = {
    "backbone": ("layer", "frame_size"),
    "motion_backbone": ("motion_layer", "clip_size", "clip_frames", "clip_stride"),
    "detector": ("detector_size",),
}


@dataclass(frozen=True)
class Settings:
    general: General
    captioners: dict[str, Spec]
    frame: FrameSettings  # These settings apply to a backbone that is run by name.
    clip: ClipSettings
    weights: dict[str, str]
    features: dict[str, str]
    cluster: Cluster
    index: IndexSettings

    def describe(self, captioners: Sequence[str]) -> dict[str, Any]:
        chosen = {name: self.captioners[name].as_dict() for name in captioners}
        paths = {"weights": self.weights, "features": self.features}
        return {COMMON_SECTION: asdict(self.general), **paths, **chosen}

    @property
    def search_stream(self) -> Stream:
        """The embeddings that a search compares a query with."""
        backbone = self.index.index_backbone
        if backbone == "auto":  # Weights that the user supplies are used, rather than a download.
            has_only_first = EMBEDDING_BACKBONE in self.weights and SEARCH_BACKBONE not in self.weights
            backbone = EMBEDDING_BACKBONE if has_only_first else SEARCH_BACKBONE
        return replace(
            SEARCH_STREAM, backbone=backbone, count=self.index.index_frames, rate=self.index.index_rate
        )

    def check_captioner(self, name: str) -> None:
        """Refuse a captioner whose settings conflict, or whose features cannot be made."""
        spec = self.captioners[name]
        for captioner, member_spec in [(name, spec), *spec.members().values()]:
            check_together(captioner, member_spec)
        for stream in spec.inputs().values():
            self.check_stream(stream, name)
        for backbone in spec.pretrained_backbones().keys() & self.features.keys():
            raise PipelineError(f"{name} cannot read imported features. Leave out features.{backbone}.")

    def check_stream(self, stream: Stream, owner: str) -> None:
        """Refuse an unknown backbone, a layer that it does not have, or more pixels than memory holds."""
        if stream.backbone in self.features:
            return
        if owner in self.captioners and stream.backbone in self.captioners[owner].pretrained_backbones():
            check_context(stream.backbone, self.weights.get(stream.backbone, ""), stream.count)
        backbone = find_backbone(stream.backbone)
        layers, preprocessing = backbone.layers, backbone.preprocessing or IMAGENET
        frames = stream.count * (
            (stream.clip_frames or preprocessing.clip_frames) if backbone.kind == "clip" else 1
        )
        if (
            size := frames * (stream.size or preprocessing.crop[0]) ** 2 * backbone.channels
        ) > MAX_VIDEO_BYTES:
            raise PipelineError(
                f"{owner} would decode {size // 10**9:,} GB of each video for {stream.backbone}, and the "
                f"most is {MAX_VIDEO_BYTES // 10**9} GB. Take fewer frames or clips, or smaller ones."
            )
        if stream.layer not in layers:
            raise PipelineError(
                f"{owner} reads the layer '{stream.layer}', and {stream.backbone} has only "
                f"{', '.join(layers)}. Choose another layer or backbone."
            )


def fields_of(group: str) -> dict[str, Field[Any]]:
    """Return the settings of a captioner, or of one of SHARED_GROUPS, by name."""
    group_fields = fields(SHARED_GROUPS[group]) if group in SHARED_GROUPS else spec_class(group).settings()
    return {field.name: field for field in group_fields}


def layer_from_sections(sections: Mapping[str, Mapping[str, str]]) -> Overrides:
    """Return the settings in a configuration file, whose other sections are Luigi's own."""
    ours = (COMMON_SECTION, *PATH_SECTIONS, *SECTIONS)
    # Luigi may have a [test].
    likely_names = [*ours, *(name for name, spec in CAPTIONERS.items() if spec.is_default)]
    layer: dict[str, str] = {}
    for section, values in sections.items():
        if section in (*ours, *captioner_names()):
            prefix = "" if section == COMMON_SECTION else f"{section}."
            layer |= {prefix + name: value for name, value in values.items()}
        elif section in plugins.installed("captioner"):
            continue  # This command does not use the plug-in.
        elif nearest := get_close_matches(section.lower(), likely_names, n=1, cutoff=0.75):
            raise PipelineError(f"luigi.cfg has a section [{section}]. Did you mean [{nearest[0]}]?")
    return layer


def is_about_captioners(key: str) -> bool:
    """Return whether a key is a captioner's or the run's, as against a backbone's files or a cluster's."""
    section, _, rest = key.partition(".")
    return not (rest and section in (*PATH_SECTIONS, *SECTIONS))


def groups_with(key: str, origin: str) -> tuple[list[str], str]:
    """Return the groups of settings that a key sets, and the field's name."""
    section, _, name = key.rpartition(".")
    if section and not is_captioner(section):
        advice = suggest(section, [*captioner_names(), *PATH_SECTIONS, *SECTIONS])
        raise PipelineError(f"{origin}: '{section}' in '{key}' is not a captioner. {advice}")
    name = name.lower().replace("-", "_")
    # A bare name is never the server's, since `frames` or `model` for the others would change what it costs.
    everyone = [group for group in (*SHARED_GROUPS, *captioner_names()) if group != SERVER]
    candidates = [section] if section else everyone
    if groups := [group for group in candidates if name in fields_of(group)]:
        return groups, name
    if name in fields_of("general"):
        raise PipelineError(f"{origin}: '{name}' is a setting of the whole run. Leave out '{section}.'.")
    valid = {known for group in candidates for known in fields_of(group)}
    raise PipelineError(f"{origin}: there is no setting '{key}'. {suggest(name, valid)}")


def _by_group(layers: Mapping[str, Overrides]) -> dict[str, dict[str, Any]]:
    values: dict[str, dict[str, Any]] = defaultdict(dict)
    for origin, layer in layers.items():
        for key in sorted(layer, key=lambda key: "." in key):
            section, _, backbone = key.partition(".")
            if section in PATH_SECTIONS and backbone:
                values[section][backbone] = str(layer[key])
                if section == "features" and not layer[key]:
                    raise PipelineError(f"{origin}: {key} is empty. Give it a folder or an HDF5 file.")
            if not is_about_captioners(key):
                continue
            groups, name = groups_with(key, origin)
            for group in groups:
                values[group][name] = parse_value(fields_of(group)[name], layer[key], f"{origin}: {key}")
    return values


def _about_clusters(layers: Mapping[str, Overrides]) -> Iterator[tuple[str, object, str]]:
    for origin, layer in layers.items():
        for key in sorted(layer, key=lambda key: key.count(".")):  # A setting for one kind of job wins.
            if key.startswith(tuple(f"{section}." for section in SECTIONS)):
                yield key.lower(), layer[key], origin


def check_together(name: str, spec: Spec, with_inputs: bool = True) -> None:
    if fault := spec.check() or (with_inputs and spec.check_inputs()):
        raise PipelineError(f"The settings of {name} do not fit together: {fault}.")


def resolve(layers: Mapping[str, Overrides], preset: Overrides | None = None) -> Settings:
    """Merge layers, which are named for the messages. Later ones win, and in each a captioner's own name."""
    user_values, values = _by_group(layers), _by_group({"The preset": preset or {}})
    ours = {field for group in (*SHARED_GROUPS, *CAPTIONERS) for field in fields_of(group).values()}
    for name in set(captioner_names()) - set(CAPTIONERS):  # A plug-in's own default beats a preset.
        values[name] = {key: value for key, value in values[name].items() if fields_of(name)[key] in ours}
    for name in (name for name, spec in CAPTIONERS.items() if not spec.is_word_level):
        # A preset's bare settings are for networks that are trained from scratch.
        values[name] = {
            key: value for key, value in values[name].items() if f"{name}.{key}" in (preset or {})
        }
    for group, chosen in user_values.items():
        for network in TIED_TO.keys() & chosen.keys() if group not in PATH_SECTIONS else ():
            if chosen[network] != values[group].get(network, fields_of(group)[network].default):
                values[group] = {name: v for name, v in values[group].items() if name not in TIED_TO[network]}
        values[group] |= chosen

    captioners = {name: spec_from(name, values[name]) for name in captioner_names()}
    for name, spec in captioners.items():
        for backbone, source in spec.pretrained_backbones().items():
            if source and values["weights"].setdefault(backbone, source) != source:
                raise PipelineError(
                    f"The model of {name} is given twice: as {source}, and by weights.{backbone} or "
                    f"--init-from as {values['weights'][backbone]}. Leave one of them out."
                )
        # The others are checked once they are chosen, or a bare `width` would have to suit them too.
        if spec.is_default and not spec.plugin:
            check_together(name, spec, with_inputs=False)
        if isinstance(spec, EnsembleSpec):
            check_together(name, spec, with_inputs=False)
            captioners[name] = replace(spec, specs={member: captioners[member] for member in listed(spec.of)})
    for backbone in values["weights"]:
        find_backbone(backbone)
    return Settings(
        General(**values["general"]),
        captioners,
        FrameSettings(**values["frame"]),
        ClipSettings(**values["clip"]),
        values["weights"],
        values["features"],
        resolve_cluster(_about_clusters({"The preset": preset or {}, **layers})),
        IndexSettings(**values[INDEX_GROUP]),
    )

"""The settings that are in force in a run: where each came from, and which have no effect."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

from models.captioners.spec import Spec, no_effect
from pipeline.settings.cluster import SECTIONS, cluster_targets, cluster_values
from pipeline.settings.resolve import (
    PATH_SECTIONS,
    SHARED_GROUPS,
    Overrides,
    Settings,
    groups_with,
    is_about_captioners,
)
from pipeline.settings.values import format_value

DEFAULT, CONFIG, TYPED = "default", "luigi.cfg", "--set"  # These are origins of settings.
EXECUTOR_SETTINGS = {"dask": ("dask.",), "slurm": ("dask.dashboard", "slurm.")}
FRAME_SAMPLING = "layer frame_rate frame_size"
CLIP_SAMPLING = "motion_layer clips_a_second clip_size clip_frames clip_stride clip_rate"


def targets(key: str) -> list[str]:
    """Return the full names that a key sets. For example, `epochs` sets marn.epochs and saat.epochs."""
    if not is_about_captioners(key):
        return cluster_targets(key.lower()) if key.partition(".")[0] in SECTIONS else [key]
    groups, name = groups_with(key, TYPED)
    return (
        [name]
        if "general" in groups
        else [f"{group}.{name}" for group in groups if group not in SHARED_GROUPS]
    )


@dataclass(frozen=True)
class EffectiveSettings:
    """One run's settings, by their full names."""

    settings: Settings
    layers: Mapping[str, Overrides]  # The keys are origins. The preset is first, and later layers win.
    wanted: Mapping[str, Spec]
    executor: str = "local"
    is_demo: bool = False

    @cached_property
    def specs(self) -> dict[str, Spec]:
        """The wanted captioners, and those that are members of an ensemble."""
        members = (member.captioner for spec in self.wanted.values() for member in spec.members().values())
        return {name: self.settings.captioners[name] for name in (*self.wanted, *members)}

    @cached_property
    def values(self) -> dict[str, Any]:
        values = asdict(self.settings.general)
        for name, spec in self.specs.items():
            values |= {f"{name}.{field.name}": getattr(spec, field.name) for field in spec.settings()}
        read = {stream.backbone for spec in self.specs.values() for stream in spec.inputs().values()}
        for section in PATH_SECTIONS:
            paths = getattr(self.settings, section).items()
            values |= {f"{section}.{key}": path for key, path in paths if key.removesuffix(".boxes") in read}
        sections = EXECUTOR_SETTINGS.get(self.executor, ())
        cluster = cluster_values(self.settings.cluster)
        return values | {name: value for name, value in cluster.items() if name.startswith(sections)}

    @cached_property
    def set_by(self) -> dict[str, tuple[str, str]]:
        """The origin and the key of the assignment that won, for each setting that has one."""
        won, preset = {}, next(iter(self.layers))
        for origin, layer in self.layers.items():
            for key in sorted(layer, key=lambda key: key.count(".")):
                for name in self.values.keys() & targets(key):
                    # Some of a preset's values give way, as those for another backbone do.
                    if origin != preset or self._took_preset(name, key, layer[key]):
                        won[name] = origin, key
        return won

    def _took_preset(self, name: str, key: str, value: object) -> bool:
        spec = self.specs.get(name.partition(".")[0])
        is_for_others = spec is not None and not (spec.is_word_level or spec.plugin) and key != name
        return not is_for_others and format_value(value) == format_value(self.values[name])

    def origin(self, name: str) -> str:
        if name in self.set_by:
            return self.set_by[name][0]
        section, _, backbone = name.partition(".")
        owners = (
            captioner for captioner, spec in self.specs.items() if backbone in spec.pretrained_backbones()
        )
        return self.origin(f"{next(owners)}.model") if section == "weights" else DEFAULT

    @cached_property
    def remarks(self) -> dict[str, str]:
        """For each setting that is capped or has no effect, the end of a sentence that says so."""
        specs = self.specs.values()
        remarks: dict[str, str] = {}
        if not self.is_demo:
            remarks |= no_effect("demo_clips", "there is a --dataset")
        if not any(spec.needs_triples for spec in specs):
            remarks |= no_effect("svo", "no captioner of this run reads triples")
        if not any(spec.is_word_level for spec in specs):
            remarks |= no_effect("min_count", "no captioner of this run reads the vocabulary")
        for backbone in self.settings.features:
            remarks[f"weights.{backbone}"] = "has no effect, since its features are imported"
        for captioner, spec in self.specs.items():
            spec_remarks = spec.remarks()
            for network, names in (("backbone", FRAME_SAMPLING), ("motion_backbone", CLIP_SAMPLING)):
                if getattr(spec, network, "") in self.settings.features:
                    spec_remarks |= no_effect(names, "the features are imported")
            remarks |= {f"{captioner}.{name}": remark for name, remark in spec_remarks.items()}
        return {name: remark for name, remark in remarks.items() if name in self.values}

    def warnings(self, of_unused_config: bool = False) -> Iterator[str]:
        """Yield a sentence for each typed setting that is capped or has no effect.

        A luigi.cfg serves many runs, so its unused settings are reported only with `of_unused_config`.
        """
        for origin in (CONFIG, TYPED):
            for key, value in self.layers.get(origin, {}).items():
                names = [name for name in targets(key) if name in self.values]
                won = [name for name in names if self.set_by[name] == (origin, key)]
                remarks = [self.remarks[name] for name in won if name in self.remarks]
                is_run_specific = origin == TYPED or of_unused_config
                if caps := [remark for remark in remarks if "capped" in remark]:
                    remark = caps[0]
                elif won:
                    remark = remarks[0] if len(remarks) == len(won) and is_run_specific else ""
                elif names:
                    other_origin, other_key = self.set_by[names[0]]
                    remark = f"has no effect, since {other_key} takes its place"
                    remark = remark if other_origin == origin else ""
                else:
                    remark = f"has no effect, since {self._why_absent(key)}" if is_run_specific else ""
                if remark:
                    yield f"{key}={value}{f' in {CONFIG}' if origin == CONFIG else ''} {remark}."

    def _why_absent(self, key: str) -> str:
        section, _, name = key.partition(".")
        if not name:
            return f"it is not a setting of {' or '.join(self.specs)}"
        if section in SECTIONS:
            return f"the executor is {self.executor}"
        return f"this run does not use {name if section in PATH_SECTIONS else section}"

"""The captioners by name, and the ensemble of any of them. Cheap to import: no torch."""

from collections.abc import Mapping
from dataclasses import MISSING, Field, dataclass, field, fields, replace
from inspect import get_annotations
from typing import Any, Self, get_type_hints

from models import plugins
from models.captioners.paper_specs import (
    CamRnnSpec,
    HardAttentionSpec,
    MarnSpec,
    PickNetSpec,
    SaatSpec,
    SoftAttentionSpec,
)
from models.captioners.server_spec import SERVER, ServerSpec
from models.captioners.spec import (
    MBR_PHASE,
    SEARCH,
    CaptionLength,
    Member,
    Phase,
    Spec,
    Stream,
    listed,
    setting,
)
from models.captioners.transformer_spec import TransformerSpec
from models.captioners.vlm_spec import VlmSpec
from models.errors import ModelError, suggest


@dataclass(frozen=True, kw_only=True)
class EnsembleSpec(Spec):
    """An ensemble's settings. Only the search is its own; members train with their captioners' settings."""

    network = "models.captioners.ensemble:MixedEnsemble"
    reads_grids = None
    is_default = False

    of: str = setting(
        "transformer+transformer", "Members of the ensemble, as in marn+saat; a repeat gets a new seed"
    )
    specs: Mapping[str, Spec] = field(default_factory=dict, hash=False)  # The keys are captioners' names.

    @classmethod
    def settings(cls) -> list[Field[Any]]:
        return [
            f
            for f in fields(cls)
            if f.name in ("of", "max_words") or f.metadata.get("phase") in (SEARCH, MBR_PHASE)
        ]

    def as_dict(self) -> dict[str, Any]:
        theirs = ((name, self.members()[name].spec.as_dict()) for name in listed(self.of))
        return super().as_dict() | {
            f"{name}.{k}": v for name, settings in theirs for k, v in settings.items()
        }

    def with_length_limit(self, longest: CaptionLength) -> Self:
        specs = {name: self.members()[name].spec.with_length_limit(longest) for name in listed(self.of)}
        return replace(super().with_length_limit(longest), specs=specs)

    def members(self) -> dict[str, Member]:
        """Return the members. The first of each kind shares its captioner's name, seed and training."""
        names, found = listed(self.of), {}
        for place, name in enumerate(names):
            spec, earlier = self.specs.get(name) or spec_from(name, {}), names[:place].count(name)
            label = f"{name}-{earlier + 1}" if earlier else name
            found[label] = Member(name, replace(spec, seed=spec.seed + 1000 * earlier, samples=0))
        return found

    def inputs(self) -> dict[str, Stream]:
        """Return the members' streams, each named after the first member that reads it."""
        names: dict[Stream, str] = {}
        for label, member in self.members().items():
            for name, stream in member.spec.inputs().items():
                names.setdefault(stream, f"{label}/{name}")
        return {name: stream for stream, name in names.items()}

    def own_phases(self) -> list[Phase]:
        return [Phase("ensemble", kind="join")]

    def check(self) -> str:
        for name in listed(self.of) or [""]:
            if not can_be_member(name):
                allowed = filter(can_be_member, captioner_names())
                return f"'{name}' cannot be a member. Choose from {', '.join(allowed)}"
        return ""


CAPTIONERS: dict[str, type[Spec]] = {
    "cam-rnn": CamRnnSpec,
    "marn": MarnSpec,
    "saat": SaatSpec,
    "picknet": PickNetSpec,
    "sat-soft": SoftAttentionSpec,
    "sat-hard": HardAttentionSpec,
    "transformer": TransformerSpec,
    "vlm": VlmSpec,
    "best": EnsembleSpec,
    SERVER: ServerSpec,
}


def captioner_names() -> list[str]:
    """Ours, and the plug-ins that have been loaded."""
    return list(dict.fromkeys([*CAPTIONERS, *(plugin.name for plugin in plugins.loaded("captioner"))]))


def is_captioner(name: str) -> bool:
    return name in CAPTIONERS or plugins.find("captioner", name) is not None


def can_be_member(name: str) -> bool:
    return is_captioner(name) and spec_class(name).is_word_level and spec_class(name) is not EnsembleSpec


def spec_class(name: str) -> type[Spec]:
    """Return the settings class of the captioner with this short name."""
    if name in CAPTIONERS:
        return CAPTIONERS[name]
    if plugin := plugins.find("captioner", name):
        return _plugin_spec_class(plugin.value, plugin.target)
    advice = suggest(name, [*captioner_names(), *plugins.installed("captioner")])
    raise ModelError(f"There is no captioner '{name}'. {advice} Name one of your own as module:Class.")


def _plugin_spec_class(named: Any, target: str) -> type[Spec]:
    """Return a plug-in names its captioner, which annotates `spec`, or a Spec that names its `network`."""
    spec = named
    if isinstance(named, type) and not issubclass(named, Spec):
        annotated = (
            get_annotations(base, eval_str=True) for base in named.__mro__ if "spec" in get_annotations(base)
        )
        spec = next(annotated, {}).get("spec") if hasattr(named, "generate") else None
    is_spec = isinstance(spec, type) and issubclass(spec, Spec) and spec.inputs is not Spec.inputs
    if not is_spec or (spec is named and not spec.network):
        raise ModelError(
            f"{target} is not a captioner. Subclass WordCaptioner or Captioner, and annotate `spec` with a "
            "subclass of Spec that has `inputs`."
        )
    if any(isinstance(value, Field) for value in vars(spec).values()):
        raise ModelError(f"{spec.__name__} is not a dataclass. Add @dataclass(frozen=True, kw_only=True).")
    types = get_type_hints(spec)
    for option in spec.settings():
        option.type = types[option.name]  # `from __future__ import annotations` leaves a string there
        if option.default is MISSING or option.type not in (bool, int, float, str, float | None):
            raise ModelError(
                f"The setting {option.name} of {target} must be a bool, int, float or str with a default."
            )
    return spec


def spec_from(captioner: str, settings: Mapping[str, Any]) -> Spec:
    """Return the inverse of `Spec.as_dict`."""
    grouped: dict[str, dict[str, Any]] = {"": {}}
    for key, value in settings.items():
        member, _, name = key.rpartition(".")
        grouped.setdefault(member, {})[name] = value
    top_level = grouped.pop("")
    if grouped:
        top_level["specs"] = {name: spec_from(name, theirs) for name, theirs in grouped.items()}
    plugin = None if captioner in CAPTIONERS else plugins.find("captioner", captioner)
    return spec_class(captioner)(**top_level, plugin=plugin)

"""Loading the plug-ins that a user names in flags and settings. Nothing else may name code to import."""

from collections.abc import Mapping

from data.readers.entries import Format
from data.readers.registry import FORMATS
from models import plugins
from models.backbones.registry import BACKBONES
from models.captioners.registry import CAPTIONERS, is_captioner
from models.captioners.spec import listed
from models.errors import suggest
from pipeline.runtime.errors import PipelineError
from pipeline.settings.resolve import RESERVED_NAMES, Overrides

# A captioner's name is also that of a section of the settings, and of a repeated member of an ensemble.
REPEATS = [f"{name}-{number}" for name in CAPTIONERS for number in range(2, 100)]
TAKEN = {
    "captioner": {*CAPTIONERS, *REPEATS, *RESERVED_NAMES},
    "backbone": {*BACKBONES, "none"},
    "format": {*FORMATS, "media"},
}
SETTING_KINDS = {"of": "captioner", **dict.fromkeys(("backbone", "motion_backbone", "detector"), "backbone")}


def short_name(kind: str, typed: str) -> str:
    """Return the name by which folders and settings know what the user typed. A module:Class is loaded."""
    return plugins.load(kind, typed, taken=TAKEN[kind]).name if ":" in typed else typed


def short_names(kind: str, typed: str) -> list[str]:
    """Return the short names of a list, in which no two plug-ins may have the same one."""
    names = {entry: short_name(kind, entry) for entry in listed(typed)}
    targets: dict[str, str] = {}
    for entry, name in names.items():
        if ":" in entry and targets.setdefault(name, entry) != entry:
            raise PipelineError(
                f"{targets[name]} and {entry} are both named '{name}'. Give one another `name`."
            )
    return [names[entry] for entry in listed(typed)]


def load_typed(**flags: str) -> None:
    """Load the plug-ins in a list of each kind, as in captioner="my_module:MyCaptioner"."""
    for kind, typed in flags.items():
        short_names(kind, typed)


def with_short_names(layer: Mapping[str, object]) -> Overrides:
    """Return a layer of typed settings, with the short name of each plug-in that it names."""
    named = dict(layer)
    for key, value in layer.items():
        section, _, name = key.rpartition(".")
        kind = SETTING_KINDS.get(name.lower().replace("-", "_"))
        if kind and ":" in str(value) and section not in RESERVED_NAMES:
            named[key] = "+".join(short_names(kind, str(value)))
        if kind == "captioner":
            for member in listed(str(named[key])):
                is_captioner(member)  # This loads an installed plug-in, so that bare settings reach it.
    return named


def find_format(typed: str) -> tuple[Format | None, str]:
    """Return the data format that --format names, if any, and the digest of its source if it is a plug-in."""
    if not typed or typed in FORMATS:
        return FORMATS.get(typed), ""
    if not (plugin := plugins.find("format", short_name("format", typed))):
        advice = suggest(typed, [*FORMATS, *plugins.installed("format")])
        raise PipelineError(f"There is no format '{typed}'. {advice} Name one of your own as module:FORMAT.")
    if not isinstance(plugin.value, Format):
        raise PipelineError(f"{plugin.target} is not a data format. Make it a data.readers.entries.Format.")
    return plugin.value, plugin.source

"""List backbones, captioners, formats, presets or settings."""

from argparse import ArgumentParser, Namespace

from data.readers.registry import FORMATS
from models import plugins
from models.backbones.registry import BACKBONES
from models.captioners.registry import CAPTIONERS
from pipeline.settings.presets import PRESETS
from pipeline.settings.reference import settings_reference

EXAMPLE = "reelcap list backbones"


def backbones() -> list[str]:
    lines = [f"{name:20} {spec.kind:9} {', '.join(spec.layers)}" for name, spec in BACKBONES.items()]
    return [*lines, f"{'timm/<name>':20} {'image':9} pooled, grid"]


def captioners() -> list[str]:
    return [
        f"{name:11} reads {', '.join(spec().inputs())}; "
        f"trains {', '.join(phase.name for phase in spec().phases())}"
        for name, spec in CAPTIONERS.items()
    ]


LISTS = {
    "backbones": backbones,
    "captioners": captioners,
    "formats": lambda: [*FORMATS, "media (a folder with no captions)"],
    "presets": lambda: list(PRESETS),
}


def lines(title: str) -> list[str]:
    """Return one of the lists, followed by the installed plug-ins of that kind, which are not imported."""
    installed = plugins.installed(title.removesuffix("s"))
    return [*LISTS[title](), *(f"{name} (plug-in {target})" for name, target in installed.items())]


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("what", nargs="?", choices=[*LISTS, "settings"])


def run(arguments: Namespace) -> int:
    if arguments.what == "settings":
        print(settings_reference(), end="")
    elif arguments.what:
        print("\n".join(lines(arguments.what)))
    else:
        print("\n\n".join("\n  ".join([title.capitalize(), *lines(title)]) for title in LISTS))
    return 0

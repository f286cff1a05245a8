"""The help of `luigi --module tasks`, which lists each flag once and none of the internal ones."""

import argparse
import textwrap
from collections.abc import Sequence
from dataclasses import fields
from typing import Any

import luigi
from luigi.cmdline_parser import CmdlineParser
from luigi.parameter import ParameterVisibility
from luigi.task_register import Register

from models.errors import LUIGI
from pipeline.settings.index import INDEXING, IndexSettings
from pipeline.settings.values import format_value

EXAMPLES = {
    "Ablate": "--dataset clips --paper marn --folds 3",
    "CaptionFiles": "--dataset clips --model my-model",
    "ExtractFeatures": "--dataset clips --backbone c3d",
    "FetchWeights": "--backbone resnet50",
    "IndexVideos": "--dataset footage --work-dir work",
    "RunAll": "--dataset clips --limit 20",
}
# The placeholder for a flag's value, where it is not NAME.
METAVARS = {
    "dataset": "PATH",
    "server": "URL",
    **dict.fromkeys(("media_dir", "work_dir", "init_from", "model"), "DIR"),
    **dict.fromkeys(("limit", "folds", "fold", "frames", "workers"), "N"),
    **{"captioners": "A,B", "set": "K=V,K=V", "sweep": "K=V,V", "seeds": "N,N", "part": "N/N"},
}


def flag_lines(command_name: str, left_out: Sequence[str] = ()) -> list[str]:
    """Describe a command's flags and, if it reads footage, the settings of shots and of the index."""
    command: Any = Register.get_task_cls(command_name)
    # RunAll's parameter `run_name` is typed as --run.
    parameters = {name.removesuffix("_name"): parameter for name, parameter in command.get_params()}
    parameters["workers"] = luigi.Parameter(description="stages to run at once")
    lines = []
    for name, parameter in parameters.items():
        if parameter.visibility == ParameterVisibility.PUBLIC and name not in (
            *command.unlisted_flags,
            *left_out,
        ):
            metavar = "" if isinstance(parameter, luigi.BoolParameter) else METAVARS.get(name, "NAME")
            lines.append(f"  {'--' + name.replace('_', '-') + ' ' + metavar:18} {parameter.description}")
    if command.purpose.reads_footage:
        defaults = (
            f"{f.name}={format_value(INDEXING.get(f.name, f.default))}" for f in fields(IndexSettings)
        )
        lines.append("settings for --set, which `reelcap list settings` explains:")
        lines += textwrap.wrap(
            " ".join(defaults), 80, initial_indent="  ", subsequent_indent="  ", break_on_hyphens=False
        )
    return lines


def _summary(command_name: str) -> str:
    return Register.get_task_cls(command_name).__doc__.splitlines()[0]


def _example(command_name: str) -> str:
    return f"example: {LUIGI} {command_name} {EXAMPLES.get(command_name, '--dataset clips')}"


def command_help(name: str) -> str:
    return "\n".join(
        [f"usage: {LUIGI} {name} [flags]", _summary(name), "", *flag_lines(name), "", _example(name)]
    )


def overview(command_names: Sequence[str]) -> str:
    lines = [f"  {name:17}{_summary(name)}" for name in command_names]
    ending = ["STAGE --help lists its flags, and --help-all those of Luigi.", _example("RunAll")]
    return "\n".join([f"usage: {LUIGI} STAGE [flags]", "", *lines, "", *ending])


def replace_luigis_help(command_names: Sequence[str]) -> None:
    """Patch Luigi, which has no setting for this. Other tasks, and --help-all, keep Luigi's help."""
    original = CmdlineParser._possibly_exit_with_help

    def exit_with_help(parser: argparse.ArgumentParser, known: argparse.Namespace) -> None:
        if known.core_help and not known.core_help_all and known.root_task in (*command_names, None):
            print(command_help(known.root_task) if known.root_task else overview(command_names))
            raise SystemExit(0)
        original(parser, known)

    CmdlineParser._possibly_exit_with_help = staticmethod(exit_with_help)  # type: ignore[method-assign]

"""The help of `luigi --module tasks`, with each flag once and none of the internal ones."""

import argparse
from collections.abc import Sequence
from typing import Any

import luigi
from luigi.cmdline_parser import CmdlineParser
from luigi.task_register import Register

from models.errors import LUIGI

EXAMPLES = {
    "Ablate": "--dataset clips --paper marn --folds 3",
    "CaptionFiles": "--dataset clips --model my-model",
    "ExtractFeatures": "--dataset clips --backbone c3d",
    "FetchWeights": "--backbone resnet50",
    "IndexVideos": "--dataset footage --work-dir work",
    "RunAll": "--dataset clips --limit 20",
}
UNUSED = {"RunAll": ("rerun",), "Ablate": ("captioners", "init_from")}
# The name of a flag's value, where it is not NAME. RunAll's parameter `run_name` is typed as --run.
VALUES = {
    "dataset": "PATH",
    **dict.fromkeys(("media_dir", "work_dir", "init_from", "model"), "DIR"),
    **dict.fromkeys(("limit", "folds", "fold", "frames", "workers"), "N"),
    **{"captioners": "A,B", "set": "K=V,K=V", "sweep": "K=V,V", "seeds": "N,N", "part": "N/N"},
}


def example(name: str) -> str:
    return f"example: {LUIGI} {name} {EXAMPLES.get(name, '--dataset clips')}"


def stage_help(name: str) -> str:
    stage: Any = Register.get_task_cls(name)
    flags = {key.removesuffix("_name"): own for key, own in stage.get_params()}
    hidden = [
        key for key, own in flags.items() if own.visibility != luigi.parameter.ParameterVisibility.PUBLIC
    ]
    hidden += UNUSED.get(name, () if hasattr(stage, "models") else ("folds", "fold"))
    flags["workers"] = luigi.Parameter(description="stages to run at once")
    lines = [f"usage: {LUIGI} {name} [flags]", stage.__doc__.splitlines()[0], ""]
    for key, own in flags.items():
        if key not in hidden:
            value = "" if isinstance(own, luigi.BoolParameter) else VALUES.get(key, "NAME")
            lines.append(f"  {'--' + key.replace('_', '-') + ' ' + value:19}{own.description}")
    return "\n".join([*lines, "", example(name)])


def overview(stages: Sequence[str]) -> str:
    lines = [f"  {name:17}{Register.get_task_cls(name).__doc__.splitlines()[0]}" for name in stages]
    ending = ["STAGE --help lists its flags, and --help-all Luigi's own.", example("RunAll")]
    return "\n".join([f"usage: {LUIGI} STAGE [flags]", "", *lines, "", *ending])


def replace_luigis_help(stages: Sequence[str]) -> None:
    """Luigi has no setting for this. Other tasks, and --help-all, keep its own help."""
    luigis_own = CmdlineParser._possibly_exit_with_help

    def exit_with_help(parser: argparse.ArgumentParser, known: argparse.Namespace) -> None:
        if known.core_help and not known.core_help_all and known.root_task in (*stages, None):
            print(stage_help(known.root_task) if known.root_task else overview(stages))
            raise SystemExit(0)
        luigis_own(parser, known)

    CmdlineParser._possibly_exit_with_help = staticmethod(exit_with_help)  # type: ignore[method-assign]

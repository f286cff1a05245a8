"""What `reelcap train` and `reelcap index` share. Each is a short name for a Luigi command."""

from argparse import ArgumentParser
from collections.abc import Mapping, Sequence
from itertools import takewhile
from pathlib import Path

import luigi
from luigi.cmdline_parser import CmdlineParser

from tasks.help import flag_lines


def add_datasets(
    parser: ArgumentParser,
    metavar: str,
    about: str,
    luigi_command: str,
    own_flags: Mapping[str, str] | None = None,
) -> None:
    """Leave all arguments to the command, in `flags`. The help lists the Luigi command's flags."""
    parser.set_defaults(flags=[])
    meanings = {metavar: about, **(own_flags or {})}
    flags = [f"  {name:19}{meaning}" for name, meaning in meanings.items()]
    flags += flag_lines(luigi_command, left_out=["dataset"])
    lines = [f"usage: {parser.prog} {metavar} [flags]", parser.description, *flags, parser.epilog]
    parser.format_help = lambda: "".join(f"{line}\n" for line in lines)  # type: ignore[method-assign]


def split_datasets(arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    """Return the data sets, which come first, and the flags that follow them."""
    datasets = list(takewhile(lambda argument: not argument.startswith("-"), arguments))
    return datasets, list(arguments[len(datasets) :])


def work_dir_of(luigi_command: str, flags: Sequence[str]) -> Path:
    """Return the work folder that the command would use, which luigi.cfg may name too."""
    with CmdlineParser.global_instance([luigi_command, *flags, "--skip-checks"]) as parser:
        return Path(parser.get_task_obj().work_dir)


def run_command(luigi_command: str, datasets: Sequence[str], flags: Sequence[str]) -> int:
    """Run the Luigi command on all the data sets in one schedule, and return the exit status."""
    commands = []
    for dataset in dict.fromkeys(datasets):
        with CmdlineParser.global_instance([luigi_command, f"--dataset={dataset}", *flags]) as parser:
            try:
                commands.append(parser.get_task_obj())
            except SystemExit as exit:  # --dry-run has listed this data set's stages.
                if exit.code:
                    raise
    with CmdlineParser.global_instance([luigi_command, *flags]):  # Luigi reads its own flags from this.
        return int(bool(commands) and not luigi.build(commands))

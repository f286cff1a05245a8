"""The `reelcap` command. Each sub-command imports what it needs only when it runs."""

import argparse
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from importlib.metadata import version

from pipeline.evaluation.published import flags_of
from pipeline.runtime.errors import PipelineError
from tasks.commands import (
    caption,
    clean,
    compare,
    correct,
    doctor,
    export,
    index,
    inspect,
    listing,
    score,
    search,
    serve,
    settings,
    shots,
    status,
    train,
    transcribe,
)
from tasks.console import TERMINAL, plain_message

COMMANDS = {
    "caption": caption,
    "train": train,
    "shots": shots,
    "transcribe": transcribe,
    "index": index,
    "search": search,
    "serve": serve,
    "correct": correct,
    "score": score,
    "inspect": inspect,
    "export": export,
    "compare": compare,
    "settings": settings,
    "status": status,
    "clean": clean,
    "list": listing,
    "doctor": doctor,
}
USAGE = "reelcap [--help] [--version] COMMAND ..."
EPILOG = """\
examples: reelcap caption holiday.mp4, or reelcap index footage
Luigi runs the pipeline itself: luigi --module tasks RunAll --help"""
FORMATTER = partial(argparse.RawDescriptionHelpFormatter, max_help_position=28)


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "reelcap", USAGE, epilog=EPILOG, formatter_class=FORMATTER, add_help=False
    )
    # The usage line names these two, which leaves the screen to the commands.
    parser.add_argument("-h", "--help", action="help", help=argparse.SUPPRESS)
    parser.add_argument("--version", action="version", version=version("reelcap"), help=argparse.SUPPRESS)
    commands = parser.add_subparsers(
        title="commands", prog="reelcap", dest="command", required=True, metavar="COMMAND [FLAGS]"
    )
    for name, module in COMMANDS.items():
        subparser = commands.add_parser(
            name,
            help=module.__doc__,
            description=module.__doc__,
            usage=f"reelcap {name} {module.USAGE}" if hasattr(module, "USAGE") else None,
            epilog=f"example: {module.EXAMPLE}",
            formatter_class=FORMATTER,
        )
        module.add_arguments(subparser)
    arguments, others = parser.parse_known_args(argv)
    if hasattr(arguments, "flags"):  # These commands pass their arguments on to Luigi.
        arguments.flags = others
    elif others:
        parser.error(f"unrecognized arguments: {' '.join(others)}")
    return arguments


def flags_of_run(arguments: argparse.Namespace) -> list[str]:
    """Return the flags of the run that a command is about, for its hints."""
    if model := getattr(arguments, "model", None):
        run = model.absolute().parent.parent
        return flags_of(run, run.parent.parent if run.parent.name == "runs" else run)
    if work_dir := getattr(arguments, "work_dir", None):
        return flags_of(work_dir, work_dir) or ["--dataset", "PATH", "--work-dir", str(work_dir)]
    return []


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parse(argv)
    TERMINAL.flags = ()
    try:
        return COMMANDS[arguments.command].run(arguments)
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # Whatever read the output, such as `head`, has had enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except Exception as error:
        with suppress(OSError, PipelineError):
            TERMINAL.flags = TERMINAL.flags or flags_of_run(arguments)
        message = plain_message(error)
        if message is None:
            raise
        print(f"Error: {message}", file=sys.stderr)
        return 1

"""What `reelcap train` and `reelcap index` share. Each is a short name for a Luigi command."""

from argparse import REMAINDER, ArgumentParser, Namespace

from luigi.cmdline import luigi_run

from pipeline.runtime.errors import PipelineError
from tasks.help import flag_lines


def add_dataset(parser: ArgumentParser, metavar: str, about: str, luigi_command: str) -> None:
    """Take a data set, and pass all other arguments on to Luigi. The help lists the Luigi command's flags."""
    parser.add_argument("dataset", metavar=metavar)
    parser.add_argument("flags", nargs=REMAINDER)
    parser.set_defaults(if_empty=f"{metavar} is empty. Name {about}.")
    heading = [f"usage: {parser.prog} {metavar} [flags]", parser.description, f"  {metavar:19}{about}"]
    lines = [*heading, *flag_lines(luigi_command, left_out=["dataset"]), parser.epilog]
    parser.format_help = lambda: "".join(f"{line}\n" for line in lines)  # type: ignore[method-assign]


def run_stage(luigi_command: str, arguments: Namespace, *flags: str) -> int:
    """Run the Luigi command, which exits with its status."""
    if not arguments.dataset:  # To the Luigi command, that would mean the demo.
        raise PipelineError(arguments.if_empty)
    luigi_run(
        ["--module", "tasks", luigi_command, f"--dataset={arguments.dataset}", *flags, *arguments.flags]
    )
    return 0

"""What the commands that are short names for a stage share."""

from argparse import REMAINDER, ArgumentParser, Namespace

from luigi.cmdline import luigi_run

from pipeline.runtime.errors import PipelineError


def add_dataset(parser: ArgumentParser, name: str, about: str, stage: str) -> None:
    parser.add_argument("dataset", metavar=name, help=about)
    parser.add_argument(
        "flags", nargs=REMAINDER, metavar="...", help=f"see luigi --module tasks {stage} --help"
    )
    parser.set_defaults(if_empty=f"{name} is empty. Name {about}.")


def run_stage(stage: str, arguments: Namespace, *flags: str) -> int:
    if not arguments.dataset:  # which to a stage means the demo
        raise PipelineError(arguments.if_empty)
    # It exits with Luigi's code.
    luigi_run(["--module", "tasks", stage, f"--dataset={arguments.dataset}", *flags, *arguments.flags])
    return 0

"""Fine-tune the pretrained captioner on your own captions."""

from argparse import REMAINDER, ArgumentParser, Namespace

from luigi.cmdline import luigi_run

from pipeline.runtime.errors import PipelineError
from pipeline.settings.presets import FINETUNE

EXAMPLE = "reelcap train captions.csv --work-dir work"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("dataset", metavar="DATASET", help="a spreadsheet of files and captions, or a folder")
    parser.add_argument(
        "flags", nargs=REMAINDER, metavar="...", help="see luigi --module tasks RunAll --help"
    )


def run(arguments: Namespace) -> int:
    if not arguments.dataset:  # which to RunAll means the demo
        raise PipelineError("DATASET is empty. Name a spreadsheet of files and captions, or a folder.")
    command = ["--module", "tasks", "RunAll", f"--dataset={arguments.dataset}", "--preset", FINETUNE]
    luigi_run([*command, *arguments.flags])  # it exits with Luigi's code
    return 0

"""Fine-tune the pretrained captioner on your own captions."""

from argparse import ArgumentParser, Namespace

from pipeline.settings.presets import FINETUNE
from tasks.commands.stages import add_dataset, run_stage

EXAMPLE = "reelcap train captions.csv --work-dir work"


def add_arguments(parser: ArgumentParser) -> None:
    add_dataset(parser, "DATASET", "a spreadsheet of files and captions, or a folder", "RunAll")


def run(arguments: Namespace) -> int:
    return run_stage("RunAll", arguments, "--preset", FINETUNE)

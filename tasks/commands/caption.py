"""Caption your own files with a trained model."""

from argparse import ArgumentParser, Namespace
from pathlib import Path


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE")
    parser.add_argument("--model", type=Path, required=True)


def run(arguments: Namespace) -> int:
    from pipeline.captioning import load_model

    with load_model(arguments.model) as model:
        for file in arguments.files:
            print(f"{file}\t{model.caption(file)}")
    return 0

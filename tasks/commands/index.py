"""Index footage as captioned shots, to search and browse."""

from argparse import ArgumentParser, Namespace

from tasks.commands.stages import add_dataset, run_stage

EXAMPLE = "reelcap index footage --work-dir work"


def add_arguments(parser: ArgumentParser) -> None:
    add_dataset(parser, "FOLDER", "videos, or a table of files and times", "IndexVideos")


def run(arguments: Namespace) -> int:
    return run_stage("IndexVideos", arguments)

"""Check the device, int8, Java, the decoders and the weights."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

EXAMPLE = "reelcap doctor"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--work-dir", type=Path, default=Path("work"), metavar="DIR", help="work if left out")


def run(arguments: Namespace) -> int:
    from pipeline.upkeep.machine import check_machine

    states = []
    for subject, state, note in check_machine(arguments.work_dir):
        print(f"{subject:8} {state:7} {note}", flush=True)
        states.append(state)
    return int("broken" in states)

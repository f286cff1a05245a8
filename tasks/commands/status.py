"""Show which stages are done, running, failed or left."""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path

EXAMPLE = "reelcap status --work-dir work"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--work-dir", type=Path, default=Path("work"), metavar="DIR", help="work if left out")
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(arguments: Namespace) -> int:
    from pipeline.upkeep.status import format_status, work_status

    status = work_status(arguments.work_dir)
    print(json.dumps(status, ensure_ascii=False) if arguments.json else format_status(status))
    return 0

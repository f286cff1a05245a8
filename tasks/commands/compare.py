"""Compare runs and anyone's predictions, with paired tests."""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path

from pipeline.runtime.errors import PipelineError

USAGE = "[RUN...] [options]"
EXAMPLE = "reelcap compare base wide theirs.json --baseline base --to table.tex"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "runs", nargs="*", metavar="RUN", help="a run or a prediction file; all runs if left out"
    )
    parser.add_argument("--work-dir", type=Path, default=Path("work"), metavar="DIR", help="work if left out")
    parser.add_argument("--captioner", default="", metavar="NAME", help="rank only this captioner")
    parser.add_argument(
        "--baseline", default="", metavar="RUN", help="test against this; the first if left out"
    )
    parser.add_argument(
        "--dataset", type=Path, metavar="PATH", help="to score files on; the runs' if left out"
    )
    parser.add_argument(
        "--to",
        type=Path,
        action="append",
        default=[],
        metavar="FILE",
        help="also write a .md, .csv or .tex file",
    )
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(arguments: Namespace) -> int:
    from pipeline.evaluation.comparison import Comparison
    from pipeline.evaluation.outside import outside_entries
    from pipeline.evaluation.saved_runs import group_runs, read_runs
    from pipeline.evaluation.score_table import WRITERS, write_table

    work_dir = arguments.work_dir
    for path in arguments.to:
        if path.suffix.lower() not in WRITERS or not path.parent.is_dir():
            kinds = ", ".join(WRITERS)
            raise PipelineError(f"--to cannot write {path}. Name one of {kinds}, in a folder that exists.")
    is_file = {
        name: not (work_dir / "runs" / Path(name).name).is_dir()
        and (Path(name).is_file() or name.endswith(".json"))
        for name in arguments.runs
    }
    files, names = (
        [Path(own) for own in is_file if is_file[own]],
        [own for own in is_file if not is_file[own]],
    )
    is_files_alone = files and not names and not any(work_dir.glob("runs/*"))
    runs = [] if is_files_alone else read_runs(work_dir, names)
    outside = outside_entries(files, runs, work_dir, arguments.dataset) if files else []

    comparison = Comparison.of(group_runs(runs), work_dir, arguments.captioner, outside, arguments.baseline)
    print(json.dumps(comparison.as_json(), ensure_ascii=False) if arguments.json else comparison.as_text())
    for path in arguments.to:
        write_table(comparison.table(), path)
    return 0

"""Compare runs and anyone's predictions, with paired tests."""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path

from pipeline.runtime.errors import PipelineError

USAGE = "[RUN...] [options]"
EXAMPLE = "reelcap compare base wide theirs.json --baseline base --to table.tex"


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("runs", nargs="*", metavar="RUN", help="a run or a prediction file (default: all runs)")
    add("--work-dir", type=Path, default=Path("work"), metavar="DIR", help="the work folder (default: work)")
    add("--captioner", default="", metavar="NAME", help="rank only this captioner")
    add("--baseline", default="", metavar="RUN", help="the row to test against (default: the first)")
    add("--dataset", type=Path, metavar="PATH", help="the data set to score files on (default: the runs')")
    add("--to", type=Path, action="append", default=[], metavar="FILE", help="write a .md, .csv or .tex file")
    add("--json", action="store_true", help="print JSON")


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
    files, names = [], []
    for name in dict.fromkeys(arguments.runs):
        is_run = (work_dir / "runs" / Path(name).name).is_dir()
        if not is_run and (Path(name).is_file() or name.endswith(".json")):
            files.append(Path(name))
        else:
            names.append(name)
    has_only_files = files and not names and not any(work_dir.glob("runs/*"))
    runs = [] if has_only_files else read_runs(work_dir, names)
    outside = outside_entries(files, runs, work_dir, arguments.dataset) if files else []

    comparison = Comparison.of(group_runs(runs), work_dir, arguments.captioner, outside, arguments.baseline)
    print(json.dumps(comparison.as_json(), ensure_ascii=False) if arguments.json else comparison.as_text())
    for path in arguments.to:
        write_table(comparison.table(), path)
    return 0

"""Say what a data set holds, and what it lacks."""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path

EXAMPLE = "reelcap inspect captions.csv"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("path", type=Path, help="a folder or an annotation file")
    parser.add_argument("--media-dir", type=Path, help="where the media lie, if not with the annotations")
    parser.add_argument("--format", default="", help="of the data set; detected if left out")
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(arguments: Namespace) -> int:
    from data.inspection import inspect_corpus
    from data.readers import read_corpus, table_columns
    from pipeline.settings.plugins import find_format
    from pipeline.upkeep.inspection import format_inspection

    data_format, _ = find_format(arguments.format)
    summary = inspect_corpus(read_corpus(arguments.path, arguments.media_dir, data_format))
    summary["columns"] = table_columns(arguments.path, data_format)
    print(json.dumps(summary, ensure_ascii=False) if arguments.json else format_inspection(summary))
    return 0

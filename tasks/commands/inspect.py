"""Say what a data set holds, and what is missing."""

import json
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from data.media import summarize_left_out
from tasks.commands.files import print_line

EXAMPLE = "reelcap inspect captions.csv"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("path", type=Path, help="a folder or an annotation file")
    parser.add_argument(
        "--media-dir", type=Path, help="the folder of the media, if not beside the annotations"
    )
    parser.add_argument("--format", default="", help="the data set's format; detected by default")
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(arguments: Namespace) -> int:
    from data.inspection import inspect_corpus
    from data.readers import read_corpus, table_columns
    from pipeline.settings.plugins import find_format
    from pipeline.upkeep.inspection import format_inspection

    data_format, _ = find_format(arguments.format)
    corpus = read_corpus(arguments.path, arguments.media_dir, data_format)
    for note in corpus.split_notes:
        print(note, file=sys.stderr)
    summary = inspect_corpus(corpus)
    summary["columns"] = table_columns(arguments.path, data_format)
    print_line(json.dumps(summary, ensure_ascii=False) if arguments.json else format_inspection(summary))
    if summary["left_out"] and not arguments.json:
        print_line(summarize_left_out(summary["left_out"]))
    return 0

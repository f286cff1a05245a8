"""Find shots of an index by words, or by an example image."""

import json
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from dataclasses import asdict
from pathlib import Path

from data.media import has_media_suffix
from tasks.commands.files import format_entry, print_line

EXAMPLE = 'reelcap search "a dog on a beach" --work-dir work'
USAGE = "QUERY... [options]"


def count(text: str) -> int:
    if not (text.isdecimal() and int(text)):
        raise ArgumentTypeError(f"must be a whole number of at least 1, not '{text}'")
    return int(text)


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("queries", nargs="+", metavar="QUERY", help="words in quotes, or an image or clip")
    parser.add_argument("--work-dir", type=Path, default=Path("work"), metavar="DIR", help="work if left out")
    parser.add_argument("--top", type=count, default=10, metavar="K", help="shots a query; 10 if left out")
    parser.add_argument("--json", action="store_true", help="one object a line")


def run(arguments: Namespace) -> int:
    from pipeline.retrieval.search import open_index

    index = open_index(arguments.work_dir)
    for query in arguments.queries:
        hits = index.search(Path(query) if has_media_suffix(query) else query, arguments.top)
        if len(arguments.queries) > 1 and not arguments.json:
            print_line(f"# {' '.join(query.split())}")
        for rank, hit in enumerate(hits, start=1):
            if arguments.json:
                print_line(json.dumps({"query": query, "rank": rank, **asdict(hit)}, ensure_ascii=False))
            else:
                cells = {"start": hit.start, "end": hit.end, "score": hit.score, "caption": hit.caption or ""}
                print_line(format_entry(index.root / hit.file, cells, as_json=False))
    return 0

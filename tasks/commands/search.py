"""Find shots by what is seen, said or written in them."""

import json
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from data.media import has_media_suffix, is_file
from models.captioners.spec import listed
from pipeline.exporting.options import ExportOptions
from pipeline.retrieval.passages import KINDS
from pipeline.runtime.errors import PipelineError
from tasks.commands.export_options import TARGETS, add_export_options, export_options
from tasks.commands.files import format_entry, print_line

if TYPE_CHECKING:
    from pipeline.retrieval.search import Hit, Index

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
    parser.add_argument(
        "--in", dest="kinds", type=listed, action="extend", metavar="A,B", help=f"some of {','.join(KINDS)}"
    )
    parser.add_argument("--under", type=Path, metavar="FOLDER", help="only the files in this folder")
    parser.add_argument("--after", metavar="DATE", help="recorded on this day or later")
    parser.add_argument("--before", metavar="DATE", help="recorded before this day")
    parser.add_argument("--json", action="store_true", help="one object a line")
    parser.add_argument(
        "--to",
        type=Path,
        metavar="PATH",
        help=f"export the hits, with the flags of `export --index`, to {TARGETS}",
    )
    add_export_options(parser, are_listed=False)


def reasons(hit: "Hit") -> str:
    """Say what matched, as in `speech: the words; picture; offline`."""
    parts = [f"{kind}: {hit.words[kind]}" if kind in hit.words else kind for kind in hit.matched]
    return "; ".join([*parts, *(["offline"] if hit.offline else [])])


def find(index: "Index", query: str, arguments: Namespace) -> list["Hit"]:
    """Search, and say so if nothing matches well."""
    from pipeline.retrieval.search import parse_date

    # A file's name is a query too, unless such a file is right here.
    is_example = has_media_suffix(query) and (is_file(Path(query).expanduser()) or not index.has_name(query))
    filters = {name: parse_date(day) for name in ("after", "before") if (day := getattr(arguments, name))}
    hits = index.search(
        Path(query) if is_example else query,
        arguments.top,
        kinds=arguments.kinds or KINDS,
        under=arguments.under,
        **filters,
    )
    if all(hit.weak for hit in hits):
        has_dates = arguments.after or arguments.before
        ending = (
            " well. These are the nearest."
            if hits
            else ". Files that state no date are left out."
            if has_dates
            else "."
        )
        print(f"Nothing matches {query!r}{ending}", file=sys.stderr)
    return hits


def run(arguments: Namespace) -> int:
    from pipeline.retrieval.search import open_index

    options = export_options(arguments)
    if arguments.to:
        options.check(arguments.to)
    elif options != ExportOptions():
        raise PipelineError("The flags of an export need --to. Add it, or leave them out.")
    index, hits = open_index(arguments.work_dir), []
    for query in arguments.queries:
        if len(arguments.queries) > 1 and not arguments.json:
            print_line(f"# {' '.join(query.split())}")
        for rank, hit in enumerate(find(index, query, arguments), start=1):
            hits.append(hit)
            if arguments.json:
                print_line(json.dumps({"query": query, "rank": rank, **asdict(hit)}, ensure_ascii=False))
            else:
                cells = {"start": hit.start, "end": hit.end, "score": hit.score, "caption": hit.caption or ""}
                print_line(format_entry(hit.path, {**cells, "matched": reasons(hit)}, as_json=False))
    if not arguments.to:
        return 0
    from pipeline.exporting.export import export_hits

    print(exported := export_hits(index.opened, hits, arguments.to, options), file=sys.stderr)
    return int(exported.failed > 0)

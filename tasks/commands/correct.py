"""Take the corrections of an exported sheet into the index."""

import sys
from argparse import ArgumentParser, Namespace
from collections import Counter
from pathlib import Path

EXAMPLE = "reelcap correct checked.csv --work-dir work"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "sheet",
        nargs="?",
        type=Path,
        metavar="SHEET",
        help="of `export --index`; without one, the edits of `reelcap serve` are published",
    )
    parser.add_argument("--work-dir", type=Path, default=Path("work"), metavar="DIR", help="work if left out")


def run(arguments: Namespace) -> int:
    from pipeline.exporting.correcting import correct
    from pipeline.retrieval.corrections import CAPTION, TRANSCRIPT
    from pipeline.retrieval.opened import OpenedIndex
    from pipeline.retrieval.publisher import update_index
    from pipeline.upkeep.index_status import unplaced_warning

    if arguments.sheet is None:
        OpenedIndex(arguments.work_dir)  # It refuses a folder with no index.
        print(f"The index has {update_index(arguments.work_dir.absolute()).summary}, with all corrections.")
        return 0
    review, joined = correct(arguments.sheet.expanduser(), arguments.work_dir.expanduser().absolute())
    for where in review.outdated:
        print(
            f"Warning: {where}: a later correction is kept. To change it, export a new sheet.",
            file=sys.stderr,
        )
    if warning := unplaced_warning(joined, arguments.work_dir):
        print(f"Warning: {warning}", file=sys.stderr)
    counts = Counter(correction.column for correction in review.taken)
    known = f" Already in the index: {review.known:,}." if review.known else ""
    print(f"Captions taken: {counts[CAPTION]:,}. Transcripts taken: {counts[TRANSCRIPT]:,}.{known}")
    if not (review.taken or review.known or review.outdated):
        print("No row is edited. Change `caption` or `speech`, or put an x under `checked`.", file=sys.stderr)
    return 0

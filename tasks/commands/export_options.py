"""The flags that `reelcap export --index` and `reelcap search --to` share."""

import re
from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError, Namespace

from pipeline.exporting.options import ClipShape, ExportOptions

TARGETS = "a folder, or a .otio, .edl, .xml, .csv or .xlsx file"


def width_and_height(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"(\d+) ?[xX\u00d7] ?(\d+)", text)):
        raise ArgumentTypeError(f"must be a width and a height, as in 832x480, not '{text}'")
    return int(match[1]), int(match[2])


def add_export_options(parser: ArgumentParser, are_listed: bool) -> None:
    def about(text: str) -> str:
        return text if are_listed else SUPPRESS

    parser.add_argument("--handles", type=float, default=0.0, metavar="S", help="seconds to add at both ends")
    parser.add_argument("--fps", type=float, metavar="N", help=about("for a trainer: each clip's rate,"))
    parser.add_argument("--frames", type=int, metavar="N", help=about("its length,"))
    parser.add_argument("--size", type=width_and_height, metavar="WxH", help=about("its size,"))
    parser.add_argument("--prefix", default="", metavar="TEXT", help=about("and the start of its caption"))
    parser.add_argument("--unique", action="store_true", help=about("only the best of several copies"))


def export_options(arguments: Namespace) -> ExportOptions:
    shape = ClipShape(arguments.fps, arguments.frames, arguments.size)
    return ExportOptions(arguments.handles, shape, arguments.prefix, arguments.unique)

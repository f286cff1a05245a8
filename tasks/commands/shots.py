"""Find the shots of videos."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from pipeline.decoding.errors import DecodeError
from pipeline.settings.general import General
from tasks.commands.files import find_files, format_entry, print_line

EXAMPLE = "reelcap shots footage.mp4 --json"
USAGE = "FILE... [--json]"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE", help="videos or folders of them")
    parser.add_argument("--json", action="store_true", help='one {"file", "start", "end"} a line')


def run(arguments: Namespace) -> int:
    from pipeline.decoding.views import Source
    from pipeline.shots.scanning import Cutting, find_shots, scanning_decoder

    files, has_failed = find_files(arguments.files)
    with scanning_decoder(General()) as decoder:
        for file in files:
            try:
                for shot in find_shots(decoder, Source(str(file)), Cutting()):
                    print_line(format_entry(file, {"start": shot.start, "end": shot.end}, arguments.json))
            except DecodeError as error:
                print(f"Error: {file}: {error}", file=sys.stderr)
                has_failed = True
    return int(has_failed)

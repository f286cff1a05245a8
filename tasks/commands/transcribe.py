"""Transcribe the speech of videos and sound files."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from pipeline.decoding.errors import DecodeError
from pipeline.settings.resolve import layer_from_sections, resolve
from pipeline.settings.values import parse_assignments
from tasks.commands.files import find_files, format_entry, print_line
from tasks.config_file import config_sections

EXAMPLE = 'reelcap transcribe interview.wav --set "speech_terms=Okonkwo, ProRes"'
USAGE = "FILE... [options]"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE", help="files or folders of them")
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="K=V",
        help="speech_model, speech_language or speech_terms",
    )
    parser.add_argument("--json", action="store_true", help="one object a line; WebVTT if left out")


def run(arguments: Namespace) -> int:
    from pipeline.captioning.timed import Cue, vtt_cue, vtt_note
    from pipeline.features.frames import cached_decoder
    from pipeline.speech.files import Transcriber

    layers = {
        "luigi.cfg": layer_from_sections(config_sections()),
        "--set": parse_assignments(",".join(arguments.set)),
    }
    settings = resolve(layers)
    files, has_failed = find_files(arguments.files, with_sound=True)
    if not arguments.json:
        print_line("WEBVTT\n")
    with cached_decoder(settings.general) as decoder:
        transcriber = Transcriber(settings.index, decoder)
        for file in files:
            if not arguments.json and files[1:]:
                print_line(f"{vtt_note(str(file))}\n")
            try:
                for utterance in transcriber.transcribe(file):
                    if arguments.json:
                        print_line(format_entry(file, utterance.as_json(), as_json=True))
                    else:
                        print_line(f"{vtt_cue(Cue(utterance.start, utterance.end, utterance.text))}\n")
            except DecodeError as error:
                print(f"Error: {file}: {error}", file=sys.stderr)
                has_failed = True
    return int(has_failed)

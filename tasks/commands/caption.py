"""Caption videos, images or folders of them."""

import gc
import math
import os
import sys
from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, cast

from models.captioners.clip_spec import ClipSpec
from pipeline.captioning import load_model
from pipeline.captioning.clips import (
    ClipCaptioner,
    MediaClip,
    UnreadableFile,
    create_captioner,
    named_clip_captioner,
    server_assignments,
)
from pipeline.decoding.errors import Cause, DecodeError
from pipeline.decoding.views import Source
from pipeline.features.frames import cached_decoder
from pipeline.runtime.errors import PipelineError
from pipeline.settings.general import General
from pipeline.settings.resolve import check_together, resolve
from pipeline.settings.values import parse_assignments
from tasks.commands.files import find_files, format_entry, print_line

if TYPE_CHECKING:
    from pipeline.captioning.model import TrainedModel

EXAMPLE = "reelcap caption holiday.mp4 --model work/models/vlm"
USAGE = "FILE... [options]"
SMALLEST = 0.001  # WebVTT counts time in milliseconds.


def positive(text: str) -> float:
    try:
        if SMALLEST <= float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise ArgumentTypeError(f"'{text}' is not a number of at least {SMALLEST}")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE", help=SUPPRESS)
    parser.add_argument(
        "--model", type=Path, metavar="DIR", help="such as work/models/vlm; pretrained if left out"
    )
    parser.add_argument("--server", default="", metavar="URL", help="ask a model behind OpenAI's chat API")
    parser.add_argument("--server-model", default="", metavar="NAME", help="if it has more than one")
    parser.add_argument("--prompt", default="", metavar="TEXT", help="what to ask, in place of one sentence")
    parser.add_argument(
        "--set", action="append", default=[], metavar="K=V", help="with no --model, as in vlm.frames=4"
    )
    parser.add_argument("--json", action="store_true", help='one {"file", "caption"} a line')
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--every", type=positive, metavar="SECONDS", help="timed captions, as WebVTT")
    mode.add_argument("--shots", action="store_true", help="a caption for each shot, as WebVTT")
    mode.add_argument("--stream", action="store_true", help="a caption at each of PickNet's picks")
    mode.add_argument("--explain", type=Path, metavar="OUT.png", help="draw what the model looked at")
    parser.add_argument(
        "--rate", type=positive, default=0.0, metavar="N", help="frames a second that --stream glances at"
    )
    parser.add_argument("--category", metavar="NAME", help="one that the model was trained with")
    parser.add_argument("--device", default="auto", metavar="NAME", help="auto, cpu, mps, cuda or cuda:1")
    for kind in ("captioner", "backbone"):
        about = f"a plug-in {kind}, as module:Class"
        parser.add_argument(f"--{kind}", action="append", default=[], metavar="NAME", help=about)


def check(arguments: Namespace, file_count: int) -> None:
    """Refuse flags that do not fit together before the model is loaded, which takes some seconds."""
    if (arguments.every or arguments.shots) and not arguments.json and file_count > 1:
        raise PipelineError(f"WebVTT holds one video, and there are {file_count}. Name one, or add --json.")
    server_assignments(arguments.server, arguments.server_model)  # This refuses a model without a server.
    if arguments.rate and not arguments.stream:
        raise PipelineError("--rate is the rate of --stream. Give both or neither.")
    if arguments.stream and arguments.category:
        raise PipelineError("--stream reads no category. Leave one of the two out.")
    if (arguments.stream or arguments.explain) and not arguments.model:
        raise PipelineError("This captioner has no --stream or --explain. Give a --model that has.")
    if picture := arguments.explain:
        if file_count > 1:
            raise PipelineError(f"--explain draws one file, and there are {file_count}. Name one.")
        if picture.suffix.lower() != ".png" or picture.is_dir() or not picture.parent.is_dir():
            raise PipelineError(
                f"--explain cannot write {picture}. Name a .png file in a folder that exists."
            )
        if picture.resolve() in (path.resolve() for path in arguments.files):
            raise PipelineError(
                f"--explain would overwrite {picture}, which is to be captioned. Name another."
            )


@contextmanager
def lasting_objects() -> Iterator[None]:
    """Keep the garbage collector away from torch's many objects, which saves a tenth of a short run."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def open_clip_captioner(name: str, arguments: Namespace) -> ClipCaptioner:
    prompt = {f"{name}.prompt": arguments.prompt} if arguments.prompt.strip() else {}
    server = parse_assignments(",".join(server_assignments(arguments.server, arguments.server_model)))
    settings = resolve(
        {"--set": parse_assignments(",".join(arguments.set)), "--server": server, "--prompt": prompt}
    )
    check_together(name, settings.captioners[name])
    return create_captioner(cast(ClipSpec, settings.captioners[name]))


@lasting_objects()
def open_model(arguments: Namespace) -> "TrainedModel":
    with cached_decoder(General()) as decoder:
        decoder.start()  # The decoder's process starts while torch is imported.

    plugins = ",".join(arguments.captioner), ",".join(arguments.backbone)
    model = load_model(
        arguments.model, arguments.device, *plugins, prompt=arguments.prompt, settings=",".join(arguments.set)
    )
    model.check_category(arguments.category)
    return model


def timed_lines(captioner: ClipCaptioner, file: Path, arguments: Namespace) -> Iterator[str]:
    """Yield one file's output under --every or --shots."""
    from pipeline.captioning.timed import shot_captions, timed_captions, web_vtt

    if arguments.shots:
        cues = shot_captions(captioner, file, arguments.category)
    else:
        cues = timed_captions(captioner, file, arguments.every, arguments.category)
    if arguments.json:
        yield from (format_entry(file, asdict(cue), True) for cue in cues)
    else:
        yield from (f"{block}\n" for block in web_vtt(cues, getattr(captioner, "warning", "")))


def traced_lines(model: "TrainedModel", file: Path, arguments: Namespace) -> Iterator[str]:
    """Yield one file's output under --stream or --explain."""
    from pipeline.captioning.streaming import stream_captions
    from pipeline.explain import draw_trace, trace_caption

    if arguments.stream:
        for time, text in stream_captions(model, file, arguments.rate):
            yield format_entry(file, {"time": time, "caption": text}, arguments.json)
    else:
        trace = trace_caption(model, Source(str(file)), arguments.category)
        draw_trace(trace).save(arguments.explain)
        yield format_entry(file, {"caption": trace.caption}, arguments.json)


def output(
    captioner: ClipCaptioner, files: Sequence[Path], arguments: Namespace
) -> Iterator[str | Exception]:
    """Yield the lines to print, and an error for each file that cannot be captioned."""
    if not (arguments.every or arguments.shots or arguments.stream or arguments.explain):
        clips = [MediaClip(Source(str(file)), arguments.category) for file in files]
        for file, caption in zip(files, captioner.caption_clips(clips), strict=True):
            if isinstance(caption, PipelineError):
                yield UnreadableFile(f"{file}: {caption}")
            else:
                yield format_entry(file, {"caption": caption}, arguments.json)
        return
    for file in files:
        try:
            if arguments.every or arguments.shots:
                yield from timed_lines(captioner, file, arguments)
            else:
                yield from traced_lines(cast("TrainedModel", captioner), file, arguments)
        except UnreadableFile as error:
            yield error


def run(arguments: Namespace) -> int:
    files, empty = find_files(arguments.files)
    check(arguments, len(files))
    absent = dict.fromkeys(file for file in files if not os.path.lexists(file))
    for file in absent:  # These are reported before the model is loaded, which takes some seconds.
        print(f"Error: {file}: {DecodeError(Cause.MISSING, 'it does not exist')}", file=sys.stderr)
    if all(file in absent for file in files):
        return 1

    failed = len(absent)
    name = named_clip_captioner(",".join(arguments.captioner), bool(arguments.model), bool(arguments.server))
    with closing(open_clip_captioner(name, arguments) if name else open_model(arguments)) as captioner:
        for line in output(captioner, [file for file in files if file not in absent], arguments):
            if isinstance(line, Exception):
                print(f"Error: {line}", file=sys.stderr)
                failed += 1
            else:
                print_line(line)
    if failed and len(files) > 1:
        print(f"{failed:,} of {len(files):,} files could not be captioned.", file=sys.stderr)
    return 1 if failed or empty else 0

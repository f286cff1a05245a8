"""The decoding process, which serves one request at a time from standard input.

A request is a line of JSON. The response is a line of JSON, then each view's times and pixels as raw bytes.
That of a scan goes on with one more such part for each block of frames.
"""

import json
import math
import os
import signal
import sys
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from pipeline.decoding.browser_formats import browser_type
from pipeline.decoding.errors import Cause, DecodeError
from pipeline.decoding.media_clock import read_media_clock
from pipeline.decoding.reading import open_scan, read_duration, read_samples
from pipeline.decoding.sound import track_wave
from pipeline.decoding.soundtrack import read_soundtrack
from pipeline.decoding.views import Source, view_from
from pipeline.runtime.processes import end_with

GRACE = 5  # The worker ends itself this many seconds after a deadline, in case its parent has died.

Part = tuple[dict[str, Any], list[np.ndarray]]  # One part of a response: a header and its arrays.


def main(parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    # A hung decoder holds the GIL, so only the kernel can be relied on to end this process.
    end_with(parent)
    responses = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Whatever a library prints must stay out of the responses.
    _send(responses, {"ready": True}, [])
    for line in sys.stdin.buffer:
        request = json.loads(line)
        parts = _respond(request)
        while True:
            signal.alarm(math.ceil(request["seconds"]) + GRACE)  # Some systems have no parent-death signal.
            part = next(parts, None)
            signal.alarm(0)
            if part is None:
                break
            _send(responses, *part)


def _answer(request: dict[str, Any]) -> Iterator[Part]:
    source = Source(**request["source"])
    if "scan" in request:
        side, playback = request["scan"], request["playback"]
        with open_scan(source, side, playback, request["decoder"], request["threads"]) as scan:
            header = {
                "frames": len(scan.times),
                "end": scan.end,
                "size": scan.size,
                "recorded": scan.recorded,
            }
            yield header, [scan.times]
            yield from (({"shape": block.shape}, [block]) for block in scan.blocks)
    elif "soundtrack" in request:
        yield {"soundtrack": asdict(read_soundtrack(Path(source.path)))}, []
    elif "clock" in request:
        yield {"clock": asdict(read_media_clock(Path(source.path)))}, []
    elif "browser_type" in request:
        yield {"browser_type": browser_type(Path(source.path))}, []
    elif "track" in request:
        start, end = request["source"]["start"], request["source"]["end"]
        wave = track_wave(Path(source.path), request["track"], start, end - start)
        yield {"samples": len(wave)}, [wave]
    elif request["views"] is None:
        yield {"duration": read_duration(source, request["decoder"])}, []
    else:
        views = [view_from(fields) for fields in request["views"]]
        results = read_samples(source, views, request["decoder"], request["threads"])
        arrays = [
            array for samples in results for array in (samples.times, samples.pixels[: samples.mask.sum()])
        ]
        yield {"metadata": [(samples.decoder, samples.source_size) for samples in results]}, arrays


def _respond(request: dict[str, Any]) -> Iterator[Part]:
    try:
        yield from _answer(request)
        return
    except DecodeError as error:
        cause, detail = error.cause, error.detail
    except MemoryError:
        cause, detail = Cause.CRASHED, "it ran out of memory"
    except OSError as error:
        cause, detail = Cause.IO_ERROR, error.strerror or str(error)
    except Exception as error:  # The libraries raise many kinds of error on bad bytes.
        cause, detail = Cause.DAMAGED, f"{request['decoder']} raised {type(error).__name__}: {error}"
    yield {"cause": cause, "detail": " ".join(detail.split())}, []


def _send(responses: BinaryIO, header: dict[str, Any], arrays: list[np.ndarray]) -> None:
    responses.write(json.dumps(header).encode() + b"\n")
    for array in arrays:
        responses.write(array.ravel().data)
    responses.flush()


if __name__ == "__main__":
    main(int(sys.argv[1]))

"""The decoding process, which serves one request at a time from standard input.

A request is a line of JSON. The response is a line of JSON, then each view's times and pixels as raw bytes.
"""

import json
import math
import os
import signal
import sys
from pathlib import Path
from typing import Any, BinaryIO

from pipeline.decoding.errors import Cause, DecodeError
from pipeline.decoding.misread import was_misread
from pipeline.decoding.reading import read_duration, read_samples
from pipeline.decoding.views import Samples, Source, view_from
from pipeline.runtime.processes import end_with

GRACE = 5  # seconds past a deadline, by which a living parent has killed this process itself


def main(parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    # A hung decoder holds the GIL, so only the kernel can be relied on to end this process.
    end_with(parent)
    responses = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a library prints must stay out of the responses
    _send(responses, {"ready": True}, [])
    for line in sys.stdin.buffer:
        request = json.loads(line)
        signal.alarm(math.ceil(request["seconds"]) + GRACE)  # for systems without a parent-death signal
        response = _respond(request)
        signal.alarm(0)
        _send(responses, *response)


def _respond(request: dict[str, Any]) -> tuple[dict[str, Any], list[Samples]]:
    source = Source(**request["source"])
    try:
        if "misread" in request:
            return {"misread": bool(was_misread(Path(source.path), **request["misread"]))}, []
        if request["views"] is None:
            return {"duration": read_duration(source, request["decoder"])}, []
        views = [view_from(fields) for fields in request["views"]]
        results = read_samples(source, views, request["decoder"], request["threads"])
        return {"metadata": [(samples.decoder, samples.source_size) for samples in results]}, results
    except DecodeError as error:
        cause, detail = error.cause, error.detail
    except MemoryError:
        cause, detail = Cause.CRASHED, "it ran out of memory"
    except OSError as error:
        cause, detail = Cause.IO_ERROR, error.strerror or str(error)
    except Exception as error:  # the libraries raise many kinds of error on bad bytes
        cause, detail = Cause.DAMAGED, f"{request['decoder']} raised {type(error).__name__}: {error}"
    return {"cause": cause, "detail": " ".join(detail.split())}, []


def _send(responses: BinaryIO, header: dict[str, Any], results: list[Samples]) -> None:
    responses.write(json.dumps(header).encode() + b"\n")
    for samples in results:
        responses.write(samples.times.data)
        responses.write(samples.pixels[: samples.mask.sum()].ravel().data)
    responses.flush()


if __name__ == "__main__":
    main(int(sys.argv[1]))

"""Runs decoding in a child process, so that a hang or a crash costs one attempt and never the run."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np

from pipeline.decoding import DECODERS
from pipeline.decoding.child import Child
from pipeline.decoding.errors import Cause, DecodeError
from pipeline.decoding.views import MediaClock, Samples, Scan, Soundtrack, Source, View
from pipeline.runtime.errors import PipelineError

FILES_PER_PROCESS = 250  # A process is restarted after this many files, which bounds memory leaks.
DEADLINE_FACTORS = (1, 2)  # Each decoder's attempts, as multiples of the deadline.
BYTES_PER_TIMEOUT = 200e6  # a deadline grows by one `timeout` for this much file ...
FRAMES_PER_TIMEOUT = 500  # ... and for this many frames asked for

T = TypeVar("T")


class DecoderProcess:
    """Owns one decoding process, started on first use. Use it from one thread at a time."""

    def __init__(self, decoder: str = "pyav", timeout: float = 60.0, threads: int = 1) -> None:
        installed = [name for name in DECODERS if name != "decord" or find_spec("decord")]
        if decoder not in DECODERS:
            raise PipelineError(f"There is no decoder {decoder!r}. Choose one of: {', '.join(DECODERS)}.")
        if decoder not in installed:
            raise PipelineError(f"The decoder {decoder!r} is not installed here. Set decoder = pyav.")
        self._decoders = [decoder, *(name for name in installed if name != decoder)]
        self._timeout = timeout
        self._threads = threads
        self._child: Child | None = None
        self._interruptions = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def pid(self) -> int | None:
        """The child's process id, or None if there is no child."""
        return self._child.pid if self._child else None

    def close(self) -> None:
        child, self._child = self._child, None
        if child:
            child.kill()

    def interrupt(self) -> None:
        """Abandon the current file at once, with no retry. Call it from another thread."""
        self._interruptions += 1
        if child := self._child:
            child.signal_kill()

    def decode(self, source: Source, views: Sequence[View]) -> list[Samples]:
        """Return the samples of every view, from one pass over the file. Raises DecodeError."""

        def receive(child: Child, response: dict[str, Any]) -> list[Samples]:
            metadata = zip(views, response["metadata"], strict=True)
            return [_read_samples(child, view, *entry) for view, entry in metadata]

        return self._with_retries(source, views, receive)

    def duration(self, source: Source) -> float:
        """Return the seconds between the source's start and end; 0 for an image. Raises DecodeError."""
        return self._with_retries(source, None, lambda child, response: response["duration"])

    def scan(self, source: Source, side: int, consume: Callable[[Scan], T], playback: bool = False) -> T:
        """Pass every frame of the source to `consume`, which is called again after a failure.

        `side` is the frames' long side in pixels. With `playback` the frames are meant to be watched: they
        are deinterlaced, and a frame that is held at the source's start is included.
        """

        def receive(child: Child, response: dict[str, Any]) -> T:
            child.read_into(times := np.empty(response["frames"]))
            blocks = _blocks(child, len(times))
            return consume(
                Scan(times, response["end"], tuple(response["size"]), blocks, response["recorded"])
            )

        return self._with_retries(source, None, receive, scan=side, playback=playback)

    def soundtrack(self, path: str) -> Soundtrack:
        """Describe a file's sound and subtitles. Raises DecodeError."""
        return Soundtrack(**self._ask(path, "soundtrack"))

    def clock(self, path: str) -> MediaClock:
        """Read a file's rate, timecode and reel. Raises DecodeError."""
        return MediaClock(**self._ask(path, "clock"))

    def browser_type(self, path: str) -> str:
        """Return a file's media type if browsers play it, and otherwise "". Raises DecodeError."""
        return self._ask(path, "browser_type")

    def _ask(self, path: str, question: str) -> Any:
        return self._with_retries(
            Source(path), None, lambda child, response: response[question], **{question: True}
        )

    def sound(self, path: str, track: int, start: float, end: float) -> np.ndarray:
        """Return part of a sound track, in mono at 16 kHz. Raises DecodeError."""

        def receive(child: Child, response: dict[str, Any]) -> np.ndarray:
            child.read_into(wave := np.empty(response["samples"], np.float32))
            return wave

        return self._with_retries(Source(path, start, end), None, receive, track=track)

    def _with_retries(
        self,
        source: Source,
        views: Sequence[View] | None,
        receive: Callable[[Child, dict[str, Any]], T],
        **more: int,
    ) -> T:
        # An absolute path survives a change of folder, and FFmpeg cannot take it for a URL or an option.
        source = replace(source, path=str(Path(source.path).absolute()))
        request = {
            "source": asdict(source),
            "views": None if views is None else [asdict(view) for view in views],
            "threads": self._threads,
            **more,
        }
        seconds = self._deadline(source, views or ())
        failures: dict[str, DecodeError] = {}
        interruptions = self._interruptions
        for decoder in self._decoders:
            for factor in DEADLINE_FACTORS:
                try:
                    return self._attempt({**request, "decoder": decoder}, seconds * factor, receive)
                except DecodeError as error:
                    if error.is_conclusive or self._interruptions != interruptions:
                        raise
                    failures[decoder] = error
                    if not error.transient:
                        break
        # Report a transient failure first, so that a good file is not called damaged; then an error in the
        # frames, ahead of a decoder's refusal to try.
        raise min(failures.values(), key=lambda e: (not e.transient, e.cause == Cause.UNSUPPORTED))

    def _attempt(
        self, request: dict[str, Any], seconds: float, receive: Callable[[Child, dict[str, Any]], T]
    ) -> T:
        try:
            child = self.start()
            response = child.send_request(request, seconds)
            if "cause" not in response:
                return receive(child, response)
        except BaseException:  # After an interrupt too, the rest of the response must be discarded.
            self.close()
            raise
        raise _error_in(response)

    def start(self) -> Child:
        """Start the process unless it is running, and does not wait for it."""
        if self._child and (not self._child.alive or self._child.requests >= FILES_PER_PROCESS):
            self.close()
        if self._child is None:
            self._child = Child()
        return self._child

    def _deadline(self, source: Source, views: Sequence[View]) -> float:
        size = 0
        with suppress(OSError, ValueError):  # The child says what is wrong with the path.
            size = Path(source.path).stat().st_size
        frames = sum(view.count * view.clip_frames for view in views)
        return self._timeout * (1 + size / BYTES_PER_TIMEOUT + frames / FRAMES_PER_TIMEOUT)


def _error_in(response: dict[str, Any]) -> DecodeError:
    return DecodeError(Cause(response["cause"]), response["detail"])


def _blocks(child: Child, frames: int) -> Iterator[np.ndarray]:
    while frames:
        if "cause" in (header := child.next_header()):
            raise _error_in(header)
        child.read_into(block := np.empty(header["shape"], np.uint8))
        frames -= len(block)
        yield block


def _read_samples(child: Child, view: View, decoder: str, size: list[int]) -> Samples:
    pixels, times = np.zeros(view.shape, np.uint8), np.empty(view.shape[:2], np.float32)
    samples = Samples(pixels, times, decoder, (size[0], size[1]))
    child.read_into(samples.times)
    child.read_into(samples.pixels[: samples.mask.sum()])
    return samples

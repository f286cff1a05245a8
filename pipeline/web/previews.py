"""Small previews of what a browser cannot play, in a cache of bounded size."""

import io
import os
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image

from pipeline.decoding.process import DecoderProcess
from pipeline.decoding.views import Scan, Source
from pipeline.exporting.clip_encoding import PREVIEW, encode_clip, encode_sound
from pipeline.retrieval.shots import IndexedShot
from pipeline.runtime.errors import PipelineError
from pipeline.settings.general import General
from pipeline.shots.scanning import scanning_decoder
from pipeline.storage.files import temporary_path
from pipeline.storage.ownership import mark

PREVIEWS = "previews"  # The subdirectory of the work folder.
MAX_BYTES = 1_000_000_000
VIDEO_SIDE, IMAGE_SIDE = 640, 1600
WORKERS = 2


class Previews:
    """A preview is sent while it is being written, so that it starts to play at once."""

    def __init__(self, work_dir: Path) -> None:
        self.folder = work_dir / PREVIEWS / "shots"
        self._threads = ThreadPoolExecutor(WORKERS)
        self._lock = threading.Lock()
        self._idle: list[DecoderProcess] = []
        self._busy: set[DecoderProcess] = set()

    @contextmanager
    def decoder(self) -> Iterator[DecoderProcess]:
        """Lend the decoder that was used last, which still knows the frames of its files."""
        with self._lock:
            self._busy.add(decoder := self._idle.pop() if self._idle else scanning_decoder(General()))
        try:
            yield decoder
        finally:
            with self._lock:
                self._busy.remove(decoder)
                self._idle.append(decoder)

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        for decoder in tuple(self._busy):
            decoder.interrupt()
        self._threads.shutdown()
        for decoder in self._idle:
            decoder.close()

    def still(self, shot: IndexedShot) -> bytes:
        """Return an image as a JPEG."""
        with self.decoder() as decoder:
            side = min(IMAGE_SIDE, max(shot.width or 1, shot.height or 1))
            [[frame]] = decoder.scan(Source(str(shot.path)), side, lambda scan: list(scan.blocks))
        Image.fromarray(frame).save(jpeg := io.BytesIO(), "JPEG", quality=90)
        return jpeg.getvalue()

    def cached(self, shot: IndexedShot) -> Path | None:
        with suppress(FileNotFoundError):
            os.utime(path := self.folder / f"{shot.id}.mp4")  # The cache drops what was watched longest ago.
            return path
        return None

    def stream(self, shot: IndexedShot, unwanted: threading.Event) -> Iterator[bytes]:
        """Start a preview, and return its bytes as they come. An error before the first of them is raised.

        The work stops once `unwanted` is set.
        """
        mark(self.folder)
        draft = temporary_path(self.folder / f"{shot.id}.mp4")
        chunks = _follow(draft.open("x+b"), self._threads.submit(self._write, shot, draft, unwanted))
        return chain([next(chunks)], chunks)

    def _write(self, shot: IndexedShot, draft: Path, unwanted: threading.Event) -> None:
        source = Source(str(shot.path), shot.start, shot.end)

        def wanted(scan: Scan) -> Iterator[np.ndarray]:
            for block in scan.blocks:
                if unwanted.is_set():
                    raise PipelineError("The preview is no longer being watched.")
                yield block

        def encode(scan: Scan) -> None:
            first = next(blocks := wanted(scan))
            small = replace(scan, size=first.shape[1:3], blocks=chain([first], blocks))
            encode_clip(small, source, shot.fps or 0, draft, PREVIEW)

        try:
            if shot.has_picture:
                with self.decoder() as decoder:
                    decoder.scan(
                        source, min(VIDEO_SIDE, max(shot.width or 0, shot.height or 0)), encode, playback=True
                    )
            else:
                encode_sound(source, draft)
            draft.replace(self.folder / f"{shot.id}.mp4")
        finally:
            draft.unlink(missing_ok=True)
        self._trim()

    def _trim(self) -> None:
        total = 0
        with self._lock, suppress(FileNotFoundError):  # Another server may be trimming too.
            for path in sorted(self.folder.glob("[!.]*.mp4"), key=lambda path: -path.stat().st_mtime_ns):
                if (total := total + path.stat().st_size) > MAX_BYTES:
                    path.unlink()


def _follow(file: BinaryIO, writing: Future[None]) -> Iterator[bytes]:
    """Yield a file's bytes as it grows."""
    with file:
        while True:
            is_done = writing.done()
            if chunk := file.read():
                yield chunk
            elif is_done:
                writing.result()
                return
            else:
                time.sleep(0.02)

"""The ReadScreenText stage: the words in each shot's frames, by RapidOCR."""

import json
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from models.captioners.spec import Stream
from pipeline.cache.jobs import Job, fill
from pipeline.cache.shards import Attempt, ItemCache, JsonEncoding
from pipeline.corpus.catalogue import Catalogue
from pipeline.corpus.failures import report_failures
from pipeline.decoding.errors import DecodeError
from pipeline.decoding.views import Source, View
from pipeline.executors.config import ExecutorConfig
from pipeline.executors.worker_cache import worker_cached
from pipeline.features.frames import decode_ahead
from pipeline.runtime.onnx import disable_telemetry
from pipeline.runtime.processes import cores
from pipeline.settings.general import General
from pipeline.shots.detection import read_shots
from pipeline.storage.files import digest
from pipeline.storage.outputs import Outcome

VERSION = 1  # Raise this when the same frames would give other words.
TEXT_FILE = "text.jsonl"
# Text is looked for at the quick size, and read at the full one. Both are a frame's long side in pixels.
QUICK_SIDE, FULL_SIDE = 640, 1280
SMALL_LINE = 16  # A line of fewer pixels at the quick size suggests smaller ones, which were missed.
LEAST_CONFIDENCE, LEAST_CHARACTERS = 0.8, 2
# A frame is not read if fewer than this share of its pixels differ by this much from the one that was.
CHANGED_SHARE, CHANGED_LEVEL = 0.0002, 32
MAX_THREADS = 8


@dataclass(frozen=True)
class Line:
    text: str
    height: float  # This is in pixels at the quick size.


class TextReader:
    def __init__(self) -> None:
        disable_telemetry()
        from rapidocr import RapidOCR

        common = {
            "Global.log_level": "error",
            "Global.use_cls": False,  # Frames are upright already.
            "Global.text_score": LEAST_CONFIDENCE,
            "Det.limit_type": "max",
            "EngineConfig.onnxruntime.intra_op_num_threads": min(cores(), MAX_THREADS),
        }
        self._engines = {
            side: RapidOCR(params={**common, "Det.limit_side_len": side}) for side in (QUICK_SIDE, FULL_SIDE)
        }

    def read(self, frames: np.ndarray, is_photograph: bool = False) -> list[str]:
        """Return the distinct lines of a shot's RGB frames. At most one is searched at the full size."""
        if is_photograph:
            return _distinct(self._lines(frames[0], FULL_SIDE))
        readings = [(frame, self._lines(frame, QUICK_SIDE)) for frame in _changed(frames)]
        lines = [line for _, found in readings for line in found]
        if max(frames.shape[1:3]) > QUICK_SIDE and any(line.height < SMALL_LINE for line in lines):
            fullest, _ = max(readings, key=lambda reading: len(reading[1]))
            lines += self._lines(fullest, FULL_SIDE)
        return _distinct(lines)

    def _lines(self, frame: np.ndarray, side: int) -> list[Line]:
        found: Any = self._engines[side](np.ascontiguousarray(frame[..., ::-1]))  # It expects BGR.
        scale = min(1, QUICK_SIDE / max(frame.shape))
        return [
            Line(" ".join(text.split()), scale * float(np.linalg.norm(box[3] - box[0])))
            for text, box in (zip(found.txts, found.boxes, strict=True) if found.txts else ())
            if sum(map(str.isalnum, text)) >= LEAST_CHARACTERS
        ]


def _changed(frames: np.ndarray) -> Iterator[np.ndarray]:
    last = None
    for frame in frames:
        pixels = frame[::2, ::2].astype(np.int16)
        if last is None or (np.abs(pixels - last) > CHANGED_LEVEL).mean() >= CHANGED_SHARE:
            last = pixels
            yield frame


def _distinct(lines: Sequence[Line]) -> list[str]:
    """Return the lines in the order of reading, without those whose words are all within a longer one."""
    texts = {f" {line.text.casefold()} ": line.text for line in lines}
    return [text for key, text in texts.items() if not any(key in other for other in texts.keys() - {key})]


def _view(stream: Stream, shot: dict[str, Any]) -> View:
    """Return the frames that the stream samples, whole and large enough to read."""
    scale = min(1, FULL_SIDE / max(shot["height"], shot["width"]))
    # The detector needs each side to be at least 32 pixels, even at the quick size.
    height, width = (max(64, round(scale * shot[side])) for side in ("height", "width"))
    count = stream.count if shot["end"] else 1
    return View(count, (height, width), (height, width), "bicubic", rate=stream.rate)


def _read_shots(settings: General, shots: Sequence[tuple[Source, View, bool]]) -> Iterator[str | DecodeError]:
    jobs = (("", source, [view]) for source, view, _ in shots)
    with worker_cached(TextReader, TextReader) as reader, closing(decode_ahead(jobs, settings)) as decoded:
        for (_, view, is_photograph), (_, frames) in zip(shots, decoded, strict=True):
            if isinstance(frames, DecodeError):
                yield frames
            else:
                yield "\n".join(reader.read(frames[view].pixels[frames[view].mask, 0], is_photograph))


def reader_version() -> str:
    """Return what decides the words that are read. The library's wheel holds its models."""
    return digest(VERSION, version("rapidocr"))


def write_screen_text(
    catalogue: Catalogue,
    shots_folder: Path,
    stream: Stream,
    executor_config: ExecutorConfig,
    attempt: Attempt,
    folder: Path,
) -> Outcome:
    settings, sources, keys = executor_config.general, catalogue.sources(), catalogue.keys
    name = f"screen-text-{digest(reader_version(), stream.count, stream.rate, settings.decoder)}"
    cache = ItemCache(executor_config.work_dir / "shards" / name, JsonEncoding(), settings.shard_size)
    job = Job.for_each("Reading text", cache, partial(_read_shots, settings), kind="decode")
    requests = {
        keys[item.id]: (sources[keys[item.id]], _view(stream, shot), not shot["end"])
        for item, shot in read_shots(catalogue, shots_folder)
    }
    with fill(job, requests, executor_config, attempt) as filled:
        texts, failed = filled.results(), report_failures(catalogue, filled.failures(), 1, folder)
    count = 0
    with (folder / TEXT_FILE).open("w", encoding="utf-8", errors="backslashreplace") as file:
        for item, shot in read_shots(catalogue, shots_folder):
            if text := texts.get(keys[item.id]):
                line = {"id": shot["id"], "file": item.media, "start": shot["start"], "end": shot["end"]}
                file.write(json.dumps({**line, "text": text}, ensure_ascii=False) + "\n")
                count += 1
    summary = f"text in {count:,} of {len(keys):,} shots; read {filled.computed:,}"
    return Outcome(summary, {"failed": failed, "decoded": filled.computed, "pool": name})


def read_screen_text(folder: Path) -> dict[str, str]:
    """Return the stage's text by shot id."""
    with (folder / TEXT_FILE).open("rb") as lines:
        return {line["id"]: line["text"] for line in map(json.loads, lines)}

"""Indexes of made-up shots, whose layers are written directly and with no network."""

import io
import json
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from data.names import printable_name
from pipeline.corpus.left_out import write_left_out
from pipeline.corpus.sources import Span, write_sources
from pipeline.retrieval.codes import BLOCK
from pipeline.retrieval.folders import CAPTIONS, INDEXES, PICTURES, SPEECH, TEXT, IndexedFolder, with_folder
from pipeline.retrieval.layers import write_layer_table
from pipeline.retrieval.page import write_thumbnails
from pipeline.retrieval.publisher import update_index
from pipeline.retrieval.screen_text import TEXT_FILE
from pipeline.retrieval.table import EMBEDDING_WIDTH
from pipeline.retrieval.vectors import VectorWriter
from pipeline.speech.transcripts import SOUNDS_FILE, TRANSCRIPTS_FILE
from pipeline.speech.utterances import Utterance
from pipeline.storage.files import write_json
from pipeline.storage.outputs import Draft, Outcome

FRAMES = 2


@dataclass(frozen=True, slots=True)
class MadeUpShot:
    start: float
    end: float
    caption: str | None = None
    text: str = ""
    grounding: float | None = None


@dataclass(frozen=True)
class MadeUpFile:
    """A file with no shots has only sound."""

    digest: str
    shots: Sequence[MadeUpShot] = ()
    speech: Sequence[tuple[float, float, str]] = ()
    recorded: str | None = None
    properties: Mapping[str, Any] = field(default_factory=lambda: {"width": 80, "height": 48, "fps": 25.0})


def publish_made_up(
    work_dir: Path,
    root: Path,
    files: Mapping[str, MadeUpFile],
    picture_details: Mapping[str, Any] | None = None,
    near: np.ndarray | None = None,
) -> None:
    """Add a folder to the index. The embeddings are random, or `near` some real ones."""
    layers = {}

    @contextmanager
    def layer(name: str, details: Mapping[str, Any] | None = None) -> Iterator[Path]:
        layers[name] = f"{INDEXES}/{name}-{uuid.uuid4().hex[:12]}"
        draft = Draft(work_dir / layers[name], resumable=False, rerun_token="")
        write_left_out(draft.path, {})
        yield draft.path
        draft.publish("IndexVideos", {}, Outcome("", dict(details or {})))

    shots = [(name, file, shot) for name, file in files.items() for shot in file.shots]
    ids = [Span.of(file.digest, shot.start, shot.end).id for _, file, shot in shots]
    if shots:
        with layer(PICTURES, picture_details) as folder:
            _write_pictures(shots, ids, near, folder)
        with layer(CAPTIONS) as folder:
            columns = {name: [getattr(shot, name) for *_, shot in shots] for name in ("caption", "grounding")}
            write_layer_table({"id": ids, **columns}, folder)
        with layer(TEXT) as folder:
            texts = zip(ids, (shot.text for *_, shot in shots), strict=True)
            (folder / TEXT_FILE).write_text(
                "".join(json.dumps({"id": i, "text": t}) + "\n" for i, t in texts if t)
            )
    with layer(SPEECH) as folder:
        _write_speech(files, folder)
    new = IndexedFolder(str(root), str(root), layers)
    update_index(work_dir, lambda folders: with_folder(folders, new, (), work_dir))


def _write_pictures(
    shots: Sequence[tuple[str, MadeUpFile, MadeUpShot]], ids: list[str], near: np.ndarray | None, folder: Path
) -> None:
    columns = {"id": ids, "file": [printable_name(name) for name, *_ in shots], "motion": [0.0] * len(ids)}
    columns |= {name: [float(getattr(shot, name)) for *_, shot in shots] for name in ("start", "end")}
    columns |= {"clean_start": columns["start"], "clean_end": columns["end"], "sharpness": [0.5] * len(ids)}
    columns |= {name: [file.properties[name] for _, file, _ in shots] for name in ("width", "height", "fps")}
    write_layer_table(columns | {"recorded": [file.recorded for _, file, _ in shots]}, folder)
    write_sources({name: file.digest for name, file, _ in shots}, folder)

    # A thumbnail's width is 1 + its row modulo 50.
    places = []
    with (folder / "jpegs").open("wb") as jpegs:
        for width in range(1, 51):
            Image.new("RGB", (width, 8), "teal").save(jpeg := io.BytesIO(), "JPEG", optimize=True)
            places.append({"offset": jpegs.tell(), "thumbnail": jpegs.write(jpeg.getvalue())})
    write_thumbnails([places[row % 50] for row in range(len(ids))], folder / "jpegs", folder)

    rng = np.random.default_rng(0)
    near = np.zeros((1, EMBEDDING_WIDTH), np.float32) if near is None else near
    vectors = VectorWriter(folder, np.full(len(ids), FRAMES), near[:16])
    for first in range(0, len(ids), BLOCK):
        count = min(BLOCK, len(ids) - first)
        noise = 0.01 * rng.standard_normal((count, FRAMES, EMBEDDING_WIDTH), np.float32)
        vectors.add(near[rng.integers(len(near), size=count), None] + noise, np.ones((count, FRAMES), bool))
    vectors.finish()


def _write_speech(files: Mapping[str, MadeUpFile], folder: Path) -> None:
    sounds = {}
    with (folder / TRANSCRIPTS_FILE).open("w") as lines:
        for name, file in files.items():
            lines.writelines(
                json.dumps({"file": name, **vars(Utterance.evenly_timed(*cue))}) + "\n" for cue in file.speech
            )
            seconds = max([0, *(end for _, end, _ in file.speech)])
            sounds[name] = {"seconds": seconds, "has_picture": bool(file.shots), "recorded": file.recorded}
    write_json(folder / SOUNDS_FILE, {"files": sounds}, indent=None)
    write_sources({name: file.digest for name, file in files.items()}, folder)

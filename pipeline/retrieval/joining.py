"""Joins a folder's layers and the user's corrections into rows, a file at a time."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import reduce
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from data.names import real_name
from pipeline.corpus.sources import Span
from pipeline.grounding.score import GROUNDING
from pipeline.retrieval.codes import BLOCK
from pipeline.retrieval.corrections import CAPTION, TRANSCRIPT, Correction, Corrections
from pipeline.retrieval.database import NO_PICTURE
from pipeline.retrieval.folders import CAPTIONS, PICTURES, SPEECH, TEXT, IndexedFolder
from pipeline.retrieval.layers import PICTURE_COLUMNS, read_table
from pipeline.retrieval.screen_text import read_screen_text
from pipeline.retrieval.shot_speech import FileSpeech, sound_rows
from pipeline.retrieval.shots import IndexedShot
from pipeline.speech.transcripts import Transcripts
from pipeline.speech.utterances import Utterance


@dataclass(frozen=True)
class JoinedFile:
    shots: list[IndexedShot]
    pictures: list[int]  # Each shot's row in the layer of pictures, or NO_PICTURE.
    speech: FileSpeech
    applied: set[Correction]


class FolderJoin:
    def __init__(self, folder: IndexedFolder, work_dir: Path, corrections: Corrections) -> None:
        self.folder, self.corrections = folder, corrections
        self.layers = layers = {name: work_dir / output for name, output in folder.layers.items()}
        self.digests = folder.digests(work_dir)
        self.screen_text = read_screen_text(layers[TEXT]) if TEXT in layers else {}
        self.transcripts = Transcripts(layers[SPEECH]) if SPEECH in layers else None
        self.captions: dict[str, tuple[str | None, float | None]] = {}
        if CAPTIONS in layers:
            ids, *values = (
                read_table(layers[CAPTIONS]).select(["id", "caption", GROUNDING]).to_pydict().values()
            )
            self.captions = dict(zip(ids, zip(*values, strict=True), strict=True))

    def files(self) -> Iterator[JoinedFile]:
        """Yield the files that have pictures, and then those that have only sound."""
        with_pictures = set()
        for printable, rows in groupby(self._pictures(), lambda row: row["file"]):
            if (name := real_name(printable)) in self.digests:
                with_pictures.add(name)
                yield self._joined(name, list(rows))
        for name in self.transcripts.sounds if self.transcripts else ():
            if (
                name in self.digests
                and name not in with_pictures
                and (joined := self._joined(name, [])).shots
            ):
                yield joined

    def _pictures(self) -> Iterator[dict[str, Any]]:
        """Yield the shots with those of each file together, which a user's table need not have."""
        if PICTURES in self.layers:
            table = read_table(self.layers[PICTURES]).select(PICTURE_COLUMNS)
            files = table["file"].combine_chunks().dictionary_encode().indices
            order = np.argsort(files.to_numpy(), kind="stable")
            for batch in table.take(order).append_column("picture", [order]).to_batches(BLOCK):
                yield from batch.to_pylist()

    def _joined(self, name: str, rows: list[dict[str, Any]]) -> JoinedFile:
        pictures = [row.pop("picture") for row in rows]
        place: dict[str, Any] = {"root": self.folder.root, "file": name}
        shots = [IndexedShot(**row | place) for row in rows]
        utterances: list[Utterance] = []
        if self.transcripts and self.transcripts.digests.get(name) == self.digests[name]:
            utterances = self.transcripts.of(name)
            shots += self._sound_shots(name, self.transcripts.sounds[name], utterances, shots)
        if not shots:
            return JoinedFile([], [], FileSpeech([]), set())

        # A table chooses parts of a file, so what is said outside them is left out.
        start, end = (0, math.inf) if self.folder.is_table else (shots[0].start, shots[-1].end)
        heard = FileSpeech.of(utterances, start, end)
        applied = {
            correction
            for correction in self.corrections.of_file(Span.of(self.digests[name], 0, 0).content, TRANSCRIPT)
            if any(shot.start < correction.end and correction.start < shot.end for shot in shots)
        }
        speech = reduce(FileSpeech.corrected, sorted(applied, key=lambda old: old.taken), heard)

        def completed(shot: IndexedShot) -> IndexedShot:
            model_caption, grounding = self.captions.get(shot.id, (None, None))
            span = Span.of(self.digests[name], shot.start, shot.end)
            applied.update(self.corrections.of_shot(span, CAPTION))
            corrected = self.corrections.text_of(span, CAPTION)
            return replace(
                shot,
                caption=corrected or model_caption,
                checked=corrected is not None,
                grounding=grounding,
                model_caption=model_caption,
                speech=speech.text(shot.start, shot.end),
                model_speech=heard.text(shot.start, shot.end),
                screen_text=self.screen_text.get(shot.id),
            )

        pictures += [NO_PICTURE] * (len(shots) - len(pictures))
        return JoinedFile([*map(completed, shots)], pictures, speech, applied)

    def _sound_shots(
        self, name: str, sound: Mapping[str, Any], utterances: list[Utterance], shots: list[IndexedShot]
    ) -> list[IndexedShot]:
        """Return rows for a file of sound alone, or for speech that goes on after a video's last frame."""
        start = shots[-1].end if shots else 0.0
        remaining = [utterance for utterance in utterances if utterance.start >= start]
        if (
            (shots and self.folder.is_table)
            or (sound["has_picture"] and not remaining)
            or sound["seconds"] <= start
        ):
            return []
        return [
            IndexedShot(
                Span.of(self.digests[name], *times).id,
                self.folder.root,
                name,
                *times,
                recorded=sound["recorded"],
            )
            for times in sound_rows(remaining, start, sound["seconds"])
        ]

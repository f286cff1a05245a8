"""Transcribes a long file in stretches, each of which is a unit of work that needs no other."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pipeline.decoding.process import DecoderProcess
from pipeline.decoding.views import SAMPLE_RATE, Soundtrack
from pipeline.speech.utterances import Utterance
from pipeline.speech.whisper import Whisper

STRETCH_SECONDS = 240
# A stretch ends at the quietest moment within this time after its nominal end, so that no word is cut.
SEARCH_SECONDS = 10
QUIET_SECONDS = 0.25


@dataclass(frozen=True)
class Stretch:
    path: str
    track: int
    number: int
    seconds: float  # The length of the whole track.

    def transcribe(self, decoder: DecoderProcess, whisper: Whisper) -> list[Utterance]:
        """Raises DecodeError."""
        start, end = self._edge(decoder, self.number), self._edge(decoder, self.number + 1)
        return list(whisper.transcribe(decoder.sound(self.path, self.track, start, end), start, self.track))

    def _edge(self, decoder: DecoderProcess, number: int) -> float:
        """Return where a stretch starts. Both of its neighbours read the same samples, and so agree."""
        if number == 0:
            return 0.0
        if number == _count(self.seconds):
            return self.seconds
        nominal = number * STRETCH_SECONDS
        wave = decoder.sound(self.path, self.track, nominal, nominal + SEARCH_SECONDS)
        energies = np.square(wave).reshape(-1, round(QUIET_SECONDS * SAMPLE_RATE)).sum(1)
        return nominal + (int(energies.argmin()) + 0.5) * QUIET_SECONDS


def _count(seconds: float) -> int:
    return max(1, math.ceil((seconds - SEARCH_SECONDS) / STRETCH_SECONDS)) if seconds > 0 else 0


def stretches_of(path: str, soundtrack: Soundtrack) -> Iterator[Stretch]:
    for number in range(_count(soundtrack.seconds)):
        for track in soundtrack.tracks:
            yield Stretch(path, track, number, soundtrack.seconds)

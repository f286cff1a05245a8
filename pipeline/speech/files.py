"""Transcribes single files, with no work folder."""

import logging
from collections.abc import Iterator
from functools import cached_property
from itertools import groupby
from pathlib import Path

from data.errors import DataError
from pipeline.decoding.process import DecoderProcess
from pipeline.settings.index import IndexSettings
from pipeline.speech.stretches import stretches_of
from pipeline.speech.subtitles import find_subtitles, inner_subtitles, read_subtitles
from pipeline.speech.utterances import Utterance, without_repeats
from pipeline.speech.whisper import Whisper, WhisperSource
from pipeline.storage.user_cache import user_cache

log = logging.getLogger("reelcap")


class Transcriber:
    """Loads Whisper when the first file needs it."""

    def __init__(self, settings: IndexSettings, decoder: DecoderProcess) -> None:
        self.settings, self.decoder = settings, decoder

    @cached_property
    def whisper(self) -> Whisper:
        model = WhisperSource(self.settings.speech_model).converted(user_cache("whisper"))
        return Whisper(model, self.settings.speech_language, self.settings.speech_terms)

    def transcribe(self, file: Path) -> Iterator[Utterance]:
        """Yield a file's utterances a few minutes of sound at a time. Raises DecodeError."""
        soundtrack = self.decoder.soundtrack(str(file))
        if subtitles := self._subtitles_beside(file) or inner_subtitles(soundtrack.subtitles):
            log.info("%s has subtitles, which are used.", file)
            yield from sorted(subtitles, key=lambda utterance: utterance.start)
            return
        if not soundtrack.tracks:
            log.warning("%s has no sound.", file)
        for _, tracks in groupby(stretches_of(str(file), soundtrack), lambda stretch: stretch.number):
            heard = [stretch.transcribe(self.decoder, self.whisper) for stretch in tracks]
            yield from without_repeats(utterance for utterances in heard for utterance in utterances)

    def _subtitles_beside(self, file: Path) -> list[Utterance]:
        names = find_subtitles(file.parent, [file.name]).get(file.name, ())
        try:
            return read_subtitles([file.parent / name for name in names])
        except (DataError, OSError) as error:
            log.warning("The subtitles of %s are not used: %s", file, error)
            return []

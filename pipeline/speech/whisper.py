"""Fetches Whisper, and transcribes a piece of sound with it."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import redirect_stderr
from dataclasses import dataclass
from io import StringIO
from pathlib import Path
from typing import Any

import numpy as np

from models.errors import ModelError, suggest
from pipeline.corpus.user_files import files_at
from pipeline.decoding.views import SAMPLE_RATE
from pipeline.features.recipes import folder_name
from pipeline.runtime.errors import PipelineError
from pipeline.runtime.onnx import disable_telemetry
from pipeline.runtime.processes import cores
from pipeline.runtime.progress import stop_if_cancelled
from pipeline.speech.utterances import Utterance, Word, sentences
from pipeline.storage.checksums import damaged_files
from pipeline.storage.files import digest
from pipeline.storage.locks import locked
from pipeline.storage.outputs import Draft, Outcome, read_record

WINDOW_SECONDS = 30  # Whisper hears this much at a time.
PAUSE_MILLISECONDS = 500  # A window may end at a silence of this length.
LEAST_PEAK, MAX_GAIN = 0.2, 100  # A quieter recording is turned up, or the voice detector would miss it.
MAX_THREADS, BEAMS = 8, 10
SURE_LANGUAGE = 0.8
# Whisper takes English with an accent for Latin, Welsh or Nynorsk, so these count only if it is sure.
MISTAKEN_LANGUAGES = ("la", "cy", "nn")
LEAST_REMAINDER = 2.0  # If Whisper stops this many seconds before a window ends, it hears the rest again.
# These two are Whisper's own signs of an invented text: unlikely words, and a loop.
LEAST_LOG_PROBABILITY, MAX_COMPRESSION = -1.0, 2.4
# Within a word, a pause is this long, and its level is below this share of the word's highest.
LEAST_PAUSE_SECONDS, QUIET_SHARE, LEVEL_SECONDS = 0.25, 0.15, 0.05

log = logging.getLogger("reelcap")


@dataclass(frozen=True)
class WhisperSource:
    """A hub name or a folder, with a model as `transformers` saves it."""

    name: str

    @property
    def identity(self) -> str:
        """A digest that changes with the name and, for a folder, with any of its files."""
        local = Path(self.name).expanduser().absolute()
        return digest(files_at(local, local).stats if local.exists() else self.name)

    def folder_in(self, parent: Path) -> Path:
        return parent / f"{folder_name(Path(self.name).name)}-{self.identity}"

    def converted(self, parent: Path) -> Path:
        """Return the model's folder under `parent`, which is made on first use."""
        folder = self.folder_in(parent)
        with locked(folder):
            if not read_record(folder) or damaged_files(folder):
                log.info("Preparing %s, which is done once.", self.name)
                draft = Draft(folder, resumable=False, rerun_token="")
                try:
                    _convert(self.name, draft.path)
                except ModelError as error:
                    raise PipelineError(
                        f"Whisper cannot be loaded from {self.name}: {error} Set speech_model to a hub name "
                        "or a whole copy of its repository. To index without speech, set index_speech=false."
                    ) from error
                draft.publish("FetchWeights", {"source": self.identity}, Outcome("converted for CTranslate2"))
        return folder


def _convert(source: str, folder: Path) -> None:
    """Write the model for CTranslate2, the engine of faster-whisper."""
    from ctranslate2.converters import TransformersConverter

    from models.backbones.sources import read_config, repository_folder

    repository = repository_folder(source, also=["generation_config.json", "preprocessor_config.json"])
    if read_config(repository / "config.json").get("model_type") != "whisper":
        raise ModelError("it is neither a hub name nor a folder with Whisper's config.json.")
    converter = TransformersConverter(
        str(repository), copy_files=["tokenizer.json", "preprocessor_config.json"]
    )
    try:
        with redirect_stderr(StringIO()):  # `transformers` draws a progress bar.
            converter.convert(str(folder / "model"))
    except (OSError, ValueError) as error:
        raise ModelError(f"it cannot be converted ({error}).") from error


def speech_windows(wave: np.ndarray) -> Iterator[slice]:
    """Yield the stretches that have a voice, joined at their pauses as far as a window allows."""
    from faster_whisper.vad import VadOptions, get_speech_timestamps

    options = VadOptions(max_speech_duration_s=WINDOW_SECONDS, min_silence_duration_ms=PAUSE_MILLISECONDS)
    window = None
    for voice in get_speech_timestamps(wave, options):
        if window and voice["end"] - window.start > WINDOW_SECONDS * SAMPLE_RATE:
            yield window
            window = None
        window = slice(window.start if window else voice["start"], voice["end"])
    if window:
        yield window


def _remembering(encode: Callable[[np.ndarray], Any]) -> Callable[[np.ndarray], Any]:
    """Keep the encoder's last output, since the library would encode a window again after its language."""
    last: list[Any] = [None, None]

    def encode_once(features: np.ndarray) -> Any:
        if not np.array_equal(features, last[0]):
            last[:] = features, encode(features)
        return last[1]

    return encode_once


class Whisper:
    def __init__(self, folder: Path, language: str = "", terms: str = "") -> None:
        from faster_whisper import WhisperModel

        disable_telemetry()  # The voice detector runs in ONNX Runtime.
        threads = min(cores(), MAX_THREADS)
        # In int8 it makes more mistakes, and is little faster.
        self.model = WhisperModel(str(folder / "model"), "cpu", compute_type="float32", cpu_threads=threads)
        self.model.encode = _remembering(self.model.encode)
        known = self.model.supported_languages
        if language and language not in known:
            raise PipelineError(
                f"This Whisper has no speech_language '{language}'. {suggest(language, known)}"
            )
        self.language, self.terms = language or (known[0] if len(known) == 1 else ""), terms

    def transcribe(self, wave: np.ndarray, start: float, track: int) -> Iterator[Utterance]:
        """Transcribe mono sound that begins `start` seconds into its file."""
        wave = wave * min(max(LEAST_PEAK / max(np.abs(wave).max(initial=0), 1e-9), 1), MAX_GAIN)
        last_language = ""
        for window in speech_windows(wave):
            stop_if_cancelled("Transcribing")
            languages = self._likely_languages(wave[window], last_language)
            attempts = {language: list(self._segments(wave[window], language)) for language in languages}
            language = max(languages, key=lambda language: _log_probability(attempts[language]))
            offset = start + window.start / SAMPLE_RATE
            words = [
                Word(round(offset + _onset(wave[window], word), 3), round(offset + word.end, 3), word.word)
                for segment in attempts[language]
                for word in segment.words
            ]
            last_language = language if words else last_language
            yield from (Utterance(sentence, language, track) for sentence in sentences(words))

    def _likely_languages(self, wave: np.ndarray, last_language: str) -> list[str]:
        """Return one language or, where an accent or a short phrase leaves doubt, two to try."""
        if self.language:
            return [self.language]
        features = self.model.feature_extractor(wave)[..., :-1]  # `transcribe` drops the last column too.
        first, probability, ranking = self.model.detect_language(features=features)
        if probability >= SURE_LANGUAGE:
            return [first]
        first, second, *_ = (language for language, _ in ranking if language not in MISTAKEN_LANGUAGES)
        return [first, last_language if last_language not in ("", first) else second]

    def _segments(self, wave: np.ndarray, language: str) -> Iterator[Any]:
        segments, _ = self.model.transcribe(
            wave,
            language,
            beam_size=BEAMS,
            temperature=0,  # Nothing is sampled, so the same sound gives the same words.
            without_timestamps=True,  # With them, Whisper drops the last words of a window.
            word_timestamps=True,
            condition_on_previous_text=False,
            hotwords=self.terms or None,
        )
        for segment in segments:
            is_likely = segment.avg_logprob >= LEAST_LOG_PROBABILITY
            if (
                is_likely
                and segment.compression_ratio <= MAX_COMPRESSION
                and any(map(str.isalnum, segment.text))
            ):
                yield segment
            # The library would go on with whatever follows the last word, and invent words for a breath.
            if len(wave) / SAMPLE_RATE - segment.end < LEAST_REMAINDER:
                return


def _onset(wave: np.ndarray, word: Any) -> float:
    """Return when a word's voice sets in. Whisper counts the pause before a word as a part of it."""
    samples = wave[round(word.start * SAMPLE_RATE) : round(word.end * SAMPLE_RATE)]
    step = round(LEVEL_SECONDS * SAMPLE_RATE)
    levels = samples[: len(samples) // step * step].reshape(-1, step).std(1)
    loud = np.flatnonzero(levels > QUIET_SHARE * levels.max(initial=0))
    after_pauses = loud[np.diff(loud, prepend=-1) > LEAST_PAUSE_SECONDS / LEVEL_SECONDS]
    return word.start + (int(after_pauses[-1]) - 1) * LEVEL_SECONDS if len(after_pauses) else word.start


def _log_probability(segments: Sequence[Any]) -> float:
    return min((segment.avg_logprob for segment in segments), default=-math.inf)

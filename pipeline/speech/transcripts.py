"""The TranscribeSpeech stage: a transcript of each file, cached by the content of its media."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

from data.errors import DataError
from pipeline.cache.jobs import Job, fill
from pipeline.cache.shards import Attempt, ItemCache, JsonEncoding
from pipeline.corpus.left_out import write_left_out
from pipeline.corpus.sources import read_sources, write_sources
from pipeline.decoding.errors import DecodeError
from pipeline.decoding.views import Soundtrack
from pipeline.executors.config import ExecutorConfig
from pipeline.executors.worker_cache import worker_cached
from pipeline.features.frames import cached_decoder
from pipeline.settings.general import General
from pipeline.settings.index import IndexSettings
from pipeline.speech.stretches import Stretch, stretches_of
from pipeline.speech.subtitles import inner_subtitles, read_subtitles
from pipeline.speech.utterances import Utterance, without_repeats
from pipeline.speech.whisper import Whisper, WhisperSource
from pipeline.storage.files import digest, read_json, write_json
from pipeline.storage.outputs import Outcome

VERSION = 1  # Raise this when the same file and settings would give another transcript.
TRANSCRIPTS_FILE = "transcripts.jsonl"
SOUNDS_FILE = "sounds.json"  # It has each file's length and date, and whether it has a picture.
STRETCHES_PER_SHARD = 8  # This is at most half an hour of sound, so that long files go to different workers.


@dataclass(frozen=True)
class Recordings:
    """The files to transcribe, by their names under `root`."""

    root: Path
    digests: Mapping[str, str]
    subtitle_files: Mapping[str, Sequence[str]]


def _read_soundtracks(settings: General, paths: Sequence[str]) -> Iterator[dict[str, Any] | DecodeError]:
    with cached_decoder(settings) as decoder:
        for path in paths:
            try:
                yield asdict(decoder.soundtrack(path))
            except DecodeError as error:
                yield error


def _transcribe_stretches(
    settings: General, whisper_arguments: tuple[Path, str, str], stretches: Sequence[Stretch]
) -> Iterator[list[dict[str, Any]] | DecodeError]:
    with (
        cached_decoder(settings) as decoder,
        worker_cached(whisper_arguments, partial(Whisper, *whisper_arguments)) as whisper,
    ):
        for stretch in stretches:
            try:
                yield [vars(utterance) for utterance in stretch.transcribe(decoder, whisper)]
            except DecodeError as error:
                yield error


class _Transcription:
    """One run of the stage. `causes` collects what is left out, by file name."""

    def __init__(self, recordings: Recordings, executor_config: ExecutorConfig, attempt: Attempt) -> None:
        self.recordings, self.executor_config, self.attempt = recordings, executor_config, attempt
        self.causes: dict[str, str] = {}
        self.details: dict[str, Any] = {"transcribed": 0}

    def _cache(self, name: str, shard_size: int) -> ItemCache:
        return ItemCache(self.executor_config.work_dir / "shards" / name, JsonEncoding(), shard_size)

    def soundtracks(self) -> dict[str, Soundtrack]:
        settings, digests = self.executor_config.general, self.recordings.digests
        cache = self._cache(f"soundtracks-{digest(VERSION)}", settings.shard_size)
        job = Job.for_each("Finding sound", cache, partial(_read_soundtracks, settings), kind="decode")
        paths = {key: str(self.recordings.root / name) for name, key in digests.items()}
        with fill(job, paths, self.executor_config, self.attempt) as filled:
            results, failures = filled.results(), filled.failures()
        self.details["other_pools"] = [cache.folder.name]
        self.causes |= {name: failures[key] for name, key in digests.items() if key in failures}
        return {name: Soundtrack(**results[key]) for name, key in digests.items() if key in results}

    def subtitles(self, name: str, soundtrack: Soundtrack) -> list[Utterance]:
        files = self.recordings.subtitle_files.get(name, ())
        try:
            beside = read_subtitles([self.recordings.root / file for file in files])
        except (DataError, OSError) as error:
            beside, self.causes[files[0]] = [], f"the subtitles of {name} are not used: {error}"
        return beside or inner_subtitles(soundtrack.subtitles)

    def heard(
        self, soundtracks: Mapping[str, Soundtrack], index: IndexSettings
    ) -> dict[str, list[Utterance]]:
        """Run Whisper on these files. It is fetched only if it has something new to hear."""
        source, options = WhisperSource(index.speech_model), (index.speech_language, index.speech_terms)
        cache = self._cache(f"speech-{digest(VERSION, source.identity, options)}", STRETCHES_PER_SHARD)
        by_name = {
            name: {
                f"{self.recordings.digests[name]}-{stretch.track}-{stretch.number}": stretch
                for stretch in stretches_of(str(self.recordings.root / name), soundtrack)
            }
            for name, soundtrack in soundtracks.items()
        }
        stretches = {key: stretch for by_key in by_name.values() for key, stretch in by_key.items()}
        weights = self.executor_config.work_dir / "weights"
        model = (
            source.converted(weights) if cache.missing(stretches, self.attempt) else source.folder_in(weights)
        )
        transcribe = partial(_transcribe_stretches, self.executor_config.general, (model, *options))
        job = Job.for_each("Transcribing", cache, transcribe, kind="decode")
        with fill(job, stretches, self.executor_config, self.attempt) as filled:
            results, failures = filled.results(), filled.failures()
        self.details |= {"pool": cache.folder.name, "weights": f"weights/{model.name}"}
        self.details["transcribed"] = filled.computed
        self.causes |= {name: failures[key] for name in by_name for key in by_name[name] if key in failures}
        return {
            name: without_repeats(
                Utterance.from_json(fields) for key in keys for fields in results.get(key, ())
            )
            for name, keys in by_name.items()
        }


def write_transcripts(
    recordings: Recordings,
    index: IndexSettings,
    executor_config: ExecutorConfig,
    attempt: Attempt,
    folder: Path,
) -> Outcome:
    run = _Transcription(recordings, executor_config, attempt)
    soundtracks = run.soundtracks()
    subtitled = {name: found for name in soundtracks if (found := run.subtitles(name, soundtracks[name]))}
    transcripts = subtitled | run.heard({n: s for n, s in soundtracks.items() if n not in subtitled}, index)

    with (folder / TRANSCRIPTS_FILE).open("w", encoding="utf-8", errors="backslashreplace") as file:
        for name in soundtracks:
            for utterance in transcripts[name]:
                line = {"file": name, **utterance.as_json(), **vars(utterance)}
                file.write(json.dumps(line, ensure_ascii=False) + "\n")
    sounds = {
        name: {"seconds": sound.seconds, "has_picture": sound.has_picture, "recorded": sound.recorded}
        for name, sound in soundtracks.items()
    }
    write_json(folder / SOUNDS_FILE, {"files": sounds}, indent=None)
    write_sources({name: recordings.digests[name] for name in soundtracks}, folder)
    write_left_out(folder, run.causes)

    seconds = sum(sound.seconds for name, sound in soundtracks.items() if name not in subtitled)
    summary = (
        f"speech in {sum(map(bool, transcripts.values())):,} of {len(recordings.digests):,} files, "
        f"{len(subtitled):,} of them by subtitles; {timedelta(seconds=round(seconds))} of sound"
    )
    return Outcome(summary, {**run.details, "failed": len(run.causes)})


class Transcripts:
    """Reads the stage's output. A file's lines are parsed only when they are asked for."""

    def __init__(self, folder: Path) -> None:
        self.sounds: dict[str, dict[str, Any]] = (read_json(folder / SOUNDS_FILE) or {})["files"]
        self.digests = read_sources(folder)
        self._lines: dict[str, list[bytes]] = defaultdict(list)
        with (folder / TRANSCRIPTS_FILE).open("rb") as file:
            for line in file:
                self._lines[json.loads(line)["file"]].append(line)

    def of(self, name: str) -> list[Utterance]:
        return [Utterance.from_json(json.loads(line)) for line in self._lines.get(name, ())]

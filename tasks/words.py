"""The stages that find words in footage: those that are spoken, and those on screen."""

import logging
from functools import cached_property
from pathlib import Path

from pipeline.corpus.left_out import LEFT_OUT_FILE
from pipeline.corpus.sources import file_key
from pipeline.corpus.user_files import UserFiles, bytes_of
from pipeline.planning.costs import Workload
from pipeline.planning.flags import Purpose
from pipeline.planning.stage import Stage
from pipeline.retrieval import screen_text
from pipeline.speech import transcripts
from pipeline.speech.subtitles import find_subtitles
from pipeline.speech.whisper import WhisperSource
from pipeline.storage.files import digest
from pipeline.storage.outputs import Outcome
from tasks.base import TRAINING_FLAGS, Command
from tasks.corpus import CorpusStage, ReadsCorpus, check_has_pictures
from tasks.stage import ReadsUserFiles

log = logging.getLogger("reelcap")


class SpeechStage(ReadsUserFiles):
    """Beside the data set's videos, it reads the sound files among them and the subtitles of both."""

    command, subdirectory, version = "TranscribeSpeech", "transcripts", transcripts.VERSION

    @cached_property
    def footage(self) -> CorpusStage:
        return CorpusStage(config=self.config)

    def settings(self) -> dict[str, object]:
        index = self.config.settings.index
        return {name: getattr(index, name) for name in ("speech_model", "speech_language", "speech_terms")}

    def inputs(self) -> list[Stage]:
        return [self.footage]

    @cached_property
    def subtitle_files(self) -> dict[str, list[str]]:
        corpus = self.footage.corpus
        return find_subtitles(
            corpus.media_root, [*(item.media for item in corpus.items), *self.config.sound_files]
        )

    @cached_property
    def files(self) -> list[UserFiles]:
        subtitles = [file for files in self.subtitle_files.values() for file in files]
        root, work_dir = self.footage.corpus.media_root, self.config.work_dir
        return [
            UserFiles(root, names, work_dir, are_media=True) for names in (self.config.sound_files, subtitles)
        ]

    def contents(self) -> dict[str, object]:
        return {
            "the sound files": digest(self.digests[0]),
            "the subtitles": digest(self.digests[1]),
            "the model's files": WhisperSource(self.config.settings.index.speech_model).identity,
        }

    def workload(self) -> Workload:
        return Workload(bytes_of([*self.footage.files, *self.files]) if self.footage.is_readable else None)

    def make(self, folder: Path) -> Outcome:
        corpus, keys = self.footage.catalogue.corpus, self.footage.catalogue.keys
        digests = {item.media: file_key(keys[item.id]) for item in corpus.items if item.id in keys}
        recordings = transcripts.Recordings(corpus.media_root, digests | self.digests[0], self.subtitle_files)
        index, executor_config = self.config.settings.index, self.config.executor_config
        return transcripts.write_transcripts(recordings, index, executor_config, self.attempt, folder)


class ScreenTextStage(ReadsCorpus):
    command, subdirectory, version = "ReadScreenText", "screen-text", screen_text.VERSION

    def settings(self) -> dict[str, object]:
        index, decoder = self.config.settings.index, self.config.settings.general.decoder
        return {"index_rate": index.index_rate, "index_frames": index.index_frames, "decoder": decoder}

    def inputs(self) -> list[Stage]:
        return [self.corpus_stage]

    def contents(self) -> dict[str, object]:
        return {"RapidOCR": screen_text.reader_version()}

    def workload(self) -> Workload:
        return Workload(len(self.corpus.items) if self.corpus_stage.is_readable else None)

    def make(self, folder: Path) -> Outcome:
        shots, config = self.corpus_stage, self.config
        return screen_text.write_screen_text(
            shots.catalogue,
            shots.folder,
            config.settings.search_stream,
            config.executor_config,
            self.attempt,
            folder,
        )


class TranscribeSpeech(Command):
    """Transcribe each video and sound file."""

    purpose = Purpose(reads_captions=False, reads_footage=True, reads_speech=True)
    unlisted_flags = TRAINING_FLAGS

    def requires(self) -> SpeechStage:
        return SpeechStage(config=self.config)

    def show(self) -> None:
        stage = self.requires()
        if failed := stage.record.details["failed"]:
            log.warning(
                "Files that were left out: %d. %s has the causes.", failed, stage.folder / LEFT_OUT_FILE
            )
        log.info("The transcripts are in %s", stage.folder / transcripts.TRANSCRIPTS_FILE)


class ReadScreenText(Command):
    """Read the titles, slides and signs of each shot."""

    purpose = Purpose(reads_captions=False, reads_footage=True)
    unlisted_flags = TRAINING_FLAGS

    def requires(self) -> ScreenTextStage:
        return ScreenTextStage(config=self.config)

    def check(self) -> None:
        super().check()
        check_has_pictures(self.config)

    def show(self) -> None:
        log.info("The text is in %s", self.requires().folder / screen_text.TEXT_FILE)

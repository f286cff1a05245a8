"""The stages that read a data set, cut it into shots, or read its captions."""

import logging
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from data.corpus import SPLITS, Corpus, Item
from data.readers import read_corpus
from pipeline.corpus.catalogue import Catalogue, as_row, keys_of, read_catalogue, write_catalogue
from pipeline.corpus.text import write_corpus_triples, write_vocabulary
from pipeline.corpus.user_files import UserFiles, bytes_of, media_of
from pipeline.planning.changes import corpus_changes
from pipeline.planning.config import RunConfig
from pipeline.planning.costs import Workload
from pipeline.planning.flags import Purpose
from pipeline.planning.stage import Part, Stage
from pipeline.runtime.errors import PipelineError
from pipeline.shots import scanning
from pipeline.storage.files import digest
from pipeline.storage.outputs import Outcome
from tasks.base import TRAINING_FLAGS, Command
from tasks.stage import ReadsUserFiles, StageTask

log = logging.getLogger("reelcap")


class DemoStage(StageTask):
    command, subdirectory = "GenerateDemo", "demo"

    def settings(self) -> dict[str, object]:
        return {"demo_clips": self.config.settings.general.demo_clips}

    def make(self, folder: Path) -> Outcome:
        from data.demo import generate_demo

        count = self.config.settings.general.demo_clips
        generate_demo(folder, count)
        return Outcome(f"{count} clips of coloured shapes")


class CorpusStage(ReadsUserFiles):
    command, subdirectory = "ReadCorpus", "corpus"

    def settings(self) -> dict[str, object]:
        return {f"--{flag}": value for flag, value in self.config.flags.subset.given().items()}

    def inputs(self) -> list[Stage]:
        return [DemoStage(config=self.config)] if self.config.is_demo else []

    def contents(self) -> dict[str, object]:
        return {
            "the list of items": self.items_digest,
            "the media": digest(self.digests),
            "the plug-in's code": self.config.data_format[1],
        }

    def make(self, folder: Path) -> Outcome:
        return write_catalogue(self.corpus, keys_of(self.corpus, self.digests[0]), folder)

    @property
    def is_readable(self) -> bool:
        """Whether `corpus` is known, which for the demo is only once it has been generated."""
        return all(stage.is_done() for stage in self.upstream)

    @cached_property
    def corpus(self) -> Corpus:
        if self.config.is_demo:
            return self.config.flags.subset.of(read_corpus(self.upstream[0].folder / "captions.csv"))
        return self.config.corpus

    @cached_property
    def files(self) -> list[UserFiles]:
        return [media_of(self.corpus, self.config.work_dir) if self.config.is_demo else self.config.media]

    @cached_property
    def items_digest(self) -> str:
        corpus = self.corpus
        return digest(corpus.format, [*map(as_row, corpus.items)], corpus.has_own_splits, corpus.left_out)

    def may_be_done(self) -> bool:
        earlier = (record.made_from.get("contents", {}) for _, record in self.earlier_outputs())
        return any(contents.get("the list of items") == self.items_digest for contents in earlier)

    @cached_property
    def catalogue(self) -> Catalogue:
        return read_catalogue(self.folder, self.corpus.media_root)

    @property
    def expected_catalogue(self) -> Catalogue:
        """The catalogue as far as it is known without hashing any file."""
        if self.is_done():
            return self.catalogue
        return Catalogue(self.corpus, keys_of(self.corpus, self.files[0].known_digests()))

    @cached_property
    def _changes_since(self) -> dict[Path, list[str]]:
        """A cache for `detailed_changes`, which every later stage calls to give its reason."""
        return {}

    def detailed_changes(self, earlier_output: Path) -> list[str]:
        if self.is_readable and not self._changes_since.get(earlier_output):
            old, new = read_catalogue(earlier_output, Path()), self.expected_catalogue
            self._changes_since[earlier_output] = corpus_changes(old, new, self.config.purpose.reads_captions)
        return self._changes_since.get(earlier_output, [])

    @property
    def summary(self) -> str:
        return super().summary if self.config.purpose.reads_captions else f"{len(self.corpus.items):,} items"


class ShotsStage(StageTask):
    """Its output is a catalogue of shots, which later stages read in place of the catalogue of files."""

    command, subdirectory, version = "DetectShots", "shots", scanning.VERSION

    @cached_property
    def footage(self) -> CorpusStage:
        return CorpusStage(config=self.config)

    @property
    def cutting(self) -> scanning.Cutting:
        index = self.config.settings.index
        return (
            scanning.Cutting(True, index.min_shot, index.max_shot) if index.shots else scanning.Cutting(False)
        )

    def settings(self) -> dict[str, object]:
        cutting, decoder = self.cutting, self.config.settings.general.decoder
        lengths = {"min_shot": cutting.shortest, "max_shot": cutting.longest}
        return {"shots": cutting.detect, **lengths, "decoder": decoder}

    def inputs(self) -> list[Stage]:
        return [self.footage]

    def contents(self) -> dict[str, object]:
        # The table of shots holds absolute paths.
        return {"the footage's location": digest(str(self.footage.corpus.media_root))}

    def workload(self) -> Workload:
        return Workload(bytes_of(self.footage.files) if self.footage.is_readable else None)

    def make(self, folder: Path) -> Outcome:
        from pipeline.shots.detection import detect_shots

        executor_config = self.config.executor_config
        return detect_shots(self.footage.catalogue, self.cutting, executor_config, self.attempt, folder)

    @property
    def is_readable(self) -> bool:
        return self.is_done()

    @cached_property
    def catalogue(self) -> Catalogue:
        return read_catalogue(self.folder, self.footage.corpus.media_root)

    @property
    def expected_catalogue(self) -> Catalogue:
        return self.catalogue

    @property
    def corpus(self) -> Corpus:
        return self.catalogue.corpus


class ReadsCorpus(StageTask):
    """A stage that reads the data set's items or, in a command on shots, its shots."""

    @cached_property
    def corpus_stage(self) -> CorpusStage | ShotsStage:
        return ShotsStage(config=self.config) if self.config.is_on_shots else CorpusStage(config=self.config)

    @property
    def corpus(self) -> Corpus:
        return self.corpus_stage.catalogue.corpus

    def corpus_parts(self, *names: str) -> list[Part]:
        return [Part(self.corpus_stage, name) for name in names]

    def expected_items(self, split: str) -> Sequence[Item] | None:
        """Return a split's items, or None if they are not known yet."""
        return self.corpus_stage.corpus.split(split) if self.corpus_stage.is_readable else None

    def workload_for(self, split: str) -> Workload:
        """Return the workload of a stage whose time is proportional to the size of a split."""
        items = self.expected_items(split)
        return Workload(None if items is None else len(items))


class VocabularyStage(ReadsCorpus):
    command, subdirectory = "BuildVocabulary", "vocabulary"
    priority = 10  # A min_count that leaves no words then stops the run before extraction.

    def settings(self) -> dict[str, object]:
        return {"min_count": self.config.settings.general.min_count}

    def inputs(self) -> list[Part]:
        return self.corpus_parts("train")

    def make(self, folder: Path) -> Outcome:
        return write_vocabulary(self.corpus, self.config.settings.general.min_count, folder)


class TriplesStage(ReadsCorpus):
    command, subdirectory = "ExtractSVO", "triples"
    priority = 10  # An extractor that is not installed then stops the run before extraction.

    def settings(self) -> dict[str, object]:
        return {"svo": self.config.settings.general.svo}

    def inputs(self) -> list[Part]:
        return self.corpus_parts(*SPLITS)

    def make(self, folder: Path) -> Outcome:
        return write_corpus_triples(self.corpus, self.config.settings.general.svo, folder)


def check_has_pictures(config: RunConfig) -> None:
    if not (config.is_demo or config.corpus.items):
        raise PipelineError(
            f"{config.corpus.media_root} holds no videos or images, only sound. `reelcap transcribe` reads "
            "that, and so does `reelcap index` unless index_speech is false."
        )


class ReadCorpus(Command):
    """Read the data set, and hash its media."""

    def requires(self) -> CorpusStage:
        return CorpusStage(config=self.config)


class DetectShots(Command):
    """Cut each video into shots."""

    purpose = Purpose(reads_captions=False, reads_footage=True)
    unlisted_flags = TRAINING_FLAGS

    def requires(self) -> ShotsStage:
        return ShotsStage(config=self.config)

    def check(self) -> None:
        super().check()
        check_has_pictures(self.config)

    def show(self) -> None:
        from pipeline.shots.detection import TABLE_FILE

        table = self.requires().folder / TABLE_FILE
        log.info("The shots are in %s, which every stage takes as its --dataset", table)


class BuildVocabulary(Command):
    """Count the training split's words."""

    def requires(self) -> VocabularyStage:
        return VocabularyStage(config=self.config)


class ExtractSVO(Command):
    """Find each caption's subject, verb and object."""

    def requires(self) -> TriplesStage:
        return TriplesStage(config=self.config)

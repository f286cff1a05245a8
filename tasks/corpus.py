"""The stages that read annotations, or make a corpus."""

import logging
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import luigi

from data.corpus import Corpus, Item
from data.readers import read_corpus
from pipeline.corpus import shots
from pipeline.corpus.catalogue import Catalogue, as_row, keys_of, read_catalogue, write_catalogue
from pipeline.corpus.shots import Cutting
from pipeline.corpus.text import write_corpus_triples, write_vocabulary
from pipeline.corpus.user_files import UserFiles, bytes_of, media_of
from pipeline.storage.files import digest
from pipeline.storage.outputs import Outcome, Record
from pipeline.upkeep.changes import corpus_changes
from pipeline.upkeep.costs import Workload
from tasks.base import Stage
from tasks.user_files import ReadsUserFiles

log = logging.getLogger("reelcap")


class GenerateDemo(Stage):
    subdirectory = "demo"

    def made_from(self) -> dict[str, Any]:
        return self.known_part()

    def known_part(self) -> dict[str, Any]:
        return {"clips": self.settings.general.demo_clips}

    def make(self, folder: Path) -> Outcome:
        from data.demo import generate_demo

        generate_demo(folder, self.settings.general.demo_clips)
        return Outcome(f"{self.settings.general.demo_clips} clips of coloured shapes")


class ReadCorpus(ReadsUserFiles):
    """Read the data set, and hash its media."""

    subdirectory = "corpus"
    other_change = "the data set's files were touched or renamed"

    def inputs(self) -> list[Stage]:
        return [self.upstream(GenerateDemo)] if self.plan.is_demo else []

    @cached_property
    def corpus(self) -> Corpus:
        if self.plan.is_demo:
            return self.plan.subset.of(read_corpus(self.inputs()[0].folder / "captions.csv"))
        return self.plan.corpus

    @cached_property
    def files(self) -> list[UserFiles]:
        return [media_of(self.corpus, self.plan.work_dir) if self.plan.is_demo else self.plan.media]

    @cached_property
    def annotations(self) -> str:
        return digest(self.corpus.format, list(map(as_row, self.corpus.items)))

    def made_from(self) -> dict[str, Any]:
        plugin = {"plugin": source} if (source := self.plan.data_format[1]) else {}
        return {"annotations": self.annotations, "content": digest(self.digests), **plugin}

    @cached_property
    def identity(self) -> str:
        return digest(self.plan.subset.given(), [source.identity for source in self.sources])

    @property
    def is_readable(self) -> bool:
        """Whether `corpus` can be had, which for the demo takes its stage."""
        return all(source.complete() for source in self.sources)

    @property
    def planned(self) -> Catalogue:
        """The catalogue as far as it is known with no hashing."""
        if self.complete():
            return self.catalogue
        [files] = self.files
        return Catalogue(self.corpus, keys_of(self.corpus, files.known_digests()))

    @cached_property
    def compared(self) -> dict[Path, list[str]]:
        """The changes since earlier outputs, which every later stage asks for."""
        return {}

    def changes(self, folder: Path, earlier: Record) -> list[str]:
        if not self.is_readable:
            return []
        if not self.compared.get(folder):
            self.compared[folder] = corpus_changes(read_catalogue(folder, Path()), self.planned)
        shown = [own for own in self.compared[folder] if self.reads_captions or not own.endswith("split")]
        return shown or super().changes(folder, earlier)

    def of_these_annotations(self) -> list[Record]:
        return [
            record for _, record in self.siblings() if record.made_from.get("annotations") == self.annotations
        ]

    def may_be_done(self) -> bool:
        return bool(self.of_these_annotations())

    def make(self, folder: Path) -> Outcome:
        return write_catalogue(self.corpus, keys_of(self.corpus, self.digests[0]), folder)

    @property
    def summary(self) -> str:
        return super().summary if self.reads_captions else f"{len(self.corpus.items):,} items"

    @cached_property
    def catalogue(self) -> Catalogue:
        return read_catalogue(self.folder, self.corpus.media_root)


class DetectShots(Stage):
    """Cut each video into shots."""

    subdirectory = "shots"
    version = shots.VERSION
    other_change = "the footage changed"

    @cached_property
    def footage(self) -> ReadCorpus:
        return self.upstream(ReadCorpus)

    def inputs(self) -> list[Stage]:
        return [self.footage]

    @property
    def cutting(self) -> Cutting:
        own = self.settings.index
        return Cutting(True, own.min_shot, own.max_shot) if own.shots else Cutting(detect=False)

    def known_part(self) -> dict[str, Any]:
        return {"settings": asdict(self.cutting), "decoder": self.settings.general.decoder}

    def made_from(self) -> dict[str, Any]:
        root = str(self.footage.corpus.media_root)  # since its table has whole paths
        return {"corpus": self.footage.record.output_hash, "root": digest(root), **self.known_part()}

    def workload(self) -> Workload:
        is_known = self.footage.is_readable
        return replace(super().workload(), units=bytes_of(self.footage.files) if is_known else None)

    def make(self, folder: Path) -> Outcome:
        from pipeline.retrieval.detection import detect_shots

        return detect_shots(self.footage.catalogue, self.cutting, self.executor_config, self.attempt, folder)

    # Later stages read it as they read ReadCorpus.

    @property
    def is_readable(self) -> bool:
        return self.complete()

    @cached_property
    def catalogue(self) -> Catalogue:
        return read_catalogue(self.folder, self.footage.corpus.media_root)

    @property
    def planned(self) -> Catalogue:
        return self.catalogue

    @property
    def corpus(self) -> Corpus:
        return self.catalogue.corpus


@DetectShots.event_handler(luigi.Event.SUCCESS)
@DetectShots.event_handler(luigi.Event.DEPENDENCY_PRESENT)
def show_shots(task: DetectShots) -> None:
    from pipeline.retrieval.detection import TABLE_FILE

    if task.is_command:
        log.info("The shots are in %s, which every stage takes as its --dataset", task.folder / TABLE_FILE)


class CorpusStage(Stage):
    """A stage that reads the corpus, or its shots."""

    @cached_property
    def reading(self) -> ReadCorpus | DetectShots:
        # The same task whatever else the command is about, so that the data set is looked at once.
        return self.upstream(DetectShots) if self.plan.is_on_shots else self.upstream(ReadCorpus)

    def inputs(self) -> list[Stage]:
        return [self.reading]

    def items(self, split: str) -> list[Item] | None:
        """A split's items, or None while the demo has not been generated."""
        return self.reading.corpus.split(split) if self.reading.is_readable else None

    def workload_for(self, split: str) -> Workload:
        """That of a stage whose time is proportional to a split's size."""
        items = self.items(split)
        return replace(Stage.workload(self), units=None if items is None else len(items))

    def partial_hashes(self, *names: str) -> dict[str, str]:
        return {name: self.reading.record.partial_hashes[name] for name in names}


class BuildVocabulary(CorpusStage):
    """Count the training split's words."""

    subdirectory = "vocabulary"
    version = 2
    priority = 10  # so that a min_count that leaves no words stops the run before extraction

    def made_from(self) -> dict[str, Any]:
        return {**self.partial_hashes("train"), **self.known_part()}

    def known_part(self) -> dict[str, Any]:
        return {"min_count": self.settings.general.min_count}

    def make(self, folder: Path) -> Outcome:
        return write_vocabulary(self.reading.catalogue.corpus, self.settings.general.min_count, folder)


class ExtractSVO(CorpusStage):
    """Find each caption's subject, verb and object."""

    subdirectory = "triples"
    priority = 10  # so that an extractor that is not installed stops the run before extraction

    def made_from(self) -> dict[str, Any]:
        return {**self.partial_hashes("train", "val", "test"), **self.known_part()}

    def known_part(self) -> dict[str, Any]:
        return {"extractor": self.settings.general.svo}

    def make(self, folder: Path) -> Outcome:
        return write_corpus_triples(self.reading.catalogue.corpus, self.settings.general.svo, folder)

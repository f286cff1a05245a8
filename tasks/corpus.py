"""The stages that read annotations."""

from functools import cached_property
from pathlib import Path
from typing import Any

from data.corpus import Corpus
from data.readers import read_corpus
from pipeline.catalogue import Catalogue, MediaStats, as_row, read_catalogue, stat_media, write_catalogue
from pipeline.files import digest
from pipeline.outputs import Outcome
from pipeline.text import write_corpus_triples, write_vocabulary
from tasks.base import Stage


class GenerateDemo(Stage):
    shelf = "demo"

    def made_from(self) -> dict[str, Any]:
        return {"clips": self.settings.general.demo_clips}

    def make(self, folder: Path) -> Outcome:
        from data.demo import generate_demo

        generate_demo(folder, self.settings.general.demo_clips)
        return Outcome(f"{self.settings.general.demo_clips} clips of coloured shapes")


class ReadCorpus(Stage):
    """Read the data set, and give each item a key for the content of its media."""

    shelf = "corpus"

    def inputs(self) -> list[Stage]:
        return [self.upstream(GenerateDemo)] if self.plan.is_demo else []

    @cached_property
    def found(self) -> tuple[Corpus, MediaStats]:
        if not self.plan.is_demo:
            return self.plan.corpus, self.plan.media_stats
        corpus = read_corpus(self.inputs()[0].folder / "captions.csv")
        return corpus, stat_media(corpus)

    def made_from(self) -> dict[str, Any]:
        corpus, stats = self.found
        return {"annotations": digest(corpus.format, list(map(as_row, corpus.items))), "media": digest(stats)}

    def make(self, folder: Path) -> Outcome:
        return write_catalogue(*self.found, self.site, folder)

    @cached_property
    def catalogue(self) -> Catalogue:
        return read_catalogue(self.folder, self.found[0].media_root)


class CorpusStage(Stage):
    """A stage that reads the corpus."""

    @cached_property
    def reading(self) -> ReadCorpus:
        # The same task whatever else the command is about, so that the data set is looked at once.
        return self.upstream(ReadCorpus)

    def inputs(self) -> list[Stage]:
        return [self.reading]

    def facets(self, *names: str) -> dict[str, str]:
        return {name: self.reading.record.facets[name] for name in names}


class BuildVocabulary(CorpusStage):
    """Count the training split's words."""

    shelf = "vocabulary"

    def made_from(self) -> dict[str, Any]:
        return {**self.facets("train"), "min_count": self.settings.general.min_count}

    def make(self, folder: Path) -> Outcome:
        return write_vocabulary(self.reading.catalogue.corpus, self.settings.general.min_count, folder)


class ExtractSVO(CorpusStage):
    """Find each caption's subject, verb and object."""

    shelf = "triples"

    def made_from(self) -> dict[str, Any]:
        return {**self.facets("train", "val", "test"), "extractor": self.settings.general.svo}

    def make(self, folder: Path) -> Outcome:
        return write_corpus_triples(self.reading.catalogue.corpus, self.settings.general.svo, folder)

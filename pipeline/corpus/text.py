"""The stages that read captions alone: the vocabulary, and subject-verb-object triples."""

import logging
from pathlib import Path

from data.corpus import Corpus
from data.tokens import tokenize
from data.vocabulary import build_vocabulary
from pipeline.corpus.catalogue import check_splits
from pipeline.labels.triples import coverage, extract_triples, write_triples
from pipeline.storage.files import digest
from pipeline.storage.outputs import Outcome

VOCABULARY_FILE = "vocabulary.json"
TRIPLES_FILE = "triples.tsv"

log = logging.getLogger("reelcap")


def write_vocabulary(corpus: Corpus, min_count: int, folder: Path) -> Outcome:
    check_splits(corpus, ["train"], present=None)
    captions = [caption for item in corpus.split("train") for caption in item.captions]
    vocabulary = build_vocabulary(captions, min_count)
    vocabulary.save(folder / VOCABULARY_FILE)
    unknown = vocabulary.unknown_rate(captions)
    summary = (
        f"{len(vocabulary):,} words, each seen {vocabulary.min_count} times or more; "
        f"{unknown:.1%} of the training words are unknown"
    )
    return Outcome(summary, {"words": len(vocabulary), "unknown_rate": unknown})


def write_corpus_triples(corpus: Corpus, extractor: str, folder: Path) -> Outcome:
    captions = [(item, caption) for item in corpus.items for caption in item.captions]
    triples = extract_triples([caption for _, caption in captions], extractor)
    rows = [(item, caption, triple) for (item, caption), triple in zip(captions, triples, strict=True)]
    write_triples(folder / TRIPLES_FILE, ((item.id, caption, triple) for item, caption, triple in rows))
    rates = coverage(triples)
    summary = f"{len(rows):,} captions; " + ", ".join(f"{name} {rate:.0%}" for name, rate in rates.items())
    training = digest([(item.id, triple) for item, _, triple in rows if item.split == "train"])
    return Outcome(summary, {"coverage": rates}, {"train": training})


def warn_of_long_captions(corpus: Corpus, max_words: int) -> None:
    lengths = [len(tokenize(caption)) for item in corpus.split("train") for caption in item.captions]
    if max_words and (cut := sum(length > max_words for length in lengths)):
        log.warning(
            "%d of the %d training captions are cut at max_words=%d. To keep them whole, set max_words=0.",
            *(cut, len(lengths), max_words),
        )

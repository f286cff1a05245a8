"""Extracts, stores and scores the subject, verb and object of each caption."""

import csv
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from pipeline.labels import parser, rules
from pipeline.labels.triple import Triple
from pipeline.runtime.errors import PipelineError
from pipeline.storage.files import write_text
from pipeline.storage.spreadsheets import from_text, tsv_table

EXTRACTORS: dict[str, Callable[[Sequence[str]], list[Triple]]] = {
    "rules": rules.extract,
    "spacy": parser.extract,
}

COLUMNS = ["id", *Triple._fields, "caption"]


def extract_triples(captions: Sequence[str], extractor: str = "rules") -> list[Triple]:
    if extractor not in EXTRACTORS:
        raise PipelineError(f"There is no extractor {extractor!r}. Choose one of: {', '.join(EXTRACTORS)}.")
    distinct = list(dict.fromkeys(captions))
    triple_of = dict(zip(distinct, EXTRACTORS[extractor](distinct), strict=True))
    return [triple_of[caption] for caption in captions]


def write_triples(path: Path, rows: Iterable[tuple[str, str, Triple]]) -> None:
    """Write (id, caption, triple) rows as a TSV file. A slot that is None is an empty cell."""
    cells = (
        [item_id, *(slot or "" for slot in triple), " ".join(caption.split())]
        for item_id, caption, triple in rows
    )
    write_text(path, tsv_table([COLUMNS, *cells]))


def read_triples(path: Path) -> dict[str, list[Triple]]:
    """Return each id's triples, one for each caption, in the order that they were written."""
    triples: dict[str, list[Triple]] = {}
    advice = "Extract the triples again."
    with path.open(encoding="utf-8-sig", newline="") as file:
        reader = csv.reader(file, dialect="excel-tab")
        if next(reader, None) != COLUMNS:
            raise PipelineError(f"{path} does not begin with the columns {', '.join(COLUMNS)}. {advice}")
        for row in filter(None, reader):
            if len(row) != len(COLUMNS):
                raise PipelineError(
                    f"{path}, line {reader.line_num}: {len(row)} cells instead of {len(COLUMNS)}. {advice}"
                )
            item_id, *slots, _ = map(from_text, row)
            triples.setdefault(item_id, []).append(Triple(*(slot or None for slot in slots)))
    return triples


def coverage(triples: Iterable[Triple]) -> dict[str, float]:
    """Return the fraction of captions that have a "subject", a "verb", an "object" and "all" three."""
    filled = [(*map(bool, triple), all(triple)) for triple in triples]
    return {
        name: sum(row[column] for row in filled) / max(len(filled), 1)
        for column, name in enumerate((*Triple._fields, "all"))
    }


def action_accuracy(
    predicted_verbs: Mapping[str, str | None], references: Mapping[str, Sequence[Triple]]
) -> float:
    """Return the percentage of items whose predicted verb is in a reference (Zheng et al., 2020).

    `predicted_verbs` holds the lemma of each generated caption's main verb. A missing verb counts as wrong.
    """
    if not predicted_verbs:
        raise PipelineError(
            "There are no predictions to measure action accuracy on. Choose a split with items."
        )
    unknown = [item_id for item_id in predicted_verbs if item_id not in references]
    if unknown:
        raise PipelineError(f"Item {unknown[0]!r} has no reference triples. Extract them for its split too.")
    correct = sum(
        verb is not None and any(verb == triple.verb for triple in references[item_id])
        for item_id, verb in predicted_verbs.items()
    )
    return 100 * correct / len(predicted_verbs)

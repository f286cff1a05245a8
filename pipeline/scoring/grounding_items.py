"""Matches predictions to the items that their grounding is scored on, with or without references."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from data.corpus import Corpus
from data.readers.times import format_time
from pipeline.runtime.errors import PipelineError
from pipeline.scoring.prediction_files import read_timed_predictions
from pipeline.scoring.predictions import by_file_name, by_item_id


def predicted_items(path: Path, corpus: Corpus, split: str, aliases: Mapping[str, str]) -> Corpus:
    """Return the items that the file predicts, each with its prediction as its only caption.

    Footage with no references has no splits, and a prediction may be for a part of one of its files.
    """
    is_footage = not any(item.captions for item in corpus.items)
    if is_footage:
        corpus = replace(corpus, items=tuple(replace(item, split=split) for item in corpus.items))
    by_id = {item.id: item for item in corpus.items}
    if not (is_footage and (parts := read_timed_predictions(path))):
        predictions = by_item_id(path, corpus, split, aliases).items()
        return replace(
            corpus, items=tuple(replace(by_id[name], captions=(text,)) for name, text in predictions)
        )

    id_of, items = by_file_name([part.file for part in parts], corpus, split, path), {}
    for part in parts:
        if part.file not in id_of:
            raise PipelineError(f"{part.location}: {part.file} is not in the data set. Name its folder.")
        item = by_id[id_of[part.file]]
        name = item.id if part.start is None else f"{item.id}@{format_time(part.start)}"
        if name in items:
            raise PipelineError(f"{part.location}: {name} is predicted twice. Keep one caption for it.")
        items[name] = replace(item, id=name, start=part.start, end=part.end, captions=(part.caption,))
    return replace(corpus, items=tuple(items.values()))

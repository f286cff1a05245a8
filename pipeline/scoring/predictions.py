"""Reads predictions in COCO result format, matches them to a data set's items and scores them."""

import json
import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from data.corpus import Corpus
from data.readers.files import read_text
from pipeline.runtime.errors import PipelineError
from pipeline.scoring.java import find_java
from pipeline.scoring.scorer import Scorer, Scores

log = logging.getLogger(__name__)

ID_KEYS = ("image_id", "video_id", "id")
CAPTION_KEYS = ("caption", "sentence")
EXPECTED = 'Predictions are a JSON list such as [{"image_id": "video1", "caption": "a man is cooking"}].'


def read_predictions(path: Path) -> dict[str, str]:
    """Returns the captions by id. An id that the file gives as a number becomes a string."""
    predictions: dict[str, str] = {}
    for number, entry in enumerate(_read_entries(path), start=1):
        where = f"{path}, entry {number}"
        item_id, caption = _field(entry, ID_KEYS, where), _field(entry, CAPTION_KEYS, where)
        if isinstance(item_id, float) and item_id.is_integer():
            item_id = int(item_id)
        if type(item_id) not in (str, int):
            raise PipelineError(f"{where}: the id {item_id!r} is neither text nor a whole number. {EXPECTED}")
        if not isinstance(caption, str):
            raise PipelineError(
                f'{where}: the caption of {item_id!r} is not text. Give one sentence, or "" for none.'
            )
        if str(item_id) in predictions:
            raise PipelineError(f"{where}: {item_id!r} is predicted twice. Keep one caption for each item.")
        predictions[str(item_id)] = caption
    return predictions


def score_file(
    path: Path, corpus: Corpus, split: str, aliases: Mapping[str, str], java: bool = True
) -> Scores:
    """Scores a file against one split. `aliases` maps other names of the items to their ids."""
    references = {item.id: item.captions for item in corpus.split(split) if item.captions}
    if not references:
        captioned = sorted({item.split for item in corpus.items if item.captions})
        advice = f"Choose one of: {', '.join(captioned)}." if captioned else "No split of it has any."
        raise PipelineError(f"The data set's {split!r} split has no reference captions. {advice}")

    predictions = _by_item_id(path, corpus, split, aliases)
    scorable = {item_id: caption for item_id, caption in predictions.items() if item_id in references}
    if not scorable:
        raise PipelineError(f"{path} predicts only items with no reference captions. Predict the others too.")
    if len(scorable) < len(predictions):
        log.warning(
            "%d predicted items have no references and are not scored.", len(predictions) - len(scorable)
        )
    left_out = [item_id for item_id in references if item_id not in predictions]
    if left_out:
        log.warning(
            "%d of the %d %s items have no prediction and are left out of the scores, such as %r.",
            *(len(left_out), len(references), split, left_out[0]),
        )
    if java and find_java() is None:
        log.warning("Java was not found, so there is no METEOR and captions are tokenised in Python.")
    with Scorer(java) as scorer:
        return replace(scorer.score(scorable, references), left_out=len(left_out))


def _read_entries(path: Path) -> list[Any]:
    try:
        content = json.loads(read_text(path))
    except OSError as error:
        raise PipelineError(f"{path} cannot be read: {error.strerror}. Check the path.") from None
    except (ValueError, RecursionError) as error:
        raise PipelineError(f"{path} is not valid JSON: {error}. {EXPECTED}") from None
    if not isinstance(content, list) or not content:
        raise PipelineError(f"{path} holds no list of predictions. {EXPECTED}")
    return content


def _field(entry: Any, names: tuple[str, ...], where: str) -> Any:
    fields = {key.strip().lower(): value for key, value in entry.items()} if isinstance(entry, dict) else {}
    for name in names:
        if name in fields:
            return fields[name]
    raise PipelineError(f'{where} has no "{names[0]}". {EXPECTED}')


def _by_item_id(path: Path, corpus: Corpus, split: str, aliases: Mapping[str, str]) -> dict[str, str]:
    split_of = {item.id: item.split for item in corpus.items}
    predictions = read_predictions(path)
    id_of = {name: name if name in split_of else aliases.get(name, name) for name in predictions}

    unknown = [name for name, item_id in id_of.items() if split_of.get(item_id) != split]
    if unknown:
        problem = f"{path}: {len(unknown)} of its {len(id_of)} ids are not in the {split} split."
        if other := split_of.get(id_of[unknown[0]]):
            raise PipelineError(f"{problem} {unknown[0]!r} is in {other}: score that split, or remove it.")
        example = corpus.split(split)[0].id
        raise PipelineError(f"{problem} No item is named {unknown[0]!r}: use ids such as {example!r}.")

    name_of: dict[str, str] = {}
    for name, item_id in id_of.items():
        if name_of.setdefault(item_id, name) != name:
            raise PipelineError(
                f"{path}: {name_of[item_id]!r} and {name!r} are the same item. Keep one of the two."
            )
    return {item_id: predictions[name] for item_id, name in name_of.items()}

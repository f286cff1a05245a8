"""Matches predictions to a data set's items, and scores them."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from data.corpus import Corpus
from data.media import media_stem, without_media_suffix
from pipeline.runtime.errors import PipelineError
from pipeline.scoring.java import find_java
from pipeline.scoring.prediction_files import read_predictions
from pipeline.scoring.scorer import Scorer, Scores

log = logging.getLogger(__name__)


def score_file(
    path: Path, corpus: Corpus, split: str, aliases: Mapping[str, str], java: bool = True
) -> Scores:
    """Score a file against one split. `aliases` maps other names of the items to their ids."""
    references = {item.id: item.captions for item in corpus.split(split) if item.captions}
    if not references:
        captioned = sorted({item.split for item in corpus.items if item.captions})
        advice = (
            f"Choose one of: {', '.join(captioned)}." if captioned else "Add --grounding, which needs none."
        )
        raise PipelineError(f"The data set's {split!r} split has no reference captions. {advice}")

    predictions = by_item_id(path, corpus, split, aliases)
    scorable = {item_id: caption for item_id, caption in predictions.items() if item_id in references}
    if not scorable:
        raise PipelineError(f"{path} predicts only items with no reference captions. Predict the others too.")
    if unscored := len(predictions) - len(scorable):
        log.warning("%d predicted items have no references and are not scored.", unscored)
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


def by_item_id(path: Path, corpus: Corpus, split: str, aliases: Mapping[str, str]) -> dict[str, str]:
    """Return the file's captions by item id. All of them have to be for this split."""
    split_of = {item.id: item.split for item in corpus.items}
    predictions = read_predictions(path)
    id_of = {name: name if name in split_of else aliases.get(name, name) for name in predictions}
    id_of |= by_file_name(
        [name for name, item_id in id_of.items() if item_id not in split_of], corpus, split, path
    )

    unknown = [name for name, item_id in id_of.items() if split_of.get(item_id) != split]
    if unknown:
        problem = f"{path}: {len(unknown)} of its {len(id_of)} ids are not in the {split} split."
        if other_split := split_of.get(id_of[unknown[0]]):
            raise PipelineError(
                f"{problem} {unknown[0]!r} is in {other_split}: score that split, or remove it."
            )
        example = corpus.split(split)[0].id
        raise PipelineError(f"{problem} No item is named {unknown[0]!r}: use ids such as {example!r}.")

    name_of: dict[str, str] = {}
    for name, item_id in id_of.items():
        if name_of.setdefault(item_id, name) != name:
            raise PipelineError(
                f"{path}: {name_of[item_id]!r} and {name!r} are the same item. Keep one of the two."
            )
    return {item_id: predictions[name] for item_id, name in name_of.items()}


def by_file_name(names: Sequence[str], corpus: Corpus, split: str, path: Path) -> dict[str, str]:
    """Map names that are media file paths to item ids. A name may have extra or missing leading folders."""
    by_stem, id_of = defaultdict(list), {}
    for item in corpus.items if names else ():
        by_stem[media_stem(item.media)].append(item)
    for name in names:
        wanted = "/" + without_media_suffix(name.replace("\\", "/").removeprefix("./")).lstrip("/")
        paths = {
            item: "/" + without_media_suffix(item.media).lstrip("/")
            for item in by_stem[wanted.rpartition("/")[2]]
        }
        items = [item for item, media in paths.items() if media.endswith(wanted) or wanted.endswith(media)]
        items = [item for item in items if item.split == split] or items
        if len(items) > 1:
            raise PipelineError(f"{path}: {name!r} may be {items[0].id!r} or {items[1].id!r}. Use the ids.")
        if items:
            id_of[name] = items[0].id
    return id_of

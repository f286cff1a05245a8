"""The grounding of captions that come from a file, with the weights and the caches of a work folder."""

import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import mean
from typing import NamedTuple

from data.corpus import Corpus
from models.captioners.spec import GROUNDING_STREAM
from pipeline.corpus.catalogue import Catalogue, keys_of
from pipeline.corpus.user_files import media_of
from pipeline.features.extraction import extract_store
from pipeline.features.store import Store
from pipeline.grounding.score import (
    DISTINCT,
    GROUNDING,
    SELF_RETRIEVAL,
    Grounding,
    distinct_share,
    signature,
)
from pipeline.planning.config import RunConfig
from pipeline.planning.flags import Flags, Purpose
from pipeline.scoring.significance import intervals
from pipeline.scoring.statistics import Statistics, mean_counts
from tasks.config_file import config_sections
from tasks.features import StoreSpec, extraction_stages
from tasks.stage import verified
from tasks.weights import TextTowerStage


class GroundingScores(NamedTuple):
    overall: dict[str, float]
    per_item: dict[str, dict[str, float]]
    interval: tuple[float, float] | None
    signature: str


@contextmanager
def embedded(corpus: Corpus, work_dir: Path, settings: str = "") -> Iterator[tuple[Store, Grounding]]:
    """Yield the items' embeddings and a scorer. Only what the work folder's cache lacks is extracted."""
    flags, purpose = (
        Flags(work_dir=str(work_dir), set=settings),
        Purpose(reads_captions=False, prefers_int8=True),
    )
    config = RunConfig("score", flags, purpose, config_sections(), invocation=uuid.uuid4().hex)
    [extraction] = extraction_stages(config, [StoreSpec(GROUNDING_STREAM)])
    weights, text_tower = extraction.weights, TextTowerStage(config=config)
    for stage in (text_tower, weights):
        if not stage.is_done():
            stage.run()
    recipe, executor_config = extraction.recipe, config.executor_config
    catalogue = Catalogue(corpus, keys_of(corpus, media_of(corpus, work_dir).digests(executor_config)))
    with verified([text_tower, weights]), tempfile.TemporaryDirectory() as folder:
        extract_store([recipe], catalogue, executor_config, weights.attempt, Path(folder))
        yield Store(folder), Grounding(text_tower.folder)


def score_grounding(corpus: Corpus, work_dir: Path, settings: str = "") -> GroundingScores:
    """Score each item's first caption against its frames. `settings` are as for --set."""
    captions = {item.id: item.captions[0] for item in corpus.items}
    with embedded(corpus, work_dir, settings) as (store, grounding):
        per_item = grounding.score_items(captions, store)
    overall = {name: mean(row[name] for row in per_item.values()) for name in (GROUNDING, SELF_RETRIEVAL)}
    overall[DISTINCT] = distinct_share([captions[item_id] for item_id in per_item])
    counts = mean_counts([row[GROUNDING] / 100 for row in per_item.values()])
    interval = intervals(Statistics(tuple(per_item), {GROUNDING: counts})).get(GROUNDING)
    return GroundingScores(overall, per_item, interval, signature(store.description, len(per_item)))

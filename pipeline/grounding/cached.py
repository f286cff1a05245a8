"""The grounding of a large set of captions, cached by each caption and the content of its media."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from pipeline.cache.jobs import Job, fill
from pipeline.cache.shards import Attempt, ItemCache, JsonEncoding
from pipeline.executors.config import ExecutorConfig
from pipeline.executors.worker_cache import worker_cached
from pipeline.features.store import Store
from pipeline.grounding.score import GROUNDING, VERSION, Grounding
from pipeline.grounding.text_encoder import BANK_FILE
from pipeline.storage.files import digest, file_digest


def _score_on_worker(
    features: Path, text_tower: Path, captions: Sequence[tuple[str, str]]
) -> Iterator[dict[str, float]]:
    store = Store(features)
    with worker_cached(text_tower, partial(Grounding, text_tower)) as grounding:
        for item_id, caption in captions:
            yield {GROUNDING: round(100 * grounding.score(caption, store[item_id]), 2)}


def ground_captions(
    captions: Mapping[str, str],
    keys: Mapping[str, str],
    features: Path,
    text_tower: Path,
    executor_config: ExecutorConfig,
    attempt: Attempt,
) -> tuple[dict[str, float], str]:
    """Return the grounding (x100) of the captions by item id, and the name of its cache.

    `keys` has the items' content keys, and `features` is the store of their embeddings.
    """
    store = Store(features)
    # The embeddings of the query bank are a small file that changes with the text tower.
    name = f"grounding-{digest(VERSION, store.description, file_digest(text_tower / BANK_FILE))}"
    folder = executor_config.work_dir / "shards" / name
    cache = ItemCache(folder, JsonEncoding(), executor_config.general.shard_size)
    key_of = {item_id: digest(keys[item_id], text) for item_id, text in captions.items() if item_id in store}
    requests = {key: (item_id, captions[item_id]) for item_id, key in key_of.items()}
    job = Job.for_each("Grounding", cache, partial(_score_on_worker, features, text_tower), kind="decode")
    with fill(job, requests, executor_config, attempt) as filled:
        results = filled.results()
    return {item_id: results[key][GROUNDING] for item_id, key in key_of.items() if key in results}, name

"""The CaptionFiles stage: a caption for each item, cached by the content of its media."""

import json
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from data.corpus import Item
from pipeline.captioning.job import CaptioningJob, Result
from pipeline.captioning.model import Request, TrainedModel
from pipeline.corpus.catalogue import Catalogue
from pipeline.executors.chunks import run_job
from pipeline.executors.config import ExecutorConfig
from pipeline.executors.worker_cache import worker_cached
from pipeline.features.cache import Attempt, open_cache
from pipeline.features.engines import EngineOptions
from pipeline.features.failures import report_failures
from pipeline.settings.general import General
from pipeline.storage.files import digest, write_text
from pipeline.storage.outputs import Outcome
from pipeline.trained.folder import ModelCard
from pipeline.trained.metadata import Metadata


def _caption_requests(
    model: Path, cache: Path, options: EngineOptions, settings: General, requests: Sequence[Request]
) -> Iterator[Result]:
    load = partial(TrainedModel, model, settings.device, options)
    with worker_cached((cache, settings.device, options), load) as loaded:
        yield from loaded.caption_many(requests, settings, settings.shard_size)


def _times(item: Item) -> dict[str, float | None]:
    return {} if item.start is None and item.end is None else {"start": item.start or 0.0, "end": item.end}


def caption_files(
    card: ModelCard,
    catalogue: Catalogue,
    cache: Path,
    executor_config: ExecutorConfig,
    attempt: Attempt,
    output: Path,
) -> Outcome:
    """Caption what the model's cache lacks, then write a line for each item to `output`."""
    known, sources, keys = (
        Metadata.load(card.spec, card.folder).categories,
        catalogue.sources(),
        catalogue.keys,
    )
    categories = {
        item: item.category if item.category in known else None
        for item in catalogue.corpus.items
        if item.id in keys
    }
    names = {item: digest(keys[item.id], category) for item, category in categories.items()}
    requests = {name: (sources[keys[item.id]], categories[item]) for item, name in names.items()}
    settings = executor_config.general
    options = EngineOptions.for_stage(settings)
    with open_cache(cache, attempt):
        caption = partial(_caption_requests, card.folder, cache, options, settings)
        job = CaptioningJob(requests, caption, cache, settings.shard_size)
        if lacking := job.lacking(list(requests)):
            with executor_config.open(job.kind, many=len(lacking) > job.shard_size) as executor:
                run_job(job, lacking, executor)
        captions, causes = job.results()

    failures = {keys[item.id]: causes[name] for item, name in names.items() if name not in captions}
    failed = report_failures(catalogue, failures, settings.max_failures, output.parent)
    entries = [
        {"id": item.id, "file": item.media, **_times(item), "caption": captions[name].text}
        for item, name in names.items()
        if name in captions
    ]
    write_text(output, "".join(json.dumps(entry, ensure_ascii=False) + "\n" for entry in entries))
    summary = f"{len(entries):,} captions" + (f", {failed:,} left out" if failed else "")
    details = {"items": len(entries), "failed": failed, "decoded": len(lacking), "pool": cache.name}
    return Outcome(f"{summary}; decoded {len(lacking):,}", {**details, "warning": card.warning})

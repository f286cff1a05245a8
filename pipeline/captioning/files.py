"""The CaptionFiles stage: a caption for each item, cached by the content of its media."""

import json
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from data.corpus import Item
from models.captioners.clip_spec import ClipSpec
from models.captioners.server_spec import SERVER, ServerSpec
from models.captioners.spec import Stream
from pipeline.cache.jobs import Job, Output, Request, fill
from pipeline.cache.shards import Attempt, ItemCache, JsonEncoding
from pipeline.captioning.clips import MediaClip, create_captioner
from pipeline.captioning.server import ServerCaptioner
from pipeline.corpus.catalogue import Catalogue
from pipeline.corpus.failures import report_failures
from pipeline.corpus.left_out import read_left_out
from pipeline.executors.config import ExecutorConfig
from pipeline.features.recipes import Recipe
from pipeline.features.weights import hash_weights
from pipeline.runtime.errors import PipelineError
from pipeline.runtime.stopwatch import Stopwatch
from pipeline.storage.files import digest, write_text
from pipeline.storage.outputs import Outcome, load_record
from pipeline.trained.folder import ModelCard, model_digests
from pipeline.trained.metadata import Metadata

VERSION = 4  # Raise this when the same captioner would give different captions.
CAPTIONS_FILE = "captions.jsonl"
SMALL_BATCH = 8  # On a CPU, a larger batch of a language model shows no progress for minutes.


@dataclass(frozen=True)
class Captions:
    """The captions of a catalogue's items."""

    texts: dict[str, str]  # The keys are item ids.
    failures: dict[str, str]  # The keys are content keys, and the values are error messages.
    decoded: int  # How many items this command decoded.
    captioned: int  # How many captions were not in the cache.
    cache_name: str
    warning: str = ""


def check_reads_files(card: ModelCard) -> None:
    """Refuse a model whose features cannot be computed from a video file."""
    if card.imported:
        raise PipelineError(
            f"The model in {card.folder} was trained on imported features ({', '.join(card.imported)}), "
            "which reelcap cannot make from a file. Train it on a backbone that reelcap runs."
        )


def model_recipe(card: ModelCard, stream: Stream, run_precision: str) -> Recipe:
    """Return the recipe of one of a model's inputs. Runs with the same weights share its feature cache.

    Half precision is several times slower on a CPU, so it is used only if the run's settings ask for it too.
    """
    recipe = card.recipe(stream, card.precision if card.precision in ("int8", run_precision) else "float32")
    # This equals the partial hash of a FetchWeights output that has no rerun token.
    return replace(recipe, weights_hash=digest("", hash_weights(recipe.card)))


def clip_fingerprint(spec: ClipSpec) -> str:
    with closing(create_captioner(spec)) as captioner:
        return digest(captioner.fingerprint(), spec.prompt, spec.plugin and spec.plugin.source)


def _caption_cache(name: str, fingerprint: object, executor_config: ExecutorConfig) -> ItemCache:
    folder = executor_config.work_dir / "shards" / f"captions-{name}-{digest(VERSION, fingerprint)}"
    return ItemCache(folder, JsonEncoding(), executor_config.general.shard_size, saves_at_once=name == SERVER)


def _as_result(output: str | PipelineError) -> dict[str, str] | PipelineError:
    return output if isinstance(output, PipelineError) else {"caption": output}


def _caption_on_worker(
    spec: ClipSpec, clips: Sequence[MediaClip]
) -> Iterator[dict[str, str] | PipelineError]:
    with closing(create_captioner(spec)) as captioner:
        yield from map(_as_result, captioner.caption_clips(clips))


def _ask_server(
    spec: ServerSpec, caches: Sequence[ItemCache], requests: Sequence[Request], clock: Stopwatch
) -> Generator[Output, None, None]:
    """Yield the answers as they arrive, so that none waits unsaved behind a slow one."""
    with closing(ServerCaptioner(spec)) as captioner:
        for index, output in captioner.as_finished([request.item for request in requests]):
            yield requests[index].key, caches[0], _as_result(output)


def _fill_captions(
    job: Job,
    requests: Mapping[Item, tuple[str, object]],
    catalogue: Catalogue,
    executor_config: ExecutorConfig | None,
    attempt: Attempt,
) -> Captions:
    """Run a captioning job. `requests` has each item's cache key, and what the job is given for it."""
    with fill(job, dict(requests.values()), executor_config, attempt) as filled:
        results, errors = filled.results(), filled.failures()
    texts = {item.id: results[key]["caption"] for item, (key, _) in requests.items() if key in results}
    failures = {catalogue.keys[item.id]: errors[key] for item, (key, _) in requests.items() if key in errors}
    return Captions(texts, failures, filled.computed, filled.computed, job.cache.folder.name)


def _clip_requests(catalogue: Catalogue) -> dict[Item, tuple[str, MediaClip]]:
    sources = catalogue.sources()
    return {
        item: (digest(key, item.category), MediaClip(sources[key], item.category))
        for item in catalogue.corpus.items
        if (key := catalogue.keys.get(item.id))
    }


def count_requests(spec: ServerSpec, catalogue: Catalogue, executor_config: ExecutorConfig) -> int:
    """Count the catalogue's clips that the server's model has not captioned yet."""
    answered = _caption_cache(SERVER, clip_fingerprint(spec), executor_config).shards()
    keys = {key for key, _ in _clip_requests(catalogue).values()}
    unhashed = [*catalogue.keys.values()].count("")
    return unhashed + len(keys.difference(*(shard.keys for shard in answered)))


def caption_clips(
    name: str, spec: ClipSpec, catalogue: Catalogue, executor_config: ExecutorConfig, attempt: Attempt
) -> Captions:
    """Caption a catalogue's items with a captioner that reads the clips itself."""
    requests, cache = _clip_requests(catalogue), _caption_cache(name, clip_fingerprint(spec), executor_config)
    if isinstance(spec, ServerSpec):
        # All requests leave from this process, so one limit on their rate holds and no worker needs the key.
        job = Job("Captioning", cache, partial(_ask_server, spec))
        return _fill_captions(job, requests, catalogue, None, attempt)
    job = Job.for_each("Captioning", cache, partial(_caption_on_worker, spec), kind="decode")
    return _fill_captions(job, requests, catalogue, executor_config, attempt)


def caption_stores(
    card: ModelCard,
    stores: Mapping[str, Path],
    catalogue: Catalogue,
    executor_config: ExecutorConfig,
    attempt: Attempt,
) -> Captions:
    """Caption a catalogue's items from their features. `stores` has the output folder of each input."""
    from pipeline.captioning.stored import StoreCaptioner  # It imports torch, which planning does not need.

    left_out = {
        item_id: cause for store in stores.values() for item_id, cause in read_left_out(store).items()
    }
    categories = Metadata.load(card.spec, card.folder).categories
    requests = {
        item: (digest(key, item.category if item.category in categories else None), item)
        for item in catalogue.corpus.items
        if (key := catalogue.keys.get(item.id)) and item.id not in left_out
    }
    details = [record.details for store in stores.values() if (record := load_record(store))]
    fingerprint = digest(model_digests(card), [store["pool"] for store in details])
    device = executor_config.general.device
    captioner = StoreCaptioner(
        card.spec, card.folder, stores, card.pretrained, device, SMALL_BATCH, fingerprint
    )
    job = Job.for_each(
        "Captioning", _caption_cache(card.captioner, fingerprint, executor_config), captioner.caption
    )
    captions = _fill_captions(job, requests, catalogue, executor_config, attempt)

    failures = {key: left_out[item_id] for item_id, key in catalogue.keys.items() if item_id in left_out}
    decoded = max(store["decoded"] if store.get("command") == attempt.command else 0 for store in details)
    return replace(captions, failures=failures | captions.failures, decoded=decoded, warning=card.warning)


def _times(item: Item) -> dict[str, float | None]:
    return {} if item.start is None and item.end is None else {"start": item.start or 0.0, "end": item.end}


def write_captions(captions: Captions, catalogue: Catalogue, max_failures: float, folder: Path) -> Outcome:
    """Write a line for each captioned item, and the list of the items that were left out."""
    failed = report_failures(catalogue, captions.failures, max_failures, folder, "captioned")
    entries = [
        {"id": item.id, "file": item.media, **_times(item), "caption": captions.texts[item.id]}
        for item in catalogue.corpus.items
        if item.id in captions.texts
    ]
    lines = (json.dumps(entry, ensure_ascii=False) + "\n" for entry in entries)
    write_text(folder / CAPTIONS_FILE, "".join(lines))
    summary = f"{len(entries):,} captions" + (f", {failed:,} left out" if failed else "")
    counts = {
        "items": len(entries),
        "failed": failed,
        "decoded": captions.decoded,
        "captioned": captions.captioned,
    }
    return Outcome(
        f"{summary}; decoded {captions.decoded:,}, captioned {captions.captioned:,}",
        {**counts, "pool": captions.cache_name, "warning": captions.warning},
    )

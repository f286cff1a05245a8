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
from pipeline.executors.config import ExecutorConfig
from pipeline.features.extraction import fill_store
from pipeline.features.recipes import Recipe
from pipeline.features.weights import hash_weights
from pipeline.runtime.errors import PipelineError
from pipeline.runtime.stopwatch import Stopwatch
from pipeline.storage.files import digest, remove_folder, write_text
from pipeline.storage.outputs import Outcome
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
    feature_caches: Sequence[str] = ()  # These spare another prompt or adapter the encoding of frames.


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


def caption_features(
    card: ModelCard,
    recipes: Mapping[str, Recipe],
    catalogue: Catalogue,
    executor_config: ExecutorConfig,
    attempt: Attempt,
    scratch: Path,
) -> Captions:
    """Caption a catalogue's items with a network. `recipes` has one for each of its inputs.

    Only the items that have no caption yet need features, so those of the others may have been freed.
    Their stores are written into `scratch`, which is removed at the end.
    """
    from pipeline.captioning.stored import StoreCaptioner  # It imports torch, which planning does not need.

    categories = Metadata.load(card.spec, card.folder).categories
    requests = {
        item: (digest(key, item.category if item.category in categories else None), item)
        for item in catalogue.corpus.items
        if (key := catalogue.keys.get(item.id))
    }
    fingerprint = digest(model_digests(card), [recipe.name for recipe in recipes.values()])
    cache = _caption_cache(card.captioner, fingerprint, executor_config)
    missing = cache.missing((key for key, _ in requests.values()), attempt)
    uncaptioned = catalogue.with_items([item for item, (key, _) in requests.items() if key in missing])

    stores = {name: scratch / str(number) for number, name in enumerate(recipes)}
    failures: dict[str, str] = {}
    decoded = 0
    for name, recipe in recipes.items() if missing else ():
        in_one_pass = [recipe, *recipes.values()]
        # --rerun is for the captions, and not for the features.
        filled, causes = fill_store(
            in_one_pass, uncaptioned, executor_config, replace(attempt, rerun_token=""), stores[name]
        )
        failures, decoded = failures | causes, max(decoded, filled.computed)

    general = executor_config.general
    captioner = StoreCaptioner(
        card.spec,
        card.folder,
        stores,
        card.pretrained,
        general.device,
        card.precision,
        general.engine,
        SMALL_BATCH,
        fingerprint,
    )
    readable = {
        item: request for item, request in requests.items() if catalogue.keys[item.id] not in failures
    }
    job = Job.for_each("Captioning", cache, captioner.caption)
    captions = _fill_captions(job, readable, catalogue, executor_config, attempt)
    remove_folder(scratch)
    return replace(
        captions,
        failures=failures | captions.failures,
        decoded=decoded,
        warning=card.warning,
        feature_caches=[recipe.name for recipe in recipes.values()],
    )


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
        {
            **counts,
            "pool": captions.cache_name,
            "tokens": [*captions.feature_caches],
            "warning": captions.warning,
        },
    )

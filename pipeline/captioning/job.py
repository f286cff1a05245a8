"""The sharded, resumable captioning job, which Predict and CaptionFiles both run."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Generic, TypeVar

from models.captioners.batch import Caption
from pipeline.decoding.errors import Cause, DecodeError
from pipeline.executors.base import Call
from pipeline.executors.chunks import ShardedJob
from pipeline.features.cache import CacheIndex, read_manifest, shards_in, write_manifest
from pipeline.runtime.progress import counter, stop_if_cancelled
from pipeline.storage.files import digest

T = TypeVar("T")

Result = Caption | DecodeError
CaptionItems = Callable[[Sequence[T]], Iterable[Result]]  # in order; it is sent to workers, so it must pickle


class CaptioningJob(ShardedJob, Generic[T]):
    """Captions the items that a cache lacks. A shard is a manifest with the captions in it."""

    title = "Captioning"

    def __init__(
        self, items: Mapping[str, T], caption: CaptionItems[T], cache: Path, shard_size: int
    ) -> None:
        self.items, self.caption, self.cache, self.shard_size = items, caption, CacheIndex(cache), shard_size

    def lacking(self, keys: Sequence[str]) -> list[str]:
        self.cache.refresh()
        return [key for key in keys if key not in self.cache.done]

    def call(self, keys: Sequence[str], prepared: None = None) -> Call:
        items = {key: self.items[key] for key in keys}
        return Call(self.kind, partial(_fill_shards, items, self.caption, self.cache.folder, self.shard_size))

    def blame(self, key: str, cause: str) -> None:
        _write_shard(self.cache.folder, {key: DecodeError(Cause.FATAL, cause)})

    def results(self) -> tuple[dict[str, Caption], dict[str, str]]:
        """The cache's captions and the causes of its failures, both by key."""
        captions: dict[str, Caption] = {}
        failures: dict[str, str] = {}
        for manifest in filter(None, map(read_manifest, shards_in(self.cache.folder))):
            for key, text in zip(manifest["keys"], manifest["captions"], strict=True):
                captions[key] = Caption(text, notes=manifest.get("notes", {}).get(key, {}))
            failures |= manifest["failures"]
        return captions, failures


def _fill_shards(items: Mapping[str, T], caption: CaptionItems[T], cache: Path, shard_size: int) -> None:
    results = zip(items, caption(list(items.values())), strict=True)
    with counter(CaptioningJob.title, "video", len(items)) as bar:
        while shard := dict(islice(results, shard_size)):
            _write_shard(cache, shard)
            bar.update(len(shard))  # captions come in batches, so a count of single ones misjudges the rate
            stop_if_cancelled(CaptioningJob.title)


def _write_shard(cache: Path, results: Mapping[str, Result]) -> None:
    captions = {key: own for key, own in results.items() if isinstance(own, Caption)}
    failures = {key: str(own) for key, own in results.items() if key not in captions}
    folder = cache / digest(list(captions), list(failures))
    folder.mkdir(parents=True, exist_ok=True)
    manifest = {
        "keys": list(captions),
        "captions": [own.text for own in captions.values()],
        "notes": {key: own.notes for key, own in captions.items() if own.notes},
        "failures": failures,
    }
    write_manifest(folder, manifest, {})

"""The DetectShots stage: a sharded job that scans each item once, and the corpus of its shots."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

from data.corpus import Corpus, Item
from data.readers.times import format_time
from pipeline.corpus import shots
from pipeline.corpus.catalogue import Catalogue, keys_of, write_catalogue
from pipeline.corpus.shots import Cutting, Shot, find_shots, scanning_decoder
from pipeline.decoding.errors import Cause, DecodeError
from pipeline.decoding.views import Source
from pipeline.executors.base import Call
from pipeline.executors.chunks import ShardedJob, run_job
from pipeline.executors.config import ExecutorConfig
from pipeline.features.cache import Attempt, CacheIndex, open_cache, read_manifest, shards_in, write_manifest
from pipeline.features.failures import report_failures
from pipeline.runtime.progress import progress
from pipeline.settings.general import General
from pipeline.storage.checksums import damaged_files
from pipeline.storage.files import digest, file_digest, remove_folder, write_bytes
from pipeline.storage.outputs import Outcome
from pipeline.storage.spreadsheets import write_spreadsheet

TABLE_FILE = "shots.csv"
PROPERTIES_FILE = "shots.jsonl"  # a line for each item of the catalogue; `thumbnail` is a number of bytes
THUMBNAILS_FILE = "thumbnails.bin"  # their JPEGs, end to end
SHARD_BYTES = 50e6  # of media, so that a long video is a shard, and a worker's task, of its own

Request = tuple[Source, Cutting]


class ShotJob(ShardedJob):
    title, kind = "Finding shots", "decode"

    def __init__(self, requests: Mapping[str, Request], cache: Path, settings: General) -> None:
        self.requests, self.cache = requests, CacheIndex(cache)
        files = {Path(source.path) for source, _ in requests.values()}
        size = sum(file.stat().st_size for file in files if file.exists())
        self.shard_size = max(1, min(settings.shard_size, int(SHARD_BYTES * len(requests) / max(size, 1))))
        self.settings = replace(settings, shard_size=self.shard_size)

    def lacking(self, keys: Sequence[str]) -> list[str]:
        self.cache.refresh()
        return [key for key in keys if key not in self.cache.done]

    def call(self, keys: Sequence[str], prepared: None) -> Call:
        requests = {key: self.requests[key] for key in keys}
        return Call(self.kind, partial(_fill_shards, requests, self.cache.folder, self.settings))

    def blame(self, key: str, cause: str) -> None:
        _write_shard(self.cache.folder, {}, {key: str(DecodeError(Cause.FATAL, cause))})


def _fill_shards(requests: Mapping[str, Request], cache: Path, settings: General) -> None:
    found: dict[str, list[Shot]] = {}
    failures: dict[str, str] = {}
    with scanning_decoder(settings) as decoder:
        for count, (key, request) in enumerate(progress(requests.items(), ShotJob.title, "video"), start=1):
            try:
                found[key] = find_shots(decoder, *request)
            except DecodeError as error:
                failures[key] = str(error)
            if count % settings.shard_size == 0 or count == len(requests):
                _write_shard(cache, found, failures)
                found, failures = {}, {}


def _write_shard(cache: Path, found: Mapping[str, list[Shot]], failures: Mapping[str, str]) -> None:
    folder = cache / digest(list(found), list(failures))
    folder.mkdir(parents=True, exist_ok=True)
    thumbnails = b"".join(shot.thumbnail for own in found.values() for shot in own)
    write_bytes(folder / THUMBNAILS_FILE, thumbnails)
    manifest = {
        "keys": list(found),
        "failures": failures,
        "capacity": len(found),
        "sizes": {THUMBNAILS_FILE: len(thumbnails)},
        "shots": [
            [asdict(shot) | {"thumbnail": len(shot.thumbnail)} for shot in own] for own in found.values()
        ],
    }
    write_manifest(folder, manifest, {THUMBNAILS_FILE: file_digest(folder / THUMBNAILS_FILE)})


class CachedShots:
    """What a cache has, by key. Thumbnails stay on disk until they are asked for."""

    def __init__(self, cache: Path) -> None:
        self.shots: dict[str, list[dict[str, Any]]] = {}
        self.failures: dict[str, str] = {}
        self._places: dict[str, tuple[Path, int, int]] = {}
        for shard in shards_in(cache):
            if manifest := read_manifest(shard):
                self.failures |= manifest["failures"]
                offset = 0
                for key, own in zip(manifest["keys"], manifest["shots"], strict=True):
                    size = sum(shot["thumbnail"] for shot in own)
                    self.shots[key], self._places[key] = own, (shard / THUMBNAILS_FILE, offset, size)
                    offset += size

    def thumbnails(self, key: str) -> bytes:
        path, offset, size = self._places[key]
        with path.open("rb") as file:
            file.seek(offset)
            return file.read(size)


def _as_items(item: Item, found: Sequence[Mapping[str, Any]]) -> Iterator[Item]:
    if len(found) == 1:  # it keeps its key, and so shares its features with other runs
        yield replace(item, captions=())
        return
    for start, end in ((shot["start"], shot["end"]) for shot in found):
        name = f"{item.id}@{format_time(start)}-{format_time(end)}"
        yield replace(item, id=name, captions=(), start=start, end=end)


def detect_shots(
    catalogue: Catalogue, cutting: Cutting, executor_config: ExecutorConfig, attempt: Attempt, folder: Path
) -> Outcome:
    """Cut each whole video. An item that has times is a shot already, and is only measured."""
    settings = executor_config.general
    requests = {
        key: (own, cutting if own.start is None and own.end is None else Cutting(detect=False))
        for key, own in catalogue.sources().items()
    }
    name = f"shots-{digest(shots.VERSION, asdict(cutting), settings.decoder)}"
    with open_cache(cache := executor_config.work_dir / "shards" / name, attempt):
        for shard in filter(damaged_files, shards_in(cache)):
            remove_folder(shard)
        job = ShotJob(requests, cache, settings)
        if lacking := job.lacking(list(requests)):
            with executor_config.open(job.kind, many=len(lacking) > job.shard_size) as executor:
                run_job(job, lacking, executor)
        cached = CachedShots(cache)
        failures = {key: cause for key, cause in cached.failures.items() if key not in cached.shots}
        failed = report_failures(catalogue, failures, settings.max_failures, folder)
        cut = _write_shots(catalogue, cached, folder)

    outcome = write_catalogue(cut.corpus, cut.keys, folder)
    files = len({item.media for item in cut.corpus.items})
    summary = f"{len(cut.keys):,} shots in {files:,} files" + (f", {failed:,} left out" if failed else "")
    details = {"items": len(cut.keys), "failed": failed, "decoded": len(lacking), "pool": cache.name}
    return Outcome(f"{summary}; decoded {len(lacking):,}", details, outcome.partial_hashes)


def _write_shots(catalogue: Catalogue, cached: CachedShots, folder: Path) -> Catalogue:
    corpus = catalogue.corpus
    items: list[Item] = []
    keys: dict[str, str] = {}
    with (folder / THUMBNAILS_FILE).open("wb") as thumbnails, (folder / PROPERTIES_FILE).open("w") as lines:
        for item in corpus.items:
            if found := cached.shots.get(key := catalogue.keys.get(item.id, "")):
                thumbnails.write(cached.thumbnails(key))
                lines.writelines(json.dumps(shot) + "\n" for shot in found)
                own = tuple(_as_items(item, found))
                items += own
                keys |= (
                    keys_of(Corpus("", Path(), own), {item.media: key}) if len(own) > 1 else {item.id: key}
                )
    rows = (
        (str(corpus.media_path(item)), *((shot["start"], shot["end"]) if shot["end"] else (None, None)))
        for item, shot in zip(items, read_properties(folder), strict=True)
    )
    write_spreadsheet(folder / TABLE_FILE, ("file", "start", "end"), rows)
    return Catalogue(Corpus("shots", corpus.media_root, tuple(items)), keys)


def read_properties(folder: Path) -> Iterator[dict[str, Any]]:
    with (folder / PROPERTIES_FILE).open("rb") as lines:
        yield from map(json.loads, lines)

"""The DetectShots stage: scan each video once, and write the catalogue of its shots."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from data.corpus import Corpus, Item
from data.readers.times import format_time
from pipeline.cache.jobs import Job, fill
from pipeline.cache.shards import Attempt, ItemCache, Shard
from pipeline.corpus.catalogue import Catalogue, keys_of, write_catalogue
from pipeline.corpus.failures import report_failures
from pipeline.corpus.sources import Span, file_key
from pipeline.decoding.errors import DecodeError
from pipeline.decoding.views import Source
from pipeline.executors.config import ExecutorConfig
from pipeline.settings.general import General
from pipeline.shots.scanning import VERSION, Cutting, Shot, find_shots, scanning_decoder
from pipeline.storage.files import digest
from pipeline.storage.outputs import Outcome
from pipeline.storage.spreadsheets import write_spreadsheet

TABLE_FILE = "shots.csv"
PROPERTIES_FILE = "shots.jsonl"  # It has a line for each shot, with the sizes of its two binary fields.
THUMBNAILS_FILE = "thumbnails.bin"  # It has each shot's JPEG and then its signature, concatenated.
SHARD_BYTES = 50e6  # A shard covers about this much media, so that long videos go to different workers.


@dataclass(frozen=True)
class StoredShots:
    """One video's shots in the cache. Their thumbnails stay on disk until they are needed."""

    properties: list[dict[str, Any]]
    file: Path
    offset: int

    @property
    def thumbnail_bytes(self) -> int:
        return sum(shot["thumbnail"] + shot["signature"] for shot in self.properties)

    def thumbnails(self) -> bytes:
        with self.file.open("rb") as file:
            file.seek(self.offset)
            return file.read(self.thumbnail_bytes)


@dataclass(frozen=True)
class ShotEncoding:
    """Stores the shots' properties in the manifest, and their thumbnails in one file."""

    def write(self, results: Sequence[list[Shot]], folder: Path, capacity: int) -> dict[str, Any]:
        (folder / THUMBNAILS_FILE).write_bytes(
            b"".join(shot.thumbnail + shot.signature for video in results for shot in video)
        )

        def described(shot: Shot) -> dict[str, Any]:
            return asdict(shot) | {"thumbnail": len(shot.thumbnail), "signature": len(shot.signature)}

        return {"shots": [[*map(described, video)] for video in results]}

    def read(self, shard: Shard) -> list[StoredShots]:
        videos, offset = [], 0
        for properties in shard.manifest["shots"]:
            videos.append(StoredShots(properties, shard.folder / THUMBNAILS_FILE, offset))
            offset += videos[-1].thumbnail_bytes
        return videos


def _scan_videos(
    cutting: Cutting, settings: General, sources: list[Source]
) -> Iterator[list[Shot] | DecodeError]:
    with scanning_decoder(settings) as decoder:
        for source in sources:
            is_whole_file = source.start is None and source.end is None
            try:
                yield find_shots(decoder, source, cutting if is_whole_file else Cutting(detect=False))
            except DecodeError as error:
                yield error


def _shard_size(sources: Mapping[str, Source], largest: int) -> int:
    files = {Path(source.path) for source in sources.values()}
    total_bytes = sum(file.stat().st_size for file in files if file.exists())
    return max(1, min(largest, int(SHARD_BYTES * len(sources) / max(total_bytes, 1))))


def _as_items(item: Item, shots: Sequence[Mapping[str, Any]]) -> Iterator[Item]:
    if len(shots) == 1:  # An uncut video keeps its key, and so shares its features with other runs.
        yield replace(item, captions=())
        return
    for start, end in ((shot["start"], shot["end"]) for shot in shots):
        name = f"{item.id}@{format_time(start)}-{format_time(end)}"
        yield replace(item, id=name, captions=(), start=start, end=end)


def detect_shots(
    catalogue: Catalogue, cutting: Cutting, executor_config: ExecutorConfig, attempt: Attempt, folder: Path
) -> Outcome:
    """Cut each whole video. An item that has times is a shot already, and is only measured."""
    settings, sources = executor_config.general, catalogue.sources()
    name = f"shots-{digest(VERSION, asdict(cutting), settings.decoder)}"
    shard_size = _shard_size(sources, settings.shard_size)
    cache = ItemCache(executor_config.work_dir / "shards" / name, ShotEncoding(), shard_size)
    job = Job.for_each("Finding shots", cache, partial(_scan_videos, cutting, settings), kind="decode")
    with fill(job, sources, executor_config, attempt) as filled:
        failed = report_failures(catalogue, filled.failures(), settings.max_failures, folder)
        cut = _write_shots(catalogue, filled.results(), folder)

    outcome = write_catalogue(cut.corpus, cut.keys, folder)
    files = len({item.media for item in cut.corpus.items})
    summary = f"{len(cut.keys):,} shots in {files:,} files" + (f", {failed:,} left out" if failed else "")
    details = {"items": len(cut.keys), "failed": failed, "decoded": filled.computed, "pool": name}
    return Outcome(f"{summary}; decoded {filled.computed:,}", details, outcome.partial_hashes)


def _write_shots(catalogue: Catalogue, videos: Mapping[str, StoredShots], folder: Path) -> Catalogue:
    corpus = catalogue.corpus
    items: list[Item] = []
    keys: dict[str, str] = {}
    with (folder / THUMBNAILS_FILE).open("wb") as thumbnails, (folder / PROPERTIES_FILE).open("w") as lines:
        for item in corpus.items:
            if video := videos.get(key := catalogue.keys.get(item.id, "")):
                thumbnails.write(video.thumbnails())
                lines.writelines(json.dumps(shot) + "\n" for shot in video.properties)
                shots = tuple(_as_items(item, video.properties))
                items += shots
                is_cut = len(shots) > 1
                keys |= keys_of(Corpus("", Path(), shots), {item.media: key}) if is_cut else {item.id: key}
    rows = (
        (str(corpus.media_path(item)), *((shot["start"], shot["end"]) if shot["end"] else (None, None)))
        for item, shot in zip(items, _read_properties(folder), strict=True)
    )
    write_spreadsheet(folder / TABLE_FILE, ("file", "start", "end"), rows)
    return Catalogue(Corpus("shots", corpus.media_root, tuple(items)), keys)


def _read_properties(folder: Path) -> Iterator[dict[str, Any]]:
    with (folder / PROPERTIES_FILE).open("rb") as lines:
        yield from map(json.loads, lines)


def read_shots(catalogue: Catalogue, folder: Path) -> Iterator[tuple[Item, dict[str, Any]]]:
    """Yield each item of the stage's output with its properties, its id and the offset of its thumbnail."""
    offset = 0
    for item, shot in zip(catalogue.corpus.items, _read_properties(folder), strict=True):
        # The times of a user's row are kept as they were typed, unless it ends after its file.
        start = shot["start"] if item.start is None else item.start
        end = shot["end"] if item.end is None or item.end > shot["end"] + 1e-3 else item.end
        shot_id = Span.of(file_key(catalogue.keys[item.id]), start, end).id
        if (shot["clean_start"], shot["clean_end"]) == (shot["start"], shot["end"]):
            shot |= {"clean_start": start, "clean_end": end}
        yield item, shot | {"id": shot_id, "start": start, "end": end, "offset": offset}
        offset += shot["thumbnail"] + shot["signature"]

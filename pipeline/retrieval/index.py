"""The IndexVideos stage: shots, features and captions joined into one table, and the files of its search."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from data.corpus import Corpus
from data.names import printable_name
from data.readers.shots import MODEL_CAPTION
from pipeline import upgrades
from pipeline.cache.shards import Attempt
from pipeline.corpus.catalogue import read_catalogue
from pipeline.corpus.left_out import read_left_out, write_left_out
from pipeline.executors.config import ExecutorConfig
from pipeline.features.store import Store
from pipeline.grounding.cached import ground_captions
from pipeline.grounding.score import GROUNDING
from pipeline.grounding.text_encoder import BANK_FILE
from pipeline.retrieval.detection import THUMBNAILS_FILE, read_properties
from pipeline.retrieval.footage import write_sources
from pipeline.retrieval.page import write_page, write_thumbnails
from pipeline.retrieval.published import TABLE_FILE
from pipeline.retrieval.vectors import VectorWriter
from pipeline.storage.outputs import Outcome

BLOCK = 2048  # This many rows are in memory at a time, and make up a row group.
COLUMNS = {
    "file": pa.string(),
    "start": pa.float64(),
    "end": pa.float64(),
    "caption": pa.string(),
    "width": pa.int32(),
    "height": pa.int32(),
    "fps": pa.float64(),
    "motion": pa.float64(),
    GROUNDING: pa.float64(),
    MODEL_CAPTION: pa.string(),  # A caption that differs from this column was edited by the user.
}


@dataclass(frozen=True)
class IndexInputs:
    corpus: Corpus
    work_dir: Path
    output: Path  # The stage's folder will be moved to this path.
    shots: Path
    features: Path
    weights: Path
    text_encoder: Path
    captions: Path | None  # This is the file that CaptionFiles wrote.
    captioner: str


def _rows(
    inputs: IndexInputs, store: Store, captions: Mapping[str, str], grounding: Mapping[str, float]
) -> Iterator[dict[str, Any]]:
    """Yield each shot that has features, with its row in the store and the offset of its thumbnail."""
    offset = 0
    for item, shot in zip(inputs.corpus.items, read_properties(inputs.shots), strict=True):
        if item.id in store:
            times = {"start": item.start, "end": item.end if (item.end or 0) <= shot["end"] + 1e-3 else None}
            yield (
                shot
                | {name: time for name, time in times.items() if time is not None}
                | dict.fromkeys(("caption", MODEL_CAPTION), captions.get(item.id))
                | {
                    "file": printable_name(item.media),
                    GROUNDING: grounding.get(item.id),
                    "media": item.media,
                    "row": store.rows[item.id],
                    "offset": offset,
                }
            )
        offset += shot["thumbnail"]


def _write_table(rows: Sequence[dict[str, Any]], store: Store, inputs: IndexInputs, folder: Path) -> None:
    width = store.features.shape[-1]
    about = {
        "format_version": upgrades.INDEX.version,
        "root": str(inputs.corpus.media_root),
        "captioner": inputs.captioner,
        "embedding": store.description,
    }
    metadata = {"embedding_model": store.description["weights"], "reelcap": json.dumps(about)}
    schema = pa.schema({**COLUMNS, "embedding": pa.list_(pa.float32(), width)}, metadata)
    stored = np.array([row["row"] for row in rows])
    mask = store.small["mask"][stored]
    vectors = VectorWriter(folder, mask.sum(1), np.load(inputs.text_encoder / BANK_FILE))
    with (
        (folder / TABLE_FILE).open("wb") as file,
        pq.ParquetWriter(file, schema, use_dictionary=["file"]) as writer,
    ):
        for block in (slice(first, first + BLOCK) for first in range(0, len(rows), BLOCK)):
            embeddings = vectors.add(store.read(stored[block]), mask[block])
            columns = {name: [row[name] for row in rows[block]] for name in COLUMNS}
            embedding = pa.FixedSizeListArray.from_arrays(embeddings.ravel(), width)
            writer.write_table(pa.table({**columns, "embedding": embedding}, schema))


def write_index(
    inputs: IndexInputs, executor_config: ExecutorConfig, attempt: Attempt, folder: Path
) -> Outcome:
    store, keys = Store(inputs.features), read_catalogue(inputs.shots, inputs.corpus.media_root).keys
    lines = inputs.captions.read_bytes().splitlines() if inputs.captions else []
    captions = {entry["id"]: entry["caption"] for entry in map(json.loads, lines)}
    grounding, cache_name = ground_captions(
        captions, keys, inputs.features, inputs.text_encoder, executor_config, attempt
    )
    rows = list(_rows(inputs, store, captions, grounding))
    _write_table(rows, store, inputs, folder)
    # An item's key is the digest of its file, followed by that of its times if it has any.
    write_sources({item.media: keys[item.id].partition("-")[0] for item in inputs.corpus.items}, folder)
    write_thumbnails(rows, inputs.shots / THUMBNAILS_FILE, folder)
    write_page(rows, inputs.corpus.media_root, inputs.work_dir, inputs.output, folder)

    causes: dict[str, str] = {}
    for stage in filter(None, (inputs.captions and inputs.captions.parent, inputs.features, inputs.shots)):
        causes |= read_left_out(stage)
    write_left_out(folder, causes)
    files, seconds = len({row["file"] for row in rows}), sum(row["end"] - row["start"] for row in rows)
    summary = f"{len(rows):,} shots of {files:,} files ({timedelta(seconds=round(seconds))})"
    needed = {"weights": inputs.weights, "text_encoder": inputs.text_encoder}
    details = {name: path.relative_to(inputs.work_dir).as_posix() for name, path in needed.items()}
    details |= {"precision": store.description["precision"], "pool": cache_name}
    return Outcome(summary, {**details, "root": str(inputs.corpus.media_root), "left_out": len(causes)})

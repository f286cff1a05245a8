"""The layers of an indexed folder. Each is a stage's output, and is published as soon as it is done.

The pictures are the shots with their embeddings. The other layers refer to a shot or a file by its content,
so they still fit after the folder has moved or changed, until their stages have run again.
"""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from data.names import printable_name, real_name
from pipeline import upgrades
from pipeline.cache.shards import Attempt
from pipeline.captioning.files import CAPTIONS_FILE
from pipeline.corpus.catalogue import Catalogue
from pipeline.corpus.left_out import read_left_out, write_left_out
from pipeline.corpus.sources import Span, file_key, read_sources, write_sources
from pipeline.executors.config import ExecutorConfig
from pipeline.features.store import Store
from pipeline.grounding.cached import ground_captions
from pipeline.grounding.score import GROUNDING
from pipeline.grounding.text_encoder import BANK_FILE
from pipeline.retrieval.codes import BLOCK
from pipeline.retrieval.duplicates import write_signatures
from pipeline.retrieval.folders import TABLE_FILE
from pipeline.retrieval.page import write_thumbnails
from pipeline.retrieval.vectors import VectorWriter
from pipeline.shots.detection import THUMBNAILS_FILE, read_shots
from pipeline.storage.outputs import Outcome

PICTURE_COLUMNS = (
    *("id", "file", "start", "end", "clean_start", "clean_end"),
    *("width", "height", "fps", "motion", "sharpness", "recorded"),
)


@dataclass(frozen=True)
class EmbeddedShots:
    """The shots of a folder, and the outputs of the stages that found and embedded them."""

    catalogue: Catalogue
    shots: Path
    features: Path
    weights: Path
    text_encoder: Path


def write_layer_table(columns: Mapping[str, Iterable[Any]], folder: Path) -> None:
    metadata = {"reelcap": json.dumps({"format_version": upgrades.INDEX.version})}
    with (folder / TABLE_FILE).open("wb") as file:
        pq.write_table(pa.table(dict(columns), metadata=metadata), file)


def read_table(folder: Path) -> pa.Table:
    """Return the table of a layer of pictures or of captions."""
    with (folder / TABLE_FILE).open("rb") as file:
        stored = pq.ParquetFile(file)
        about = json.loads(stored.schema_arrow.metadata[b"reelcap"])
        table = stored.read([name for name in stored.schema_arrow.names if name != "embedding"])

    def shot_ids() -> list[str]:
        digests = read_sources(folder)
        rows = zip(*(table[name].to_pylist() for name in ("file", "start", "end")), strict=True)
        return [Span.of(digests[real_name(file)], start, end).id for file, start, end in rows]

    return upgrades.INDEX.upgrade({**about, "table": table, "shot_ids": shot_ids}, folder / TABLE_FILE)[
        "table"
    ]


def write_pictures(inputs: EmbeddedShots, work_dir: Path, folder: Path) -> Outcome:
    store, catalogue = Store(inputs.features), inputs.catalogue
    shots: list[dict[str, Any]] = [
        shot | {"file": printable_name(item.media), "row": store.rows[item.id]}
        for item, shot in read_shots(catalogue, inputs.shots)
        if item.id in store
    ]
    write_layer_table({name: [shot[name] for shot in shots] for name in PICTURE_COLUMNS}, folder)
    write_thumbnails(shots, inputs.shots / THUMBNAILS_FILE, folder)
    write_signatures(shots, inputs.shots / THUMBNAILS_FILE, folder)
    write_sources({item.media: file_key(catalogue.keys[item.id]) for item in catalogue.corpus.items}, folder)
    write_left_out(folder, read_left_out(inputs.features) | read_left_out(inputs.shots))

    rows = np.array([shot["row"] for shot in shots])
    mask = store.small["mask"][rows]
    vectors = VectorWriter(folder, mask.sum(1), np.load(inputs.text_encoder / BANK_FILE))
    for first in range(0, len(rows), BLOCK):
        vectors.add(store.read(rows[first : first + BLOCK]), mask[first : first + BLOCK])
    vectors.finish()

    files, seconds = len({shot["file"] for shot in shots}), sum(shot["end"] - shot["start"] for shot in shots)
    needed = {"weights": inputs.weights, "text_encoder": inputs.text_encoder}
    details = {name: path.relative_to(work_dir).as_posix() for name, path in needed.items()}
    return Outcome(
        f"{len(shots):,} shots of {files:,} files ({timedelta(seconds=round(seconds))})",
        {**details, "precision": store.description["precision"], "embedding": store.description},
    )


def write_captions(
    inputs: EmbeddedShots,
    captions: Path,
    captioner: str,
    executor_config: ExecutorConfig,
    attempt: Attempt,
    folder: Path,
) -> Outcome:
    """Write the captions of the output of CaptionFiles by shot id, each with its grounding."""
    with (captions / CAPTIONS_FILE).open("rb") as lines:
        texts = {line["id"]: line["caption"] for line in map(json.loads, lines)}
    grounding, cache_name = ground_captions(
        texts, inputs.catalogue.keys, inputs.features, inputs.text_encoder, executor_config, attempt
    )
    shot_ids = {item.id: shot["id"] for item, shot in read_shots(inputs.catalogue, inputs.shots)}
    columns = {"id": shot_ids, "caption": texts, GROUNDING: grounding}
    write_layer_table(
        {name: [values.get(item_id) for item_id in texts] for name, values in columns.items()}, folder
    )
    write_left_out(folder, read_left_out(captions))
    return Outcome(
        f"{len(texts):,} captions with their grounding", {"pool": cache_name, "captioner": captioner}
    )

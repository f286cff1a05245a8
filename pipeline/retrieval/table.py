"""Writes index.parquet, which has a row for each shot of the index."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from pipeline import upgrades
from pipeline.retrieval.codes import BLOCK
from pipeline.retrieval.database import COLUMNS, NO_PICTURE, Database
from pipeline.retrieval.folders import CAPTIONS, PICTURES, IndexedFolder
from pipeline.retrieval.vectors import EMBEDDINGS_FILE
from pipeline.storage.outputs import load_record

EMBEDDING_WIDTH = 768
# The other columns are text.
TYPES = {
    **dict.fromkeys(
        ("start", "end", "fps", "motion", "sharpness", "clean_start", "clean_end", "grounding"), pa.float64()
    ),
    **dict.fromkeys(("width", "height"), pa.int32()),
    "checked": pa.bool_(),
    "recorded": pa.timestamp("ms"),
    "embedding": pa.list_(pa.float32(), EMBEDDING_WIDTH),
}


def _described(folder: IndexedFolder, work_dir: Path) -> dict[str, Any]:
    def detail(layer: str, name: str) -> Any:
        record = load_record(work_dir / folder.layers[layer]) if layer in folder.layers else None
        return record and record.details.get(name)

    return {
        "root": folder.root,
        "captioner": detail(CAPTIONS, "captioner") or "",
        "embedding": detail(PICTURES, "embedding"),
    }


def _metadata(folders: Sequence[IndexedFolder], work_dir: Path) -> Mapping[str, str]:
    described = [_described(folder, work_dir) for folder in folders]
    models = dict.fromkeys(about["embedding"]["weights"] for about in described if about["embedding"])
    about = {"format_version": upgrades.INDEX.version, **next(iter(described), {}), "folders": described}
    return {"embedding_model": ", ".join(models), "reelcap": json.dumps(about)}


def write_table(database: Database, folders: Sequence[IndexedFolder], work_dir: Path, path: Path) -> None:
    types = {name: TYPES.get(name, pa.string()) for name in (*COLUMNS, "embedding")}
    schema = pa.schema(types, _metadata(folders, work_dir))
    with path.open("wb") as file, pq.ParquetWriter(file, schema, use_dictionary=["root", "file"]) as writer:
        for first in range(0, database.count, BLOCK):
            rows = database.stored_rows(first, first + BLOCK)
            numbers, pictures, *columns = zip(*rows, strict=True)
            embeddings = _embeddings(np.array(numbers), np.array(pictures), folders, work_dir)
            arrays = [
                *map(pa.array, columns),
                pa.FixedSizeListArray.from_arrays(embeddings.ravel(), EMBEDDING_WIDTH),
            ]
            writer.write_table(pa.table(arrays, schema.names).cast(schema))


def _embeddings(
    numbers: np.ndarray, pictures: np.ndarray, folders: Sequence[IndexedFolder], work_dir: Path
) -> np.ndarray:
    """Return the embeddings for the columns `folder` and `picture`. A row of sound has zeros."""
    embeddings = np.zeros((len(numbers), EMBEDDING_WIDTH), np.float32)
    for number in np.unique(numbers[pictures != NO_PICTURE]):
        stored = np.load(work_dir / folders[number].layers[PICTURES] / EMBEDDINGS_FILE, mmap_mode="r")
        is_wanted = (numbers == number) & (pictures != NO_PICTURE)
        embeddings[is_wanted] = stored[pictures[is_wanted]]
    return embeddings

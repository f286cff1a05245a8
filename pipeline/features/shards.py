"""How features are stored in the item cache, and how a data set's store is made from those shards."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.cache.shards import Shard
from pipeline.features.store import Row, SmallArrays, create_features, small_arrays, write_store

FEATURES, SMALL_FILE = "features", "small.npz"


@dataclass(frozen=True)
class FeatureEncoding:
    """Stores rows as one Zarr shard file, which a store can link to, and a file of their small arrays."""

    def write(self, results: Sequence[Row], folder: Path, capacity: int) -> dict[str, Any]:
        features = create_features(folder / FEATURES, capacity, results[0], capacity)
        features[: len(results)] = np.stack([row["features"] for row in results])
        np.savez(folder / SMALL_FILE, **small_arrays(results))  # type: ignore[arg-type]
        return {}

    def read(self, shard: Shard) -> list[Row]:
        import zarr  # Planning imports this module, and has no use for Zarr.

        features = np.asarray(zarr.open_array(shard.folder / FEATURES, mode="r")[: len(shard.keys)])
        arrays = {"features": features, **_read_small_arrays(shard)}
        return [{name: values[row] for name, values in arrays.items()} for row in range(len(shard.keys))]


def _read_small_arrays(shard: Shard) -> SmallArrays:
    with np.load(shard.folder / SMALL_FILE) as arrays:
        return dict(arrays)


def snapshot(
    shards: list[Shard], keys: Mapping[str, str], path: Path, description: dict[str, Any], shard_size: int
) -> int:
    """Write a store of the items in `keys`, which maps ids to content keys, and return their number.

    Full shards are hard-linked, and the rows of other shards are copied.
    """
    # Identical files share a key, so several ids may be waiting for one row.
    waiting: dict[str, list[str]] = {}
    for item_id, key in sorted(keys.items(), reverse=True):
        waiting.setdefault(key, []).append(item_id)

    ids, linked = [], []
    for shard in shards:
        is_full = len(shard.keys) == shard.manifest["capacity"] == shard_size
        if is_full and all(waiting.get(key) for key in shard.keys):
            linked.append(shard)
            ids += [waiting[key].pop() for key in shard.keys]
    copied: list[tuple[Shard, list[int]]] = []
    for shard in shards:
        wanted = [(row, item_id) for row, key in enumerate(shard.keys) for item_id in waiting.pop(key, [])]
        if wanted:
            copied.append((shard, [row for row, _ in wanted]))
            ids += [item_id for _, item_id in wanted]

    def copied_rows() -> Iterator[Row]:
        for shard, wanted in copied:
            rows = FeatureEncoding().read(shard)
            yield from (rows[row] for row in wanted)

    example = FeatureEncoding().read(linked[0] if linked else copied[0][0])[0]
    files = ((next((shard.folder / FEATURES).glob("c.*")), _read_small_arrays(shard)) for shard in linked)
    write_store(path, ids, example, description, shard_size, copied_rows(), files)
    return len(ids)

"""Feature stores: plain Zarr v3 groups with one row for each item."""

import os
import struct
import sys
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from models.errors import stage_command
from pipeline import upgrades
from pipeline.runtime.errors import PipelineError
from pipeline.storage.checksums import CHECKSUMS_FILE, DamagedFile, has_checksum, read_checksums
from pipeline.storage.files import link_or_copy
from pipeline.storage.outputs import RECORD_FILE

if TYPE_CHECKING:
    import dask.array
    import zarr  # Elsewhere it is imported late, since captioning a file needs no store.

STORE = "features.zarr"

# One item's "features" and "mask", with "times" unless they were imported, and "boxes" for regions.
Row = dict[str, np.ndarray]
SmallArrays = dict[str, np.ndarray]  # All of a store's arrays except the features.


def axes_of(name: str, row: Row) -> tuple[str, ...]:
    second = "region" if "boxes" in row else "sample"
    features = (second, "cell", "feature") if row["features"].ndim == 3 else (second, "feature")
    named = {"features": features, "mask": (second,), "boxes": (second, "box"), "times": ("sample", "frame")}
    return ("item", *named[name])


def create_features(path: Path, rows: int, example: Row, shard_size: int) -> "zarr.Array":
    import zarr

    shape = example["features"].shape
    return zarr.create_array(
        path,
        shape=(rows, *shape),
        dtype=example["features"].dtype,
        chunks=(1, *shape),
        shards=(shard_size, *shape),  # A file holds many rows, and each can be read alone.
        compressors=None,  # features shrink little, and training reads them in every epoch
        fill_value=np.nan,  # Missing data then cannot be mistaken for zeros.
        dimension_names=axes_of("features", example),
        chunk_key_encoding={"name": "default", "separator": "."},
    )


def small_arrays(rows: Sequence[Row]) -> SmallArrays:
    return {name: np.stack([row[name] for row in rows]) for name in rows[0] if name != "features"}


def write_store(
    path: Path,
    ids: Sequence[str],
    example: Row,
    description: dict[str, Any],
    shard_size: int,
    rows: Iterable[Row],
    ready: Iterable[tuple[Path, SmallArrays]] = (),
) -> None:
    """Write a store of the `ready` shard files, which are linked as they are, followed by `rows`."""
    import zarr

    group = zarr.create_group(path, attributes={"format_version": upgrades.STORE.version, **description})
    features = create_features(path / "features", len(ids), example, shard_size)
    small: list[SmallArrays] = []
    for file, arrays in ready:
        link_or_copy(file, path / "features" / f"c.{len(small)}{'.0' * example['features'].ndim}")
        small.append(arrays)
    remaining = iter(rows)
    while block := list(islice(remaining, shard_size)):
        start = len(small) * shard_size
        features[start : start + len(block)] = np.stack([row["features"] for row in block])
        small.append(small_arrays(block))

    options: dict[str, Any] = {
        "chunk_key_encoding": {"name": "default", "separator": "."},
        "config": {"write_empty_chunks": True},
    }
    group.create_array("ids", shape=(len(ids),), dtype=str, dimension_names=("item",), **options)[:] = list(
        ids
    )
    for name in small[0]:
        values = np.concatenate([arrays[name] for arrays in small])
        fill = False if name == "mask" else np.nan
        axes = axes_of(name, example)
        group.create_array(name, data=values, fill_value=fill, dimension_names=axes, **options)


class StoreChecksums:
    """The checksums beside a store. A file of features is checked when it is first read, the rest now."""

    def __init__(self, store: Path) -> None:
        self.store = store
        listed = read_checksums(store.parent) if store.name == STORE else {}
        if CHECKSUMS_FILE in listed and (store.parent / RECORD_FILE).exists():  # A bare store has neither.
            raise DamagedFile(
                f"{store.parent / CHECKSUMS_FILE} is missing or damaged. Copy the folder again, or run "
                f"{stage_command('ExtractFeatures')}."
            )
        self.unchecked = {
            name.partition("/")[2]: listed[name] for name in listed if name.startswith(f"{STORE}/")
        }
        for name in [name for name in self.unchecked if not name.startswith("features/c.")]:
            self.check(name)

    def check(self, name: str) -> None:
        if (checksum := self.unchecked.get(name)) and not has_checksum(self.store / name, checksum):
            raise DamagedFile(
                f"{self.store / name} is damaged: it fails its checksum. Copy the store again; or delete "
                f"that file and run {stage_command('ExtractFeatures')}, which extracts only what was lost."
            )
        self.unchecked.pop(name, None)

    def checked_block(self, block: np.ndarray, block_id: tuple[int, ...] = ()) -> np.ndarray:
        """Check a Dask block, which is one file of the store."""
        self.check(".".join(["features/c", *map(str, block_id)]))
        return block


class Store:
    """A feature store, read by id: `store["video7"]` is that video's features, without padding."""

    def __init__(self, path: Path | str) -> None:
        path = Path(path)
        self.path = path / STORE if (path / STORE).is_dir() else path
        if not (self.path / "zarr.json").exists():
            raise PipelineError(
                f"{path} is not a feature store. Name a folder under the work folder's features/."
            )
        import zarr

        self.checksums = StoreChecksums(self.path)
        group = zarr.open_group(self.path, mode="r")
        self.description = upgrades.STORE.upgrade(group.attrs.asdict(), self.path)
        arrays = dict(group.arrays())
        self.features = arrays.pop("features")
        self.ids: list[str] = np.asarray(arrays.pop("ids")[:]).tolist()
        self.rows = {item_id: row for row, item_id in enumerate(self.ids)}
        self.small: SmallArrays = {name: np.asarray(array[:]) for name, array in arrays.items()}

    def __len__(self) -> int:
        return len(self.ids)

    def __contains__(self, item_id: str) -> bool:
        return item_id in self.rows

    def __getitem__(self, item_id: str) -> np.ndarray:
        row = self.rows[item_id]
        return self.read([row])[0][self.small["mask"][row]]

    def read(self, rows: Sequence[int] | np.ndarray) -> np.ndarray:
        """Return the features of these rows, with their padding."""
        if self._is_as_written:
            features = np.empty((len(rows), *self.features.shape[1:]), self.features.dtype)
            for row, space in zip(rows, features, strict=True):
                if not self._read_into(space, int(row)):
                    space.fill(np.nan)
        else:
            features = np.asarray(self.features.get_orthogonal_selection(np.asarray(rows)))
        # A row is one chunk, so it is there whole or not at all.
        lost = np.isnan(features.reshape(len(features), -1)[:, 0])
        if lost.any():
            raise PipelineError(
                f"{self.path} has lost the features of '{self.ids[rows[int(lost.argmax())]]}'. "
                f"Run {stage_command('ExtractFeatures --rerun')}."
            )
        return features

    @cached_property
    def _is_as_written(self) -> bool:
        """Whether the store has the layout that reelcap wrote, and was not rechunked or compressed."""
        array = self.features
        is_raw = not (array.compressors or array.filters) and sys.byteorder == "little"
        is_by_rows = array.shards is not None and array.chunks == (1, *array.shape[1:]) == (
            1,
            *array.shards[1:],
        )
        return is_raw and is_by_rows

    def _read_into(self, space: np.ndarray, row: int) -> bool:
        """Straight from its shard: Zarr takes a millisecond a row, and training reads each in every epoch.

        A shard ends in its index, an offset and a length for each row, and a checksum of 4 bytes.
        """
        capacity = (self.features.shards or ())[0]
        shard, place = divmod(row, capacity)
        index = min(capacity, len(self) - shard * capacity) * space.nbytes  # The offset of the shard's index.
        name = self.features.metadata.encode_chunk_key((shard, *(0,) * space.ndim))
        self.checksums.check(f"features/{name}")
        try:
            with (self.path / "features" / name).open("rb", buffering=0) as file:
                if os.fstat(file.fileno()).st_size != index + 16 * capacity + 4:
                    return False
                offset, length = struct.unpack("<QQ", os.pread(file.fileno(), 16, index + 16 * place))
                if length != space.nbytes or offset + length > index:
                    return False
                return os.preadv(file.fileno(), [space.view(np.uint8).data], offset) == length
        except FileNotFoundError:
            return False


def open_store(path: Path | str) -> Store:
    """Open a feature store to read by id."""
    return Store(path)


def open_dask(path: Path | str) -> tuple[list[str], "dask.array.Array"]:
    """Return a store's ids, and its features as a lazy array in the same order. Padding is zero."""
    import dask.array

    store = Store(path)
    features = dask.array.from_zarr(store.features, chunks=store.features.shards)
    if store.checksums.unchecked:
        features = features.map_blocks(store.checksums.checked_block, meta=features)
    return store.ids, features

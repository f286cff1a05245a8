"""A store as the files that other tools read: one .npy an item, or one HDF5 or Parquet file."""

import io
import json
import shlex
from collections.abc import Iterable, Iterator
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np

from data.names import safe_file_name
from models.captioners.spec import GRID_LAYERS
from models.errors import stage_command, suggest
from pipeline.features.store import Store
from pipeline.runtime.errors import PipelineError
from pipeline.runtime.progress import progress
from pipeline.storage.files import replacing
from pipeline.storage.outputs import RECORD_FILE, read_record

HDF5_SUFFIXES = (".h5", ".hdf5")
BLOCK = 64


def find_store(work_dir: Path, backbone: str, layer: str = "") -> Path:
    """Return a backbone's newest store. Whole data sets come before subsets, and vectors before grids."""
    folders = (folder for folder in (work_dir / "features").glob("[!.]*") if folder.suffix != ".partial")
    details = {folder: record.details for folder in folders if (record := read_record(folder))}
    recipes = {folder: details[folder]["recipe"] for folder in details}
    if not recipes:
        command = stage_command(f"ExtractFeatures --backbone {shlex.quote(backbone)}")
        raise PipelineError(f"{work_dir} has no features. Run {command}, or name another --work-dir.")
    layers = {folder: recipe["layer"] for folder, recipe in recipes.items() if recipe["backbone"] == backbone}
    if not layers:
        advice = suggest(backbone, {recipe["backbone"] for recipe in recipes.values()})
        raise PipelineError(f"{work_dir} has no features of '{backbone}'. {advice}")
    if layer and layer not in layers.values():
        advice = suggest(layer, set(layers.values()))
        raise PipelineError(f"{work_dir} has no layer '{layer}' of {backbone}. {advice}")

    def preference(folder: Path) -> tuple[bool, bool, int]:
        is_whole, written = not details[folder].get("subset"), (folder / RECORD_FILE).stat().st_mtime_ns
        return is_whole, layers[folder] not in GRID_LAYERS, written

    return max((folder for folder in layers if layer in ("", layers[folder])), key=preference)


def _blocks(store: Store) -> Iterator[np.ndarray]:
    for start in progress(range(0, len(store), BLOCK), "Exporting", "block"):
        yield np.arange(start, min(start + BLOCK, len(store)))


def _arrays(store: Store, name: str) -> Iterator[tuple[str, np.ndarray]]:
    for rows in _blocks(store):
        block = store.read(rows) if name == "features" else store.small[name][rows]
        for row, values in zip(rows, block, strict=True):
            yield safe_file_name(store.ids[row]), values[store.small["mask"][row]]


def export_store(store: Store, target: Path) -> None:
    """Write each item's features without padding. A detector's boxes go beside them."""
    if target.suffix.lower() == ".parquet":
        _write_parquet(store, target)
        return
    is_hdf5 = target.suffix.lower() in HDF5_SUFFIXES
    targets = {"features": target}
    if "boxes" in store.small:
        targets["boxes"] = target.with_suffix(f".boxes{target.suffix}") if is_hdf5 else target / "boxes"
    for name, path in targets.items():
        (_write_hdf5 if is_hdf5 else _write_folder)(path, _arrays(store, name))


def _write_parquet(store: Store, path: Path) -> None:
    """Write a row for each item, whose arrays are nested lists over its real samples."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    def table(rows: np.ndarray) -> pa.Table:
        mask, columns = store.small["mask"][rows], {"id": pa.array([store.ids[row] for row in rows])}
        arrays = {"features": store.read(rows).astype(np.float32)}  # Few readers know 16-bit floats.
        arrays |= {name: values[rows] for name, values in store.small.items() if name != "mask"}
        for name, values in arrays.items():
            is_real = ~np.isnan(values[..., 0]) if name == "times" else mask
            nested = pa.array(values[is_real].ravel())
            for size in reversed(values.shape[2:]):
                nested = pa.FixedSizeListArray.from_arrays(nested, size)
            columns[name] = pa.ListArray.from_arrays(np.r_[0, is_real.sum(1).cumsum()], nested)
        return pa.table(columns, metadata={"reelcap": json.dumps(store.description)})

    path.parent.mkdir(parents=True, exist_ok=True)
    with (
        replacing(path) as draft,
        draft.open("wb") as file,
        pq.ParquetWriter(file, table(np.arange(1)).schema) as writer,
    ):
        for rows in _blocks(store):
            writer.write_table(table(rows))


def _write_folder(folder: Path, arrays: Iterable[tuple[str, np.ndarray]]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for key, values in arrays:
        content = io.BytesIO()  # NumPy's own writing to a file does not say that the disk is full
        np.save(content, values)
        with replacing(folder / f"{key}.npy") as draft:
            draft.write_bytes(content.getbuffer())


class _DeferringFile(io.FileIO):
    """Keeps an error for later, since HDF5 crashes the process once one of its writes has failed."""

    error: OSError | None = None

    def write(self, content: Any) -> int:
        rest = memoryview(content).cast("B")
        size = len(rest)
        try:
            while rest and not self.error:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.error = error
        return size

    def truncate(self, size: int | None = None) -> int:
        return 0 if self.error else super().truncate(size)


def _write_hdf5(path: Path, arrays: Iterable[tuple[str, np.ndarray]]) -> None:
    import h5py

    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as draft, _DeferringFile(draft, "w+") as stream:
        with h5py.File(stream, "w") as file:
            for key, values in takewhile(lambda _: not stream.error, arrays):
                file[key] = values
        if stream.error:
            raise stream.error

"""Features that a user already has, as a store like an extracted one."""

import logging
import math
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from itertools import chain
from pathlib import Path

import numpy as np

from data.corpus import Corpus
from models.captioners.spec import GRID_LAYERS, Stream
from pipeline.corpus.left_out import write_left_out
from pipeline.features.array_files import NOT_NUMBERS, Readers, channel_axis, open_arrays
from pipeline.features.array_names import match_names
from pipeline.features.store import STORE, Row, write_store
from pipeline.runtime.errors import PipelineError
from pipeline.runtime.progress import progress
from pipeline.storage.outputs import Outcome

USUAL_WIDTHS = (384, 512, 768, 1024, 1536, 2048, 4096)

log = logging.getLogger("reelcap")


def read_array(readers: Readers, name: str, path: Path) -> np.ndarray:
    try:
        values = readers[name]().astype(np.float32)
    except NOT_NUMBERS as error:
        raise PipelineError(f"'{name}' in {path} is no array of numbers ({error}). Save it again.") from error
    if not np.isfinite(values).all():
        raise PipelineError(f"'{name}' in {path} holds NaN or infinity. Extract it again, or remove it.")
    return values


def padded(values: np.ndarray, count: int) -> np.ndarray:
    return np.pad(values[:count], [(0, max(0, count - len(values)))] + [(0, 0)] * (values.ndim - 1))


def sample_row(values: np.ndarray, stream: Stream, is_grid: bool) -> Row:
    """Return the stream's number of samples, evenly spaced, of vectors or grids."""
    if (axis := channel_axis(values.shape)) >= 0:
        values = np.moveaxis(values if axis else values[None], 1, -1)
    width = values.shape[-1]
    if values.ndim == 1 or (is_grid and stream.count == 1 and values.ndim < 4):
        values = values[None]  # One vector, or one image's grid.
    if len(values) > stream.count:
        values = values[((np.arange(stream.count) + 0.5) * len(values) / stream.count).astype(int)]
    cells = values.reshape(len(values), -1, width)  # (sample, cell, feature)
    side = math.isqrt(cells.shape[1])
    if is_grid and 0 < stream.parts < side and side * side == cells.shape[1]:
        grid = cells.reshape(len(cells), side, side, width)
        for axis in (1, 2):
            grid = np.stack([part.mean(axis) for part in np.array_split(grid, stream.parts, axis)], axis)
        cells = grid.reshape(len(cells), -1, width)
    features = padded(cells if is_grid else cells.mean(1), stream.count)
    return {"features": features, "mask": np.arange(stream.count) < len(cells)}


def region_row(values: np.ndarray, boxes: np.ndarray, count: int, where: str) -> Row:
    if values.ndim != 2 or boxes.shape != (len(values), 4):
        raise PipelineError(
            f"{where} has regions of shape {values.shape} and boxes of shape {boxes.shape}. "
            "They must be (regions, width) and (regions, 4)."
        )
    if boxes.size and not (boxes.min() > -0.5 and boxes.max() < 1.5):
        raise PipelineError(
            f"The boxes of {where} are in pixels. Divide them by the frame's width and height."
        )
    return {
        "features": padded(values, count),
        "boxes": padded(boxes, count),
        "mask": np.arange(count) < len(values),
    }


def report_axes(shape: tuple[int, ...], path: Path) -> None:
    """Say how an array is read, unless its shape leaves no doubt."""
    axis = channel_axis(shape)
    if axis >= 0 and shape[-1] > 1:
        log.info(
            "%s has arrays of shape %s, which are read as maps of %d channels.", path, shape, shape[axis]
        )
    elif axis < 0 and shape[-1] < min(USUAL_WIDTHS) and (wider := set(shape[:-1]) & set(USUAL_WIDTHS)):
        log.warning(
            "%s has arrays of shape %s, which are read as vectors of width %d. If their width is %d, save "
            "them with that axis last.",
            *(path, shape, shape[-1], max(wider)),
        )


def import_store(
    stream: Stream,
    paths: tuple[Path, ...],
    corpus: Corpus,
    aliases: Mapping[str, str],
    shard_size: int,
    folder: Path,
) -> Outcome:
    """Make a store like an extracted one. `paths` are the features and, for regions, their boxes."""
    with ExitStack() as stack:
        readers = [stack.enter_context(open_arrays(path)) for path in paths]
        names = [match_names(corpus, found, aliases) for found in readers]
        ids = sorted(set.intersection(*map(set, names)))
        if not ids:
            empty = min(range(len(paths)), key=lambda index: len(names[index]))
            example = next(iter(sorted(readers[empty])), None)
            holds = f"its arrays have names such as '{example}'" if example else "it holds no arrays"
            raise PipelineError(
                f"{paths[empty]} has features for none of the items: {holds}, and the data set has ids such "
                f"as '{corpus.items[0].id}'. Name each array by its item's id, or say where the id is, as in "
                "features/{id}_rgb.npy."
            )

        def read_row(item_id: str) -> Row:
            where = f"'{names[0][item_id]}' in {paths[0]}"
            arrays = [
                read_array(*found) for found in zip(readers, (n[item_id] for n in names), paths, strict=True)
            ]
            if stream.layer == "regions":
                return region_row(arrays[0], arrays[1], stream.parts, where)
            if arrays[0].ndim == 0 or arrays[0].size == 0:
                raise PipelineError(f"{where} is empty. Extract it again, or remove it.")
            return sample_row(arrays[0], stream, is_grid=stream.layer in GRID_LAYERS)

        first = read_row(ids[0])
        if stream.layer != "regions":
            report_axes(readers[0][names[0][ids[0]]]().shape, paths[0])

        def rest() -> Iterator[Row]:
            for item_id in progress(ids[1:], "Importing", "item"):
                row = read_row(item_id)
                if row["features"].shape != first["features"].shape:
                    raise PipelineError(
                        f"In {paths[0]}, a sample of '{item_id}' has shape {row['features'].shape[1:]} and "
                        f"one of '{ids[0]}' {first['features'].shape[1:]}. Save all as (samples, width)."
                    )
                yield row

        description = {"backbone": stream.backbone, "layer": stream.layer, "imported_from": paths[0].name}
        write_store(folder / STORE, ids, first, description, shard_size, chain([first], rest()))

    missing = {item.id for item in corpus.items} - set(ids)
    write_left_out(folder, dict.fromkeys(missing, f"{paths[0].name} has no features for it"))
    summary = f"{len(ids):,} items imported" + (f", {len(missing):,} have no features" if missing else "")
    return Outcome(summary, {"items": len(ids), "recipe": description})

"""A user's files of arrays: .npy or .npz files, or one HDF5 or .npz file, and the order of their axes."""

import glob
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from data.stand_ins import advice_on_archives, stand_in
from pipeline.runtime.errors import PipelineError

ID = "{id}"
PICKLES = (".pkl", ".pickle", ".p", ".pt", ".pth", ".joblib")
FEATURE_NAMES = ("features", "feature", "feats", "feat", "embeddings", "embedding")
MAX_SIDE, MIN_CHANNELS = 32, 64  # These bound the shape of a network's last feature maps.
NOT_NUMBERS = (OSError, ValueError, TypeError, EOFError, KeyError, BadZipFile)

Readers = dict[str, Callable[[], np.ndarray]]  # The keys are the items' names in the user's files.


def root_of(path: Path) -> Path:
    """Return the path itself or, for one with {id} in it, the folder above that."""
    return next(parent for parent in (path, *path.parents) if ID not in str(parent))


def files_by_name(path: Path) -> dict[str, Path]:
    """Return the files of a folder, or of a path with {id}. A name includes its subfolders."""
    before, has_id, after = str(path).partition(ID)
    if ID in after:
        raise PipelineError(f"{path} has {ID} twice. Keep one, or name the folder.")
    if has_id:
        files = glob.glob(glob.escape(str(path)).replace(ID, "*"))  # noqa: PTH207
        return {file.removeprefix(before).removesuffix(after): Path(file) for file in sorted(files)}
    for pattern in ("*.npy", "**/*.np[yz]"):
        if found := sorted(path.glob(pattern)):
            return {file.relative_to(path).with_suffix("").as_posix(): file for file in found}
    return {}


@contextmanager
def open_arrays(path: Path) -> Iterator[Readers]:
    if root_of(path).is_dir():
        files = files_by_name(path)
        _check_folder(root_of(path), has_arrays=bool(files))
        stems = Counter(name.rpartition("/")[2] for name in files)
        files |= {stem: file for name, file in files.items() if stems[stem := name.rpartition("/")[2]] == 1}
        yield {name: partial(_load, file) for name, file in files.items()}
        return
    import h5py

    _check_file(path)
    is_hdf5 = h5py.is_hdf5(path)
    if not is_hdf5 and path.suffix != ".npz":
        raise PipelineError(
            f"{path} is neither a folder of .npy files nor an HDF5 or .npz file. Name one of those."
        )
    try:
        file = h5py.File(path, "r") if is_hdf5 else np.lib.npyio.NpzFile(path)  # type: ignore[arg-type]
    except NOT_NUMBERS as error:
        raise PipelineError(
            f"{path} is a damaged {'HDF5' if is_hdf5 else '.npz'} file ({error}). Copy it again."
        ) from error
    with file:
        yield {name: (lambda name=name: np.asarray(file[name][()])) for name in file}  # type: ignore[misc]


def _check_folder(folder: Path, has_arrays: bool) -> None:
    if not has_arrays:
        for pickle in (file for file in folder.rglob("*") if file.suffix in PICKLES):
            _check_file(pickle)
        if advice := advice_on_archives(folder):
            raise PipelineError(f"{folder} holds no arrays.{advice}")


def _check_file(path: Path) -> None:
    if path.suffix in PICKLES:
        raise PipelineError(f"{path} is a pickle, and loading that could run code. Save it as .npy or HDF5.")
    if what := stand_in(path):
        raise PipelineError(f"{path} is {what}.")


def _load(file: Path) -> np.ndarray:
    _check_file(file)
    loaded = np.load(file)
    if isinstance(loaded, np.ndarray):
        return loaded
    with loaded:
        names = [name for name in loaded if name.lower() in FEATURE_NAMES] or list(loaded)
        if len(names) != 1:
            raise PipelineError(f"{file} holds the arrays {', '.join(names)}. Call one of them `features`.")
        return loaded[names[0]]


def channel_axis(shape: tuple[int, ...]) -> int:
    """Return the feature axis. It is the last, unless the shape is that of PyTorch's feature maps."""
    axis = 0 if len(shape) == 3 else 1
    if len(shape) < 3 or not shape[axis] > max(shape[axis + 1 :]) or max(shape[axis + 1 :]) > MAX_SIDE:
        return -1
    is_square, is_wide = shape[-1] == shape[-2], shape[axis] >= MIN_CHANNELS
    is_map = (is_square and (is_wide or shape[-1] == 1)) if len(shape) == 3 else (is_square or is_wide)
    return axis if is_map else -1

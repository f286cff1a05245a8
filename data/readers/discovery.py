"""Finds a data set's format and files from the path that a user gives."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from data.errors import DataError
from data.litter import litter_cause
from data.media import has_media_suffix, is_hidden, relative_media
from data.readers import keyed
from data.readers.entries import Format, Sources
from data.readers.files import check_is_real, check_size, take_sample
from data.readers.registry import BESIDE_MEDIA, FORMATS, LAST_RESORTS, OWN_TABLE
from data.readers.sheets import is_parquet
from data.readers.sidecars import SIDECARS, has_sidecars

ANNOTATION_SUFFIXES = frozenset(
    {".csv", ".json", ".jsonl", ".ndjson", ".parquet", ".tab", ".token", ".tsv", ".txt", ".xlsx"}
)
_LEVELS_SEARCHED = 3  # deep enough for data/train/metadata.csv
_MAX_FILES_OF_A_KIND = 200  # more in one folder are notes on single videos, not a data set's annotations
_ANNOTATION_FOLDER = re.compile(r"annotations?|captions?|labels|metadata|flickr_?8k_text", re.IGNORECASE)


def recognise(path: Path, only: Format | None = None, sidecars: bool = True) -> tuple[Format, Sources] | None:
    """The annotations at a path, or None for a folder without any. Those nearest the top win."""
    if not path.exists():
        raise DataError(f"{path} does not exist. Give a data set's folder or its annotation file.")
    if not path.is_dir():
        if not path.is_file():
            raise DataError(f"{path} is not a regular file. Save the annotations in one.")
        if has_media_suffix(path.name):
            raise DataError(f"{path} is one video or image. Give its folder, or a table of captions.")
        if path.stat().st_size == 0:
            raise DataError(f"{path} is empty. Save or download it again.")
        check_is_real(path)
        check_size(path, 0 if is_parquet(path) else path.stat().st_size)  # Parquet is measured as it is read
        if only:
            return only, only.gather([path])
        # The table's reader can best say what an unknown file lacks.
        is_keyed = path.suffix.lower() == ".json" and re.match(
            r'\s*\{\s*"[^"]+"\s*:\s*[\[{]', take_sample(path).head
        )
        return _recognise_among([path], FORMATS) or (keyed.FORMAT if is_keyed else OWN_TABLE, Sources([path]))
    if only in BESIDE_MEDIA:
        return only, Sources([path])
    if only:
        if found := _search(candidates_by_level(path), {only.name: only}):
            return found
        raise DataError(f"No file in {path} is recognised as {only.name}. Name the annotation file itself.")
    usual = {name: own for name, own in FORMATS.items() if own not in LAST_RESORTS}
    if found := _search(
        ([own for own in level if not is_parquet(own)] for level in candidates_by_level(path)), usual
    ):
        return found
    if has_sidecars(path):  # before Parquet, in which downloaders list the URLs of those files
        return (SIDECARS, Sources([path])) if sidecars else None
    return _search(candidates_by_level(path), FORMATS)


def _search(levels: Iterable[list[Path]], formats: Mapping[str, Format]) -> tuple[Format, Sources] | None:
    return next(filter(None, (_recognise_among(paths, formats) for paths in levels)), None)


def default_media_root(path: Path) -> Path:
    """The data set's folder, which for annotations/captions.json is the one above."""
    if path.is_dir():
        return path
    is_kept_apart = _ANNOTATION_FOLDER.fullmatch(path.parent.name) and not relative_media(path.parent)
    return path.parent.parent if is_kept_apart else path.parent


def candidates_by_level(folder: Path) -> Iterator[list[Path]]:
    """The files that may be annotations: the folder's own, then those one level down, and so on."""
    folders = [folder]
    for _ in range(_LEVELS_SEARCHED):
        listings = [_list(parent) for parent in folders]
        yield sorted(path for files, _ in listings for path in files)
        children = (child for _, subfolders in listings for child in subfolders)
        folders = [
            child for child in children if os.access(child, os.R_OK | os.X_OK) and not litter_cause(child)
        ]


def _list(folder: Path) -> tuple[list[Path], list[Path]]:
    files, folders = [], []
    with os.scandir(folder) as entries:
        for entry in entries:
            if is_hidden(entry.name):
                continue
            if entry.is_dir():
                folders.append(folder / entry.name)
            elif f".{entry.name.rpartition('.')[2].lower()}" in ANNOTATION_SUFFIXES and entry.is_file():
                files.append(folder / entry.name)
    if (folder / "indexes" / "published.json").exists():  # a work folder among the footage, with its index
        files = [path for path in files if path.name != "index.parquet"]
    counts = Counter(path.suffix for path in files if not is_parquet(path))  # One table may have many shards.
    return [path for path in files if counts[path.suffix] <= _MAX_FILES_OF_A_KIND], folders


def _recognise_among(paths: list[Path], formats: Mapping[str, Format]) -> tuple[Format, Sources] | None:
    claimed: dict[str, list[Path]] = {}
    for sample in map(take_sample, paths):
        name = next((name for name, known in formats.items() if known.recognises(sample)), None)
        if name:
            claimed.setdefault(name, []).append(sample.path)
    if len(claimed) > 1:
        claimed.pop(OWN_TABLE.name, None)  # published data sets gather stray tables, such as predictions
    if len(claimed) > 1:
        choices = " and ".join(f"{files[0]} ({name})" for name, files in claimed.items())
        raise DataError(f"There is more than one data set here: {choices}. Name the file that you mean.")
    for name, files in claimed.items():
        return formats[name], formats[name].gather(files)
    return None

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
_LEVELS_SEARCHED = 3  # This is deep enough for data/train/metadata.csv.
# More files than this with one suffix in one folder are notes on single videos, not a data set's annotations.
_MAX_FILES_PER_SUFFIX = 200
_ANNOTATION_FOLDER = re.compile(r"annotations?|captions?|labels|metadata|flickr_?8k_text", re.IGNORECASE)


def recognise(path: Path, only: Format | None = None, sidecars: bool = True) -> tuple[Format, Sources] | None:
    """Return the format and files of the annotations nearest the top of a folder, or None if it has none."""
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
        if not is_parquet(path):  # Parquet is measured as it is read.
            check_size(path, path.stat().st_size)
        if only:
            return only, only.gather([path])
        # The table's reader gives the most useful error for a file that no format recognises.
        is_keyed = path.suffix.lower() == ".json" and re.match(
            r'\s*\{\s*"[^"]+"\s*:\s*[\[{]', take_sample(path).head
        )
        return _recognise_among([path], FORMATS) or (keyed.FORMAT if is_keyed else OWN_TABLE, Sources([path]))
    if only in BESIDE_MEDIA:
        return only, Sources([path])
    if only:
        if found := _first_recognised(candidates_by_level(path), {only.name: only}):
            return found
        raise DataError(f"No file in {path} is recognised as {only.name}. Name the annotation file itself.")
    usual = {name: data_format for name, data_format in FORMATS.items() if data_format not in LAST_RESORTS}
    without_parquet = (
        [file for file in level if not is_parquet(file)] for level in candidates_by_level(path)
    )
    if found := _first_recognised(without_parquet, usual):
        return found
    # Sidecars come before Parquet, in which downloaders list the URLs of the same media.
    if has_sidecars(path):
        return (SIDECARS, Sources([path])) if sidecars else None
    return _first_recognised(candidates_by_level(path), FORMATS)


def _first_recognised(
    levels: Iterable[list[Path]], formats: Mapping[str, Format]
) -> tuple[Format, Sources] | None:
    return next(filter(None, (_recognise_among(paths, formats) for paths in levels)), None)


def default_media_root(path: Path) -> Path:
    """Return the data set's folder, which for annotations/captions.json is the one above."""
    if path.is_dir():
        return path
    is_kept_apart = _ANNOTATION_FOLDER.fullmatch(path.parent.name) and not relative_media(path.parent)
    return path.parent.parent if is_kept_apart else path.parent


def candidates_by_level(folder: Path) -> Iterator[list[Path]]:
    """Yield the files that may be annotations: those in the folder, then those one level down, and so on."""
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
    if (folder / "indexes" / "published.json").exists():  # A work folder's index is not a data set.
        files = [path for path in files if path.name not in ("index.parquet", "index.checked.csv")]
    counts = Counter(path.suffix for path in files if not is_parquet(path))  # One table may have many shards.
    return [path for path in files if counts[path.suffix] <= _MAX_FILES_PER_SUFFIX], folders


def _recognise_among(paths: list[Path], formats: Mapping[str, Format]) -> tuple[Format, Sources] | None:
    claimed: dict[str, list[Path]] = {}
    for sample in map(take_sample, paths):
        name = next((name for name in formats if formats[name].recognises(sample)), None)
        if name:
            claimed.setdefault(name, []).append(sample.path)
    if len(claimed) > 1:
        claimed.pop(OWN_TABLE.name, None)  # Other tables, such as predictions, often sit beside a benchmark.
    if len(claimed) > 1:
        choices = " and ".join(f"{files[0]} ({name})" for name, files in claimed.items())
        raise DataError(f"There is more than one data set here: {choices}. Name the file that you mean.")
    return next(((formats[name], formats[name].gather(files)) for name, files in claimed.items()), None)

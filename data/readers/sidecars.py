"""Captions in a file beside each video or image: text or JSON and, if they are asked for, subtitles."""

import glob
import hashlib
import logging
import posixpath
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from data.corpus import Corpus
from data.errors import DataError
from data.litter import EXPORT_FILE, exported_files
from data.media import MediaFolder, is_file, relative_media, without_media_suffix
from data.readers.cells import CAPTION_KEYS, sentences
from data.readers.entries import Entry, Format, Sources, located_at
from data.readers.files import read_json, read_lines, take_sample
from data.readers.media_only import media_entries
from data.readers.subtitles import described_names, is_subtitle_file, read_cues
from data.readers.times import format_time
from data.splits import splits_of_folders

# Downloaders write "raw" and "description" too, and those are not captions.
_JSON_KEYS = [key for key in CAPTION_KEYS if key not in ("raw", "description")]

logger = logging.getLogger(__name__)


def sidecar_of(media: str, folder: Path) -> Path | None:
    """Return `a.txt`, `a.mp4.txt`, or else such a `.caption` or a `.json` that has a caption."""
    for suffix in (".txt", ".TXT", ".caption", ".json"):
        for name in (without_media_suffix(media), media):
            if is_file(path := f"{folder}/{name}{suffix}"):
                sample = take_sample(Path(path)) if suffix == ".json" else None
                if not sample or (sample.is_json_object and any(map(sample.has_json_keys, _JSON_KEYS))):
                    return Path(path)
    return None


def has_sidecars(folder: Path) -> bool:
    return any(sidecar_of(media, folder) for media in relative_media(folder))


def captioned_by_user(corpus: Corpus) -> Corpus:
    """Keep the items that have captions, except exported clips whose caption is still the model's."""
    manifest = cache(exported_files)

    def is_as_exported(media: str) -> bool:
        path = sidecar_of(media, corpus.media_root)
        return path is not None and any(
            record.get("sha256") == hashlib.sha256(path.read_bytes()).hexdigest()
            for folder in path.parents
            if (record := manifest(folder).get(path.relative_to(folder).as_posix()))
        )

    captioned = [item for item in corpus.items if item.captions]
    items = tuple(item for item in captioned if not is_as_exported(item.media))
    if captioned and not items:
        raise DataError(
            f"None of the {len(captioned):,} captions in {corpus.media_root} was edited after the export, so "
            f"all are the model's own words. Correct some, or delete {EXPORT_FILE} to accept them all."
        )
    if len(items) < len(captioned):
        logger.warning(
            "Exported captions that were not edited, and are not used: %d of %d. Delete %s to use them.",
            *(len(captioned) - len(items), len(captioned), EXPORT_FILE),
        )
    return replace(corpus, items=items)


def _captions(entry: Entry, folder: Path) -> list[Entry]:
    path = sidecar_of(entry.media, folder)
    if path is None:
        return []
    if path.suffix != ".json":
        return [replace(entry, where=str(path), captions=[line for _, line in read_lines(path)])]
    content = read_json(path)
    with located_at(str(path)):
        captions = sentences(next((content[key] for key in _JSON_KEYS if key in content), None))
    return [replace(entry, where=str(path), captions=captions)]


def _cues(entry: Entry, folder: Path) -> list[Entry]:
    parent, stem = posixpath.split(without_media_suffix(entry.media))
    names = {stem, posixpath.basename(entry.media)}
    files = [
        path
        for path in sorted((folder / parent).glob(f"{glob.escape(stem)}.*"))
        if is_subtitle_file(path.name) and names & described_names(path.name)
    ]
    files = [path for path in files if path.stem == stem][:1] or files
    if len({path.stem for path in files}) > 1:
        raise DataError(f"{files[0]} and {files[-1]} are subtitles of one video. Keep one language there.")
    cues = []
    for where, start, end, text in read_cues(files[0]) if files else ():
        name = f"{entry.id}_{format_time(start)}_{format_time(end)}"
        cues.append(replace(entry, where=where, id=name, captions=[text], start=start, end=end))
    return cues


def _read(
    sources: Sources, media: MediaFolder, captioned: Callable[[Entry, Path], list[Entry]]
) -> Iterator[Entry]:
    (folder,) = sources.captions
    if not folder.is_dir():
        raise DataError(f"{folder} is one file. Give the folder that holds it.")
    found = {entry: captioned(entry, folder) for entry in media_entries(media.root, media.listing.files)}
    if not any(found.values()):
        raise DataError(
            f"No video or image in {folder} has captions in a file of the same name. Check --format, and "
            "that those files are not empty."
        )
    if bare := [entry.media for entry, rows in found.items() if not rows]:
        logger.warning("Media with no caption file: %d of %d, such as %s", len(bare), len(found), bare[0])
    splits = splits_of_folders([entry.media.split("/")[:-1] for entry in found])
    has_splits = any(splits)
    for (entry, rows), split in zip(found.items(), splits, strict=True):
        if rows or split or not has_splits:
            yield from (replace(row, split=split) for row in rows or [entry])


SIDECARS = Format("sidecars", lambda _: False, partial(_read, captioned=_captions))
SUBTITLES = Format("subtitles", lambda _: False, partial(_read, captioned=_cues))

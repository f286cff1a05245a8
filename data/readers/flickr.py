"""Flickr8k (Hodosh et al., 2013) and Flickr30k (Young et al., 2014): a token file and lists of splits."""

import re
from collections.abc import Iterator
from pathlib import Path

from data.media import MediaFolder, media_stem
from data.readers.entries import Entry, Format, Sources
from data.readers.files import FileSample, files_beside, read_lines, unexpected_line
from data.splits import split_in_name

_TOKEN_LINE = re.compile(r"([^\s#]+\.\w+)#\d+(?:\s+(.*))?")
# Flickr30k is also distributed as results.csv, in which one row is missing its second bar.
_RESULTS_HEADER = re.compile(r"image_name\s*\|\s*comment_number\s*\|\s*comment")
_RESULTS_LINE = re.compile(r"([^\s|]+)\s*\|\s*\d+\s*\|?\s*(.*)")
_SPLIT_LISTS = r"(flickr_?8k\.)?(train|dev|val|test)(images)?\.txt"


def recognises_8k(sample: FileSample) -> bool:
    return bool(_TOKEN_LINE.fullmatch(sample.first_line))


def recognises_30k(sample: FileSample) -> bool:
    if _RESULTS_HEADER.fullmatch(sample.first_line):
        return True
    return recognises_8k(sample) and bool(re.search("results|30k", sample.path.name.lower()))


def gather(files: list[Path]) -> Sources:
    # Flickr8k's archive has a second token file, with every word lemmatised.
    chosen = min(files, key=lambda path: ("lemma" in path.name.lower(), path.suffix == ".csv"))
    return Sources([chosen], files_beside(chosen, _SPLIT_LISTS))


def read(sources: Sources, media: MediaFolder) -> Iterator[Entry]:
    images: dict[str, tuple[str, list[str]]] = {}
    for where, line in read_lines(sources.captions[0]):
        if match := _TOKEN_LINE.fullmatch(line) or _RESULTS_LINE.fullmatch(line):
            images.setdefault(match[1], (where, []))[1].append(match[2] or "")
        elif not _RESULTS_HEADER.fullmatch(line):
            raise unexpected_line(where, line, "an image's name, # and a number, then a caption")

    splits = read_split_lists(sources.companions)
    for name, (where, captions) in images.items():
        stem = media_stem(name)
        # An image in none of the lists is outside the standard splits.
        for split in splits.get(stem, ()) if splits else [None]:
            yield Entry(where, stem, media.by_name(name), split, captions)


def read_split_lists(paths: list[Path]) -> dict[str, list[str | None]]:
    """Return the splits that list each image, by its file's stem."""
    splits: dict[str, list[str | None]] = {}
    for path in paths:
        split = split_in_name(path.stem)
        for stem in dict.fromkeys(media_stem(name) for _, name in read_lines(path)):
            splits.setdefault(stem, []).append(split)
    return splits


FLICKR_8K = Format("flickr8k", recognises_8k, read, gather)
FLICKR_30K = Format("flickr30k", recognises_30k, read, gather)

"""Inspecting a corpus: its counts, missing media, and leaks between splits."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Any

from data.corpus import SPLITS, Corpus, Item
from data.media import is_file, list_media


def inspect_corpus(corpus: Corpus) -> dict[str, Any]:
    """Summarise the corpus as a JSON-ready dictionary. Each finding is a complete list of ids or paths."""
    root = corpus.media_root
    missing = [item.id for item in corpus.items if not is_file(corpus.media_path(item))]
    captioned = {item.media.removeprefix(f"{root.as_posix()}/") for item in corpus.items if item.captions}
    listing = list_media(root, keep_copies=corpus.format != "media")
    splits = {name: corpus.split(name) for name in SPLITS}
    digests = _digests_of_possible_copies(corpus)
    repeated_clips = _across_splits(
        corpus, lambda item: (digests.get(item.media, item.media), item.start, item.end)
    )
    shared_groups = _across_splits(corpus, lambda item: item.group or item.media)
    shared_files = _across_splits(corpus, lambda item: item.media)
    sources = {items[0].group or items[0].media for items in shared_groups}
    sources |= {items[0].media for items in shared_files if len({item.group for item in items}) > 1}
    return {
        "format": corpus.format,
        "media_root": str(root),
        "splits": {
            name: {"items": len(items), "captions": sum(len(item.captions) for item in items)}
            for name, items in splits.items()
        },
        "missing_media": len(missing),
        "missing_media_ids": missing,
        "media_without_captions": [path for path in listing.files if path not in captioned],
        "left_out": listing.left_out,
        "items_without_captions": [item.id for item in corpus.items if not item.captions],
        "items_in_two_splits": [min((item.id for item in items), key=len) for items in repeated_clips],
        "sources_in_two_splits": sorted(sources),
    }


def _digests_of_possible_copies(corpus: Corpus) -> dict[str, bytes]:
    """Hash the media files that have the same size as a file in another split. No others are read."""

    def size(item: Item) -> Hashable:
        path = corpus.media_path(item)
        return (is_file(path) and path.stat().st_size) or item.media

    digests = {}
    for items in _across_splits(corpus, size):
        names = {item.media for item in items}
        for name in names if len(names) > 1 else ():
            with suppress(OSError), (corpus.media_root / name).open("rb") as file:
                digests[name] = hashlib.file_digest(file, "sha256").digest()
    return digests


def _across_splits(corpus: Corpus, key: Callable[[Item], Hashable]) -> list[list[Item]]:
    """Group the items by key, and return the groups that span more than one split."""
    groups = defaultdict(list)
    for item in corpus.items:
        groups[key(item)].append(item)
    return [items for items in groups.values() if len({item.split for item in items}) > 1]

"""Which of a user's arrays belongs to which item. It needs no arrays, so that a run can be planned."""

from collections.abc import Container, Mapping
from pathlib import PurePosixPath

from data.corpus import Corpus, Item
from data.media import without_media_suffix
from data.names import safe_file_name
from pipeline.runtime.errors import PipelineError


def possible_names(corpus: Corpus, aliases: Mapping[str, str]) -> dict[str, list[str]]:
    """Return the names that each item's array may have, best first: its id, an alias or its file's name."""
    own_aliases: dict[str, list[str]] = {}
    for alias, item_id in reversed(list(aliases.items())):
        own_aliases.setdefault(item_id, []).append(alias)
    names = {}
    for item in corpus.items:
        media = PurePosixPath(item.media)
        whole_file = (media.stem, media.name) if item.start is None and item.end is None else ()
        names[item.id] = [item.id, safe_file_name(item.id), *own_aliases.get(item.id, ()), *whole_file]
    return names


def _video(item: Item) -> tuple[object, ...]:
    return item.media, item.start, item.end


def contested_names(corpus: Corpus, names: Mapping[str, list[str]]) -> list[str]:
    """Return the names that could mean two different videos."""
    first: dict[str, Item] = {}
    pairs = ((name, item) for item in corpus.items for name in names[item.id])
    return sorted({name for name, item in pairs if _video(first.setdefault(name, item)) != _video(item)})


def match_names(corpus: Corpus, arrays: Container[str], aliases: Mapping[str, str]) -> dict[str, str]:
    """Return the name of each item's array, if it has one. One array never serves two videos."""
    names, matched = possible_names(corpus, aliases), {}
    for item in corpus.items:  # The arrays may be in the same folders as the media, or in one for each split.
        names[item.id].append(f"{item.split}/{item.id}")
        if item.start is None and item.end is None:
            names[item.id].append(without_media_suffix(item.media))
    first: dict[str, Item] = {}
    for item in corpus.items:
        if (name := next((name for name in names[item.id] if name in arrays), None)) is None:
            continue
        if _video(other := first.setdefault(name, item)) != _video(item):
            raise PipelineError(
                f"The array '{name}' may be the features of {other.media} or of {item.media}. Name each "
                f"array by its item's id: '{safe_file_name(other.id)}' and '{safe_file_name(item.id)}'."
            )
        matched[item.id] = name
    return matched

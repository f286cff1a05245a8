"""A folder of videos or images with no annotations, for the stages that need no captions."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from data.media import media_stem, without_media_suffix
from data.names import printable_name
from data.readers.entries import Entry


def shortest_distinct(choices: Sequence[Sequence[str]]) -> list[str]:
    """Return, for each clip, its first candidate id that no other clip could have, or else its last."""
    claims = Counter(name for names in choices for name in set(names))
    return [next((name for name in names if claims[name] == 1), names[-1]) for names in choices]


def media_entries(root: Path, paths: Sequence[str]) -> Iterator[Entry]:
    ids = shortest_distinct([(media_stem(path), without_media_suffix(path), path) for path in paths])
    for item_id, path in zip(ids, paths, strict=True):
        yield Entry(str(root / path), printable_name(item_id), path, group=without_media_suffix(path))

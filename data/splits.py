"""Parses split names, and assigns splits for data sets that have none."""

import hashlib
import re
from collections.abc import Iterable, Mapping, Sequence

from data.errors import DataError

SPLIT_SYNONYMS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validate", "validation", "dev", "development"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
EVAL_NAMES = ("eval", "evaluation")  # val beside other splits. Alone, or in a longer name, it may be anything
HELD_OUT_FRACTION = 0.1  # of the groups, for val and again for test


def parse_split(name: str) -> str:
    split = "val" if name.strip().lower() in EVAL_NAMES else SPLIT_SYNONYMS.get(name.strip().lower())
    if split is None:
        raise DataError(f"{name!r} is not the name of a split. Write train, val or test.")
    return split


def split_in_name(name: str) -> str | None:
    """Returns the one split in a name such as `captions_val2017` or `Flickr_8k.devImages`, or None."""
    words = (word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name))
    splits = {SPLIT_SYNONYMS[word] for word in words if word in SPLIT_SYNONYMS}
    return splits.pop() if len(splits) == 1 else None


def splits_of_folders(paths: Sequence[Sequence[str]]) -> list[str | None]:
    """Returns the split that each path's nearest folder is named after, if any. A path is its folders."""

    def named(names: Mapping[str, str]) -> list[str | None]:
        return [
            next(filter(None, (names.get(own.lower()) for own in reversed(path))), None) for path in paths
        ]

    plain = named(SPLIT_SYNONYMS)
    if not any(plain):
        return plain
    return [own or other for own, other in zip(plain, named(dict.fromkeys(EVAL_NAMES, "val")), strict=True)]


def position(group: str) -> float:
    """Hashes a group's name to a number in [0, 1)."""
    digest = hashlib.sha256(group.encode(errors="surrogatepass")).digest()
    return int.from_bytes(digest[:6]) / 2**48


def hashed_split(group: str) -> str:
    """Return the split that a group's name hashes to."""
    place = position(group)
    return "test" if place < HELD_OUT_FRACTION else "val" if place < 2 * HELD_OUT_FRACTION else "train"


def make_splits(groups: Iterable[str]) -> dict[str, str]:
    """Assigns each group a split, which does not change when other groups are added or removed.

    The one exception is a corpus so small that a split would be empty: it takes a group from the largest.
    """
    members: dict[str, list[str]] = {"train": [], "val": [], "test": []}
    for group in sorted(set(groups), key=lambda group: (position(group), group)):
        members[hashed_split(group)].append(group)
    for groups_in_split in members.values():
        largest = max(members.values(), key=len)
        if not groups_in_split and len(largest) > 1:
            groups_in_split.append(largest.pop(0))
    return {group: split for split, groups_in_split in members.items() for group in groups_in_split}

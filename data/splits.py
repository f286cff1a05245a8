"""Parses split names, and assigns splits for data sets that have none."""

import hashlib
import re
from collections.abc import Iterable, Sequence

from data.errors import DataError

SPLIT_SYNONYMS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validate", "validation", "dev", "development"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
# These mean val only beside other splits. Alone, or in a longer name, they may mean anything.
EVAL_NAMES = ("eval", "evaluation")
HELD_OUT_FRACTION = 0.1  # The val split and the test split each get this fraction of the groups.


def parse_split(name: str) -> str:
    split = "val" if name.strip().lower() in EVAL_NAMES else SPLIT_SYNONYMS.get(name.strip().lower())
    if split is None:
        raise DataError(f"{name!r} is not the name of a split. Write train, val or test.")
    return split


def split_in_name(name: str) -> str | None:
    """Return the one split in a name such as `captions_val2017` or `Flickr_8k.devImages`, or None."""
    words = (word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name))
    splits = {SPLIT_SYNONYMS[word] for word in words if word in SPLIT_SYNONYMS}
    return splits.pop() if len(splits) == 1 else None


def splits_of_folders(paths: Sequence[Sequence[str]]) -> list[str | None]:
    """Return the split that each path's nearest folder is named after. A path is a list of folder names."""
    innermost_first = [[name.lower() for name in reversed(path)] for path in paths]
    splits = [next(filter(None, map(SPLIT_SYNONYMS.get, names)), None) for names in innermost_first]
    if not any(splits):
        return splits
    return [
        split or ("val" if set(names) & set(EVAL_NAMES) else None)
        for split, names in zip(splits, innermost_first, strict=True)
    ]


def position(group: str) -> float:
    """Hash a group's name to a number in [0, 1)."""
    digest = hashlib.sha256(group.encode(errors="surrogatepass")).digest()
    return int.from_bytes(digest[:6]) / 2**48


def hashed_split(group: str) -> str:
    """Return the split that a group's name hashes to."""
    value = position(group)
    return "test" if value < HELD_OUT_FRACTION else "val" if value < 2 * HELD_OUT_FRACTION else "train"


def make_splits(groups: Iterable[str]) -> dict[str, str]:
    """Assign each group a split, which does not change when other groups are added or removed.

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

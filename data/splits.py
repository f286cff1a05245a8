"""The names that people give splits, and splits for data sets that come without."""

import hashlib
import logging
import re
from collections.abc import Iterable

from data.errors import DataError

SPLIT_SYNONYMS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validate", "validation", "dev", "development"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
HELD_OUT_SHARE = 0.1  # of the groups, for val and again for test

logger = logging.getLogger(__name__)


def parse_split(name: str) -> str:
    split = SPLIT_SYNONYMS.get(name.strip().lower())
    if split is None:
        raise DataError(f"{name!r} is not the name of a split. Write train, val or test.")
    return split


def split_in_name(name: str) -> str | None:
    """The split that a name such as `captions_val2017` or `Flickr_8k.devImages` speaks of, if just one."""
    words = (word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name))
    splits = {SPLIT_SYNONYMS[word] for word in words if word in SPLIT_SYNONYMS}
    return splits.pop() if len(splits) == 1 else None


def position(group: str) -> float:
    """A number in [0, 1) that depends on the group's name alone."""
    digest = hashlib.sha256(group.encode(errors="surrogatepass")).digest()
    return int.from_bytes(digest[:6]) / 2**48


def make_splits(groups: Iterable[str]) -> dict[str, str]:
    """A split for each group, which other groups' coming and going does not change.

    The one exception is a corpus so small that a split would be empty: it borrows a group.
    """
    members: dict[str, list[str]] = {"train": [], "val": [], "test": []}
    for place, group in sorted((position(group), group) for group in set(groups)):
        split = "test" if place < HELD_OUT_SHARE else "val" if place < 2 * HELD_OUT_SHARE else "train"
        members[split].append(group)
    for split, groups_in_split in members.items():
        largest = max(members.values(), key=len)
        if not groups_in_split and len(largest) > 1:
            groups_in_split.append(largest.pop(0))
            logger.info(
                "%s stands in for an empty %s split until there is more data", *groups_in_split, split
            )
    return {group: split for split, groups_in_split in members.items() for group in groups_in_split}

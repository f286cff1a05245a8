"""Describing in words how a fingerprint, or a data set, differs from an earlier one."""

from collections.abc import Mapping
from typing import Any

from pipeline.corpus.catalogue import Catalogue
from pipeline.settings.values import format_value


def differing_keys(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    return [key for key in {**old, **new} if old.get(key) != new.get(key)]


def setting_changes(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    def shown(value: object) -> str:
        return format_value(value) or "nothing"

    return [
        f"{name} changed from {shown(old.get(name, ''))} to {shown(new.get(name, ''))}"
        for name in differing_keys(old, new)
    ]


def corpus_changes(old: Catalogue, new: Catalogue, with_splits: bool) -> list[str]:
    """Count the files and items that differ. In `new`, a file that is not hashed yet has the key ""."""
    before, after = ({item.id: item for item in catalogue.corpus.items} for catalogue in (old, new))
    pairs = [(before[item_id], item) for item_id, item in after.items() if item_id in before]
    old_files = {before[item_id].media for item_id in old.keys}
    new_files = {after[item_id].media for item_id in new.keys}
    added, removed = new_files - old_files, old_files - new_files
    edited = {after[name].media for name, key in new.keys.items() if key and old.keys.get(name, key) != key}
    counts = {
        ("file", "added"): len(added),
        ("file", "removed"): len(removed),
        ("file", "changed"): len(edited - added),
        ("item", "added"): sum(after[name].media not in added for name in after.keys() - before),
        ("item", "removed"): sum(before[name].media not in removed for name in before.keys() - after),
        ("item", "with other captions"): sum(a.captions != b.captions for a, b in pairs),
        ("item", "in another split"): sum(a.split != b.split for a, b in pairs) if with_splits else 0,
        ("item", "in another category"): sum(a.category != b.category for a, b in pairs),
    }
    return [
        f"{count:,} {noun if count == 1 else noun + 's'} {change}"
        for (noun, change), count in counts.items()
        if count
    ]

"""Saying in words how what a stage is made from differs from what an earlier output was made from."""

from collections.abc import Iterator, Mapping
from typing import Any

from pipeline.corpus.catalogue import Catalogue
from pipeline.settings.values import format_value

# The keys of a fingerprint that hold a setting, and those that stand for something else of the user's.
SETTINGS = {
    "clips": "demo_clips",
    "extractor": "svo",
    **{key: key for key in ("min_count", "java", "decoder")},
}
PHRASES = {
    "version": "this release of reelcap makes it differently",
    "settings": "its settings changed",
    "source": "the weights come from another source",
    "content": "its files changed",
    "plugin": "the plug-in's code changed",
    "start": "the model of --init-from changed",
    "stream": "the sampling changed",
    "views": "the sampling changed",
    "edited": "a captioner's scores gain or lose the mark of old code",
}
# The parts of a store's recipe, by the names that settings have.
RECIPE_NAMES = {"resize": "size", "count": "samples", "parts": "grid or regions"}


def flattened(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each plain value in nested dictionaries and lists, with its path."""
    if isinstance(value, Mapping | list | tuple):
        for key, own in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from flattened(own, f"{name}/{key}")
    else:
        yield name, value


def differing(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    return [key for key in {**old, **new} if dict(flattened(old.get(key))) != dict(flattened(new.get(key)))]


def value_changes(old: Mapping[str, Any], new: Mapping[str, Any], prefix: str = "") -> list[str]:
    def shown(value: object) -> str:
        return format_value(value) or "nothing"

    return [
        f"{prefix}{key} changed from {shown(old.get(key, ''))} to {shown(new.get(key, ''))}"
        for key in differing(old, new)
    ]


def fingerprint_changes(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    """The changes to a stage's own part of its fingerprint. Other keys hold the hashes of its inputs."""
    before, now = ({name: own[key] for key, name in SETTINGS.items() if key in own} for own in (old, new))
    return value_changes(before, now) + [PHRASES[key] for key in differing(old, new) if key in PHRASES]


def recipe_changes(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    def settings(recipe: Mapping[str, Any]) -> dict[str, Any]:
        named = {key: recipe.get(key) for key in ("parts", "decoder", "precision", "version")}
        named |= {"rate": 0, "clip_rate": 0, **recipe.get("sampling", {})}
        return {RECIPE_NAMES.get(key, key): value for key, value in named.items() if key != "crop"}

    if old.get("weights_sha256") != new["weights_sha256"]:
        return ["the weights changed"]
    return value_changes(settings(old), settings(new))


def corpus_changes(old: Catalogue, new: Catalogue) -> list[str]:
    """A key of "" in `new` is that of a file that has not been hashed yet."""
    before, after = ({item.id: item for item in own.corpus.items} for own in (old, new))
    both = [(before[key], item) for key, item in after.items() if key in before]
    old_files, new_files = (
        {item.media for item in own.corpus.items if item.id in own.keys} for own in (old, new)
    )
    edited = {after[name].media for name, key in new.keys.items() if key and old.keys.get(name, key) != key}
    added, removed = new_files - old_files, old_files - new_files
    counts = {
        ("file", "added"): len(added),
        ("file", "removed"): len(removed),
        ("file", "changed"): len(edited - added),
        ("item", "added"): sum(key not in before and own.media not in added for key, own in after.items()),
        ("item", "removed"): sum(
            key not in after and own.media not in removed for key, own in before.items()
        ),
        ("item", "with other captions"): sum(a.captions != b.captions for a, b in both),
        ("item", "in another split"): sum(a.split != b.split for a, b in both),
        ("item", "in another category"): sum(a.category != b.category for a, b in both),
    }
    return [f"{count:,} {noun}{'s' * (count > 1)} {what}" for (noun, what), count in counts.items() if count]

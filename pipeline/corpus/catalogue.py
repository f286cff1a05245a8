"""The corpus as the stages see it: each item with a content key for its media."""

import logging
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from data.corpus import SPLITS, Corpus, Item
from data.media import summarize_left_out
from models.errors import stage_command
from pipeline.corpus.left_out import LEFT_OUT_FILE, write_left_out
from pipeline.decoding.views import Source
from pipeline.runtime.errors import PipelineError
from pipeline.storage.files import digest, has_fields, read_json, write_json
from pipeline.storage.outputs import Outcome

CORPUS_FILE = "corpus.json"
MAX_SHOWN = 5
ITEM_FIELDS = [field.name for field in fields(Item)]

log = logging.getLogger("reelcap")


@dataclass(frozen=True)
class SavedCorpus(Corpus):
    """A corpus that is pickled as its folder's path, since the captions of a million videos are large."""

    folder: Path

    def __reduce__(self) -> tuple[Any, ...]:
        return _read_saved, (self.folder, self.media_root)


def _read_saved(folder: Path, media_root: Path) -> Corpus:
    return read_catalogue(folder, media_root).corpus


@dataclass(frozen=True)
class Catalogue:
    corpus: Corpus
    keys: dict[str, str]  # These are by item id. An item whose file is missing has no key.

    def only(self, split: str) -> "Catalogue":
        return self.with_items(self.corpus.split(split))

    def with_items(self, items: Sequence[Item]) -> "Catalogue":
        keys = {item.id: self.keys[item.id] for item in items if item.id in self.keys}
        corpus = Corpus(
            self.corpus.format, self.corpus.media_root, tuple(items), left_out=self.corpus.left_out
        )
        return Catalogue(corpus, keys)

    def sources(self) -> dict[str, Source]:
        """Return the media to decode, by content key."""
        return {
            self.keys[item.id]: Source(str(self.corpus.media_path(item)), item.start, item.end)
            for item in self.corpus.items
            if item.id in self.keys
        }


def as_row(item: Item) -> list[object]:
    return [getattr(item, name) for name in ITEM_FIELDS]


def keys_of(corpus: Corpus, digests: Mapping[str, str]) -> dict[str, str]:
    """Return each item's content key, computed from the digests of the media files."""
    keys = {}
    for item in corpus.items:
        if item.media in digests:
            is_cut = item.start is not None or item.end is not None
            sha = digests[item.media]  # It is "" until the file has been hashed.
            keys[item.id] = f"{sha}-{digest(item.start, item.end)}" if sha and is_cut else sha
    return keys


def media_hash(keys: Mapping[str, str]) -> str:
    return digest(sorted(keys.items()))


def with_copies_together(corpus: Corpus, keys: Mapping[str, str]) -> Corpus:
    """Put copies of one file into the earliest of their splits, if reelcap made those.

    A copy takes the rest of its group with it. If that would empty a split, nothing is moved.
    """
    if corpus.has_own_splits or not any(item.captions for item in corpus.items):
        return corpus
    splits = {item.id: item.split for item in corpus.items}
    related = defaultdict(list)
    for item in corpus.items:
        related["key", keys.get(item.id) or item.id].append(item.id)
        related["group", item.group or item.media].append(item.id)
    while mixed := [ids for ids in related.values() if len({splits[name] for name in ids}) > 1]:
        for ids in mixed:
            splits |= dict.fromkeys(ids, min((splits[name] for name in ids), key=SPLITS.index))
    if set(splits.values()) != {item.split for item in corpus.items}:
        return corpus
    return replace(corpus, items=tuple(replace(item, split=splits[item.id]) for item in corpus.items))


def warn_of_duplicates(corpus: Corpus, keys: Mapping[str, str]) -> int:
    """Warn of held-out items whose media duplicate an earlier split's, and count those of the test split."""
    first: dict[str, Item] = {}
    counts = {}
    for split in SPLITS:
        items = [item for item in corpus.split(split) if item.id in keys]
        copies = [(item, first[keys[item.id]]) for item in items if keys[item.id] in first]
        first = {keys[item.id]: item for item in items} | first
        counts[split] = len(copies)
        if any(item.captions for item, _ in copies):
            pairs = [f"{item.id} is {other.id} of {other.split}" for item, other in copies[:MAX_SHOWN]]
            log.warning(
                "%d of the %s items have the same bytes as an item of another split, so their scores are too "
                "high (%s). Remove them, or put both into one split.",
                *(len(copies), split, "; ".join(pairs) + ("; ..." if len(copies) > MAX_SHOWN else "")),
            )
    return counts["test"]


def write_catalogue(corpus: Corpus, keys: Mapping[str, str], folder: Path) -> Outcome:
    corpus = with_copies_together(corpus, keys)
    # Later stages repeat the list of what was left out, so they run again when it changes. That is quick for
    # footage, whose results are all cached, but it must not make a captioner train again.
    repeated = corpus.left_out if corpus.format == "media" else {}
    content = {"format": corpus.format, "items": [as_row(item) for item in corpus.items], "keys": keys}
    write_json(folder / CORPUS_FILE, {**content, "left_out": repeated}, indent=None)
    if corpus.left_out:
        write_left_out(folder, corpus.left_out)
        log.warning("%s\nThis stage's %s lists them all.", summarize_left_out(corpus.left_out), LEFT_OUT_FILE)

    absent = [item for item in corpus.items if item.id not in keys]
    if absent:
        log.warning(
            "%d of %d items have no media file (the first: %s). If they are elsewhere, use --media-dir.",
            *(len(absent), len(corpus.items), corpus.media_path(absent[0])),
        )
    counts = Counter(item.split for item in corpus.items)
    captions = sum(len(item.captions) for item in corpus.items)
    partial_hashes = {
        split: digest([(item.id, item.captions, item.category) for item in corpus.split(split)])
        for split in SPLITS
    }
    partial_hashes["media"] = digest(media_hash(keys), repeated) if repeated else media_hash(keys)
    partial_hashes["ids"] = digest(sorted((item.id, Path(item.media).name) for item in corpus.items))
    partial_hashes["test inputs"] = digest([(item.id, item.category) for item in corpus.split("test")])
    sizes = ", ".join(f"{counts[split]:,} {split}" for split in SPLITS)
    summary = f"{sizes}; {captions:,} captions" if captions else f"{len(corpus.items):,} items"
    details = {"absent": len(absent), "copies": warn_of_duplicates(corpus, keys)}
    return Outcome(f"{corpus.format}: {summary}", details, partial_hashes)


def read_catalogue(folder: Path, media_root: Path) -> Catalogue:
    """Read a saved catalogue. The media root is not saved, so that a data set can be moved."""
    saved = read_json(folder / CORPUS_FILE)
    if saved is None or not has_fields(saved, format=str, items=list, keys=dict):
        raise PipelineError(f"{folder / CORPUS_FILE} is damaged. Run {stage_command('ReadCorpus --rerun')}.")
    items = tuple(Item(*row[:3], tuple(row[3]), *row[4:]) for row in saved["items"])  # type: ignore[call-arg]
    corpus = SavedCorpus(saved["format"], media_root, items, folder, left_out=saved.get("left_out", {}))
    return Catalogue(corpus, saved["keys"])


def check_splits(corpus: Corpus, splits: Sequence[str], present: Collection[str] | None) -> None:
    """Raise if one of the splits has no usable item. `present` names the media files that exist."""
    for split in splits:
        items = corpus.split(split)
        if not any(item.captions for item in items):
            problem = "has no captions" if items else "is empty"
            raise PipelineError(
                f"The {split} split of the data set {problem}. Give it captioned items: a table may name "
                "each row's split (train, val or test) in a 'split' column."
            )
        if present is not None and not any(item.media in present for item in items if item.captions):
            raise PipelineError(
                f"The {split} split is empty, since none of its {len(items):,} items has a media file "
                f"(the first: {corpus.media_path(items[0])}). Name the folder of the media with --media-dir."
            )

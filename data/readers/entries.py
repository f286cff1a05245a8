"""The entries that every reader yields, and their assembly into a corpus's items."""

import logging
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from data.corpus import SPLITS, Corpus, Item
from data.errors import DataError
from data.limits import MAX_CAPTION_CHARACTERS, MAX_ID_CHARACTERS
from data.media import MediaFolder
from data.readers.files import FileSample
from data.splits import hashed_split, make_splits

_NOT_TEXT = re.compile("[\x00\ud800-\udfff]")
# Training scripts put these markers around each caption.
_START_MARKER = re.compile(r"\A(<(start|sos|bos|s)>|startseq )", re.IGNORECASE)
_END_MARKER = re.compile(r"(<(end|eos|/s)>| endseq)\Z", re.IGNORECASE)

STRETCHES = (120, 60, 30, 15, 5)  # The longest of these, in seconds, that gives enough groups is used.
ENOUGH_STRETCHES = 20

logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Entry:
    """One annotation row about an item. Rows with the same id and split are joined."""

    where: str  # Messages give this as the file and row.
    id: str
    media: str
    split: str | None = None
    captions: Sequence[str] = ()
    category: str | None = None
    start: float | None = None
    end: float | None = None
    group: str | None = None


@dataclass(frozen=True)
class Sources:
    """The annotation files of one data set."""

    captions: list[Path]
    companions: list[Path] = field(default_factory=list)  # These are split lists and id mappings.


@dataclass(frozen=True)
class Format:
    """An annotation format.

    `recognises` tests whether a file holds its captions, and `gather` selects the files to read among those.
    `aliases` maps other names of items to their ids, and `columns` gives the role of each table's columns.
    With fewer than `least_groups` source videos, clips are split by stretches of time.
    """

    name: str
    recognises: Callable[[FileSample], bool]
    read: Callable[[Sources, MediaFolder], Iterable[Entry]]
    gather: Callable[[list[Path]], Sources] = Sources
    aliases: Callable[[Sources], dict[str, str]] = lambda sources: {}
    columns: Callable[[Sources], dict[str, dict[str, str]]] = lambda sources: {}
    least_groups: int = 3


@contextmanager
def located_at(where: str) -> Iterator[None]:
    """Put the file and row before the message of a DataError."""
    try:
        yield
    except DataError as error:
        raise DataError(f"{where}: {error}") from error


def assemble(entries: Iterable[Entry], format_name: str, media_root: Path, least_groups: int = 0) -> Corpus:
    """Join the entries into a corpus with one item for each id, in the order of first mention."""
    rows_by_id: dict[str, list[Entry]] = {}
    for entry in entries:
        rows_by_id.setdefault(entry.id, []).append(entry)
    has_splits = any(row.split for rows in rows_by_id.values() for row in rows)
    notes = (
        [] if has_splits else ["No splits are given, so they are made: about 80% train, 10% val and 10% test"]
    )
    if not has_splits and (grouping := _stretches([rows[0] for rows in rows_by_id.values()], least_groups)):
        seconds, stretches = grouping
        notes.append(
            f"There are too few videos to split by, so clips are grouped by stretches of {seconds} s"
        )
        rows_by_id = {n: [replace(row, group=stretches[n]) for row in rows] for n, rows in rows_by_id.items()}
    # Items with one file have one key, so that the file is not both trained and tested on.
    keys = {rows[0].media: _group(rows) or rows[0].id for rows in reversed(rows_by_id.values())}
    groups = {name: _group(rows) or keys[rows[0].media] for name, rows in rows_by_id.items()}
    made = {} if has_splits else make_splits(groups.values())
    notes += [
        f"{group} stands in for an empty {split} split until there is more data"
        for group, split in made.items()
        if split != hashed_split(group)
    ]

    items: list[Item] = []
    repeated = []
    for item_id, rows in rows_by_id.items():
        _check_rows(rows)
        splits = _given_splits(rows) if has_splits else [made[groups[item_id]]]
        if len(splits) == 1:
            items.append(_join(item_id, splits[0], rows))
            continue
        # Published splits leak too, so this is reported rather than refused. The held-out copy keeps
        # the id, because predictions are matched by it.
        repeated.append(item_id)
        for split in splits:
            copy_id = item_id if split == splits[-1] else f"{item_id}@{split}"
            while copy_id != item_id and copy_id in rows_by_id:
                copy_id += "@"
            items.append(_join(copy_id, split, [row for row in rows if row.split == split]))
    if repeated:
        notes.append(
            f"Items in two splits, which inflates the scores: {len(repeated)}, such as {repeated[0]}. "
            "`reelcap inspect` lists them."
        )
    _warn_of_shared_media([rows[0] for rows in rows_by_id.values()])
    split_notes = tuple(notes) if any(item.captions for item in items) else ()
    return Corpus(format_name, media_root, tuple(items), has_own_splits=has_splits, split_notes=split_notes)


def _stretches(clips: Sequence[Entry], least_groups: int) -> tuple[int, dict[str, str]] | None:
    """Group clips by stretches of time, if they are cut from too few videos to be split by video.

    Return the length of a stretch in seconds and each clip's group, or None if this is not needed.
    """
    videos = {clip.media: clip.group or clip.media for clip in clips}
    is_by_video = all((clip.group or clip.media) == videos[clip.media] for clip in clips)
    if not (is_by_video and len(videos) == len(set(videos.values())) < least_groups):
        return None
    for seconds in STRETCHES:
        groups = {
            clip.id: f"{videos[clip.media]}@{(clip.start or 0) // seconds * seconds:g}" for clip in clips
        }
        if len(set(groups.values())) >= ENOUGH_STRETCHES:
            break
    return None if len(set(groups.values())) == len(videos) else (seconds, groups)


def _warn_of_shared_media(entries: Sequence[Entry]) -> None:
    firsts = {(entry.media, entry.start, entry.end): entry for entry in reversed(entries)}
    if copies := [entry for entry in entries if firsts[entry.media, entry.start, entry.end] is not entry]:
        copy = copies[0]
        logger.warning(
            "Items that have the same file as another: %d, such as %r and %r in %s. Each is scored against "
            "its own captions alone. If the ids number captions and not clips, rename or remove them.",
            *(len(copies), firsts[copy.media, copy.start, copy.end].id, copy.id, copy.where),
        )


def _group(rows: list[Entry]) -> str | None:
    return next((row.group for row in rows if row.group), None)


def _given_splits(rows: list[Entry]) -> list[str]:
    given = {row.split for row in rows}
    splits = [split for split in SPLITS if split in given]
    if None in given and len(splits) != 1:
        row = next(row for row in rows if row.split is None)
        raise DataError(
            f"{row.where}: {row.id!r} has no split, though other rows have. Give every item a split, or none."
        )
    return splits


def _check_rows(rows: list[Entry]) -> None:
    first = rows[0]
    if not 0 < len(first.id) <= MAX_ID_CHARACTERS:
        raise DataError(
            f"{first.where}: the id has {len(first.id):,} characters. "
            f"Give it between 1 and {MAX_ID_CHARACTERS:,}."
        )
    for row in rows:
        if (row.media, row.start, row.end) != (first.media, first.start, first.end):
            raise DataError(
                f"{row.where}: the id {row.id!r} has another file or other times in {first.where}. "
                "Give each clip its own id."
            )
        for caption in row.captions:
            if len(caption) > MAX_CAPTION_CHARACTERS:
                raise DataError(
                    f"{row.where}: the caption has {len(caption):,} characters, and the limit is "
                    f"{MAX_CAPTION_CHARACTERS:,}. Shorten it, or look for a quote that is not closed."
                )
        if _NOT_TEXT.search("".join((row.id, row.category or "", *row.captions))):
            raise DataError(f"{row.where}: the text has a NUL or an invalid character. Type it again.")


def _join(item_id: str, split: str, rows: list[Entry]) -> Item:
    first = rows[0]
    captions = tuple(text for row in rows for caption in row.captions if (text := _unmarked(caption)))
    category, group = _common_value(rows, "category"), _common_value(rows, "group")
    return Item(item_id, first.media, split, captions, category, first.start, first.end, group)


def _unmarked(caption: str) -> str:
    return _END_MARKER.sub("", _START_MARKER.sub("", caption.strip())).strip()


def _common_value(rows: list[Entry], attribute: str) -> str | None:
    """Return the value that an item's rows give for an attribute, and refuse two different ones."""
    stated = [(row, value) for row in rows if (value := getattr(row, attribute))]
    if not stated:
        return None
    first_row, first_value = stated[0]
    for row, value in stated:
        if value != first_value:
            raise DataError(
                f"{row.where}: {row.id!r} has the {attribute} {value!r}, but {first_value!r} in "
                f"{first_row.where}. Give it one {attribute}."
            )
    return str(first_value)

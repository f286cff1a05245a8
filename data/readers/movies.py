"""MPII-MD (Rohrbach et al., 2015) and LSMDC, which grew out of it. Their `.csv` files have tabs.

A clip's id is `<movie>_<start>-<end>`, with dots in the times. The clips are published already cut.
"""

import re
from collections.abc import Iterator
from pathlib import Path

from data.errors import DataError
from data.media import MediaFolder
from data.readers.entries import Entry, Format, Sources
from data.readers.files import FileSample, files_beside, match_lines, read_lines, unexpected_line
from data.splits import SPLIT_SYNONYMS, split_in_name

_TIME = r"\d\d\.\d\d\.\d\d\.\d+"
_CLIP = rf"([^\t]+_{_TIME}-{_TIME})"
_LSMDC_LINE = re.compile(rf"{_CLIP}(?:\t{_TIME}){{4}}(?:\t([^\t]*))?")
_MPII_LINE = re.compile(rf"{_CLIP}(?:\t([^\t]*))?")


def _prefer_anonymous(files: list[Path]) -> Path:
    """Return the version that papers use, in which SOMEONE replaces the characters' names."""
    return min(files, key=lambda path: ("someone" not in path.name.lower(), len(path.name)))


def _entry(where: str, match: re.Match[str], split: str | None, media: MediaFolder) -> Entry:
    clip = match[1]
    movie = clip.rpartition("_")[0]
    return Entry(where, clip, media.by_name(f"{movie}/{clip}.avi"), split, [match[2] or ""], group=movie)


def recognises_lsmdc(sample: FileSample) -> bool:
    return bool(_LSMDC_LINE.fullmatch(sample.first_line))


def gather_lsmdc(files: list[Path]) -> Sources:
    """Select one file per split, leaving out the blind test and the retrieval subset."""
    by_split: dict[str, list[Path]] = {}
    for path in files:
        if (split := split_in_name(path.stem)) and "blind" not in path.name.lower():
            by_split.setdefault(split, []).append(path)
    return Sources([_prefer_anonymous(versions) for versions in by_split.values() or [files]])


def read_lsmdc(sources: Sources, media: MediaFolder) -> Iterator[Entry]:
    for path in sources.captions:
        split = "test" if "blindtest" in path.name.lower() else split_in_name(path.stem)
        for where, match in match_lines(path, _LSMDC_LINE, "a clip's id, four times and a sentence"):
            yield _entry(where, match, split, media)


def recognises_mpii(sample: FileSample) -> bool:
    return "\t" in sample.first_line and bool(_MPII_LINE.fullmatch(sample.first_line))


def gather_mpii(files: list[Path]) -> Sources:
    chosen = _prefer_anonymous(files)
    return Sources([chosen], files_beside(chosen, r"datasplit\.txt"))


def read_mpii(sources: Sources, media: MediaFolder) -> Iterator[Entry]:
    splits = dict(pair for path in sources.companions for pair in _movie_splits(path))
    for where, match in match_lines(sources.captions[0], _MPII_LINE, "a clip's id, a tab and a sentence"):
        movie = match[1].rpartition("_")[0]
        if splits and movie not in splits:
            raise DataError(f"{where}: the movie {movie} is not in {sources.companions[0]}. Add it there.")
        yield _entry(where, match, splits.get(movie), media)


def _movie_splits(path: Path) -> Iterator[tuple[str, str]]:
    for where, line in read_lines(path):
        words = sorted(line.split(), key=lambda word: word.lower() in SPLIT_SYNONYMS)
        if len(words) != 2 or words[1].lower() not in SPLIT_SYNONYMS:
            raise unexpected_line(where, line, "a movie and training, validation or test")
        yield words[0], SPLIT_SYNONYMS[words[1].lower()]


LSMDC = Format("lsmdc", recognises_lsmdc, read_lsmdc, gather_lsmdc)
MPII_MD = Format("mpii-md", recognises_mpii, read_mpii, gather_mpii)

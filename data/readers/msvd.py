"""MSVD (Chen and Dolan, 2011), in the three formats that its captions are distributed in.

An item's id is its clip's name, `<YouTube id>_<start>_<end>`. The clips are published already cut.
"""

import re
from collections.abc import Iterator
from pathlib import Path

from data.media import MediaFolder, is_file
from data.readers.entries import Entry, Format, Sources
from data.readers.files import FileSample, files_beside, match_lines, read_lines, unexpected_line
from data.readers.sheets import has_columns, read_records
from data.splits import split_in_name

_CLIP = r"[\w-]{11}_\d+_\d+"
_SENTS_LINE = re.compile(r"(vid\d+)(?:\s+(.*))?")
_DESCRIPTION_LINE = re.compile(rf"({_CLIP})(?:\s+(.*))?")
_MAPPING_LINE = re.compile(r"(\S+)\s+(vid\d+)")
_CORPUS_COLUMNS = {"videoid", "start", "end", "language", "description"}

# The standard 1,200 / 100 / 670 split cuts the sorted clip names in three, so two names fix it for
# any part of the data set.
_FIRST_VAL_CLIP, _FIRST_TEST_CLIP = "bQJQGoJF7_k_162_169", "eyhzdC936uk_15_27"
_LAST_TRAIN_NUMBER, _LAST_VAL_NUMBER = 1200, 1300


def recognises(sample: FileSample) -> bool:
    if _is_sents_file(sample.path):
        return bool(_SENTS_LINE.fullmatch(sample.first_line))
    if has_columns(sample, _CORPUS_COLUMNS):
        return True
    first = next((line for line in sample.head.split("\n") if line.strip() and line[0] != "#"), "").strip()
    return sample.path.suffix.lower() == ".txt" and bool(
        _DESCRIPTION_LINE.fullmatch(first) and " " in first and not _MAPPING_LINE.fullmatch(first)
    )


def gather(files: list[Path]) -> Sources:
    """Select one of the formats, which hold the same captions. The one that papers score against wins."""
    sents = [path for path in files if _is_sents_file(path)]
    descriptions = [path for path in files if path.suffix.lower() == ".txt"]
    chosen = sents or descriptions or files
    return Sources(chosen, files_beside(chosen[0], r"youtube.*mapping.*\.txt")[:1])


def aliases(sources: Sources) -> dict[str, str]:
    """Return each clip's name by its vidN alias."""
    return {
        match[2]: match[1]
        for path in sources.companions
        for _, match in match_lines(path, _MAPPING_LINE, "a clip's name and its vidN")
    }


def read(sources: Sources, media: MediaFolder) -> Iterator[Entry]:
    clip_names = aliases(sources)
    numbers = {name: number for number, name in clip_names.items()}
    for path in sources.captions:
        clips: dict[str, tuple[str, list[str]]] = {}
        for where, name, caption in _rows(path):
            clips.setdefault(clip_names.get(name, name), (where, []))[1].append(caption)
        is_sents_file = _is_sents_file(path)
        named_split = split_in_name(path.stem) if is_sents_file else None
        for name, (where, captions) in clips.items():
            if numbers and name not in numbers and not is_sents_file:
                continue  # The corpus CSV names clips that are not in the published archive.
            file = media.by_name(f"{name}.avi")
            if name in numbers and not is_file(media.root / file):
                renamed = media.by_name(f"{numbers[name]}.avi")
                file = renamed if is_file(media.root / renamed) else file
            split = named_split or _standard_split(name)
            yield Entry(where, name, file, split, captions, group=name.rsplit("_", 2)[0])


def _rows(path: Path) -> Iterator[tuple[str, str, str]]:
    """Yield each caption's location, its clip's name and its text."""
    if _is_sents_file(path):
        for where, match in match_lines(path, _SENTS_LINE, "a vidN and a caption"):
            yield where, match[1], match[2] or ""
    elif path.suffix.lower() == ".txt":
        for where, line in read_lines(path):
            if description := _DESCRIPTION_LINE.fullmatch(line):
                yield where, description[1], description[2] or ""
            elif not line.startswith("#"):
                raise unexpected_line(where, line, "a clip's name and a caption")
    else:
        for where, row in read_records(path, _CORPUS_COLUMNS):
            if row["language"].lower() == "english" and row["description"]:
                # pandas writes whole numbers as 150.0 once a column has had an empty row.
                start, end = (row[column].removesuffix(".0") for column in ("start", "end"))
                name = f"{row['videoid']}_{start}_{end}"
                if not re.fullmatch(_CLIP, name, re.ASCII):
                    raise unexpected_line(where, name, "a YouTube id with its times in whole seconds")
                yield where, name, row["description"]


def _is_sents_file(path: Path) -> bool:
    return path.name.lower().startswith("sents_")


def _standard_split(name: str) -> str:
    if re.fullmatch(r"vid\d{1,9}", name):
        number = int(name.removeprefix("vid"))
        return "train" if number <= _LAST_TRAIN_NUMBER else "val" if number <= _LAST_VAL_NUMBER else "test"
    return "train" if name < _FIRST_VAL_CLIP else "val" if name < _FIRST_TEST_CLIP else "test"


FORMAT = Format("msvd", recognises, read, gather, aliases)

"""COCO captions (Chen et al., 2015): one file per split, such as `captions_train2017.json`."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from data.corpus import SPLITS
from data.media import MediaFolder, has_media_suffix, media_stem
from data.readers.entries import Entry, Format, Sources, located_at
from data.readers.files import FileSample, json_objects, json_text, read_json
from data.splits import split_in_name


def recognises(sample: FileSample) -> bool:
    has_lists = sample.has_json_keys("images") or sample.has_json_keys("annotations")
    return sample.is_json_object and has_lists and sample.has_json_keys("image_id", "caption")


def gather(files: list[Path]) -> Sources:
    """Select the latest release, since those of 2014 and 2017 split the same images differently."""
    years = {path: re.findall(r"20\d\d", path.name) for path in files}
    return Sources([path for path in files if years[path] in ([], max(years.values()))])


def read(sources: Sources, media: MediaFolder) -> Iterator[Entry]:
    entries = [entry for path in sources.captions for entry in _read_file(path)]
    namesakes = Counter(map(media_stem, {entry.media for entry in entries}))
    for number, entry in enumerate(entries):
        needs_folder = "/" in entry.media and namesakes[media_stem(entry.media)] > 1
        with located_at(entry.where):
            file = media.by_path(entry.media) if needs_folder else media.by_name(entry.media, entry.split)
        entries[number] = replace(entry, media=file)
    # Some tools number each split's images from 1. The held-out image keeps the id that predictions use.
    files = {entry.id: entry.media for split in (None, *SPLITS) for entry in entries if entry.split == split}
    for entry in entries:
        is_id_taken = entry.split and entry.media != files[entry.id]
        yield replace(entry, id=f"{entry.id}@{entry.split}") if is_id_taken else entry


def _read_file(path: Path) -> Iterator[Entry]:
    """Yield entries whose media are still as they were typed."""
    content, names, captions = read_json(path), {}, defaultdict(list)
    for where, image in json_objects(content.get("images", []), path, "image"):
        name = json_text(image, "file_name", where, required=False)
        names[json_text(image, "id", where)] = (where, name)
    for where, annotation in json_objects(content.get("annotations"), path, "annotation"):
        image_id = json_text(annotation, "image_id", where)
        captions[image_id].append(json_text(annotation, "caption", where))
        names.setdefault(image_id, (where, ""))
    split = split_in_name(path.stem)
    for image_id, (where, name) in names.items():
        # Video references are kept in this form too, for scoring, with ids in place of file names.
        name = name.replace("\\", "/") or image_id
        yield Entry(
            where, image_id, name if has_media_suffix(name) else f"{name}.mp4", split, captions[image_id]
        )


FORMAT = Format("coco", recognises, read, gather)

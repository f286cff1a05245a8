"""Karpathy and Fei-Fei's (2015) split files: `dataset_coco.json`, `dataset_flickr8k.json` and so on."""

from collections.abc import Iterator
from pathlib import Path

from data.errors import DataError
from data.media import MediaFolder, media_stem
from data.readers.entries import Entry, Format, Sources, located_at
from data.readers.files import FileSample, json_objects, json_text, read_json
from data.splits import parse_split


def recognises(sample: FileSample) -> bool:
    return sample.is_json_object and sample.has_json_keys("images", "sentences", "filename")


def gather(files: list[Path]) -> Sources:
    if len(files) > 1:
        raise DataError(f"{files[0]} and {files[1]} are different data sets. Name the file that you mean.")
    return Sources(files)


def read(sources: Sources, media: MediaFolder) -> Iterator[Entry]:
    (path,) = sources.captions
    for where, image in json_objects(read_json(path).get("images"), path, "image"):
        name = json_text(image, "filename", where)
        split_name = json_text(image, "split", where)
        with located_at(where):
            # "restval" is the rest of COCO's validation images, which papers train on.
            split = "train" if split_name == "restval" else parse_split(split_name)
        captions = [
            json_text(sentence, "raw", sentence_where)
            for sentence_where, sentence in json_objects(image.get("sentences"), where, "sentence")
        ]
        image_id = json_text(image, "cocoid", where, required=False) or media_stem(name)
        folder = json_text(image, "filepath", where, required=False)
        yield Entry(where, image_id, media.by_name(name, folder=folder), split, captions)


FORMAT = Format("karpathy", recognises, read, gather)

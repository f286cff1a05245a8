"""Hugging Face's media folders: a `metadata.csv`, `.jsonl` or `.parquet` at the top or in each split."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from data.errors import DataError
from data.media import MediaFolder
from data.readers import table
from data.readers.entries import Entry, Format, Sources
from data.readers.files import FileSample
from data.splits import splits_of_folders


def recognises(sample: FileSample) -> bool:
    is_metadata = sample.path.name.lower() in ("metadata.csv", "metadata.jsonl", "metadata.parquet")
    return is_metadata and "file_name" in sample.head + sample.tail and table.recognises(sample)


def gather(files: list[Path]) -> Sources:
    for first, second in pairwise(files):
        if first.parent == second.parent:
            raise DataError(f"{first} and {second} describe the same folder. Name the file that you mean.")
    return Sources(files)


def read(sources: Sources, media: MediaFolder) -> Iterator[Entry]:
    rows = [
        (path, row)
        for path in sources.captions
        for row in table.read_rows(table.read_table(path), path, media)
    ]
    splits = splits_of_folders([[path.parent.name, *row.typed_path.split("/")[:-1]] for path, row in rows])
    return table.assign_ids(
        [replace(row, split=row.split or split) for (_, row), split in zip(rows, splits, strict=True)]
    )


FORMAT = Format("huggingface", recognises, read, gather, columns=table.column_roles)

"""An index of made-up shots, for the tests that need no network."""

import csv
import hashlib
from dataclasses import dataclass
from pathlib import Path

import pyarrow.parquet as pq

from benchmarks.layers import MadeUpFile, MadeUpShot, publish_made_up
from pipeline.exporting.export import export_index
from pipeline.exporting.options import ExportOptions
from pipeline.retrieval.passages import WORD_KINDS
from pipeline.retrieval.search import open_index


def file(content, *shots, **fields):
    """A file that holds the text `content`. Each shot is a start, an end, a caption and a text on screen."""
    digest = hashlib.sha256(content.encode()).hexdigest()[:32]
    return content, MadeUpFile(digest, [MadeUpShot(*shot) for shot in shots], **fields)


@dataclass(frozen=True)
class MadeUp:
    home: Path

    @property
    def work(self):
        return self.home / "work"

    def index(self, folder, files):
        for name, (content, _) in files.items():
            (path := self.home / folder / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(content)
        publish_made_up(self.work, self.home / folder, {name: made for name, (_, made) in files.items()})
        return self

    def search(self, query, **options):
        return open_index(self.work).search(query, **{"kinds": WORD_KINDS, **options})

    def column(self, name):
        return pq.read_table(self.work / "index.parquet")[name].to_pylist()

    def export(self, name):
        export_index(self.work, self.home / name, ExportOptions())
        return self.home / name


def read_rows(sheet):
    with sheet.open(encoding="utf-8-sig", newline="") as opened:
        return list(csv.DictReader(opened))


def edit(sheet, row, **cells):
    rows = read_rows(sheet)
    rows[row] |= cells
    with sheet.open("w", encoding="utf-8", newline="") as opened:
        writer = csv.DictWriter(opened, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return sheet

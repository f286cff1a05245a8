"""The table in a stage's output that lists what the stage left out, with the cause for each."""

import csv
from collections.abc import Mapping
from pathlib import Path

from pipeline.storage.files import write_text
from pipeline.storage.spreadsheets import from_text, tsv_table

LEFT_OUT_FILE = "left-out.tsv"


def write_left_out(folder: Path, causes: Mapping[str, str]) -> None:
    write_text(folder / LEFT_OUT_FILE, tsv_table([("id", "cause"), *sorted(causes.items())]))


def read_left_out(folder: Path) -> dict[str, str]:
    with (folder / LEFT_OUT_FILE).open(encoding="utf-8", newline="") as file:
        return {from_text(row["id"]): from_text(row["cause"]) for row in csv.DictReader(file, delimiter="\t")}

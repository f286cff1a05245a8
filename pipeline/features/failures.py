"""The items that are left out, and when they are too many."""

import csv
import logging
from collections.abc import Mapping
from pathlib import Path

from pipeline.corpus.catalogue import Catalogue
from pipeline.runtime.errors import PipelineError
from pipeline.storage.files import write_text
from pipeline.storage.spreadsheets import from_text, tsv_table

LEFT_OUT_FILE = "left-out.tsv"
ABSENT = "the media file is absent"
SHOWN = 5
ADVICE = "A file is tried again when it changes, or if you add --retry-failed to this command."

log = logging.getLogger("reelcap")


def write_left_out(folder: Path, causes: Mapping[str, str]) -> None:
    write_text(folder / LEFT_OUT_FILE, tsv_table([("id", "cause"), *sorted(causes.items())]))


def read_left_out(folder: Path) -> dict[str, str]:
    with (folder / LEFT_OUT_FILE).open(encoding="utf-8", newline="") as file:
        return {from_text(row["id"]): from_text(row["cause"]) for row in csv.DictReader(file, delimiter="\t")}


def report_failures(catalogue: Catalogue, failures: Mapping[str, str], most: float, folder: Path) -> int:
    """List what is left out and why, and count what failed. `failures` are causes by key."""
    items = catalogue.corpus.items
    if not catalogue.keys:
        raise PipelineError(
            f"None of the {len(items):,} items has a media file (the first: "
            f"{catalogue.corpus.media_path(items[0])}). Say where the media lie with --media-dir."
        )
    failed = {item: failures[key] for item in items if (key := catalogue.keys.get(item.id, "")) in failures}
    absent = {item.id: ABSENT for item in items if item.id not in catalogue.keys}
    write_left_out(folder, absent | {item.id: cause for item, cause in failed.items()})
    if not failed:
        return 0

    lines = [f"  {item.id} ({item.media}): {cause}" for item, cause in list(failed.items())[:SHOWN]]
    if len(failed) > SHOWN:
        lines.append(f"  and {len(failed) - SHOWN:,} more, which {LEFT_OUT_FILE} lists")
    count = f"{len(failed):,} of {len(catalogue.keys):,} media files cannot be decoded"
    if len(failed) > most * len(catalogue.keys) or len(failed) == len(catalogue.keys):
        raise PipelineError(
            "\n".join([f"{count}, which is more than max_failures={most:g} allows:", *lines])
            + f"\nThe list is {folder / LEFT_OUT_FILE}. Mend or remove them, or raise max_failures. {ADVICE}"
        )
    log.warning("%s", "\n".join([f"{count} and are left out:", *lines, ADVICE]))
    return len(failed)

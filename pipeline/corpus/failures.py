"""Reports the items that a stage left out, and stops the run if there are too many."""

import logging
from collections.abc import Mapping
from pathlib import Path

from pipeline.corpus.catalogue import Catalogue
from pipeline.corpus.left_out import LEFT_OUT_FILE, write_left_out
from pipeline.runtime.errors import PipelineError

ABSENT = "the media file is absent"
SHOWN = 5
ADVICE = "A file is tried again when it changes, or if you add --retry-failed to this command."

log = logging.getLogger("reelcap")


def report_failures(
    catalogue: Catalogue, failures: Mapping[str, str], limit: float, folder: Path, verb: str = "decoded"
) -> int:
    """Write the list of what is left out, and return the number of items that failed.

    `failures` has the causes by content key. It is an error if more than the fraction `limit` of the items
    failed. What the listing of a folder left out is not an item, so it does not count.
    """
    items = catalogue.corpus.items
    if not catalogue.keys:
        raise PipelineError(
            f"None of the {len(items):,} items has a media file (the first: "
            f"{catalogue.corpus.media_path(items[0])}). Name the folder of the media with --media-dir."
        )
    failed = {item: failures[key] for item in items if (key := catalogue.keys.get(item.id, "")) in failures}
    absent = {item.id: ABSENT for item in items if item.id not in catalogue.keys}
    causes = {item.id: cause for item, cause in failed.items()}
    if catalogue.corpus.format == "media":  # The user did not choose these ids, and needs the paths.
        causes = {item.id: f"{cause} ({item.media})" for item, cause in failed.items()}
    write_left_out(folder, {**catalogue.corpus.left_out, **absent, **causes})
    if not failed:
        return 0

    lines = [f"  {item.id} ({item.media}): {cause}" for item, cause in list(failed.items())[:SHOWN]]
    if len(failed) > SHOWN:
        lines.append(f"  and {len(failed) - SHOWN:,} more, which {LEFT_OUT_FILE} lists")
    count = f"{len(failed):,} of {len(catalogue.keys):,} media files cannot be {verb}"
    if len(failed) > limit * len(catalogue.keys) or len(failed) == len(catalogue.keys):
        raise PipelineError(
            "\n".join([f"{count}, which is more than max_failures={limit:g} allows:", *lines])
            + f"\nThe list is {folder / LEFT_OUT_FILE}. Fix or remove them, or raise max_failures. {ADVICE}"
        )
    log.warning("%s", "\n".join([f"{count} and are left out:", *lines, ADVICE]))
    return len(failed)

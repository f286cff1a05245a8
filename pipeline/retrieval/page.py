"""Writes index.html, which needs no server. Its thumbnails are in scripts, which a local page may load."""

import base64
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

import jinja2

from pipeline.retrieval.published import PAGE_FILE
from pipeline.storage.files import write_text

THUMBNAILS = "thumbnails"
# Larger scripts would load slowly for a filter's scattered results, and smaller ones would be too many files.
PER_SCRIPT = 32

ShotRows = Sequence[Mapping[str, Any]]


def write_thumbnails(rows: ShotRows, jpegs: Path, folder: Path) -> None:
    (folder / THUMBNAILS).mkdir()
    with jpegs.open("rb") as file:
        for first in range(0, len(rows), PER_SCRIPT):
            thumbnails = (
                os.pread(file.fileno(), row["thumbnail"], row["offset"])
                for row in rows[first : first + PER_SCRIPT]
            )
            encoded = json.dumps([base64.b64encode(jpeg).decode() for jpeg in thumbnails])
            (folder / THUMBNAILS / f"{first // PER_SCRIPT}.js").write_text(
                f"showThumbnails({first}, {encoded});\n"
            )


def write_page(rows: ShotRows, root: Path, work_dir: Path, output: Path, folder: Path) -> None:
    """Write the page to `folder`, with links that work from the top of the work folder."""
    names = {row["media"]: row["file"] for row in rows}
    numbers = {media: number for number, media in enumerate(names)}

    def addresses(path: Path) -> list[str]:
        """Return a relative address, for footage that moves with the work folder, and an absolute one."""
        return [quote(os.fsencode(os.path.relpath(path, work_dir))), path.as_uri()]

    index = {
        "files": [[name, *addresses(root / media)] for media, name in names.items()],
        "shots": [[numbers[row["media"]], row["start"], row["end"], row["caption"] or ""] for row in rows],
        "thumbnails": f"{output.relative_to(work_dir).as_posix()}/{THUMBNAILS}",
        "perScript": PER_SCRIPT,
    }
    templates = jinja2.Environment(loader=jinja2.PackageLoader("pipeline.retrieval"), autoescape=True)
    write_text(folder / PAGE_FILE, templates.get_template(PAGE_FILE).render(title=root.name, index=index))

"""Writes index.html, which needs no server. Its thumbnails are in scripts, which a local page may load."""

import base64
import json
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

import jinja2

from data.names import printable_name
from pipeline.retrieval.folders import PICTURES, IndexedFolder
from pipeline.retrieval.published import PAGE_FILE
from pipeline.retrieval.shots import IndexedShot
from pipeline.storage.files import write_text

THUMBNAILS = "thumbnails"
# Larger scripts would load slowly for a filter's scattered results, and smaller ones would be too many files.
PER_SCRIPT = 32


def write_thumbnails(rows: Sequence[Mapping[str, Any]], jpegs: Path, folder: Path) -> None:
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


def read_thumbnail(work_dir: Path, folder: IndexedFolder, row: int) -> bytes:
    script = work_dir / folder.layers[PICTURES] / THUMBNAILS / f"{row // PER_SCRIPT}.js"
    return base64.b64decode(script.read_text().split('"')[1::2][row % PER_SCRIPT])


def write_page(
    shots: Iterable[tuple[IndexedShot, int, int]],
    folders: Sequence[IndexedFolder],
    work_dir: Path,
    path: Path,
) -> None:
    """Write the page, with links that work from the top of the work folder.

    Each shot comes with the position of its folder, and its row in that folder's pictures.
    """
    files: dict[tuple[str, str], int] = {}
    rows = []
    for shot, folder, picture in shots:
        file = files.setdefault((shot.root, shot.file), len(files))
        texts = (shot.caption, shot.speech, shot.screen_text)
        rows.append(
            [shot.id, file, shot.start, shot.end, shot.fps, folder, picture, *(text or "" for text in texts)]
        )

    def described(root: str, file: str) -> list[str]:
        """Return a name, an address that works if the footage moves with the page, and an absolute one."""
        name, media = f"{Path(root).name}/{file}" if len(folders) > 1 else file, Path(root, file)
        return [printable_name(name), quote(os.fsencode(os.path.relpath(media, work_dir))), media.as_uri()]

    index = {
        "files": [described(*file) for file in files],
        "shots": rows,
        "thumbnails": [f"{folder.layers.get(PICTURES)}/{THUMBNAILS}" for folder in folders],
        "perScript": PER_SCRIPT,
    }
    title = ", ".join(Path(folder.root).name for folder in folders)
    templates = jinja2.Environment(loader=jinja2.PackageLoader("pipeline.retrieval"), autoescape=True)
    write_text(path, templates.get_template(PAGE_FILE).render(title=title, index=index))

"""The status of the index: its folders and the user's corrections."""

import shlex
from pathlib import Path
from typing import Any

from data.names import printable_name
from pipeline.retrieval.corrections import read_corrections
from pipeline.retrieval.published import IndexFolder
from pipeline.storage.outputs import Record


def index_status(work_dir: Path) -> dict[str, Any]:
    published = IndexFolder(work_dir)
    joined = published.joined
    return {
        "folders": [
            {"folder": folder.dataset, "layers": [*folder.layers], "offline": folder.is_offline}
            for folder in published.folders
        ],
        "corrections": len(read_corrections(work_dir).current()),
        "unplaced": joined[1].details["unplaced"] if joined else [],
    }


def format_index_status(status: dict[str, Any]) -> list[str]:
    lines = ["Index"] if status["folders"] else []
    for folder in status["folders"]:
        offline = " (offline)" if folder["offline"] else ""
        lines.append(f"  {printable_name(folder['folder'])}{offline}: {', '.join(folder['layers'])}")
    if status["corrections"]:
        unplaced = f", of which these {len(status['unplaced']):,} fit no shot:" if status["unplaced"] else ""
        lines.append(f"Corrections: {status['corrections']:,}{unplaced}")
    for correction in status["unplaced"]:
        place = f"{correction['file']}, {correction['start']:g} to {correction['end']:g} s"
        lines.append(f"  {place}, {correction['column']}: {printable_name(correction['text'])}")
    return lines


def unplaced_warning(joined: Record, work_dir: Path) -> str:
    if not (count := len(joined.details["unplaced"])):
        return ""
    command = shlex.join(["reelcap", "status", "--work-dir", str(work_dir)])
    return f"Corrections that fit no shot now: {count:,}. They are kept, and `{command}` lists them."

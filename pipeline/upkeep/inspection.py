"""The text that `reelcap inspect` prints."""

from pathlib import Path
from typing import Any

from pipeline.evaluation.tables import format_table

FINDINGS = {
    "missing_media_ids": "Items whose media are missing",
    "media_without_captions": "Media on disk with no captions",
    "items_without_captions": "Items with no captions",
    "items_in_two_splits": "Items in two splits",
    "sources_in_two_splits": "Source videos or groups in two splits",
}
MAX_EXAMPLES = 3


def format_inspection(summary: dict[str, Any]) -> str:
    """Format what `data.inspection.inspect_corpus` returns."""
    rows = [["split", "items", "captions", ""]]
    for name, counts in summary["splits"].items():
        note = "(no references)" if counts["items"] and not counts["captions"] else ""
        rows.append([name, f"{counts['items']:,}", f"{counts['captions']:,}", note])
    lines = [f"Format: {summary['format']}", f"Media:  {summary['media_root']}"]
    if summary["format"] == "media":
        items = sum(counts["items"] for counts in summary["splits"].values())
        return "\n".join([*lines, f"Items:  {items:,}, with no captions"])
    for path, roles in summary.get("columns", {}).items():
        taken = ", ".join(
            name if name == role else f"{name} as the {role}" for name, role in roles.items() if role
        )
        lines += ["", f"Columns of {Path(path).parent.name}/{Path(path).name}", f"  read: {taken}"]
        if left := [name for name, role in roles.items() if name and not role]:
            lines.append(f"  left: {', '.join(left)}")
    lines += ["", format_table(rows, ends_in_text=True), ""]
    for key, title in FINDINGS.items():
        found = summary[key]
        examples = [*found[:MAX_EXAMPLES], "..."] if len(found) > MAX_EXAMPLES else found
        lines.append(f"{title}: {len(found):,}" + (f" ({', '.join(examples)})" if found else ""))
    return "\n".join(lines)

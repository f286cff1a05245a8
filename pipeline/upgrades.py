"""The version of each stored format, and all that reelcap knows about the data of earlier releases.

Data is upgraded in memory as it is read, and its files are left unchanged. To change a format, append a step
to its `Format`. The step takes the content of the previous version and returns that of the new one.
"""

import hashlib
import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from data.names import real_name
from pipeline.runtime.errors import PipelineError

Content = dict[str, Any]

# Earlier releases wrote this subdirectory of the work folder and this file in a cache of shards.
RETIRED_SUBDIRECTORY, RETIRED_CACHE_FILE = "engines", ".decoding-2"

# Earlier releases stored no value for these settings. Each has the value that gives their behavior.
_MBR = {"samples": 0, "neighbours": 0, "whole_sentences": False}
_TRAINING = {"keep_last": False, "label_smoothing": 0.0, "averaging": 0.0, **_MBR}
_START = {"normalise": False, "zipf_start": False, **_TRAINING}
_PICKER = {"accumulate": False, "picker_prior": False, "graded_penalty": False, "draws": 1}
_IMPLIED_SETTINGS: dict[str, Content] = {
    "cam-rnn": _START,
    "marn": {**_START, "mix_by": "cider"},
    "saat": _TRAINING | {"predicted_verbs": 0.0, "zipf_start": False},
    "picknet": {**_START, **_PICKER, "subsets": False, "even_picks": False},
    "sat-soft": _TRAINING,
    "sat-hard": {**_TRAINING, "caption_baseline": False, "inference": "expected"},
    "transformer": _TRAINING,
    "best": _MBR,
    "vlm": {"grounding_weight": 0.0, "merging": 0.0},
}


@dataclass(frozen=True)
class Format:
    """A stored format, with the steps that upgrade version 1 to version 2, version 2 to 3, and so on."""

    steps: Sequence[Callable[[Content], Content]] = ()

    @property
    def version(self) -> int:
        return len(self.steps) + 1

    def upgrade(self, content: Content, path: Path) -> Content:
        """Return the content that was read from `path` in the current version, or refuse a later one."""
        version = int(content.get("format_version", 1))
        if version > self.version:
            raise PipelineError(
                f"{path} has format version {version}, and this reelcap reads up to {self.version}. "
                "Upgrade reelcap to open it."
            )
        for step in self.steps[version - 1 :]:
            content = step(content)
        return {**content, "format_version": self.version}


def _unchanged(content: Content) -> Content:
    return content


def _upgrade_settings(captioner: str, settings: Content) -> Content:
    """Add the settings that a stored captioner is missing, and drop PickNet's `calibrate`.

    An ensemble stores its members' settings as `<captioner>.<setting>`. A plug-in that extends PickNet is
    recognized by its `picker_width`.
    """
    upgraded = _IMPLIED_SETTINGS.get(captioner, {}) | settings
    for key in settings:
        member, dot, name = key.rpartition(".")
        for implied, value in _IMPLIED_SETTINGS.get(member, {}).items():
            upgraded.setdefault(f"{member}.{implied}", value)
        if name == "picker_width":
            upgraded.pop(f"{member}{dot}calibrate", None)
    return upgraded


def _upgrade_model(model: Content) -> Content:
    if not isinstance(model.get("settings"), dict):
        return model  # The reader reports the damage.
    return {**model, "settings": _upgrade_settings(str(model.get("captioner")), model["settings"])}


def _upgrade_shard(manifest: Content) -> Content:
    """Give a shard of captions the fields that every shard has."""
    if "captions" not in manifest:
        return manifest
    captions, notes = (
        zip(manifest.get("keys", ()), manifest["captions"], strict=True),
        manifest.get("notes", {}),
    )
    results = [{"caption": text, **notes.get(key, {})} for key, text in captions]
    return {**manifest, "sizes": {}, "results": results}


def _upgrade_run(run: Content) -> Content:
    run = {"sizes": {}, "checksums": {}, **run}
    if "settings" in run:  # An unfinished run has none.
        run["settings"] = {name: _upgrade_settings(name, values) for name, values in run["settings"].items()}
    return run


def _upgrade_index_manifest(manifest: Content) -> Content:
    """Give it the fields of every manifest of published files. Version 1 has a list of two checksums."""
    checksums = dict(zip(("index.parquet", "index.html"), manifest.get("checksums", ()), strict=False))
    return {**manifest, "stamp": "", "sizes": {}, "checksums": checksums}


def _upgrade_index_table(index: Content) -> Content:
    """Add the columns that version 1 lacks. Its one table is both the pictures and the captions."""
    table = index["table"]
    unknown = dict.fromkeys(
        ("recorded", "grounding", "sharpness", "clean_start", "clean_end"), [None] * len(table)
    )
    for name, values in {"id": index["shot_ids"](), **unknown}.items():
        table = table.append_column(name, [values])
    return {**index, "table": table}


# From version 2 on, a record, a shard and a model always have a SHA256SUMS file beside them.
RECORD = Format([_unchanged])
SHARD = Format([_upgrade_shard])
MODEL = Format([_upgrade_model])
RUN = Format([_upgrade_run])
CHECKPOINT = Format([_unchanged])  # Version 2 added the EMA and the mid-epoch state, which are both optional.
STORE = Format()
INDEX = Format([_upgrade_index_table])
_JSON_FORMATS = {
    "record.json": RECORD,
    "receipt.json": SHARD,
    "model.json": MODEL,
    "run.json": RUN,
    "published.json": Format([_upgrade_index_manifest]),
}


def format_of(path: Path) -> Format:
    """Return the format of a JSON file. The files that are not listed above are still at version 1."""
    return _JSON_FORMATS.get(path.name, Format())


def _read_version_1(path: Path) -> Content:
    """Return a JSON file as it is stored, or an empty dictionary unless it is readable and at version 1."""
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError):
        return {}
    return content if isinstance(content, dict) and content.get("format_version") == 1 else {}


def predates_checksums(folder: Path) -> bool:
    """Return whether reelcap 0.1, which wrote no checksums, wrote this output, shard or model.

    Reelcap 0.2 wrote checksums without raising the format versions. It also marked each output and each cache
    of shards with a hidden file, and stored the setting `whole_sentences` with each model.
    """
    if (folder / ".reelcap").exists():
        return False
    if _read_version_1(folder / "receipt.json"):
        return not (folder.parent / RETIRED_CACHE_FILE).exists()
    if isinstance(settings := _read_version_1(folder / "model.json").get("settings"), dict):
        return "whole_sentences" not in settings
    return bool(_read_version_1(folder / "record.json"))


def is_unmarked_output(folder: Path) -> bool:
    """Return whether this is an output of reelcap 0.1, which wrote no marker, under its original name."""
    if not (predates_checksums(folder) and (record := _read_version_1(folder / "record.json"))):
        return False
    fingerprint = hashlib.sha256(json.dumps([record.get("made_from")], sort_keys=True).encode()).hexdigest()
    return folder.name.rpartition("-")[2] == fingerprint[:12]


def add_index_folders(manifest: Content, work_dir: Path) -> None:
    """Give the manifest of an index of reelcap 0.2 the list of folders, in which it is the only one."""
    if "folders" not in manifest:
        output = manifest["output"]
        root = _read_version_1(work_dir / output / "record.json").get("details", {}).get("root")
        folder = {"dataset": root, "root": root, "layers": {"pictures": output, "captions": output}}
        manifest["folders"] = [folder] if root else []


def index_sources(index: Path) -> dict[str, str]:
    """Return the digest of each media file of an index of reelcap 0.2, which stored no sources.json.

    The digests are in the shots that the index was made from. Without those, the files are read again.
    """
    record = _read_version_1(index / "record.json")
    for folder in index.parent.parent.glob("shots/*/"):
        if _read_version_1(folder / "record.json").get("stamp") in record["made_from"]["inputs"]:
            corpus = {"items": [], **_read_version_1(folder / "corpus.json")}
            return {media: corpus["keys"][item_id][:32] for item_id, media, *_ in corpus["items"]}

    import pyarrow.parquet as pq  # It is slow to import.

    def file_digest(name: str) -> str:
        with suppress(OSError), Path(record["details"]["root"], name).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:32]
        return hashlib.sha256(name.encode()).hexdigest()[:32]  # Its shots still need ids.

    with (index / "index.parquet").open("rb") as table:
        names = pq.ParquetFile(table).read(["file"])["file"].unique().to_pylist()
    return {name: file_digest(name) for name in map(real_name, names)}

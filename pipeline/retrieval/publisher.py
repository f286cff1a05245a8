"""Changes the index: joins its folders' layers and the corrections into one output, and publishes that."""

import logging
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import asdict, replace
from pathlib import Path

from data.names import printable_name
from data.readers.shots import MARK, MODEL_CAPTION
from pipeline.corpus.left_out import read_left_out, write_left_out
from pipeline.decoding.errors import Cause
from pipeline.retrieval.corrections import CAPTION, Correction, read_corrections
from pipeline.retrieval.database import DATABASE_FILE, Database
from pipeline.retrieval.database_writer import write_database
from pipeline.retrieval.folders import INDEXES, PICTURES, SPEECH, TABLE_FILE, IndexedFolder
from pipeline.retrieval.page import write_page
from pipeline.retrieval.published import CHECKED_FILE, PAGE_FILE, IndexFolder, index_command, is_whole
from pipeline.retrieval.table import write_table
from pipeline.storage.files import digest
from pipeline.storage.locks import locked
from pipeline.storage.outputs import Draft, Outcome, Record, discard_output, read_record
from pipeline.storage.ownership import is_marked
from pipeline.storage.spreadsheets import write_spreadsheet

log = logging.getLogger("reelcap")

Change = Callable[[list[IndexedFolder]], list[IndexedFolder]]


def update_index(work_dir: Path, change: Change = list) -> Record:
    """Change the list of folders, publish them with the present corrections, and return the record."""
    with locked(work_dir / INDEXES / "publishing"):
        published = IndexFolder(work_dir)
        published.check_no_conflicts()
        folders, previous = change(published.folders), published.manifest.get("output", "")
        readable = [_with_whole_layers(folder, work_dir) for folder in folders]
        # A correction that is taken from here on makes the output out of date, and is published after it.
        output, fingerprint = published.output_for(folders), published.fingerprint(folders)
        if not (is_whole(output) and (record := read_record(output))):
            draft = Draft(output, resumable=False, rerun_token="")
            record = draft.publish(
                "IndexVideos", fingerprint, _write_joined(readable, work_dir, draft.path, work_dir / previous)
            )
        if not published.has(publication := published.publication(folders, output, record)):
            published.publish(publication)
        # The output before this one stays, for a search that is just opening it.
        for old in set(filter(is_marked, output.parent.glob("joined-*"))) - {output, work_dir / previous}:
            discard_output(old)
    return record


def _with_whole_layers(folder: IndexedFolder, work_dir: Path) -> IndexedFolder:
    """Leave out a folder's damaged layers, so that they do not keep other folders from being indexed."""
    whole = {name: layer for name, layer in folder.layers.items() if is_whole(work_dir / layer)}
    for name in folder.layers.keys() - whole.keys():
        log.warning(
            "%s is missing or damaged. Run %s again.",
            *(work_dir / folder.layers[name], index_command(work_dir, folder.dataset)),
        )
    return replace(folder, layers=whole)


def _write_joined(folders: Sequence[IndexedFolder], work_dir: Path, output: Path, previous: Path) -> Outcome:
    pictures_hash = digest(
        [(folder.root, folder.layers.get(PICTURES), folder.superseded) for folder in folders]
    )
    duplicates, corrections = _known_duplicates(previous, pictures_hash), read_corrections(work_dir)
    unplaced = write_database(folders, work_dir, corrections, output / DATABASE_FILE, duplicates)
    with closing(Database(output / DATABASE_FILE)) as database:
        write_table(database, folders, work_dir, output / TABLE_FILE)
        numbers, pictures = (database.numbers(name, "shots").tolist() for name in ("folder", "picture"))
        write_page(
            zip(database.shots(), numbers, pictures, strict=True), folders, work_dir, output / PAGE_FILE
        )
        checked = _write_checked(database, unplaced, output / CHECKED_FILE)
        [files] = database.numbers("files", "(SELECT count(DISTINCT path) AS files FROM shots)")
    write_left_out(output, causes := _left_out(folders, work_dir))
    summary = f"{database.count:,} shots of {files:,} files" + (
        f" in {len(folders)} folders" if folders[1:] else ""
    )
    return Outcome(
        summary,
        {
            "left_out": len(causes),
            "checked": checked,
            "corrections": corrections.state,
            "pictures": pictures_hash,
            "unplaced": [*map(asdict, unplaced)],
        },
    )


def _known_duplicates(previous: Path, pictures_hash: str) -> dict[str, str] | None:
    """Return the duplicates of the output before, if only words have changed since. They are slow to find."""
    record = read_record(previous)
    if not (
        record and record.details.get("pictures") == pictures_hash and is_whole(previous, [DATABASE_FILE])
    ):
        return None
    with closing(Database(previous / DATABASE_FILE)) as database:
        return {shot.id: str(shot.duplicate_of) for shot in database.shots("duplicate_of NOTNULL")}


def _write_checked(database: Database, unplaced: Sequence[Correction], path: Path) -> int:
    """Write the user's captions as a data set, if there are any, and return their number.

    A caption that fits no shot is still true of its own part of the file.
    """
    captions = [(shot.path, shot.start, shot.end, shot.caption) for shot in database.shots("checked")]
    for correction in (correction for correction in unplaced if correction.column == CAPTION):
        if shot := next(database.shots("id GLOB ?", f"{correction.content}-*"), None):
            captions.append((shot.path, correction.start, correction.end, correction.text))
    rows = [
        (printable_name(str(file)), *((start, end) if end else (None, None)), caption, "x", None)
        for file, start, end, caption in captions
    ]
    if rows:
        write_spreadsheet(path, ("file", "start", "end", CAPTION, MARK, MODEL_CAPTION), rows)
    return len(rows)


def _left_out_of(folder: IndexedFolder, work_dir: Path) -> dict[str, str]:
    """Return the cause for each item that a layer of this folder lacks."""
    by_layer = {name: read_left_out(work_dir / layer) for name, layer in folder.layers.items()}
    speech_causes = by_layer.pop(SPEECH, None)
    causes = {name: cause for layer in by_layer.values() for name, cause in layer.items()}
    if speech_causes is None:
        return causes
    # A video with no picture is indexed by its speech, and a file that failed twice is listed once.
    causes = {name: cause for name, cause in causes.items() if not cause.startswith(Cause.AUDIO_ONLY)}
    listed = set(causes.values())
    return causes | {
        name: cause for name, cause in speech_causes.items() if f"{cause} ({name})" not in listed
    }


def _left_out(folders: Sequence[IndexedFolder], work_dir: Path) -> dict[str, str]:
    causes: dict[str, str] = {}
    for folder in folders:
        prefix = f"{folder.root}/" if folders[1:] else ""
        causes |= {prefix + name: cause for name, cause in _left_out_of(folder, work_dir).items()}
    return causes

"""Opens a work folder's index for reading."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pipeline.corpus.sources import Span
from pipeline.retrieval.corrections import CAPTION, Correction, Corrections, moment, read_corrections
from pipeline.retrieval.database import DATABASE_FILE, Database
from pipeline.retrieval.folders import PICTURES
from pipeline.retrieval.published import IndexFolder, check_whole, index_command, is_whole
from pipeline.runtime.errors import PipelineError
from pipeline.storage.outputs import load_record


class NoIndex(PipelineError):
    """The work folder has no index yet."""


class OpenedIndex:
    """The published index, with the corrections taken since. It writes nothing to the work folder."""

    def __init__(self, work_dir: Path) -> None:
        published = IndexFolder(work_dir)
        self.work_dir, self.folders = work_dir, published.folders
        if not self.folders:
            raise NoIndex(
                f"{work_dir} has no index. Run {index_command(work_dir)}, or name another --work-dir."
            )
        self.opened_at = moment()  # It has every correction that was taken before this.
        if (joined := published.joined) and is_whole(joined[0], [DATABASE_FILE]):
            self.database, self._included = (
                Database(joined[0] / DATABASE_FILE),
                joined[1].details["corrections"],
            )
            self.catch_up()
        else:
            self._join(read_corrections(work_dir))

    def catch_up(self) -> None:
        """Take in the corrections that the database lacks. Only those of transcripts need a new one."""
        opened_at, corrections = moment(), read_corrections(self.work_dir)
        newer = corrections.since(self._included)
        if newer is None or any(correction.column != CAPTION for correction in newer):
            self._join(corrections)
        else:
            self._set_captions(newer, corrections)
        self.opened_at, self._included = opened_at, corrections.state

    def _set_captions(self, newer: Sequence[Correction], corrections: Corrections) -> None:
        for correction in newer:
            for shot in list(self.database.shots("id GLOB ?", f"{correction.content}-*")):
                if correction.fits(span := Span(correction.content, shot.start, shot.end)):
                    self.database.set_caption(shot.id, corrections.text_of(span, CAPTION))

    def _join(self, corrections: Corrections) -> None:
        """Join the layers into a private database, as after a command that was killed before it published."""
        from pipeline.retrieval.database_writer import write_database  # A search seldom needs these imports.

        for folder in self.folders:
            for layer in folder.layers.values():
                check_whole(self.work_dir / layer, None, self.work_dir, folder.dataset)
        with tempfile.TemporaryDirectory() as scratch:  # The open file outlives its name.
            write_database(self.folders, self.work_dir, corrections, path := Path(scratch, DATABASE_FILE))
            self.database, self._included = Database(path), corrections.state

    def picture_layers(self) -> dict[int, tuple[Path, dict[str, Any]]]:
        """Return the output and its record's details for each folder that has pictures, by its position."""
        outputs = {
            n: self.work_dir / f.layers[PICTURES] for n, f in enumerate(self.folders) if PICTURES in f.layers
        }
        return {
            number: (path, record.details)
            for number, path in outputs.items()
            if (record := load_record(path))
        }

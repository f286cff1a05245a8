"""Opens a work folder's index for reading."""

import tempfile
from pathlib import Path
from typing import Any

from pipeline.retrieval.corrections import moment, read_corrections
from pipeline.retrieval.database import DATABASE_FILE, Database
from pipeline.retrieval.folders import PICTURES
from pipeline.retrieval.published import IndexFolder, check_whole, index_command, is_whole
from pipeline.runtime.errors import PipelineError
from pipeline.storage.outputs import load_record


class OpenedIndex:
    """The index as it was when it was opened. It writes nothing to the work folder."""

    def __init__(self, work_dir: Path) -> None:
        self.opened_at = moment()  # It has every correction that was taken before this.
        published = IndexFolder(work_dir)
        self.work_dir, self.folders = work_dir, published.folders
        if not self.folders:
            raise PipelineError(
                f"{work_dir} has no index. Run {index_command(work_dir)}, or name another --work-dir."
            )
        if (joined := published.joined) and is_whole(joined[0], [DATABASE_FILE]):
            self.database = Database(joined[0] / DATABASE_FILE)
        else:
            self.database = self._joined_now()

    def _joined_now(self) -> Database:
        """Join the layers, as after a `reelcap correct` that was killed before it could publish."""
        from pipeline.retrieval.database_writer import write_database  # A search seldom needs these imports.

        for folder in self.folders:
            for layer in folder.layers.values():
                check_whole(self.work_dir / layer, None, self.work_dir, folder.dataset)
        with tempfile.TemporaryDirectory() as scratch:  # The open file outlives its name.
            path = Path(scratch, DATABASE_FILE)
            write_database(self.folders, self.work_dir, read_corrections(self.work_dir), path)
            return Database(path)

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

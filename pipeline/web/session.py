"""What the server keeps between requests: the opened index, its previews and its jobs."""

import tempfile
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from fastapi import Depends, Request

from pipeline.retrieval.browsing import find_shot
from pipeline.retrieval.corrections import CORRECTIONS_FILE
from pipeline.retrieval.published import IndexFolder
from pipeline.retrieval.search import Index
from pipeline.retrieval.shots import IndexedShot
from pipeline.web.jobs import Job
from pipeline.web.previews import Previews

PUBLISH_SECONDS = 60  # This long after the last edit, index.parquet and index.html are written again.


class Session:
    def __init__(self, work_dir: Path, program: Sequence[str], settings: str = "") -> None:
        """`program` is the command line of `reelcap`, and `settings` are for learning."""
        self.work_dir, self.program, self.settings = work_dir, program, settings
        self.previews, self.examples = Previews(work_dir), tempfile.TemporaryDirectory()
        self.jobs: list[Job] = []
        self.lock = threading.RLock()  # Requests come in threads, and take turns at the index.
        self._index: Index | None = None
        self._seen: dict[str, object] = {}
        self._publishing: threading.Timer | None = None

    @property
    def index(self) -> Index:
        """The index as it is on disk now, whichever process has changed it. Hold the lock to use it."""
        with self.lock:
            now = {
                name: _version(self.work_dir / name) for name in (IndexFolder.manifest_name, CORRECTIONS_FILE)
            }
            if self._index is None or now[IndexFolder.manifest_name] != self._seen[IndexFolder.manifest_name]:
                self._index = Index(self.work_dir)
            elif now != self._seen:
                self._index.opened.catch_up()
            self._seen = dict(now)
            return self._index

    def shot(self, shot_id: str) -> IndexedShot:
        with self.lock:
            return find_shot(self.index.database, shot_id)

    def command(self, *arguments: str) -> list[str]:
        return [*self.program, *arguments, f"--work-dir={self.work_dir}"]

    def publish_soon(self) -> None:
        if self._publishing:
            self._publishing.cancel()
        self._publishing = threading.Timer(PUBLISH_SECONDS, self._publish)
        self._publishing.daemon = True
        self._publishing.start()

    def _publish(self) -> None:
        self._publishing = None
        Job("Publishing the corrections", [self.command("correct")]).wait()

    def close(self) -> None:
        for job in self.jobs:
            job.stop()
        self.previews.close()
        self.examples.cleanup()
        if self._publishing:
            self._publishing.cancel()
            self._publish()


def _version(path: Path) -> object:
    try:
        return (status := path.stat()).st_ino, status.st_mtime_ns, status.st_size
    except FileNotFoundError:
        return None


async def _session_of(request: Request) -> Session:
    return request.app.state.session


CurrentSession = Annotated[Session, Depends(_session_of)]

"""Runs long work as `reelcap` processes."""

import os
import signal
import subprocess
import tempfile
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pipeline.runtime.processes import child_environment

SHOWN_LINES = 6


class Job:
    """Some commands, of which each starts when the one before has succeeded."""

    def __init__(self, title: str, commands: Sequence[Sequence[str]], folder: Path | None = None) -> None:
        self.title, self.folder = title, folder  # The folder is where an export is written.
        self.state = "running"
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as the job)
        self._process: subprocess.Popen[bytes] | None = None
        self._starting = threading.Lock()
        self._thread = threading.Thread(target=self._run, args=(commands,), daemon=True)
        self._thread.start()

    def _run(self, commands: Sequence[Sequence[str]]) -> None:
        streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": self._log, "stderr": self._log}
        for command in commands:
            with self._starting:
                if self.state != "running":
                    return
                self._process = subprocess.Popen(
                    command, env=os.environ | child_environment(), process_group=0, **streams
                )
            if self._process.wait():
                self.state = "failed" if self.state == "running" else self.state
                return
        self.state = "done"

    def stop(self) -> None:
        """Interrupt it as Ctrl-C does. What it has done is kept, so the same job resumes."""
        with self._starting:
            if self.state == "running":
                self.state = "stopped"
                if self._process:
                    self._process.send_signal(signal.SIGTERM)
        self.wait()

    def wait(self) -> None:
        self._thread.join()

    def last_lines(self) -> list[str]:
        size = os.fstat(self._log.fileno()).st_size
        tail = os.pread(self._log.fileno(), 4000, max(size - 4000, 0)).decode(errors="replace")
        return [line for line in tail.splitlines() if line.strip()][-SHOWN_LINES:]

    def files(self) -> list[Path]:
        """Return the files that it exported, unless they are a folder of clips."""
        is_finished = self.folder and self.state != "running"
        return sorted(filter(Path.is_file, self.folder.glob("[!.]*"))) if self.folder and is_finished else []

"""Java programs as child processes that cannot hang a run or outlive it."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib.resources import files
from typing import NoReturn

from pipeline.runtime.errors import PipelineError
from pipeline.runtime.processes import killed_with_parent

DEADLINE = 300.0  # Seconds to wait for an answer. METEOR reads a large table before its first one.

JVM_OPTIONS = (
    # Under a decimal-comma locale METEOR cannot read the numbers that it wrote itself.
    "-Duser.language=en",
    "-Duser.country=US",
    "-Duser.language.format=en",
    "-Duser.country.format=US",
    "-Dfile.encoding=UTF-8",
    "-Dstdout.encoding=UTF-8",
    "-XX:+DisplayVMOutputToStderr",  # Standard output is reserved for the answers.
    "-XX:-UsePerfData",  # Without this, a killed JVM leaves a file behind.
    "-XX:+UseSerialGC",
)


def find_java() -> str | None:
    """Return the path of `java` in JAVA_HOME, or else on PATH."""
    home = os.environ.get("JAVA_HOME")
    java = (home and shutil.which("java", path=f"{home}{os.sep}bin")) or shutil.which("java")
    if sys.platform == "darwin" and java == "/usr/bin/java":
        # macOS has a placeholder there even when no runtime is installed.
        lookup = subprocess.run(["/usr/libexec/java_home"], capture_output=True, check=False)
        return java if lookup.returncode == 0 else None
    return java


def jar_path(relative: str) -> str:
    """Return the path of a jar that is installed with pycocoevalcap."""
    return str(files("pycocoevalcap").joinpath(relative))


class JavaProcess:
    """A running Java program that reads lines and answers in lines."""

    def __init__(self, name: str, java: str, arguments: Sequence[str], deadline: float = DEADLINE) -> None:
        self._name, self._java, self._deadline = name, java, deadline
        # On systems other than Linux, the process ends when its stdin is closed.
        command = killed_with_parent([java, *JVM_OPTIONS, *arguments])
        self._stderr = tempfile.TemporaryFile()  # noqa: SIM115 (It stays open while the process runs.)
        # One thread writes while the other reads, so neither pipe can fill up. The pool also starts the
        # process, because Linux kills it when the starting thread ends, and the caller's may end early.
        self._threads = ThreadPoolExecutor(2)
        self._process = self._threads.submit(
            subprocess.Popen, command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._stderr
        ).result()
        assert self._process.stdin and self._process.stdout
        self._input, self._output = self._process.stdin, self._process.stdout

    @property
    def pid(self) -> int:
        return self._process.pid

    def send(self, lines: Sequence[str]) -> None:
        """Write the lines without blocking. Receive the answers before sending more."""
        self._threads.submit(self._write, lines)

    def receive(self) -> str:
        try:
            line = self._threads.submit(self._output.readline).result(self._deadline)
        except TimeoutError:
            self.fail(f"gave no answer for {self._deadline:g} s")
        if not line:
            self.fail("ended before it had answered")
        return line.decode(errors="replace").strip()

    def finish(self, lines: Sequence[str]) -> list[str]:
        """Send the last input, and return all that the program prints until it ends."""
        try:
            output, _ = self._process.communicate(_encode(lines), self._deadline)
        except subprocess.TimeoutExpired:
            self.fail(f"did not finish in {self._deadline:g} s")
        if self._process.returncode != 0:
            self.fail("failed")
        return [line.decode(errors="replace") for line in output.splitlines()]

    def fail(self, problem: str) -> NoReturn:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(0.5)  # Let a dying process write its error output and exit.
        status = "" if self._process.returncode is None else f" (exit status {self._process.returncode})"
        self._stderr.seek(0)
        errors = self._stderr.read().decode(errors="replace").strip()[-600:]
        self.close()
        raise PipelineError(
            f"{self._name} {problem}{status}. Check that `{self._java} -version` works and that 2 GB of "
            "memory are free, then run the command again." + (f" Java said:\n{errors}" if errors else "")
        ) from None

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._threads.shutdown()
        for stream in (self._input, self._output, self._stderr):
            with suppress(OSError):  # Closing flushes any input that the dead process never read.
                stream.close()

    def _write(self, lines: Sequence[str]) -> None:
        with suppress(OSError):  # If the process has died, `receive` reports it.
            self._input.write(_encode(lines))
            self._input.flush()


def _encode(lines: Sequence[str]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode(errors="replace")

"""The parent's handle on the decoding process: starts it, sends requests with a deadline, kills it."""

import fcntl
import json
import os
import selectors
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import Future
from contextlib import suppress
from typing import IO, Any

import numpy as np

from pipeline.decoding.errors import Cause, DecodeError
from pipeline.runtime.errors import PipelineError
from pipeline.runtime.processes import child_environment, describe_exit

MAX_POLL_SECONDS = 2e6  # This is 23 days. poll() counts milliseconds in 32 bits.
START_SECONDS = 300.0  # Imports can be very slow on a cluster's shared disk.
PIPE_BYTES = 1 << 20


class Child:
    def __init__(self) -> None:
        self.requests = 0
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - lives as long as the process
        self._process = _start(self._log)
        assert self._process.stdin and self._process.stdout
        self._input, self._output = self._process.stdin, self._process.stdout
        self._unread = b""
        self._selector = selectors.PollSelector()
        self._selector.register(self._output, selectors.EVENT_READ)
        if sys.platform == "linux":
            with suppress(OSError):  # A larger pipe is only an optimisation, and users have a quota.
                fcntl.fcntl(self._output, fcntl.F_SETPIPE_SZ, PIPE_BYTES)

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def alive(self) -> bool:
        return self._process.returncode is None

    def _await_start(self) -> None:
        self._set_deadline(START_SECONDS)
        try:
            while not self._read_line().endswith(b'{"ready": true}'):
                pass  # A site's start-up hooks may print.
        except DecodeError as error:
            if (self._process.returncode or 0) < 0:  # It was killed from outside, so a retry may work.
                raise
            self._log.seek(0)
            last_line = self._log.read().decode(errors="replace").strip().rpartition("\n")[2]
            raise PipelineError(
                f"The decoding process did not start: {last_line or error.detail}. "
                "Check that reelcap and its dependencies are installed in this Python."
            ) from error

    def send_request(self, request: dict[str, Any], seconds: float) -> dict[str, Any]:
        """Send a request and return the response's header. The deadline also covers `read_into`."""
        if not self.requests:
            self._await_start()
        self.requests += 1
        self._set_deadline(seconds)
        line = json.dumps({**request, "seconds": seconds}, default=lambda number: number.item())
        try:
            self._input.write(line.encode() + b"\n")
        except BrokenPipeError:
            raise self._crash() from None
        return self.next_header()

    def next_header(self) -> dict[str, Any]:
        """Return the header of a response's next part, which has a deadline of its own."""
        self._set_deadline(self._seconds)
        return json.loads(self._read_line())

    def read_into(self, array: np.ndarray) -> None:
        # A silent video's array is empty, and only a flat one casts.
        buffer = array.reshape(-1).data.cast("B")
        filled = min(len(self._unread), len(buffer))
        buffer[:filled], self._unread = self._unread[:filled], self._unread[filled:]
        while filled < len(buffer):
            filled += self._receive(buffer[filled:])

    def signal_kill(self) -> None:
        """Kill the process from any thread. A thread that is reading sees it as a crash."""
        self._process.kill()

    def kill(self) -> None:
        """Kill and reaps the process. It has no state to save, and decord can hang on a clean exit."""
        self._process.kill()
        with suppress(subprocess.TimeoutExpired):  # On a dead network disk, a thread reaps it later.
            self._process.wait(timeout=10)
        for resource in (self._selector, self._input, self._output, self._log):
            resource.close()

    def _set_deadline(self, seconds: float) -> None:
        self._seconds, self._deadline = seconds, time.monotonic() + seconds

    def _read_line(self) -> bytes:
        buffer = memoryview(bytearray(4096))
        while b"\n" not in self._unread:
            self._unread += buffer[: self._receive(buffer)]
        line, _, self._unread = self._unread.partition(b"\n")
        return line

    def _receive(self, buffer: memoryview) -> int:
        if not self._selector.select(min(self._deadline - time.monotonic(), MAX_POLL_SECONDS)):
            raise DecodeError(Cause.TIMED_OUT, f"no answer in {self._seconds:.3g} s")
        received = os.readv(self._output.fileno(), [buffer])
        if not received:
            raise self._crash()
        return received

    def _crash(self) -> DecodeError:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(timeout=10)
        return DecodeError(
            Cause.CRASHED, f"its process ended with {describe_exit(self._process.returncode or 0)}"
        )


def _start(log: IO[bytes]) -> "subprocess.Popen[bytes]":
    """Start the process from a thread that lives as long as the process does.

    Linux sends the parent-death signal when the starting *thread* ends, and the caller's may end early.
    """
    environment = os.environ | child_environment() | {"OPENBLAS_NUM_THREADS": "1"}
    started: Future[subprocess.Popen[bytes]] = Future()

    def start_and_wait() -> None:
        try:
            process = subprocess.Popen(
                [sys.executable, "-m", "pipeline.decoding.worker", str(os.getpid())],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=environment,
                process_group=0,  # The terminal's Ctrl-C then reaches only the parent.
            )
        except OSError as error:
            advice = "Use fewer workers, or free some memory."
            started.set_exception(PipelineError(f"The decoding process did not start: {error}. {advice}"))
        else:
            started.set_result(process)
            process.wait()

    threading.Thread(target=start_and_wait, name="decoder-keeper", daemon=True).start()
    return started.result()

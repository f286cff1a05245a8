"""Search, watch, correct and collect shots in a browser."""

import sys
from argparse import ArgumentParser, Namespace
from contextlib import suppress
from pathlib import Path

from tasks.signals import stoppable

EXAMPLE = "reelcap serve --work-dir work"
DEFAULT_PORT = 8765


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--work-dir", type=Path, default=Path("work"), metavar="DIR", help="work if left out")
    parser.add_argument("--port", type=int, metavar="N", help=f"{DEFAULT_PORT} if that is free; 0 takes any")
    parser.add_argument(
        "--set", action="append", default=[], metavar="K=V", help="settings for the page's fine-tuning"
    )


def run(arguments: Namespace) -> int:
    from pipeline.web.app import listen, serve
    from pipeline.web.session import Session

    def announce(address: str) -> None:
        print("Open this address in a browser, and stop the server with Ctrl-C:", file=sys.stderr)
        print(address, flush=True)

    listener = listen([DEFAULT_PORT, 0] if arguments.port is None else [arguments.port])
    program = [sys.executable, "-m", "tasks.commands"]
    session = Session(arguments.work_dir.expanduser().absolute(), program, ",".join(arguments.set))
    with stoppable(), suppress(KeyboardInterrupt):
        serve(session, listener, announce)
    return 0

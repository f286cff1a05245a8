"""How long a user waits for the page of `reelcap serve`, in Chromium and on a large index.

    python -m benchmarks.page INDEXED WORK [--shots 100000]

INDEXED and the made-up shots are as in large_index.py. A time runs from the action until the list and its
visible thumbnails are shown, or until the video plays. The previews are of generated 1080p ProRes HQ.
"""

import argparse
import statistics
import subprocess
import time
from collections.abc import Callable, Iterable
from contextlib import closing
from pathlib import Path
from shutil import rmtree

from benchmarks.large_index import QUERIES, write_index
from benchmarks.layers import MadeUpFile, MadeUpShot, publish_made_up
from pipeline.retrieval.opened import OpenedIndex
from pipeline.web.previews import PREVIEWS
from tests.browser import Tab
from tests.serving import Server

IS_LISTED = """document.querySelector('main')?.ariaBusy == 'false' && [...document.images].every(
    image => image.complete || image.getBoundingClientRect().top > innerHeight)"""
PRORES_SHOTS = [MadeUpShot(start, start + 10, "a test card") for start in (0, 10, 20)]


def add_prores(indexed: Path, work: Path) -> None:
    (root := work / "prores").mkdir()
    sources = "-f lavfi -i testsrc2=s=1920x1080:r=25,noise=alls=8:allf=t -f lavfi -i sine -t 30"
    codecs = "-c:v prores -profile:v 3 -c:a pcm_s24le"
    subprocess.run(["ffmpeg", "-v", "error", *f"{sources} {codecs}".split(), root / "a.mov"], check=True)
    properties = {"width": 1920, "height": 1080, "fps": 25.0}
    _, details = next(iter(OpenedIndex(indexed).picture_layers().values()))
    publish_made_up(work, root, {"a.mov": MadeUpFile("0" * 32, PRORES_SHOTS, properties=properties)}, details)


def report(name: str, action: Callable[[object], object], cases: Iterable[object]) -> None:
    seconds = []
    for case in cases:
        started = time.perf_counter()
        action(case)
        seconds.append(time.perf_counter() - started)
    median = statistics.median(seconds)
    print(f"{name}: first {seconds[0]:.2f} s, median {median:.2f} s, slowest {max(seconds):.2f} s")


def time_the_page(work: Path, server: Server, tab: Tab) -> None:
    def open_page(_: object) -> None:
        tab.open(server.address)
        tab.wait_for(IS_LISTED)

    def go(fields: object) -> None:
        tab.value(f"import('./static/shots.js').then(page => page.go({fields}))")
        tab.wait_for(IS_LISTED)
        assert tab.texts("#shots a"), tab.texts("#message")

    def play(number: object) -> None:
        tab.value(f"$$('#shots a')[{number}].click()")
        tab.wait_for(f"$('#position').min == {number} * 10 && $('video').currentTime > 0")

    report("The first screen, while the server starts", open_page, range(1))
    report("The first search, which waits for the text tower", go, [{"q": "a dog"}])
    report("The first screen", open_page, range(5))
    report("A search", go, ({"q": query} for query in QUERIES))
    report("Browsing", go, ({"offset": offset} for offset in range(0, 100_000, 9_000)))
    report("The review queue", go, ({"view": "review", "offset": offset} for offset in range(0, 300, 60)))
    go({"path": str(work / "prores")})
    report("A preview", play, range(len(PRORES_SHOTS)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("indexed", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--shots", type=int, default=100_000)
    options = parser.parse_args()
    if not (work := options.work.absolute()).exists():
        write_index(options.indexed, work, options.shots)
        add_prores(options.indexed, work)
    rmtree(work / PREVIEWS, ignore_errors=True)
    with closing(Tab("data:,", work / "profile")) as tab, closing(Server(work)) as server:
        time_the_page(work, server, tab)


if __name__ == "__main__":
    main()

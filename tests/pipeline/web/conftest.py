import hashlib
import shutil
from contextlib import closing

import pytest
from PIL import Image

from benchmarks.footage import encode, pan
from benchmarks.layers import MadeUpFile, MadeUpShot, publish_made_up
from tests.browser import Tab
from tests.pipeline.decoding.clips import tone
from tests.serving import Server

NAME = "<img src=x onerror=alert(1)> #1 & 100% \u00e9?.mp4"
HOSTILE = "</textarea><script>document.title='run'</script><b>Caf\u00e9</b>"


@pytest.fixture(scope="module")
def home(tmp_path_factory, ffmpeg):
    """An index of a folder of real files with made-up captions, and of a disk that is offline."""
    home = tmp_path_factory.mktemp("web")
    (root := home / "footage").joinpath("day 1").mkdir(parents=True)
    plain = encode(root / NAME, pan(0, 75), 25, tone(440, 3))
    ffmpeg(
        "-i",
        plain,
        "-c:v",
        "prores",
        "-c:a",
        "pcm_s24le",
        "-timecode",
        "10:00:00:00",
        root / "day 1/prores.mov",
    )
    ffmpeg("-i", plain, "-flags", "+ildct", "-c:a", "ac3", "-f", "mpegts", root / "day 1/avchd.MTS")
    ffmpeg("-i", plain, "-vn", root / "voice.aiff")
    Image.new("RGB", (80, 48), "red").save(root / "still.tiff")

    def real(name, *shots, **fields):
        digest = hashlib.sha256((root / name).read_bytes()).hexdigest()[:32]
        return {name: MadeUpFile(digest, [MadeUpShot(*shot) for shot in shots], **fields)}

    files = (
        real(NAME, (0, 1, HOSTILE, "", 3), (1, 2, "a harbour", "", 1), speech=[(1.2, 1.8, "the <i>bridge")])
        | real("day 1/avchd.MTS", (1, 2, "a street", "", 4), recorded="2024-05-02T10:00:00")
        | real("day 1/prores.mov", (1, 2, "a harbour at night", "", 2), recorded="2023-01-01T10:00:00")
        | real("still.tiff", (0, 0, "a wall", "", 5))
        | real("voice.aiff", speech=[(0, 3, "hello")])
    )
    publish_made_up(home / "work", root, files)
    scenes = [MadeUpShot(number, number + 1, f"scene n{number}.", "", 10 + number) for number in range(130)]
    publish_made_up(home / "work", home / "disk", {"gone.mp4": MadeUpFile("0" * 32, scenes)})
    return home


@pytest.fixture(scope="module")
def running_server(home):
    with closing(Server(home / "work")) as server:
        yield server


@pytest.fixture
def server(running_server, home):
    shutil.rmtree(home / "work/edits", ignore_errors=True)
    return running_server


@pytest.fixture(scope="module")
def tab(home):
    with closing(Tab((home / "work/index.html").as_uri(), home / "profile")) as opened:
        yield opened

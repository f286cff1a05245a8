"""The README's commands work as they are written, and the manual's links lead somewhere."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from data.demo import draw_scene, encode
from tests.conftest import BIN, TINY

ROOT = Path(__file__).parents[1]


def test_the_readme_takes_clips_and_a_spreadsheet_to_a_report_and_a_caption(tiny_run, tmp_path):
    [commands] = [
        block
        for block in re.findall(r"```sh\n(.*?)```", (ROOT / "README.md").read_text(), re.S)
        if "my-clips" in block
    ]
    shutil.copytree(tiny_run.dataset / "clips", tmp_path / "my-clips")
    rows = [f"clip{number:04}.mp4;{draw_scene(number).captions()[0]}" for number in range(30)]
    (tmp_path / "my-clips" / "captions.csv").write_text("\n".join(["Video;Caption", *rows]))
    encode(draw_scene(99), tmp_path / "new-clip.mp4")
    (tmp_path / ".venv" / "bin").mkdir(parents=True)
    (tmp_path / ".venv" / "bin" / "activate").write_text(f'PATH="{BIN}:$PATH"')
    small = [
        setting
        for setting in TINY.replace("min_steps=10", "min_steps=50").split(",")
        if "." not in setting.partition("=")[0]
    ]
    (tmp_path / "luigi.cfg").write_text("\n".join(["[reelcap]", "backbone=resnet18", *small]))

    done = subprocess.run(["bash", "-e", "-c", commands], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert re.fullmatch(r"new-clip\.mp4\ta .+", done.stdout.splitlines()[-1])
    assert "marn" in (tmp_path / "work" / "report.html").read_text()


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name
)
def test_links(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []

"""The README's commands and the manual's Python examples work as written, and its links lead somewhere."""

import re
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from data.demo import draw_scene, encode
from tests.conftest import BIN
from tests.tasks.folders import copy_small, newest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def test_the_readme_takes_clips_and_a_spreadsheet_to_a_model_and_a_caption(tiny_run, tiny_vlm, tmp_path):
    [commands] = [
        block
        for block in re.findall(r"```sh\n(.*?)```", (ROOT / "README.md").read_text(), re.S)
        if "my-clips" in block
    ]
    shutil.copytree(tiny_run.dataset / "clips", tmp_path / "my-clips")
    rows = [f"clip{number:04}.mp4;{draw_scene(number).captions()[0]}" for number in range(30)]
    (tmp_path / "my-clips" / "captions.csv").write_text("\n".join(["Video;Caption", *rows]))
    encode(draw_scene(99), tmp_path / "new-clip.mp4")
    vlm = f"model={tiny_vlm}\nlearning_rate=0.02\nmax_tokens=12\ngrounding_weight=0"
    (tmp_path / "luigi.cfg").write_text(f"[vlm]\n{vlm}\n")

    script = f'PATH="{BIN}:$PATH"\n{commands}'
    done = subprocess.run(["bash", "-e", "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert re.fullmatch(r"new-clip\.mp4\ta .+", done.stdout.splitlines()[-1])


def python_blocks(text):
    return [textwrap.dedent(block) for block in re.findall(r"``` ?py\w*[^\n]*\n(.*?)```", text, re.S | re.I)]


EXAMPLES = {
    f"{page.name}-{number}": block
    for page in PAGES
    for number, block in enumerate(python_blocks(page.read_text()), 1)
}


def test_every_way_to_write_an_example_is_found():
    text = "```python\na\n```\n```sh\nb\n```\n- item\n  ```py\n  c\n  ```\n"
    assert python_blocks(text) == ["a\n", "c\n"]
    assert "captioning.md-1" in EXAMPLES


@pytest.fixture
def readers_folder(tiny_run, tmp_path):
    """The files that the examples name. A new example that names another adds it here."""
    shutil.copytree(tiny_run.dataset, tmp_path, dirs_exist_ok=True)
    for name in ("holiday.mp4", "film.mp4"):
        encode(draw_scene(99), tmp_path / name)
    outputs = {
        "work/models/marn": tiny_run.work / "models/marn",
        "work/features/resnet50-pooled-x12-0a1b2c3d4e5f": newest(tiny_run.work, "features/resnet18-pooled-*"),
    }
    for name, source in outputs.items():
        shutil.copytree(source, tmp_path / name, copy_function=copy_small)
    return tmp_path


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_python_example_runs_as_written(name, readers_folder):
    (readers_folder / "example.py").write_text(EXAMPLES[name])
    done = subprocess.run([sys.executable, "example.py"], cwd=readers_folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.strip() or "print(" not in EXAMPLES[name]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
            ]

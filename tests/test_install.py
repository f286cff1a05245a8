"""reelcap away from its repository, in a folder that has its own data/ and models/."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).resolve().parents[1]
PACKAGES = ("data", "models", "pipeline", "tasks")


def run(*line, cwd):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    return subprocess.run(line, cwd=cwd, env=environment, capture_output=True, text=True)


def succeed(*line, cwd):
    done = run(*line, cwd=cwd)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def package_files(folder):
    paths = (path for package in PACKAGES for path in (folder / package).rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths if path.suffix != ".pyc"}


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """A new environment with the wheel in it. It borrows this one's dependencies, but not its reelcap."""
    folder = tmp_path_factory.mktemp("installed")
    for package in PACKAGES:  # a copy, since a build leaves folders beside its source
        shutil.copytree(
            ROOT / package, folder / "source" / package, ignore=shutil.ignore_patterns("__pycache__")
        )
    for name in ("setup.cfg", "pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, folder / "source")
    venv.create(folder, symlinks=True)
    [site_packages] = folder.glob("lib/*/site-packages")
    (site_packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    pip, offline = [folder / "bin/python", "-m", "pip"], ["--no-deps", "--no-index", "--no-cache-dir"]
    succeed(*pip, "wheel", *offline, "--no-build-isolation", "./source", cwd=folder)
    succeed(*pip, "install", *offline, "--ignore-installed", *folder.glob("*.whl"), cwd=folder)
    return folder


@pytest.fixture
def project(tmp_path):
    for name in ("data", "models"):
        (tmp_path / name).mkdir()
    return tmp_path


def test_the_wheel_works_elsewhere_and_never_writes_to_itself(installed, project, tiny_run):
    for name in ("data", "models"):
        (project / name / "__init__.py").write_text("raise SystemExit('the wrong package was imported')")
    shutil.copy(tiny_run.dataset / "clips/clip0008.mp4", project / "data")

    model = tiny_run.work / "models/sat-soft"
    done = succeed(installed / "bin/reelcap", "caption", "--json", "--model", model, "data", cwd=project)
    predicted = json.loads((tiny_run.work / "sat-soft.predictions.json").read_text())
    expected = next(entry["caption"] for entry in predicted if entry["image_id"] == "clip0008")
    assert json.loads(done.stdout) == {"file": "data/clip0008.mp4", "caption": expected}

    luigi = [installed / "bin/python", Path(sys.executable).with_name("luigi"), "--module", "tasks"]
    succeed(*luigi, "BuildVocabulary", "--dataset", tiny_run.dataset, cwd=project)
    assert list(project.glob("work/vocabulary/*/vocabulary.json"))

    [site_packages] = installed.glob("lib/*/site-packages")
    assert package_files(site_packages) == package_files(installed / "source")


@pytest.mark.parametrize("theirs", ["data/__init__.py", "models/__init__.py", "models.py"])
@pytest.mark.parametrize("statement", ["from pipeline.captioning import load_model", "import tasks"])
def test_a_package_that_shadows_ours_is_named(installed, project, theirs, statement):
    (project / theirs).touch()
    last_line = run(installed / "bin/python", "-c", statement, cwd=project).stderr.splitlines()[-1]
    assert last_line.startswith(
        f"ImportError: {project / theirs.removesuffix('/__init__.py')} shadows reelcap's"
    )
    assert "python -P" in last_line


def test_the_advice_works(installed, project):
    (project / "models/__init__.py").touch()
    succeed(installed / "bin/python", "-P", "-c", "import pipeline.runtime.errors", cwd=project)


def test_plain_folders_shadow_nothing(installed, project):
    for python in (installed / "bin/python", sys.executable):  # the second is an editable install, as a rule
        succeed(python, "-c", "import pipeline.runtime.errors, data.corpus", cwd=project)

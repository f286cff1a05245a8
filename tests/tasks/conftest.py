import shutil
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np
import pytest

from benchmarks.footage import encode, pan
from pipeline.features.onnx_engine import OnnxEngine
from pipeline.retrieval.publisher import update_index
from tasks import RunAll
from tests.pipeline.decoding.clips import tone
from tests.tasks.archives import SHAPES, Archive, drawing
from tests.tasks.pictures import Pictures, write_pictures


@pytest.fixture
def pictures(tmp_path):
    """With an empty work folder."""
    return Pictures(write_pictures(tmp_path / "pictures"), tmp_path / "work")


@pytest.fixture
def finished(pictures):
    pictures.run(RunAll)
    return pictures


@pytest.fixture
def onnx_samples(monkeypatch):
    """The samples that ONNX Runtime is given in this process."""
    seen, launch = [], OnnxEngine.launch

    def watched(engine, samples, *arguments):
        seen.extend(samples)
        return launch(engine, samples, *arguments)

    unwatched = type("TrialOfAnExport", (OnnxEngine,), {"launch": launch})
    monkeypatch.setattr("pipeline.features.onnx_export.OnnxEngine", unwatched)
    monkeypatch.setattr(OnnxEngine, "launch", watched)
    return seen


@pytest.fixture
def bare(tmp_path):
    """Footage of two files and three shots, with an empty work folder."""
    (tmp_path / "footage").mkdir()
    encode(tmp_path / "footage/a.mp4", chain(pan(0, 45), pan(1, 10), pan(2, 35)))
    encode(tmp_path / "footage/b.mp4", pan(3, 30))
    return Archive(tmp_path / "footage", tmp_path / "work", "engine=torch")


@pytest.fixture(scope="session")
def first_index(reelcap, tiny_vlm, made_once):
    """With the real SigLIP, since a search means nothing without it."""
    settings = f"java=false,vlm.model={tiny_vlm},vlm.max_tokens=6"

    def make(folder):
        (footage := folder / "footage").joinpath("more").mkdir(parents=True)
        encode(footage / "shapes.mp4", (np.asarray(drawing(name)) for name in SHAPES for _ in range(45)))
        encode(footage / "more/=sound.mp4", np.full((10, 48, 80, 3), 128, np.uint8), 5, tone(440, 2))
        (footage / "broken.mp4").write_bytes(b"")
        done = reelcap("index", footage, "--work-dir", folder / "work", "--set", settings, check=False)
        if "hub cannot be reached" in done.stderr:
            pytest.skip("the Hugging Face hub cannot be reached")
        assert done.returncode == 0, done.stderr

    folder = made_once("index", make)
    return Archive(folder / "footage", folder / "work", settings)


@pytest.fixture
def archive(first_index, tmp_path):
    """A copy of the first index's footage and work folder, as if both had been moved."""

    def copy(source, target):
        return (
            Path(target).hardlink_to(source)
            if Path(source).stat().st_size > 1e7
            else shutil.copy2(source, target)
        )

    shutil.copytree(first_index.work.parent, tmp_path, copy_function=copy, dirs_exist_ok=True)
    shutil.rmtree(tmp_path / "work/journals")
    root = str(tmp_path / "footage")
    update_index(tmp_path / "work", lambda folders: [replace(folders[0], dataset=root, root=root)])
    return Archive(tmp_path / "footage", tmp_path / "work", first_index.settings)

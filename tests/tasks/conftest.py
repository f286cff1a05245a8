import pytest

from pipeline.features.onnx_engine import OnnxEngine
from tasks import RunAll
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

import numpy as np
import pytest

from pipeline.captioning import load_model
from tests.pipeline.decoding.clips import write_video


@pytest.fixture(scope="session")
def picknet(tiny_run):
    """With a picker whose choices can be foreseen: it picks each frame whose brightness has changed."""
    with load_model(tiny_run.work / "models/picknet", "cpu") as model:
        model.network.picker.log_odds = lambda difference: difference.mean(1).abs()
        model.network.picker.threshold.fill_(0.1)
        yield model


@pytest.fixture
def cnn_inputs(picknet):
    """The brightness of every frame that reaches the CNN, padding included."""
    brightness = []
    hook = picknet.backbones["2d"].register_forward_pre_hook(
        lambda _, inputs: brightness.extend(inputs[0].flatten(1).float().mean(1).tolist())
    )
    yield brightness
    hook.remove()


@pytest.fixture
def grey_video(tmp_path):
    """A video of 4 frames a second, from each second's brightness."""

    def write(seconds):
        pictures = (np.full((32, 32, 3), level, np.uint8) for level in seconds for _ in range(4))
        return write_video(tmp_path / "grey.mp4", pictures, rate=4)

    return write

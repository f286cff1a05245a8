from dataclasses import replace

import numpy as np
import pytest
import torch

from pipeline.captioning import load_model
from pipeline.trained.datastore import Datastore
from tests.pipeline.decoding.clips import write_video


@pytest.fixture(scope="session")
def picknet(tiny_run):
    """With a picker whose choices can be foreseen: it picks each frame whose brightness has changed."""
    with load_model(tiny_run.work / "models/picknet", "cpu") as model:
        model.network.picker.log_odds = lambda difference: 30 * (difference.mean(1).abs() - 0.1).sign()
        yield model


@pytest.fixture
def cnn_inputs(picknet, monkeypatch):
    """The brightness of every frame that reaches the CNN."""
    brightness = []
    [cnn] = [engine for engine, _, recipes in picknet.extractor.passes if picknet.recipes["2d"] in recipes]
    launch = cnn.launch

    def noting(samples, size, read):
        brightness.extend(sample.mean() for sample in samples)
        return launch(samples, size, read)

    monkeypatch.setattr(cnn, "launch", noting)
    return brightness


@pytest.fixture
def use_mbr(picknet, monkeypatch):
    """Make PickNet decode by MBR, with a datastore of two items."""

    def use(neighbours):
        spec, width = (
            replace(picknet.card.spec, samples=20, neighbours=neighbours),
            picknet.metadata.features["2d"],
        )
        vectors = torch.eye(2, width + len(picknet.metadata.categories))
        moments = {"2d": torch.stack([torch.zeros(width), torch.ones(width)])}
        captions = [[[word]] for word in picknet.metadata.words[4:6]]
        monkeypatch.setattr(picknet, "datastore", Datastore(captions, vectors, moments, 0.5))
        monkeypatch.setattr(picknet, "card", replace(picknet.card, spec=spec))
        monkeypatch.setattr(picknet.network, "spec", spec)

    return use


@pytest.fixture
def grey_video(tmp_path):
    """A video of 4 frames a second, from each second's brightness."""

    def write(seconds):
        pictures = (np.full((32, 32, 3), level, np.uint8) for level in seconds for _ in range(4))
        return write_video(tmp_path / "grey.mp4", pictures, rate=4)

    return write

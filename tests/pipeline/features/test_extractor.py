import numpy as np
import pytest
import torch

from models.backbones.network import load_backbone
from models.backbones.weights import fetch_backbone
from models.captioners.spec import Stream
from pipeline.decoding.views import Samples
from pipeline.features.extractor import Extractor
from pipeline.features.recipes import Recipe

POOLED, GRID = Stream("resnet18", "pooled", 3, size=96), Stream("resnet18", "grid", 3, size=96, parts=2)


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    folder = tmp_path_factory.mktemp("weights")
    fetch_backbone("resnet18", "random", folder)
    return folder


def samples_of(seed, real):
    pixels = np.random.default_rng(seed).integers(0, 256, (3, 1, 96, 96, 3), np.uint8)
    return Samples(pixels, np.where(np.arange(3) < real, 1.0, np.nan)[:, None])


def extract(weights, items, streams, device="cpu", precision="float32"):
    extractor = Extractor(
        load_backbone(weights).to(device), Recipe(POOLED, weights).view, streams, precision, 4
    )
    finished = [pair for key, samples in items.items() for pair in extractor.add(key, samples)]
    return dict([*finished, *extractor.finish()])


def test_rows_are_the_backbones_own_whatever_else_is_in_the_batch(weights):
    items = {"a": samples_of(0, 3), "b": samples_of(1, 2), "c": samples_of(2, 1), "d": samples_of(3, 3)}
    pooled, grid = extract(weights, items, [POOLED, GRID])["b"]
    assert pooled["mask"].tolist() == [True, True, False]
    assert not pooled["features"][2].any()
    assert np.array_equal(
        pooled["features"], extract(weights, {"b": items["b"]}, [POOLED])["b"][0]["features"]
    )
    direct = load_backbone(weights)(torch.from_numpy(items["b"].pixels[:2]))
    np.testing.assert_allclose(pooled["features"][:2], direct["pooled"], rtol=1e-4, atol=1e-5)
    np.testing.assert_allclose(
        grid["features"][:2, 1], direct["grid"][:, :2, 1:].mean((1, 2)), rtol=1e-2, atol=1e-3
    )


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_half_precision_on_cuda_agrees_with_the_cpu(weights):
    items = {"a": samples_of(0, 3)}
    cpu, cuda = (
        extract(weights, items, [POOLED], *how)["a"][0]["features"] for how in ([], ["cuda", "float16"])
    )
    assert torch.cosine_similarity(torch.from_numpy(cpu), torch.from_numpy(cuda)).min() > 0.999

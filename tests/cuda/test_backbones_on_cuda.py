from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
import torch

from models.backbones.network import load_backbone
from models.backbones.registry import BACKBONES
from models.backbones.weights import fetch_backbone
from pipeline.features.engines import TorchEngine
from tests.models.backbones.support import pixels
from tests.models.backbones.test_contract import SIZES

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")

LEAST_COSINES = {"float32": 0.9999, "float16": 0.999, "bfloat16": 0.99}


def layers_of(backbone, samples, precision):
    [layers] = TorchEngine(backbone, precision).launch(samples, len(samples), lambda found: [found])()
    return layers


@pytest.mark.parametrize("name", BACKBONES)
def test_features_agree_with_the_cpus(name, tiny_vlm, record_property):
    spec = BACKBONES[name]
    with TemporaryDirectory() as folder:  # together these weights fill gigabytes
        fetch_backbone(name, str(tiny_vlm) if spec.has_language else "random", Path(folder))
        backbone = load_backbone(Path(folder))
    size = SIZES.get(name, (4 if spec.kind == "clip" else 1, 32, 64))
    samples = list(pixels(2, *size, channels=spec.channels).numpy())
    expected = layers_of(backbone, samples, "float32")
    backbone.to("cuda")
    for precision, least in LEAST_COSINES.items():
        for layer, values in layers_of(backbone, samples, precision).items():
            assert (values.shape, values.dtype) == (expected[layer].shape, torch.float32)
            assert values.isfinite().all(), (precision, layer)
            # A detector sorts its regions by scores, which with random weights are all but equal.
            if spec.kind != "detector":
                pair = (tensor.flatten().double() for tensor in (values, expected[layer]))
                cosine = torch.cosine_similarity(*pair, dim=0, eps=1e-100).item()
                record_property(f"cosine in {precision}", cosine)
                assert cosine > least, (precision, layer)

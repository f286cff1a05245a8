import numpy as np
import pytest
import torch

from models.captioners.batch import Features, Videos
from models.captioners.transformer_spec import TransformerSpec
from models.errors import ModelError
from pipeline.trained.datastore import RIDGE, SHARPNESS, Datastore, directions, load_datastore, means_of
from tests.models.captioners.toys import WIDTH, network_of, videos_for

CAPTIONS = [[list("abc")], [list("def"), list("deé")], [list("g")], [list("gg")]]


def moments_of(width):
    return {"2d": torch.stack([torch.zeros(width), torch.ones(width)])}


def datastore_of(videos):
    moments = moments_of(WIDTH)
    return Datastore(CAPTIONS, directions(means_of(videos, ["2d"]), videos.category, moments), moments, 0.25)


def test_the_neighbours_weights_are_a_kernel_ridge_regressions():
    vectors = torch.nn.functional.normalize(torch.randn(5, 3, generator=torch.Generator().manual_seed(0)))
    query = Videos({"2d": Features(vectors[4].view(1, 1, 3), torch.ones(1, 1).bool())}, torch.zeros(1, 0))
    [(captions, found)] = Datastore(CAPTIONS, vectors[:4], moments_of(3)).neighbours(query, 9)
    kernel = np.exp(SHARPNESS * (vectors @ vectors.T - 1).numpy())
    weights = np.linalg.inv(kernel[:4, :4] + RIDGE * np.eye(4)) @ kernel[4, :4]
    expected = {
        "".join(text): weight / len(texts)
        for texts, weight in zip(CAPTIONS, weights, strict=True)
        for text in texts
    }
    assert dict(zip(map("".join, captions), found, strict=True)) == pytest.approx(expected, rel=1e-4)


def test_a_datastore_comes_back_from_disk_and_its_absence_is_named(tmp_path):
    spec = TransformerSpec(samples=2)
    datastore = datastore_of(videos_for(network_of("transformer"), dtype=torch.float32))
    with pytest.raises(ModelError, match="library.safetensors is missing"):
        load_datastore(spec, tmp_path)
    datastore.save(tmp_path)
    loaded = load_datastore(spec, tmp_path)
    assert (loaded.captions, loaded.neighbour_weight) == (CAPTIONS, 0.25)
    torch.testing.assert_close(loaded.vectors, datastore.vectors, rtol=0, atol=1e-3)

from dataclasses import replace

import pytest
import torch

from models.captioners.batch import Features, Videos
from models.captioners.search import beam_search
from pipeline.runtime.devices import autocast_dtype
from tests.models.captioners.test_contract import SINGLE, whole
from tests.models.captioners.toys import batch_of, forced, videos_for

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")

CUDA = torch.device("cuda")


def moved(batch):
    inputs = {
        name: Features(*(None if part is None else part.to(CUDA) for part in features))
        for name, features in batch.videos.inputs.items()
    }
    return replace(
        batch,
        videos=Videos(inputs, batch.videos.category.to(CUDA)),
        reward=lambda rows, sentences: batch.reward(rows.cpu(), sentences.cpu()).float().to(CUDA),
        weight=batch.weight.float().to(CUDA),
        **{name: getattr(batch, name).to(CUDA) for name in ("words", "video_index", "triples")},
    )


@pytest.mark.parametrize("name", SINGLE)
@torch.no_grad()
def test_probabilities_and_captions_are_the_cpus(name):
    network = whole(name).float()
    batch, found = batch_of(videos_for(network, dtype=torch.float32)), []
    for placed in (batch, moved(batch)):
        network.to(placed.words.device)
        sentences = beam_search(network, network.encode(placed.videos), 3, 6).tolist()
        words = [[word for word in sentence if word] for sentence in sentences]  # a GPU pads for longer
        found.append((forced(network, placed.videos, placed.words).cpu(), words))
    torch.testing.assert_close(found[1][0], found[0][0], rtol=0, atol=2e-3)  # cuDNN computes in TF32
    assert found[1][1] == found[0][1]


@pytest.mark.parametrize("name", SINGLE)
def test_every_loss_has_finite_gradients_in_mixed_precision(name, low_precision):
    network = whole(
        name, self_critical_epochs=1, **({"min_picks": 1, "picker_prior": False} if name == "picknet" else {})
    ).float()
    batch = replace(moved(batch_of(videos_for(network, dtype=torch.float32))), progress=0.9)
    assert network.spec.mixed_precision and autocast_dtype(CUDA, network.spec.width) == low_precision
    for phase in network.spec.phases():
        if phase.kind == "fit":
            network.to(CUDA).train().zero_grad()
            network.variant = phase.variant
            with torch.autocast("cuda", low_precision):
                loss = getattr(network, phase.objective)(batch)
            loss.backward()
            gradients = torch.cat(
                [parameter.grad.flatten() for parameter in network.parameters() if parameter.grad is not None]
            )
            assert gradients.isfinite().all() and gradients.any(), phase.name


def test_small_gradients_pass_through_picknets_lstm_under_bfloat16():
    """They would be lost in float16, since the loss is not scaled."""
    network = whole("picknet").float().train()
    videos = moved(batch_of(videos_for(network, dtype=torch.float32))).videos
    with torch.autocast("cuda", torch.bfloat16):
        encoded = network.to(CUDA).encode(videos)["video"]
    (encoded.float().sum() * 1e-10).backward()
    assert network.encoder.weight_ih_l0.grad.any()

import subprocess
import sys

import pytest
import torch

from models.captioners.batch import END, START
from tests.models.captioners.toys import (
    CATEGORIES,
    WORDS,
    additive,
    batch_of,
    forced,
    mix,
    network_of,
    videos_for,
)

SENTENCES, VIDEO_INDEX = [[4, 5, 4, 7], [5, 4, 9], [6, 4], [4, 9]], [0, 1, 0, 3]


def by_loops(network, videos, video, sentence):
    """The base decoder's steps for one caption."""
    features = {
        stream: [network.project[stream](x) for x in values[video][mask[video]]]
        for stream, (values, mask, _) in videos.inputs.items()
    }
    hidden = torch.zeros(network.spec.width).double()
    for previous, target in zip([START, *sentence], [*sentence, END], strict=True):
        attention = {stream: additive(network.attention, features[stream], hidden) for stream in features}
        read = torch.cat(
            [*(mix(attention[s], features[s]) for s in features), network.embedding.weight[previous]]
        )
        before, hidden = hidden, network.cell(read, hidden)
        base = network.output(hidden).softmax(0)
        yield {
            "target": target,
            "attention": attention,
            "features": features,
            "query": torch.cat([read, before]),
            "base": base,
        }


def test_loss_is_likelihood_plus_coherence_over_neighbouring_real_frames():
    network = network_of("marn", coherence=0.7)
    videos = videos_for(network)
    losses = []
    for sentence, video in zip(SENTENCES, VIDEO_INDEX, strict=True):
        for step in by_loops(network, videos, video, sentence):
            a = step["attention"]["2d"]
            losses.append(
                -step["base"][step["target"]].log()
                + 0.7 * sum(abs(a[i] - a[i - 1]) for i in range(1, len(a)))
            )
    torch.testing.assert_close(
        network.loss(batch_of(videos, SENTENCES, VIDEO_INDEX)), sum(losses) / len(losses)
    )


@pytest.mark.parametrize("k", [1, 2, 9])
def test_memory(k):
    network = network_of("marn", top_k=k)
    videos = videos_for(network)
    network.build_memory(
        [
            batch_of(videos, SENTENCES[::2], VIDEO_INDEX[::2]),
            batch_of(videos, SENTENCES[1::2], VIDEO_INDEX[1::2]),
        ]
    )

    kept = {(word, stream): [] for word in range(WORDS) for stream in ("2d", "3d")}
    for sentence, video in zip(SENTENCES, VIDEO_INDEX, strict=True):
        for step in by_loops(network, videos, video, sentence):
            for stream, weights in step["attention"].items():
                pairs = sorted(zip(weights, step["features"][stream], strict=True), key=lambda pair: -pair[0])
                kept[step["target"], stream] += pairs[:k]
    for word in range(WORDS):
        context, category = torch.zeros(network.spec.embedding).double(), torch.zeros(CATEGORIES).double()
        for pairs in filter(None, (kept[word, "2d"], kept[word, "3d"])):
            context = context + sum(a * f for a, f in pairs) / sum(a for a, _ in pairs)
        said_of = {
            video for sentence, video in zip(SENTENCES, VIDEO_INDEX, strict=True) if word in [*sentence, END]
        }
        for video in said_of:
            category += videos.category[video] / len(said_of)
        torch.testing.assert_close(network.memory.context[word], context)
        torch.testing.assert_close(network.memory.category[word], category)
    assert torch.equal(network.memory.embedding, network.embedding.weight)


@pytest.mark.parametrize("share", [0.0, 0.3, 1.0])
def test_probabilities_are_mixed_with_those_of_the_memory_decoder(share):
    network = network_of("marn")
    videos = videos_for(network)
    batch = batch_of(videos)
    network.build_memory([batch])
    network.mix.fill_(share)
    decoder, memory = network.memory_decoder, network.memory
    actual = forced(network, videos, batch.words)[1].exp()
    for t, step in enumerate(by_loops(network, videos, 1, batch.words[1, :4].tolist())):
        scores = []
        for i in range(WORDS):
            word_term = sum(
                decoder.parts[part].weight @ getattr(memory, part)[i]
                for part in ("context", "embedding", "category")
            )
            scores.append(decoder.v @ torch.tanh(decoder.step(step["query"]) + word_term))
        torch.testing.assert_close(
            actual[t], (1 - share) * step["base"] + share * torch.stack(scores).softmax(0)
        )


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
@pytest.mark.slow
def test_memory_decoder_never_holds_its_whole_tanh_at_11000_words():
    # 96 steps, whose whole tanh would be 2.2 GB. The peak grows with steps only as their scores do.
    script = """
import torch
from models.captioners.marn import MemoryDecoder, WordMemory
from models.captioners.batch import Dims
from models.captioners.paper_specs import MarnSpec
spec, dims = MarnSpec(embedding=512, memory_width=512), Dims(11_000, 20, {})
MemoryDecoder(spec, dims, 2048)(torch.randn(96, 2048), WordMemory(spec, dims))[:, 0].sum().backward()
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""
    assert int(subprocess.check_output([sys.executable, "-c", script])) * 1024 < 1.5e9

import pytest
import torch
from torch import nn

from models.captioners.batch import Features, Videos
from models.captioners.spec import Stream
from models.captioners.transformer import PackedLayout
from models.captioners.transformer_spec import TransformerSpec
from tests.models.captioners.toys import batch_of, forced, network_of, videos_for


def test_a_layer_is_pytorchs_decoder_layer():
    layer = network_of("transformer").layers[0]
    stock = nn.TransformerDecoderLayer(12, 4, 24, 0, "gelu", batch_first=True, norm_first=True).double()
    stock.norm1, stock.norm2, stock.norm3 = layer.recall[0], layer.look[0], layer.think[0]
    stock.linear1, stock.linear2 = layer.think[1], layer.think[3]
    stock.self_attn.out_proj, stock.multihead_attn.out_proj = layer.recalled, layer.seen
    stock.self_attn.in_proj_weight = layer.recall[1].weight
    stock.multihead_attn.in_proj_weight.data = torch.cat([layer.look[1].weight, layer.memory.weight])
    stock.multihead_attn.in_proj_bias.data[:12] = layer.look[1].bias
    words, tokens = torch.randn(2, 5, 12).double(), torch.randn(2, 3, 12).double()
    mask = torch.tensor([[True, True, True], [True, False, False]])

    actual, _, _ = layer(
        words.flatten(0, 1), PackedLayout(torch.arange(10), 2, 5), None, layer.keys_and_values(tokens), mask
    )
    expected = stock(words, tokens, torch.ones(5, 5).triu(1).bool(), memory_key_padding_mask=~mask)
    torch.testing.assert_close(actual, expected.flatten(0, 1))


def test_a_stream_that_a_video_lacks_is_not_read():
    network = network_of("transformer", streams="whisper-tiny")
    videos = videos_for(network)
    sound, mask, _ = videos.inputs["whisper-tiny"]
    mask = mask & torch.tensor([[True], [False], [True], [False]])
    words = batch_of(videos).words
    first, second = (
        forced(
            network, Videos(videos.inputs | {"whisper-tiny": Features(values, mask)}, videos.category), words
        )
        for values in (sound, -sound)
    )
    assert first.isfinite().all()
    assert (first != second).flatten(1).any(1).tolist() == [True, False, True, False]


def test_each_stream_is_sampled_as_its_kind_is():
    more = "resnet18:grid@96 + r3d-18,detr whisper-tiny+timm/resnet26.bt_in1k"
    spec = TransformerSpec(streams=more, frames=5, frame_size=128, clips=3, regions=7, sounds=2, cells=2)
    assert spec.inputs() == {
        "2d": Stream("resnet50", "pooled", 5, size=128),
        "grid": Stream("resnet50", "grid", 5, size=128, parts=2),
        "resnet18-grid-96": Stream("resnet18", "grid", 5, size=96, parts=2),
        "r3d-18": Stream("r3d-18", "pooled", 3),
        "detr": Stream("detr", "regions", parts=7),
        "whisper-tiny": Stream("whisper-tiny", "pooled", 2),
        "timm-resnet26-bt_in1k": Stream("timm/resnet26.bt_in1k", "pooled", 5),
    }


@pytest.mark.parametrize(
    ("settings", "fault"), [({"width": 30}, "no multiple of heads"), ({"streams": "c3d@big"}, "'c3d@big'")]
)
def test_settings_that_cannot_work_are_named(settings, fault):
    assert fault in TransformerSpec(**settings).check()

import pytest
import torch

from models.backbones.winograd import WinogradConv3d
from tests.models.backbones.support import assert_agree


@pytest.mark.parametrize("frames", [4, 6, 12])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last_3d], ids=str)
def test_it_is_the_direct_convolution(frames, layout):
    conv, clips = WinogradConv3d(5, 7), torch.randn(2, 5, frames, 6, 9).contiguous(memory_format=layout)
    direct = conv(clips)
    conv.prepare()
    assert_agree(conv(clips), direct, tolerance=1e-5)
    assert torch.equal(conv(clips), direct) == (frames == 6)  # which is no whole number of tiles

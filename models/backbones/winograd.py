"""3 x 3 x 3 convolutions with half the multiplications: Winograd's F(4, 3) along time (Lavin and Gray, 2016).

A CPU runs these convolutions at nearly its full rate of arithmetic, so only less arithmetic is faster. Four
frames come out of six 2D convolutions in place of twelve, and differ from the direct sums by rounding alone.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

TILE = 4  # Each tile gives this many output frames, from TILE + 2 input frames.
# Polynomials are evaluated at the points 0, 1, -1, 2, -2 and infinity, multiplied, and interpolated.
POWERS = torch.tensor([[x**n for n in range(6)] for x in (0, 1, -1, 2, -2)] + [[0] * 5 + [1]]).double()
INPUT = POWERS.inverse().T.float()  # (point, frame)
KERNEL, OUTPUT = (torch.cat([POWERS[:5, :n], torch.eye(n)[-1:]]).float() for n in (3, TILE))


class WinogradConv3d(nn.Conv3d):
    """A Conv3d with padding 1 that uses Winograd's algorithm for float32 on a CPU, after `prepare`."""

    kernels: Tensor | None = None  # (point, out, 3, 3, in)

    def __init__(self, in_channels: int, width: int) -> None:
        super().__init__(in_channels, width, 3, padding=1)

    def prepare(self) -> None:
        self.kernels = torch.einsum("pt,oithw->pohwi", KERNEL, self.weight.detach()).contiguous()

    def forward(self, input: Tensor) -> Tensor:
        frames = input.shape[2]
        if self.kernels is None or frames % TILE or not input.is_cpu or torch.is_autocast_enabled("cpu"):
            return super().forward(input)
        clips = input.movedim(1, -1)  # (clip, frame, height, width, channel), as stored in memory
        output = clips.new_empty(*clips.shape[:-1], self.out_channels)
        # Tiles are computed one at a time, since allocating a whole clip's products would cancel the gain.
        for clip, out in zip(clips, output, strict=True):
            for start in range(0, frames, TILE):
                first, stop = max(start - 1, 0), min(start + TILE + 1, frames)  # The rest is zero padding.
                points = INPUT[:, first - start + 1 : stop - start + 1] @ clip[first:stop].flatten(1)
                products = self.multiply(points.unflatten(1, clip.shape[1:]), self.kernels)
                out[start : start + TILE].flatten(1).addmm_(OUTPUT.T, products, beta=0)
        return output.movedim(-1, 1)

    def multiply(self, points: Tensor, kernels: Tensor) -> Tensor:
        """Convolve each point's map with its kernel. Point 1 counts once per frame, so it takes the bias."""
        products = [
            functional.conv2d(
                maps[None].movedim(-1, 1), kernel.movedim(-1, 1), self.bias if n == 1 else None, padding=1
            )
            for n, (maps, kernel) in enumerate(zip(points, kernels, strict=True))
        ]
        return torch.cat([product.movedim(1, -1).flatten(1) for product in products])

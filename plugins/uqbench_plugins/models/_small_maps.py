"""Convolutions on the tiny maps that 32 px images leave in an ImageNet architecture."""

import torch
from torch import Tensor, nn
from torch.nn.functional import linear


class SmallMapConv(nn.Conv2d):
    """The same function and weights, as one matrix product where that is faster on a CPU.

    On a 1 x 1 map a 3 x 3 kernel uses one of its nine taps, and on a 2 x 2 map four.
    """

    def forward(self, maps: Tensor) -> Tensor:
        side, size = self.kernel_size[0], tuple(maps.shape[2:])
        if not maps.is_cpu or size not in {(1, 1), (2, 2)}:
            return super().forward(maps)
        pixels = maps.permute(0, 2, 3, 1)
        if side == 1 or size == (1, 1):
            return linear(pixels, self.weight[:, :, side // 2, side // 2]).permute(0, 3, 1, 2)
        taps = self.weight.permute(0, 2, 3, 1).to(maps.dtype)
        dense = torch.cat(
            [taps[:, y : y + 2, x : x + 2].flatten(1) for y in (1, 0) for x in (1, 0)]
        )
        return linear(pixels.flatten(1), dense).view(len(maps), 2, 2, -1).permute(0, 3, 1, 2)


def suit_small_maps(module: nn.Module) -> None:
    """Turn each plain 1 x 1 or 3 x 3 convolution that keeps its map's size into the above."""
    for layer in module.modules():
        if type(layer) is nn.Conv2d and layer.bias is None and layer.groups == 1:
            geometry = (layer.kernel_size, layer.padding, layer.stride, layer.dilation)
            if geometry in {((k, k), (k // 2, k // 2), (1, 1), (1, 1)) for k in (1, 3)}:
                layer.__class__ = SmallMapConv

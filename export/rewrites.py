"""Exact rewrites that save ONNX Runtime work on a CPU."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from runtime.geometry import Array
from train.calibrate import Ranges
from train.network import DecoderBlock, VLDet

# For an even and an odd output row: which of three taps fall on each of two coarse rows.
TAPS_OF_PHASE = torch.tensor([[[1.0, 0, 0], [0, 1, 1]], [[1, 1, 0], [0, 0, 1]]])


class Interleave(nn.Module):
    """(1, 4 C, H + 1, W + 1) phases to (1, C, 2 H, 2 W), copying whole pixels.

    ONNX Runtime's integer kernels work channels-last, so these permutations cancel its own.
    """

    def forward(self, phases: Tensor) -> Tensor:
        _, channels, height, width = phases.shape
        y, x = np.ogrid[: 2 * height - 2, : 2 * width - 2]
        index = ((y + 1) // 2 * width + (x + 1) // 2) * 4 + y % 2 * 2 + x % 2
        pixels = phases.permute(0, 2, 3, 1).reshape(-1, channels // 4)
        return _take(pixels, index).view(1, *index.shape, -1).permute(0, 3, 1, 2)


class PhasedBlock(DecoderBlock):
    """A decoder block that convolves before it upsamples, with 4/9 of the products.

    After nearest-neighbour doubling, a 3x3 kernel covers 2x2 coarse pixels in one of four ways.
    """

    def __init__(self, block: DecoderBlock):
        nn.Module.__init__(self)
        self.narrow, self.interleave, self.mix = block.narrow, Interleave(), block.mix
        weight, bias = (self.narrow.get_parameter(name) for name in ("0.weight", "0.bias"))
        phased = nn.Conv2d(weight.shape[1], 4 * len(weight), 2, padding=1).requires_grad_(False)
        kernels = torch.einsum("pay,qbx,ocyx->pqocab", TAPS_OF_PHASE, TAPS_OF_PHASE, weight)
        phased.load_state_dict({"weight": kernels.flatten(0, 2), "bias": bias.repeat(4)})
        self.narrow[0] = phased

    def forward(self, features: Tensor, skip: Tensor) -> Tensor:
        return self.mix(torch.cat([self.interleave(self.narrow(features)), skip], dim=1))


class PixelwiseConv(nn.Module):
    """A 1x1 convolution as a matrix product, which needs no change of layout."""

    def __init__(self, convolution: nn.Conv2d):
        super().__init__()
        self.weight, self.bias = convolution.weight, convolution.bias

    def forward(self, features: Tensor) -> Tensor:
        batch, _, height, width = features.shape
        pixels = features.permute(0, 2, 3, 1).flatten(0, 2)
        outputs = functional.linear(pixels, self.weight.flatten(1), self.bias)
        return outputs.view(batch, height, width, -1).permute(0, 3, 1, 2)


def match_skip_ranges(network: VLDet, ranges: Ranges) -> Ranges:
    """Scale each decoder block's own half to the range of its skip, and return the new ranges.

    Joining the halves is then a copy, and rounds neither of them again.
    """
    names = {module: name for name, module in network.named_modules()}
    ranges = dict(ranges)
    stages: list[Any] = list(network.stages)
    blocks: list[Any] = list(network.decoder)
    for block, stage in zip(blocks, stages[2::-1], strict=True):
        own, skip = names[block.narrow[-1]], names[stage[-1].act2]
        gain = ranges[skip][1] / ranges[own][1]  # both follow a ReLU
        for tensor in block.narrow[0].parameters():
            tensor *= gain
        block.mix[0].weight[:, : len(block.narrow[0].weight)] /= gain
        ranges[own] = ranges[names[block.mix]] = ranges[skip]
    return ranges


def _take(pixels: Tensor, index: Array) -> Tensor:
    return pixels.index_select(0, torch.tensor(index.ravel()))

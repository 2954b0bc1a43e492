"""An exact rewrite of the decoder that saves arithmetic on a CPU."""

import numpy as np
import torch
from torch import Tensor, nn

from runtime.geometry import Array
from train.network import DecoderBlock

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


def _take(pixels: Tensor, index: Array) -> Tensor:
    return pixels.index_select(0, torch.tensor(index.ravel()))

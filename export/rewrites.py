"""Exact rewrites of a lean network that save arithmetic on a CPU."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from runtime.geometry import Array
from train.network import DecoderBlock, VLDet

# For an even and an odd output row: which of three taps fall on each of two coarse rows.
TAPS_OF_PHASE = torch.tensor([[[1.0, 0, 0], [0, 1, 1]], [[1, 1, 0], [0, 0, 1]]])

# Winograd's F(4, 3) at the points 0, 1, -1, 2, -2 and infinity (Lavin and Gray 2016).
INPUT_TRANSFORM = np.array(
    [
        [4, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ]
)
KERNEL_TRANSFORM = (
    np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
)
OUTPUT_TRANSFORM = np.array(
    [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]]
)
# With fewer channels or pixels the transforms cost what they save.
FEWEST_WINOGRAD_CHANNELS, FEWEST_WINOGRAD_PRODUCTS = 128, 1e9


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


class PhasedBlock(nn.Module):
    """A decoder block that convolves before it upsamples, with 4/9 of the products.

    After nearest-neighbour doubling, a 3x3 kernel covers 2x2 coarse pixels in one of four ways.
    """

    def __init__(self, block: DecoderBlock):
        super().__init__()
        self.narrow, self.interleave, self.mix = block.narrow, Interleave(), block.mix
        weight, bias = (self.narrow.get_parameter(name) for name in ("0.weight", "0.bias"))
        phased = nn.Conv2d(weight.shape[1], 4 * len(weight), 2, padding=1).requires_grad_(False)
        kernels = torch.einsum("pay,qbx,ocyx->pqocab", TAPS_OF_PHASE, TAPS_OF_PHASE, weight)
        phased.load_state_dict({"weight": kernels.flatten(0, 2), "bias": bias.repeat(4)})
        self.narrow[0] = phased

    def forward(self, features: Tensor, skip: Tensor) -> Tensor:
        return self.mix(torch.cat([self.interleave(self.narrow(features)), skip], dim=1))


class WinogradConv(nn.Module):
    """A 3x3 convolution on 4x4 tiles with a quarter of the products, where the map is large."""

    def __init__(self, convolution: nn.Conv2d):
        super().__init__()
        self.direct = convolution

    def forward(self, features: Tensor) -> Tensor:
        weight, (_, channels, height, width) = self.direct.weight, features.shape
        if height % 4 or width % 4 or weight.numel() * height * width < FEWEST_WINOGRAD_PRODUCTS:
            return self.direct(features)
        into, of_kernel, back = (
            torch.tensor(np.kron(matrix, matrix), dtype=torch.float32)
            for matrix in (INPUT_TRANSFORM, KERNEL_TRANSFORM, OUTPUT_TRANSFORM)
        )
        # The runtime folds this as it loads, so the file keeps the smaller kernels.
        kernels = (of_kernel @ weight.permute(2, 3, 1, 0).reshape(9, -1)).view(36, channels, -1)

        pixels = functional.pad(features.permute(0, 2, 3, 1), (0, 0, 1, 1, 1, 1)).flatten(0, 2)
        dy, dx, y, x = np.ogrid[:6, :6, :height:4, :width:4]
        tiles = _take(pixels, (y + dy) * (width + 2) + x + dx).view(36, -1)
        products = (into @ tiles).view(36, -1, channels) @ kernels
        pixels = (back @ products.view(36, -1)).view(-1, len(weight))

        order = np.arange(height * width).reshape(4, 4, height // 4, width // 4)
        pixels = _take(pixels, order.transpose(2, 0, 3, 1)) + self.direct.get_parameter("bias")
        return pixels.view(1, height, width, -1).permute(0, 3, 1, 2)


def use_winograd(network: VLDet) -> None:
    """In place. Only for FP32: the transforms magnify rounding errors."""
    for name, layer in list(network.named_modules()):
        if (
            isinstance(layer, nn.Conv2d)
            and (layer.kernel_size, layer.stride, layer.dilation) == ((3, 3), (1, 1), (1, 1))
            and layer.in_channels >= FEWEST_WINOGRAD_CHANNELS
        ):
            network.set_submodule(name, WinogradConv(layer))


def _take(pixels: Tensor, index: Array) -> Tensor:
    return pixels.index_select(0, torch.tensor(index.ravel()))

"""Put Q/DQ pairs into a lean network, in the form that the CPU or TensorRT wants.

| target   | activations     | weights, per channel | biases |
| CPU      | uint8, offset   | -64 to 64            | int32  |
| TensorRT | int8, symmetric | -127 to 127          | float  |

x86 without VNNI adds each two products in 16 bits, and 2 x 255 x 64 is the most that fits.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from export.rewrites import Interleave, PhasedBlock, PixelwiseConv, match_skip_ranges
from train.calibrate import Point, Ranges, activation_points
from train.errors import DataError
from train.network import VLDet

CPU_WEIGHT_LIMIT, TENSORRT_WEIGHT_LIMIT = 64, 127


def _onnx_op(
    name: str, inputs: tuple[Tensor, ...], dtype: torch.dtype, **attributes: int
) -> Tensor:
    shape = inputs[0].shape
    return torch.onnx.ops.symbolic(name, inputs, dict(attributes), dtype=dtype, shape=shape)


class QuantisedConv(nn.Module):
    """Only for export: it computes nothing in PyTorch."""

    weight: Tensor
    scale: Tensor
    zero: Tensor
    bias: Tensor
    bias_scale: Tensor | None

    def __init__(self, convolution: nn.Conv2d, input_scale: float, for_tensorrt: bool):
        super().__init__()
        assert convolution.bias is not None
        self.geometry: Any = convolution.stride, convolution.padding, convolution.dilation
        weight, bias = convolution.weight.detach(), convolution.bias.detach()
        limit = TENSORRT_WEIGHT_LIMIT if for_tensorrt else CPU_WEIGHT_LIMIT
        # A dead channel's scale must still let its bias fit in 32 bits.
        least = (bias.abs() / input_scale / 2**29).clamp(min=1e-12)
        scale = torch.maximum(weight.abs().amax(dim=(1, 2, 3)) / limit, least)
        self.register_buffer("weight", _round_kernels(weight / scale.view(-1, 1, 1, 1), limit))
        self.register_buffer("scale", scale)
        self.register_buffer("zero", torch.zeros(len(scale), dtype=torch.int8))
        bias_scale = None if for_tensorrt else scale * input_scale
        self.register_buffer("bias_scale", bias_scale)
        self.register_buffer(
            "bias", bias if bias_scale is None else (bias / bias_scale).round().int()
        )

    def forward(self, features: Tensor) -> Tensor:
        restore = partial(_onnx_op, "DequantizeLinear", dtype=torch.float32, axis=0)
        weight = restore((self.weight, self.scale, self.zero))
        bias = self.bias if self.bias_scale is None else restore((self.bias, self.bias_scale))
        return functional.conv2d(features, weight, bias, *self.geometry)


def _round_kernels(steps: Tensor, limit: int) -> Tensor:
    """Round each kernel so that its taps' errors cancel, since neighbouring inputs are alike."""
    taps = steps.flatten(2)
    floor = taps.floor()
    rounded_up = (taps - floor).sum(dim=2, keepdim=True).round()
    nearness = (taps - floor).argsort(dim=2, descending=True).argsort(dim=2)
    return (floor + (nearness < rounded_up)).clamp(-limit, limit).view_as(steps).to(torch.int8)


def _scale_and_zero(low: float, high: float, for_tensorrt: bool) -> tuple[float, int]:
    if for_tensorrt:
        return max(-low, high) / 127, 0
    scale = (high - low) / 255
    return scale, round(-low / scale)


def _quantise_activation(scale: float, zero: int, dtype: torch.dtype, values: Tensor) -> Tensor:
    grid = torch.tensor(scale), torch.tensor(zero, dtype=dtype)
    whole = _onnx_op("QuantizeLinear", (values, *grid), dtype)
    return _onnx_op("DequantizeLinear", (whole, *grid), torch.float32)


def _quantise_stem(scale: float, zero: int, values: Tensor) -> Tensor:
    """Divides by the scale itself. Or ONNX Runtime moves the rounding ahead of the pooling, which
    then takes longer than the rest of the network."""
    offset = torch.tensor(zero, dtype=torch.uint8)
    # Rounding a list of pixels keeps the first stage channels-last, even at its sums.
    pixels = values.permute(0, 2, 3, 1)
    steps = pixels.flatten(0, 2) * (1 / scale)
    whole = _onnx_op("QuantizeLinear", (steps, torch.tensor(1.0), offset), torch.uint8)
    whole = whole.view(pixels.shape).permute(0, 3, 1, 2)
    return _onnx_op("DequantizeLinear", (whole, torch.tensor(scale), offset), torch.float32)


def quantise(network: VLDet, ranges: Ranges, for_tensorrt: bool) -> None:
    """In place. The stem, the heatmap's last layer and the heads at the peaks stay in float."""
    if not ranges:
        raise DataError("The checkpoint has no activation ranges, which `python -m train` stores.")
    if not for_tensorrt:
        ranges = match_skip_ranges(network, ranges)
        if network.config.upsampling == "nearest":
            network.decoder = nn.ModuleList(map(PhasedBlock, network.decoder))  # type: ignore[arg-type]
    grids, input_scales = _trace(network, ranges, for_tensorrt)
    for name, input_scale in input_scales.items():
        convolution = network.get_submodule(name)
        assert isinstance(convolution, nn.Conv2d)
        network.set_submodule(name, QuantisedConv(convolution, input_scale, for_tensorrt))
    dtype = torch.int8 if for_tensorrt else torch.uint8
    for point in _points(network):
        if point.module is network.stem and not for_tensorrt:
            point.intercept(partial(_quantise_stem, *grids[point.name]))
        # TensorRT fuses a residual sum into its convolution only if that branch stays float.
        elif not (for_tensorrt and (point.is_summed or point.module is network.heatmap.relu)):
            point.intercept(partial(_quantise_activation, *grids[point.name], dtype))
    if not for_tensorrt:
        network.heatmap.out = PixelwiseConv(network.heatmap.out)  # type: ignore[assignment]
        # Rounding the patches again loses nothing, and spares converting all the rest of the map.
        last_grid = grids[f"decoder.{len(network.decoder) - 1}.mix.2"]
        patches = Point("patches", network.patches.gathered)
        patches.intercept(partial(_quantise_activation, *last_grid, dtype))


def _points(network: VLDet) -> Iterator[Point]:
    yield from activation_points(network)
    for name, module in network.named_modules():
        if isinstance(module, Interleave):
            yield Point(name, module, keeps_range=True)


def _trace(
    network: VLDet, ranges: Ranges, for_tensorrt: bool
) -> tuple[dict[str, tuple[float, int]], dict[str, float]]:
    """Run once, to learn each point's grid and the scale of each convolution's input."""
    grids: dict[str, tuple[float, int]] = {}
    scales: dict[Tensor, float] = {}
    input_scales: dict[str, float] = {}

    def at_point(point: Point, values: Tensor) -> Tensor:
        if point.keeps_range:
            grids[point.name] = next(reversed(grids.values()))
        else:
            grids[point.name] = _scale_and_zero(*ranges[point.name], for_tensorrt)
        scales[values] = grids[point.name][0]
        return values

    def at_convolution(name: str, values: Tensor) -> Tensor:
        if values in scales:  # the first convolution reads the image, which is no point
            input_scales[name] = scales[values]
        return values

    hooks = [point.intercept(partial(at_point, point)) for point in _points(network)]
    hooks += [
        Point(name, module, is_input=True).intercept(partial(at_convolution, name))
        for name, module in network.named_modules()
        if isinstance(module, nn.Conv2d)
    ]
    network.heatmap(network.features(torch.zeros(1, 1, 64, 64)))
    for hook in hooks:
        hook.remove()
    input_scales.popitem()  # the last convolution to run, whose logits are no point either
    return grids, input_scales

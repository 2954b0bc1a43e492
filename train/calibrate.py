"""The range of each activation on training films, from which every INT8 graph is made.

The ranges travel in the checkpoint, so that exporting needs no data.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from train.network import Residual, VLDet

Ranges = dict[str, tuple[float, float]]
CLIP_SHARES = np.linspace(0.3, 1, 15)  # of the extremes; the one with the least error is kept
SAMPLES_PER_FILM = 20_000


class Point(NamedTuple):
    """A tensor that an INT8 graph holds in 8 bits: a module's input or its output."""

    name: str
    module: nn.Module
    is_input: bool = False
    keeps_range: bool = False  # pooled or upsampled from the point before, on the same scale

    def intercept(self, change: Callable[[Tensor], Tensor]) -> RemovableHandle:
        if self.is_input:
            return self.module.register_forward_pre_hook(lambda _, inputs: change(inputs[0]))
        return self.module.register_forward_hook(lambda _, __, output: change(output))


def activation_points(network: VLDet) -> Iterator[Point]:
    yield Point("image", network.stem, is_input=True)
    for name, module in network.named_modules():
        if name.split(".")[0] in network.heads:
            continue
        if isinstance(module, nn.ReLU | Residual) or name.endswith((".bn2", ".downsample")):
            yield Point(name, module)
        elif isinstance(module, nn.MaxPool2d):
            yield Point(name, module, keeps_range=True)
        elif name.endswith((".narrow", ".mix")):
            yield Point(name, module, is_input=True, keeps_range=name.endswith(".narrow"))


def calibrate(network: VLDet, images: Iterable[Tensor]) -> Ranges:
    """`images` are batches of the network's input."""
    seen: dict[str, list[Tensor]] = {}

    def record(name: str, values: Tensor) -> Tensor:
        # A prime step visits every channel and column, whatever the layout.
        flat = values.flatten()
        step = next(p for p in (1009, 211, 53, 11, 1) if p == 1 or len(flat) > p * SAMPLES_PER_FILM)
        seen.setdefault(name, []).append(flat[::step].float().cpu().clone())
        return values

    with ExitStack() as hooks, torch.inference_mode():
        for point in activation_points(network):
            if not point.keeps_range:
                hooks.enter_context(point.intercept(partial(record, point.name)))
        for image in images:
            network.heatmap(network.features(image))
    return {name: _best_range(torch.cat(values)) for name, values in seen.items()}


def _best_range(values: Tensor) -> tuple[float, float]:
    low, high = min(values.min().item(), 0.0), max(values.max().item(), 1e-6)

    def error(share: float) -> float:
        clipping = (values - values.clamp(share * low, share * high)).square().sum().item()
        rounding = (share * (high - low) / 255) ** 2 / 12 * values.count_nonzero().item()
        return clipping + rounding

    share = min(CLIP_SHARES.tolist(), key=error)
    return share * low, share * high

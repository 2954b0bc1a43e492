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

from runtime.geometry import VERTEBRA_COUNT, across
from train.decode import decode_corners, find_peaks
from train.network import Block, DecoderBlock, Residual, VLDet

Ranges = dict[str, tuple[float, float]]
CLIP_SHARES = np.geomspace(0.25, 1, 16)  # of the extremes; the one with the least error is kept
SAMPLES_PER_FILM = 20_000
LOGIT_WEIGHT = 3.0  # the degrees of tilt that matter as much as one unit of logit


class Point(NamedTuple):
    """A tensor that an INT8 graph holds in 8 bits: a module's input or its output."""

    name: str
    module: nn.Module
    is_input: bool = False
    keeps_range: bool = False  # upsampled from the point before, on the same scale
    is_summed: bool = False  # a block's branch, which is only added to its shortcut

    def intercept(self, change: Callable[[Tensor], Tensor]) -> RemovableHandle:
        if self.is_input:
            return self.module.register_forward_pre_hook(lambda _, inputs: change(inputs[0]))
        return self.module.register_forward_hook(lambda _, __, output: change(output))


def activation_points(network: VLDet) -> Iterator[Point]:
    """Every tensor from the stem's output to the input of the heatmap's last layer.

    What lies outside that stretch stays in float: eight bits of input would lose the dark thoracic
    spine's detail, and eight bits of output would lose the ranking of peaks.
    """
    names = {module: name for name, module in network.named_modules()}
    yield Point(names[network.stem], network.stem)
    for part in (network.stages, network.decoder, network.heatmap):
        for module in part.modules():
            if isinstance(module, nn.ReLU | Residual):
                yield Point(names[module], module)
            elif isinstance(module, Block):
                for term in filter(None, (module.bn2, module.downsample)):
                    yield Point(names[term], term, is_summed=term is module.bn2)
            elif isinstance(module, DecoderBlock):
                yield Point(names[module.narrow], module.narrow, is_input=True, keeps_range=True)
                yield Point(names[module.mix], module.mix, is_input=True)


def calibrate(network: VLDet, images: Iterable[Tensor]) -> Ranges:
    """`images` are inputs of shape (1, 1, H, W).

    The largest activations sit on film borders and burned-in text, where clipping does no harm.
    So values are sampled by how much they move the result: by their squared gradient.
    """
    samples: dict[str, list[Tensor]] = {}
    activations: dict[str, Tensor] = {}
    rng = np.random.default_rng(0)

    def record(name: str, values: Tensor) -> Tensor:
        activations[name] = values
        return values.clone()  # the next layer may work in place

    with ExitStack() as hooks:
        for point in activation_points(network):
            if not point.keeps_range:
                hooks.enter_context(point.intercept(partial(record, point.name)))
        for image in images:
            probe = _probe(network, image.clone().requires_grad_(), rng)
            gradients = torch.autograd.grad(probe, list(activations.values()))
            for (name, values), gradient in zip(activations.items(), gradients, strict=True):
                weight = gradient.flatten().double().square().cumsum(0)
                marks = (torch.arange(SAMPLES_PER_FILM).to(weight) + 0.5) / SAMPLES_PER_FILM
                chosen = torch.searchsorted(weight, marks * weight[-1])
                samples.setdefault(name, []).append(values.detach().flatten()[chosen].cpu())
    return {name: _best_range(torch.cat(values)) for name, values in samples.items()}


def _probe(network: VLDet, image: Tensor, rng: np.random.Generator) -> Tensor:
    """The peaks' tilts and logits, summed with random signs."""
    features = network.features(image)
    logits = network.heatmap(features)
    _, cells = find_peaks(logits, VERTEBRA_COUNT)
    patches = network.patches(features, cells)
    heads = (network.heads[name].at(patches) for name in ("offset", "corners"))
    sideways = across(decode_corners(cells, *heads, network.config)[0])  # type: ignore[arg-type, call-arg]
    tilts = torch.atan2(sideways[:, 1], sideways[:, 0]).rad2deg()  # type: ignore[arg-type]
    outputs = torch.cat([tilts, LOGIT_WEIGHT * logits[0, 0, cells[0, :, 1], cells[0, :, 0]]])
    return outputs @ torch.from_numpy(rng.choice((-1.0, 1.0), len(outputs))).to(outputs)


def _best_range(values: Tensor) -> tuple[float, float]:
    low, high = min(values.min().item(), 0.0), max(values.max().item(), 1e-6)

    def error(share: float) -> float:
        clipping = (values - values.clamp(share * low, share * high)).square().sum().item()
        rounding = (share * (high - low) / 255) ** 2 / 12 * values.count_nonzero().item()
        return clipping + rounding

    share = min(CLIP_SHARES.tolist(), key=error)
    return share * low, share * high

"""What turns gradients into steps."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from train.config import Recipe
from train.network import VLDet

MOMENTUM = 0.95
# An odd polynomial that, applied five times, takes each singular value from (0, 1] to about 1.
LINEAR, CUBIC, QUINTIC = 3.4445, -4.775, 2.0315
ADAM_STEP = 0.2  # the root mean square of a typical one, so that one learning rate serves both


class Muon(torch.optim.Optimizer):
    """Nesterov momentum, made equally long in every direction (Jordan et al. 2024).

    PyTorch's takes no kernels, and works in bfloat16, which many CPUs emulate 25 times slower.
    """

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        for kernel in group["params"]:
            momentum = self.state[kernel].setdefault("momentum", torch.zeros_like(kernel))
            momentum.lerp_(kernel.grad, 1 - MOMENTUM)
            direction = _orthogonalised(kernel.grad.lerp(momentum, MOMENTUM).flatten(1))
            kernel *= 1 - group["lr"] * group["weight_decay"]
            kernel -= (
                group["lr"] * ADAM_STEP * max(direction.shape) ** 0.5 * direction.view_as(kernel)
            )


def _orthogonalised(matrix: Tensor) -> Tensor:
    matrix = matrix / matrix.norm().clamp(min=1e-7)
    for _ in range(5):
        square = matrix @ matrix.T
        matrix = LINEAR * matrix + (CUBIC * square + QUINTIC * square @ square) @ matrix
    return matrix


class Optimiser:
    """AdamW. Where the recipe asks for it, Muon takes the encoder's and the decoder's kernels."""

    def __init__(self, network: VLDet, adapter: nn.Module, recipe: Recipe):
        inner = [*network.stages.parameters(), *network.decoder.parameters()]
        kernels = [weight for weight in inner if weight.ndim == 4 and recipe.muon]
        rest = [
            weight
            for weight in (*network.parameters(), *adapter.parameters())
            if weight.requires_grad and not any(weight is kernel for kernel in kernels)
        ]
        groups: list[dict[str, Any]] = [
            {"params": [weight for weight in rest if weight.ndim > 1]},
            {"params": [weight for weight in rest if weight.ndim <= 1], "weight_decay": 0},
        ]
        decay = recipe.weight_decay
        self._parts: dict[str, torch.optim.Optimizer] = {
            "": torch.optim.AdamW(groups, weight_decay=decay, fused=True)
        }
        if kernels:
            self._parts["muon"] = Muon(kernels, {"weight_decay": decay})

    def step(self, learning_rate: float) -> None:
        for part in self._parts.values():
            for group in part.param_groups:
                group["lr"] = learning_rate
            part.step()

    def moments(self) -> dict[str, dict[str, Tensor]]:
        """Each weight's, by its optimiser and its index there."""
        return {name: part.state[weight] for name, part, weight in self._weights()}

    def restore(self, moments: dict[str, dict[str, Tensor]]) -> None:
        # The fused optimiser walks raw memory, so each moment must be laid out as its weight is.
        for name, part, weight in self._weights():
            part.state[weight] = {
                key: torch.empty_like(weight).copy_(value)
                if value.ndim
                else value.to(weight.device)
                for key, value in moments.get(name, {}).items()
            }

    def _weights(self) -> Iterator[tuple[str, torch.optim.Optimizer, Tensor]]:
        for prefix, part in self._parts.items():
            weights = (weight for group in part.param_groups for weight in group["params"])
            for index, weight in enumerate(weights):
                yield f"{prefix}{index}", part, weight

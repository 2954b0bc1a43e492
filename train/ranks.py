"""Training in several processes under torchrun, to the same steps as in one.

Each rank takes an equal share of every batch. DistributedDataParallel averages the gradients, so
what else spans a batch is shared here: batch norm's statistics, and the losses' counts.
"""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from datetime import timedelta
from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

PATIENCE = timedelta(hours=2)  # the others wait while the first rank validates


def rank() -> int:
    return distributed.get_rank() if distributed.is_initialized() else 0


def rank_count() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


@contextmanager
def joined(device: str) -> Iterator[None]:
    """Join the other ranks, if torchrun started this process. Only the first one prints."""
    with ExitStack() as stack:
        if distributed.is_torchelastic_launched():
            if device == "cuda":
                torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
            distributed.init_process_group("nccl" if device == "cuda" else "gloo", timeout=PATIENCE)
            stack.callback(distributed.destroy_process_group)
            if rank():
                stack.enter_context(redirect_stdout(stack.enter_context(open(os.devnull, "w"))))
        yield


def from_first_rank[Value](value: Value) -> Value:
    values = [value]
    if rank_count() > 1:
        distributed.broadcast_object_list(values)
    return values[0]


def from_every_rank[Value](value: Value) -> list[Value]:
    values = [value] * rank_count()
    if rank_count() > 1:
        distributed.all_gather_object(values, value)
    return values


def mean_over_ranks(values: Tensor) -> Tensor:
    return _MeanOverRanks.apply(values) if rank_count() > 1 else values


def share_of(count: Tensor, least: float = 1) -> Tensor:
    """What a rank divides its sum by, so that the ranks' mean is the whole batch's sum over the
    whole batch's `count`."""
    return mean_over_ranks(count.float()).clamp(min=least / rank_count())


def in_parallel(module: nn.Module, device: str) -> nn.Module:
    """Converts the module's batch norms in place, and gives it the first rank's weights."""
    if rank_count() == 1:
        return module
    if device == "cuda":
        return DistributedDataParallel(nn.SyncBatchNorm.convert_sync_batchnorm(module))
    for layer in module.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.__class__ = _SharedBatchNorm
    return DistributedDataParallel(module)


class _MeanOverRanks(torch.autograd.Function):
    @staticmethod
    def forward(_: Any, values: Tensor) -> Tensor:
        total = values.clone(memory_format=torch.contiguous_format)
        distributed.all_reduce(total)
        return total / rank_count()

    @staticmethod
    def backward(_: Any, *gradients: Any) -> Tensor:
        return mean_over_ranks(gradients[0])


class _SharedBatchNorm(nn.BatchNorm2d):
    """For training on CPUs, which PyTorch's SyncBatchNorm refuses."""

    def forward(self, input: Tensor) -> Tensor:
        values, axes = input.float(), (0, 2, 3)
        mean = mean_over_ranks(values.mean(axes))
        centred = values - mean[:, None, None]
        variance = mean_over_ranks(centred.square().mean(axes))
        with torch.no_grad():
            count = rank_count() * values.numel() // len(mean)
            assert self.momentum is not None
            self.get_buffer("running_mean").lerp_(mean, self.momentum)
            self.get_buffer("running_var").lerp_(variance * count / (count - 1), self.momentum)
            self.get_buffer("num_batches_tracked").add_(1)
        gain = self.weight * (variance + self.eps).rsqrt()
        return torch.addcmul(self.bias[:, None, None], centred, gain[:, None, None]).to(input.dtype)

"""Distilling: cut a student from a teacher's best channels, then have it copy the teacher's map."""

import copy
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from train.config import NetworkConfig, Recipe
from train.errors import DataError
from train.losses import compute_losses, total_loss
from train.network import Block, ContextStage, VLDet
from train.ranks import share_of

RANKING_BATCHES = 24
# The batch norms whose outputs are summed, and so must keep the same channels, by name.
Group = tuple[str, ...]


def fold_batch_norms(network: nn.Module) -> None:
    """In place, on a network in evaluation mode."""
    for parent in list(network.modules()):
        for (first, convolution), (second, norm) in pairwise(list(parent.named_children())):
            if isinstance(convolution, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                setattr(parent, first, fuse_conv_bn_eval(convolution, norm))
                setattr(parent, second, nn.Identity())


class Tutor:
    """The teacher sees the clean image while the student sees the hard one."""

    def __init__(self, teacher: VLDet, device: str, dtype: torch.dtype):
        self.teacher = copy.deepcopy(teacher).eval().requires_grad_(False)
        fold_batch_norms(self.teacher)
        self.teacher.to(device, dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.dtype = dtype

    def loss(self, imitation: Tensor, batch: dict[str, Tensor]) -> Tensor:
        """The squared difference of the two last maps, about the vertebrae's centres."""
        chosen = batch["is_taught"]
        weight = batch["heatmap"][chosen, 0]
        total_weight = share_of(weight.sum())  # every rank must ask, whether it is taught or not
        if not chosen.any():
            return 0 * imitation.sum().float()
        with torch.no_grad():
            target = self.teacher.features(batch["clean"][chosen].to(self.dtype))
        error = (imitation[chosen] - target).square().mean(dim=1, dtype=torch.float32)
        return (error * weight).sum() / total_weight


def cut_student(
    teacher: VLDet, config: NetworkConfig, recipe: Recipe, batches: Iterable[dict[str, Tensor]]
) -> tuple[VLDet, nn.Conv2d]:
    """A student that keeps the channels which matter most, and a map from its last features to
    the teacher's."""
    student = VLDet(config)
    mine, theirs = student.state_dict(), teacher.state_dict()
    heads = [name for name in student.heads if _means_the_same(name, teacher, config)]
    fresh = {"film", *student.heads} - set(heads)
    shared = [name for name in mine if name.partition(".")[0] not in fresh]
    if teacher.config.input_size != config.input_size or not all(
        name in theirs and all(map(int.__le__, mine[name].shape, theirs[name].shape))
        for name in shared
    ):
        raise DataError(
            f"The {config.preset} network cannot be cut from a {teacher.config.preset} network: a "
            "teacher needs the same input and layers, each at least as wide."
        )
    importance = _importance(teacher, recipe, batches)
    wiring = list(_wiring(student))
    kept: dict[Group, Tensor] = {}
    for _, _, group in wiring:
        width = len(mine[f"{group[0]}.weight"])
        kept[group] = torch.stack([importance[name] for name in group]).sum(0).topk(width).indices

    def columns(groups: list[Group]) -> Tensor:
        parts, offset = [], 0
        for group in groups:
            parts.append(kept[group] + offset)
            offset += len(importance[group[0]])
        return torch.cat(parts)

    last = kept[wiring[-1][2]]
    cut = {name: theirs[name] for name in shared}
    for convolution, sources, group in wiring:
        weight = theirs[f"{convolution}.weight"][kept[group]]
        cut[f"{convolution}.weight"] = weight[:, columns(sources)] if sources else weight
        for norm in group:
            for part in ("weight", "bias", "running_mean", "running_var"):
                cut[f"{norm}.{part}"] = theirs[f"{norm}.{part}"][kept[group]]
    for head in ("heatmap", *heads):
        cut[f"{head}.hidden.weight"] = theirs[f"{head}.hidden.weight"][:, last]
    student.load_state_dict(cut, strict=False)

    adapter = blank_adapter(config, teacher.config)
    adapter.weight.data[last, torch.arange(len(last))] = 1
    return student, adapter


def blank_adapter(student: NetworkConfig, teacher: NetworkConfig) -> nn.Conv2d:
    adapter = nn.Conv2d(student.decoder_widths[-1], teacher.decoder_widths[-1], 1)
    nn.init.zeros_(adapter.weight)
    return adapter


def _means_the_same(head: str, teacher: VLDet, config: NetworkConfig) -> bool:
    """Another of the paper's variants gives a head other targets, so it starts afresh."""
    variant = {
        "corners": (config.corners, teacher.config.corners),
        "vli": (config.vli, teacher.config.vli),
    }
    return head in teacher.heads and len(set(variant.get(head, ()))) < 2


def _importance(
    teacher: VLDet, recipe: Recipe, batches: Iterable[dict[str, Tensor]]
) -> dict[str, Tensor]:
    """For each channel of each batch norm: the loss's first-order change without it, squared."""
    norms: dict[str, Any] = {
        name: layer for name, layer in teacher.named_modules() if isinstance(layer, nn.BatchNorm2d)
    }
    sums = {name: torch.zeros(norm.num_features) for name, norm in norms.items()}
    teacher.eval()
    for _, batch in zip(range(RANKING_BATCHES), batches, strict=False):
        outputs = teacher(batch["clean"], batch["cells"])
        teacher.zero_grad()
        total_loss(compute_losses(outputs, batch, teacher.config, recipe)).backward()
        for name, norm in norms.items():
            sums[name] += (
                norm.weight * norm.weight.grad + norm.bias * norm.bias.grad
            ).detach() ** 2
    return sums


def _wiring(network: VLDet) -> Iterator[tuple[str, list[Group], Group]]:
    """Each convolution up to the last map, with the groups that it reads and the one it writes."""
    name: dict[Any, str] = {module: name for name, module in network.named_modules()}
    path: Group = ()
    skips = []
    for stage in network.stages:
        before = path
        if isinstance(stage, ContextStage):
            pairs: list[Any] = list(stage.blocks)
            path = (name[stage.entry[1]], *(name[second[1]] for _, second in pairs))
            yield name[stage.entry[0]], [before], path
            for first, second in pairs:
                yield name[first[0]], [path], (name[first[1]],)
                yield name[second[0]], [(name[first[1]],)], path
            continue
        blocks = [block for block in stage.children() if isinstance(block, Block)]
        entry = blocks[0].downsample or network.stem
        path = (name[entry[1]], *(name[block.bn2] for block in blocks))
        yield name[entry[0]], [before] if before else [], path
        for block in blocks:
            yield name[block.conv1], [before if block.downsample else path], (name[block.bn1],)
            yield name[block.conv2], [(name[block.bn1],)], path
        skips.append(path)
    decoder: list[Any] = list(network.decoder)
    for block, skip in zip(decoder, skips[2::-1], strict=True):
        narrow, mixed = (name[block.narrow[1]],), (name[block.mix[1]],)
        yield name[block.narrow[0]], [path], narrow
        yield name[block.mix[0]], [narrow, skip], mixed
        path = mixed

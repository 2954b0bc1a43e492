"""Where a run's weights start: from a checkpoint, a teacher's best channels, or ImageNet."""

from dataclasses import dataclass, replace
from pathlib import Path

from torch import nn

from train.checkpoint import Checkpoint
from train.config import RESNET_WIDTHS, NetworkConfig, Recipe
from train.dataset import Epoch, Example
from train.distil import blank_adapter, cut_student
from train.errors import DataError
from train.network import VLDet

SHIPPED_TEACHER = Path(__file__).parents[1] / "weights" / "teacher.safetensors"
Teaching = tuple[VLDet, nn.Conv2d]  # a teacher, and the map from a student's last features to its


@dataclass(frozen=True)
class Start:
    checkpoint: Checkpoint
    teaching: Teaching | None = None


def fits_imagenet(config: NetworkConfig) -> bool:
    """Its weights fit only a whole ResNet."""
    return config.block_widths == RESNET_WIDTHS[: len(config.block_widths)]


def shipped_teacher() -> Path:
    if not SHIPPED_TEACHER.is_file():
        raise DataError(
            "This network is too narrow for ImageNet's weights, and the teacher that it is "
            "distilled from comes only with a clone of vldet. Give --teacher or --init, or "
            "--no-pretrained to start from nothing."
        )
    print(f"Distilling {SHIPPED_TEACHER}; --no-pretrained would start from nothing.")
    return SHIPPED_TEACHER


def taught_further(student: Checkpoint, teacher: Checkpoint) -> Start:
    """A checkpoint keeps no map to a teacher's features, so one is learned anew."""
    mine, theirs = student.network.config, teacher.network.config
    if mine.input_size != theirs.input_size:
        raise DataError(
            f"A {theirs.preset} network cannot teach a {mine.preset} network: their inputs differ."
        )
    adapter = blank_adapter(mine, theirs)
    provenance = {
        "student": student.info_at("fp32").identity,
        "teacher": teacher.info_at("fp32").identity,
    }
    return Start(replace(student, provenance=provenance), (teacher.network, adapter))


def student_of(
    teacher: Checkpoint, config: NetworkConfig, recipe: Recipe, examples: list[Example]
) -> Start:
    # The channels are ranked by the teacher's own losses, on films with no hardships.
    plain = Epoch(examples, replace(teacher.network.config, describes_film=False), recipe, number=0)
    student, adapter = cut_student(teacher.network, config, recipe, plain.batches())
    checkpoint = Checkpoint(student, {"teacher": teacher.info_at("fp32").identity})
    return Start(checkpoint, (teacher.network, adapter))

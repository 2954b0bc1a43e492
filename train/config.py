"""The network's shape, the training recipe, and the presets."""

from dataclasses import dataclass, replace
from typing import Any

from runtime.backends.candidates import IMPLANT, STITCHED

STRIDE = 4  # input pixels to a cell of the heatmap
MARKED_TRAITS, MARK_STRIDE = [IMPLANT, STITCHED], 16  # the film head is also told where these are
LINE_POINTS = 100
CORNER_FORMS = ("polar", "relative", "absolute")
LINE_SETS = {"none": 0, "middle": 1, "all": 3}  # how many vertebral lines VLI predicts
INTERPOLATIONS = ("bspline", "linear", "nearest", "zero", "slinear")
RESNET_WIDTHS = (64, 128, 256, 512)
RESNET_DEPTHS = {"resnet18": (2, 2, 2, 2), "resnet34": (3, 4, 6, 3)}


@dataclass(frozen=True)
class NetworkConfig:
    preset: str
    backbone: str  # the timm ResNet that the encoder starts from, or that its teacher did
    stage_widths: tuple[int, ...]  # with three, a light context stage takes the place of the fourth
    block_widths: tuple[int, ...]  # inside each stage's blocks
    stage_depths: tuple[int, ...]  # blocks
    input_height: int
    input_width: int
    decoder_widths: tuple[int, int, int]  # at strides 16, 8 and 4
    upsampling: str
    heatmap_width: int  # hidden channels of the heatmap head
    head_width: int  # hidden channels of the other heads
    corner_kernels: tuple[int, int]
    peaks: int
    predicts_levels: bool  # also adds the head that estimates each tilt's error
    context_width: int = 128
    describes_film: bool = False  # adds the head for orientation, polarity, implants and cut ends
    corners: str = "polar"
    cpie: bool = True
    avie: bool = True
    vli: str = "middle"

    @property
    def input_size(self) -> tuple[int, int]:
        return self.input_height, self.input_width

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "NetworkConfig":
        restored: dict[str, Any] = {
            name: tuple(value) if isinstance(value, list) else value
            for name, value in fields.items()
        }
        if stages := restored.pop("backbone_stages", None):  # format 1 had only whole ResNets
            widths = RESNET_WIDTHS[:stages]
            depths = RESNET_DEPTHS[restored["backbone"].split(".")[0]][:stages]
            restored.update(stage_widths=widths, block_widths=widths, stage_depths=depths)
            if restored["preset"] == "edge":  # its network of that name is today's teacher
                restored["preset"] = "teacher"
        return cls(**restored)


@dataclass(frozen=True)
class Recipe:
    epochs: int
    batch_size: int
    learning_rate: float
    weight_decay: float
    schedule: str  # "exponential" or "cosine"
    average_decay: float  # of the running average of the weights; 0 keeps the last ones
    strong_augmentation: bool
    neighbours: int  # cells beside each centre at which regression is supervised too
    angle_losses: bool  # losses on decoded corners, endplate tilts and the largest angle
    frozen_stem: bool  # its backward pass is a fifth of a CPU step
    muon: bool = False  # orthogonalised steps for the inner convolutions, in AdamW's place
    paired_views: bool = False  # each film comes in two views, whose tilts must agree
    interpolation: str = "bspline"
    validation_share: float = 0.15
    seed: int = 0


PRESETS = {
    "paper": (
        NetworkConfig(
            preset="paper",
            backbone="resnet34.tv_in1k",
            stage_widths=RESNET_WIDTHS,
            block_widths=RESNET_WIDTHS,
            stage_depths=RESNET_DEPTHS["resnet34"],
            input_height=1024,
            input_width=512,
            decoder_widths=(256, 128, 64),
            upsampling="bilinear",
            heatmap_width=256,
            head_width=256,
            corner_kernels=(7, 7),
            peaks=32,
            predicts_levels=False,
        ),
        Recipe(
            epochs=150,
            batch_size=2,
            learning_rate=1.25e-4,
            weight_decay=0.0,
            schedule="exponential",
            average_decay=0.0,
            strong_augmentation=False,
            neighbours=0,
            angle_losses=False,
            frozen_stem=False,
        ),
    ),
    "teacher": (
        NetworkConfig(
            preset="teacher",
            backbone="resnet18.tv_in1k",
            stage_widths=RESNET_WIDTHS[:3],
            block_widths=RESNET_WIDTHS[:3],
            stage_depths=RESNET_DEPTHS["resnet18"][:3],
            input_height=640,
            input_width=224,
            decoder_widths=(128, 64, 48),
            upsampling="nearest",
            heatmap_width=16,
            head_width=96,
            corner_kernels=(5, 1),
            peaks=40,
            predicts_levels=True,
        ),
        Recipe(
            epochs=150,
            batch_size=6,
            learning_rate=1.2e-3,
            weight_decay=0.05,
            schedule="cosine",
            average_decay=0.998,
            strong_augmentation=True,
            neighbours=3,
            angle_losses=True,
            frozen_stem=True,
        ),
    ),
}
PRESETS["edge"] = (
    replace(
        PRESETS["teacher"][0],
        preset="edge",
        stage_widths=(32, 64, 96),
        block_widths=(16, 32, 96),
        context_width=96,
        decoder_widths=(64, 48, 32),
        describes_film=True,
    ),
    replace(
        PRESETS["teacher"][1],
        epochs=120,
        batch_size=8,
        learning_rate=1.8e-3,
        weight_decay=0.08,
        frozen_stem=False,
        muon=True,
        paired_views=True,
    ),
)

"""S2D-VLI VLDet: an encoder-decoder with six pathways, and the edge preset's two more."""

import math

import timm
import torch
from torch import Tensor, nn

from runtime.geometry import VERTEBRA_COUNT
from train.config import LINE_POINTS, LINE_SETS, NetworkConfig
from train.heads import Head

AUXILIARY_HEADS = ("cpie", "avie", "vli")
CONTEXT_WIDTH = 128


def conv_block(
    channels: int, outputs: int, kernel: int, stride: int = 1, row_dilation: int = 1
) -> nn.Sequential:
    padding = (kernel // 2 * row_dilation, kernel // 2)
    return nn.Sequential(
        nn.Conv2d(channels, outputs, kernel, stride, padding, (row_dilation, 1), bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


class Residual(nn.Sequential):
    def forward(self, features: Tensor) -> Tensor:
        return features + super().forward(features)


class ContextStage(nn.Module):
    """Sees the whole spine at stride 32, which levels need, with a seventh of layer4's weights."""

    def __init__(self, channels: int):
        super().__init__()
        width = CONTEXT_WIDTH
        self.entry = conv_block(channels, width, 3, stride=2)
        self.blocks = nn.Sequential(
            *(
                Residual(*(conv_block(width, width, 3, row_dilation=rows) for rows in dilations))
                for dilations in ((1, 2), (3, 4), (5, 1))
            )
        )

    def forward(self, features: Tensor) -> Tensor:
        return self.blocks(self.entry(features))


class DecoderBlock(nn.Module):
    def __init__(self, channels: int, skip_channels: int, outputs: int, upsampling: str):
        super().__init__()
        self.upsample: nn.Module = nn.Upsample(scale_factor=2, mode=upsampling)
        self.narrow = conv_block(channels, outputs, 3)
        self.mix = conv_block(outputs + skip_channels, outputs, 1)

    def forward(self, features: Tensor, skip: Tensor) -> Tensor:
        return self.mix(torch.cat([self.narrow(self.upsample(features)), skip], dim=1))


class VLDet(nn.Module):
    def __init__(self, config: NetworkConfig, pretrained: bool = False):
        super().__init__()
        self.config = config
        # With one input channel timm sums the stem's weights, which folds three equal channels.
        resnet = timm.create_model(config.backbone, pretrained=pretrained, in_chans=1)
        self.stem = nn.Sequential(
            *(resnet.get_submodule(name) for name in ("conv1", "bn1", "act1", "maxpool"))
        )
        self.stages = nn.ModuleList(
            resnet.get_submodule(f"layer{n + 1}") for n in range(config.backbone_stages)
        )
        channels = 512
        if config.backbone_stages == 3:
            self.stages.append(ContextStage(256))
            channels = CONTEXT_WIDTH

        self.decoder = nn.ModuleList()
        for skip_channels, outputs in zip((256, 128, 64), config.decoder_widths, strict=True):
            self.decoder.append(DecoderBlock(channels, skip_channels, outputs, config.upsampling))
            channels = outputs

        self.heatmap = Head(channels, config.heatmap_width, 1)
        nn.init.constant_(self.heatmap.get_parameter("out.bias"), -4.0)
        outputs_of = {
            "offset": 2,
            "corners": 8,
            "level": VERTEBRA_COUNT * config.predicts_levels,
            "tilt_error": 1 * config.predicts_levels,
            "cpie": 2 * config.cpie,
            "avie": 4 * config.avie,
            "vli": 2 * LINE_POINTS * LINE_SETS[config.vli],
        }
        self.heads: dict[str, Head] = {}
        for name, outputs in outputs_of.items():
            if outputs:
                kernels = config.corner_kernels if name == "corners" else (3, 1)
                self.heads[name] = Head(channels, config.head_width, outputs, kernels)
                self.add_module(name, self.heads[name])
        if config.corners == "polar":
            self._start_from_a_typical_vertebra()

    def _start_from_a_typical_vertebra(self) -> None:
        radius, angle = self.config.input_height / 100, 0.5  # cells, radians
        angles = (angle - math.pi, -angle, math.pi - angle, angle)
        bias = self.get_parameter("corners.out.bias")
        bias.data = torch.tensor([[radius, theta] for theta in angles]).flatten()

    def features(self, images: Tensor) -> Tensor:
        """(B, 1, H, W) normalised images to (B, C, H / 4, W / 4)."""
        features = self.stem(images)
        skips = []
        for stage in self.stages:
            features = stage(features)
            skips.append(features)
        for block, skip in zip(self.decoder, skips[-2::-1], strict=True):
            features = block(features, skip)
        return features

    def forward(self, images: Tensor, cells: Tensor) -> dict[str, Tensor]:
        """The heatmap's logits, and every other head at `cells` (B, K, 2)."""
        features = self.features(images)
        outputs = {name: head.at(features, cells) for name, head in self.heads.items()}
        return {"heatmap": self.heatmap(features).float(), **outputs}

"""S2D-VLI VLDet: an encoder-decoder with six pathways, and the further heads of our presets."""

import math

import torch
from torch import Tensor, nn

from runtime.geometry import VERTEBRA_COUNT
from train.config import LINE_POINTS, LINE_SETS, NetworkConfig
from train.heads import FilmHead, Head, PatchCutter

AUXILIARY_HEADS = ("cpie", "avie", "vli")


def conv_block(
    channels: int, outputs: int, kernel: int, stride: int = 1, row_dilation: int = 1
) -> nn.Sequential:
    padding = (kernel // 2 * row_dilation, kernel // 2)
    return nn.Sequential(
        nn.Conv2d(channels, outputs, kernel, stride, padding, (row_dilation, 1), bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


class Block(nn.Module):
    """ResNet's basic block under timm's names, but it may be narrower inside."""

    def __init__(self, channels: int, inside: int, outputs: int, stride: int):
        super().__init__()
        self.conv1, self.bn1, self.act1 = conv_block(channels, inside, 3, stride)
        self.conv2, self.bn2, self.act2 = conv_block(inside, outputs, 3)
        nn.init.zeros_(self.get_parameter("bn2.weight"))
        self.downsample = conv_block(channels, outputs, 1, stride)[:2] if stride > 1 else None

    def forward(self, features: Tensor) -> Tensor:
        branch = self.bn2(self.conv2(self.act1(self.bn1(self.conv1(features)))))
        return self.act2(branch + (self.downsample(features) if self.downsample else features))


class Residual(nn.Sequential):
    def forward(self, features: Tensor) -> Tensor:
        return features + super().forward(features)


class ContextStage(nn.Module):
    """Sees the whole spine at stride 32, which levels need, with a seventh of layer4's weights."""

    def __init__(self, channels: int, width: int):
        super().__init__()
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
        channels = config.stage_widths[0]
        self.stem = nn.Sequential(*conv_block(1, channels, 7, 2), nn.MaxPool2d(3, 2, 1))
        self.stages = nn.ModuleList()
        shapes = zip(config.stage_widths, config.block_widths, config.stage_depths, strict=True)
        for outputs, inside, depth in shapes:
            first = Block(channels, inside, outputs, stride=2 if self.stages else 1)
            rest = (Block(outputs, inside, outputs, stride=1) for _ in range(depth - 1))
            self.stages.append(nn.Sequential(first, *rest))
            channels = outputs
        if pretrained:
            self._start_from_imagenet()
        if len(self.stages) == 3:
            self.stages.append(ContextStage(channels, config.context_width))
            channels = config.context_width

        self.decoder = nn.ModuleList()
        for skip, outputs in zip(config.stage_widths[2::-1], config.decoder_widths, strict=True):
            self.decoder.append(DecoderBlock(channels, skip, outputs, config.upsampling))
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
        self.patches = PatchCutter(max(head.span for head in self.heads.values()))
        at_stride_16 = config.stage_widths[2], config.decoder_widths[0]
        self.film = FilmHead(*at_stride_16) if config.describes_film else None
        if config.corners == "polar":
            self._start_from_a_typical_vertebra()

    def _start_from_imagenet(self) -> None:
        import timm

        # With one input channel timm sums the stem's weights, which folds three equal channels.
        resnet = timm.create_model(self.config.backbone, pretrained=True, in_chans=1)
        parts = {"conv1": self.stem[0], "bn1": self.stem[1]}
        parts.update({f"layer{n}": stage for n, stage in enumerate(self.stages, 1)})
        for name, part in parts.items():
            part.load_state_dict(resnet.get_submodule(name).state_dict())

    def _start_from_a_typical_vertebra(self) -> None:
        radius, angle = self.config.input_height / 100, 0.5  # cells, radians
        angles = (angle - math.pi, -angle, math.pi - angle, angle)
        bias = self.get_parameter("corners.out.bias")
        bias.data = torch.tensor([[radius, theta] for theta in angles]).flatten()

    def maps(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """(B, 1, H, W) normalised images to the encoder's and the decoder's maps at stride 16, and
        the decoder's last."""
        features = self.stem(images)
        skips = []
        for stage in self.stages:
            features = stage(features)
            skips.append(features)
        maps = []
        for block, skip in zip(self.decoder, skips[-2::-1], strict=True):
            features = block(features, skip)
            maps.append(features)
        return skips[2], maps[0], features

    def features(self, images: Tensor) -> Tensor:
        """(B, C, H / 4, W / 4): what the heatmap and the heads at its cells read."""
        return self.maps(images)[-1]

    def forward(self, images: Tensor, cells: Tensor) -> dict[str, Tensor]:
        """The last map, the logits of the heatmap and the film, and each other head at `cells`."""
        encoded, decoded, features = self.maps(images)
        patches = self.patches(features, cells)
        outputs = {name: head.at(patches) for name, head in self.heads.items()}
        if self.film:
            coarse = self.film.cells(encoded, decoded)
            outputs.update(film=self.film(coarse), marks=self.film.marks(coarse).float())
        return {"features": features, "heatmap": self.heatmap(features).float(), **outputs}

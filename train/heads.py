"""Heads that run on a whole feature map, or only at chosen cells with the same result."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from runtime.backends.candidates import TRAIT_COUNT
from train.config import MARKED_TRAITS

FILM_HEAD_WIDTH = 64


class FilmHead(nn.Module):
    """What holds for the whole film: see `candidates.Traits`.

    It reads the encoder as well as the decoder, which is taught to look past metal and seams.
    """

    def __init__(self, encoder_channels: int, decoder_channels: int):
        super().__init__()
        self.from_encoder = nn.Linear(encoder_channels, FILM_HEAD_WIDTH)
        self.from_decoder = nn.Linear(decoder_channels, FILM_HEAD_WIDTH, bias=False)
        self.hidden = nn.Linear(2 * FILM_HEAD_WIDTH, FILM_HEAD_WIDTH)
        self.out = nn.Linear(FILM_HEAD_WIDTH, TRAIT_COUNT)
        # Only for training: from one label a film, neither implants nor seams are learned.
        self.marks = nn.Linear(FILM_HEAD_WIDTH, len(MARKED_TRAITS))
        nn.init.constant_(self.marks.bias, -4.0)

    def cells(self, encoded: Tensor, decoded: Tensor) -> Tensor:
        """Two maps at stride 16 to (B, cells, FILM_HEAD_WIDTH)."""
        encoded, decoded = (
            part.permute(0, 2, 3, 1).flatten(1, 2).to(self.out.weight.dtype)
            for part in (encoded, decoded)
        )
        return functional.relu(self.from_encoder(encoded) + self.from_decoder(decoded))

    def forward(self, cells: Tensor) -> Tensor:
        """Logits (B, TRAIT_COUNT). Polarity shows everywhere, and one screw in a single cell."""
        pooled = torch.cat([cells.mean(dim=1), cells.amax(dim=1)], dim=1)
        return self.out(functional.relu(self.hidden(pooled))).float()


class Patches(NamedTuple):
    """The square of features around each of K cells in B maps."""

    values: Tensor  # (B K, side, side, C), zero off the map; float32 whatever the features
    inside: Tensor  # (B K, side, side, 1), 1 on the map
    counts: tuple[int, int]  # B, K


class PatchCutter(nn.Module):
    """Cuts the patches once, for all heads."""

    def __init__(self, side: int):
        super().__init__()
        self.side = side
        self.gathered = nn.Identity()  # where an INT8 graph turns to floating point

    def forward(self, features: Tensor, cells: Tensor) -> Patches:
        """`cells` are integers (B, K, 2) of x, y."""
        batch, channels, height, width = features.shape
        steps = torch.arange(self.side, device=cells.device) - self.side // 2
        x = cells[..., :1].reshape(-1, 1, 1) + steps
        y = cells[..., 1:].reshape(-1, 1, 1) + steps[:, None]
        nearest_x, nearest_y = x.clamp(0, width - 1), y.clamp(0, height - 1)
        index = (nearest_y * width + nearest_x).view(batch, -1)
        index = index + torch.arange(batch, device=cells.device)[:, None] * height * width
        rows = features.permute(0, 2, 3, 1).reshape(-1, channels).index_select(0, index.flatten())
        values = self.gathered(rows).float().view(-1, self.side, self.side, channels)
        inside = ((x == nearest_x) & (y == nearest_y))[..., None].float()
        return Patches(values * inside, inside, (batch, cells.shape[1]))


class Head(nn.Module):
    """Convolution, ReLU, convolution."""

    def __init__(self, channels: int, width: int, outputs: int, kernels: tuple[int, int] = (3, 1)):
        super().__init__()
        self.kernels = kernels
        self.hidden = nn.Conv2d(channels, width, kernels[0], padding=kernels[0] // 2)
        self.relu = nn.ReLU(inplace=True)
        self.out = nn.Conv2d(width, outputs, kernels[1], padding=kernels[1] // 2)
        nn.init.normal_(self.out.weight, std=0.003)
        nn.init.zeros_(self.get_parameter("out.bias"))

    def forward(self, features: Tensor) -> Tensor:
        return self.out(self.relu(self.hidden(features)).to(self.out.weight.dtype))

    @property
    def span(self) -> int:
        """The side, in cells, of the square that one output depends on."""
        return sum(self.kernels) - 1

    def at(self, patches: Patches) -> Tensor:
        """(B, K, outputs) in float32, at the patches' middle cells."""
        values = _middle(patches.values, self.span)
        if self.kernels[1] == 1:
            hidden = functional.relu(_as_linear(self.hidden, values))
        else:
            hidden = functional.conv2d(
                values.permute(0, 3, 1, 2), self.hidden.weight, self.hidden.bias
            ).permute(0, 2, 3, 1)
            # The dense head pads its hidden map with zeros too.
            hidden = functional.relu(hidden) * _middle(patches.inside, self.kernels[1]).to(hidden)
        return _as_linear(self.out, hidden).view(*patches.counts, -1).float()


def _middle(squares: Tensor, side: int) -> Tensor:
    margin = (squares.shape[1] - side) // 2
    return squares[:, margin:-margin, margin:-margin] if margin else squares


def _as_linear(convolution: nn.Conv2d, patches: Tensor) -> Tensor:
    """A convolution on channels-last patches of its kernel's size is one matrix product."""
    weight = convolution.weight.permute(0, 2, 3, 1).flatten(1)
    return functional.linear(patches.flatten(1), weight, convolution.bias)

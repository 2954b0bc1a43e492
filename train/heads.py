"""Heads that run on a whole feature map, or only at chosen cells with the same result."""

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

    def at(self, features: Tensor, cells: Tensor) -> Tensor:
        """(B, K, outputs) in float32 at integer `cells` (B, K, 2) of x, y."""
        batch, channels, height, width = features.shape
        size = sum(self.kernels) - 1
        index, inside = _patch_cells(cells, size, height, width)
        index = index + torch.arange(batch, device=cells.device).view(-1, 1, 1, 1) * height * width
        rows = features.permute(0, 2, 3, 1).reshape(-1, channels).index_select(0, index.flatten())
        # From here on a head keeps its own precision, whatever that of the features.
        patches = rows.view(-1, size, size, channels).to(self.hidden.weight.dtype)
        patches = patches * inside.view(-1, size, size, 1).to(patches.dtype)

        if self.kernels[1] == 1:
            hidden = functional.relu(_as_linear(self.hidden, patches))
        else:
            hidden = functional.conv2d(
                patches.permute(0, 3, 1, 2), self.hidden.weight, self.hidden.bias
            )
            # The dense head pads its hidden map with zeros too.
            _, inside = _patch_cells(cells, self.kernels[1], height, width)
            mask = inside.flatten(0, 1).unsqueeze(1).to(hidden.dtype)
            hidden = (functional.relu(hidden) * mask).permute(0, 2, 3, 1)
        return _as_linear(self.out, hidden).view(batch, cells.shape[1], -1).float()


def _as_linear(convolution: nn.Conv2d, patches: Tensor) -> Tensor:
    """A convolution on channels-last patches of its kernel's size is one matrix product."""
    weight = convolution.weight.permute(0, 2, 3, 1).flatten(1)
    return functional.linear(patches.flatten(1), weight, convolution.bias)


def _patch_cells(cells: Tensor, size: int, height: int, width: int) -> tuple[Tensor, Tensor]:
    """(B, K, size, size): flat indices of the cells around each cell, and which are on the map."""
    steps = torch.arange(size, device=cells.device) - size // 2
    x = cells[..., 0, None, None] + steps
    y = cells[..., 1, None, None] + steps[:, None]
    nearest_x, nearest_y = x.clamp(0, width - 1), y.clamp(0, height - 1)
    return nearest_y * width + nearest_x, (x == nearest_x) & (y == nearest_y)

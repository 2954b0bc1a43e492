"""Peak extraction and corner decoding: written once, and exported inside every graph."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from runtime.backends.candidates import INVERTED, TURNS
from runtime.geometry import VERTEBRA_COUNT
from train.config import STRIDE, NetworkConfig
from train.network import VLDet


def find_peaks(logits: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Scores (B, K) and integer x, y cells (B, K, 2) of the highest 3x3 maxima."""
    width = logits.shape[-1]
    is_peak = logits >= functional.max_pool2d(logits, 3, stride=1, padding=1)
    best, index = torch.where(is_peak, logits, -30.0).flatten(1).topk(count)
    rows = ((index.float() + 0.5) / width).floor().long()
    return best.sigmoid(), torch.stack([index - rows * width, rows], dim=-1)


def decode_corners(
    cells: Tensor, offsets: Tensor, corners: Tensor, config: NetworkConfig
) -> Tensor:
    """The offset head (B, K, 2) and the corner head (B, K, 8) to (B, K, 4, 2) input pixels."""
    corners = corners.reshape(*corners.shape[:-1], 4, 2)
    if config.corners == "absolute":
        return corners * STRIDE
    if config.corners == "polar":
        radius, angle = corners[..., :1], corners[..., 1:]
        corners = radius * torch.cat([angle.cos(), angle.sin()], dim=-1)
    return ((cells.float() + offsets).unsqueeze(-2) + corners) * STRIDE


class Detector(nn.Module):
    """The inference graph: a (1, 1, H, W) image to (K, 11) rows for `runtime.backends.candidates`.

    With `dense`, the regression heads run on the whole map, as in the paper.
    """

    def __init__(self, network: VLDet, dense: bool = False):
        super().__init__()
        self.network = network
        self.dense = dense

    def forward(self, image: Tensor) -> Tensor:
        encoded, decoded, features = self.network.maps(image.to(next(self.parameters()).dtype))
        # Ranking and coordinates are float32 whatever the network's precision.
        scores, cells = find_peaks(
            self.network.heatmap(features).float(), self.network.config.peaks
        )
        rows = self.rows_at(features, scores, cells)
        if self.network.film is None:
            return rows
        logits = self.network.film(self.network.film.cells(encoded, decoded))
        traits = torch.cat([logits[:, TURNS].softmax(dim=1), logits[:, INVERTED:].sigmoid()], dim=1)
        # As one more row, they leave the GPU in the same copy.
        return torch.cat([rows, functional.pad(traits, (1, 0))])

    def rows_at(self, features: Tensor, scores: Tensor, cells: Tensor) -> Tensor:
        config = self.network.config
        patches = None if self.dense else self.network.patches(features, cells)

        def read(name: str) -> Tensor:
            head = self.network.heads[name]
            if patches is None:
                return head(features)[0, :, cells[0, :, 1], cells[0, :, 0]].T[None].float()
            return head.at(patches)

        landmarks = decode_corners(cells, read("offset"), read("corners"), config)
        scores = scores.unsqueeze(-1)
        levels = tilt_errors = torch.zeros_like(scores)
        if config.predicts_levels:
            places = torch.arange(VERTEBRA_COUNT, dtype=torch.float32, device=scores.device)
            levels = (read("level").softmax(dim=-1) * places).sum(dim=-1, keepdim=True)
            tilt_errors = read("tilt_error").exp()
        return torch.cat([scores, levels, tilt_errors, landmarks.flatten(2)], dim=-1)[0]

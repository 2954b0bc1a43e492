"""The paper's six loss terms, and our presets' terms on levels, angles and the film's traits."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from runtime.backends.candidates import INVERTED, TURNS
from runtime.geometry import VERTEBRA_COUNT
from train.config import MARKED_TRAITS, NetworkConfig, Recipe
from train.decode import decode_corners
from train.ranks import share_of

WEIGHTS = {
    "heatmap": 1.0,
    "offset": 1.0,
    "corners": 1.0,
    "cpie": 1.0,
    "avie": 1.0,
    "vli": 0.05,
    "level": 0.5,
    "tilt_error": 0.1,
    "landmarks": 0.25,  # input pixels
    "tilt": 0.5,  # degrees
    "angle": 0.2,  # degrees
    "steady": 0.4,  # degrees
    "traits": 2.0,
    "marks": 1.0,
    "distil": 30.0,
}
# The line's points lie tens of cells away, which a new head would take too long to reach.
VLI_OUTPUT_SCALE = 16.0
DOUBLY_WEIGHED_DEG = 15.0
MARKED_CELLS = 8  # about as many as an average film has


def compute_losses(
    outputs: dict[str, Tensor], targets: dict[str, Tensor], config: NetworkConfig, recipe: Recipe
) -> dict[str, Tensor]:
    """Each term, unweighted."""
    mask = targets["mask"]
    corner_error = outputs["corners"] - targets["corners"]
    if config.corners == "polar":
        corner_error = torch.cat([corner_error[..., 0::2], _wrap(corner_error[..., 1::2])], dim=-1)
    terms = {
        "heatmap": focal_loss(outputs["heatmap"], targets["heatmap"], targets["heatmap_mask"]),
        "offset": _mean_l1(outputs["offset"] - targets["offset"], mask),
        "corners": _mean_l1(corner_error, mask),
    }
    for name in ("cpie", "avie"):
        if name in outputs:
            terms[name] = _mean_l1(outputs[name] - targets[name], targets[f"{name}_mask"])
    if "vli" in outputs:
        line_error = outputs["vli"] * VLI_OUTPUT_SCALE - targets["vli"]
        terms["vli"] = _mean_l1(line_error, targets["vli_mask"])

    landmarks = decode_corners(targets["cells"], outputs["offset"], outputs["corners"], config)
    tilts = _tilts_deg(landmarks, targets["pixel_aspect"])
    true_tilts = _tilts_deg(targets["landmarks"], targets["pixel_aspect"])
    tilt_errors = tilts - true_tilts
    if recipe.angle_losses:
        terms["landmarks"] = _mean_l1((landmarks - targets["landmarks"]).flatten(2), mask)
        # The steepest vertebrae are a curve's ends, and make its angle.
        steepness = 1 + true_tilts[..., 0].abs().clamp(max=60) / DOUBLY_WEIGHED_DEG
        terms["tilt"] = _mean_l1(tilt_errors, mask * steepness)
        spread_error = _spread(tilts[..., 0], mask) - _spread(true_tilts[..., 0], mask)
        terms["angle"] = spread_error.abs().mean()
    if recipe.paired_views:
        terms["steady"] = _unsteadiness(tilt_errors, targets)
    if config.predicts_levels:
        logits = outputs["level"].transpose(1, 2)
        surprise = functional.cross_entropy(logits, targets["level"], reduction="none")
        terms["level"] = _mean(surprise, targets["level_mask"])
        # The likelihood of a Laplace distribution, whose scale is the mean absolute error.
        log_scale = outputs["tilt_error"][..., 0]
        error = tilt_errors[..., 0].abs().detach()
        terms["tilt_error"] = _mean(error * (-log_scale).exp() + log_scale, mask)
    if "film" in outputs:
        terms["traits"] = _traits_loss(outputs["film"], targets["traits"])
        known = ~targets["traits"][:, None, MARKED_TRAITS].isnan()
        surprise = functional.binary_cross_entropy_with_logits(
            outputs["marks"], targets["marks"], known.float(), reduction="sum"
        )
        terms["marks"] = surprise / (MARKED_CELLS * len(known))
    return terms


def _unsteadiness(errors: Tensor, targets: dict[str, Tensor]) -> Tensor:
    """How far two views of a film differ in each tilt's error. The label's own noise, which is
    most of that error, cancels."""
    errors = errors * targets["handedness"][:, None, None]
    film, mask = targets["film"], targets["mask"]
    is_pair = (film[1:] == film[:-1])[:, None]
    return _mean_l1(errors.diff(dim=0), is_pair & mask[1:] & mask[:-1])


def _traits_loss(logits: Tensor, traits: Tensor) -> Tensor:
    """Summed over a film's traits. NaN marks one that is not known."""
    known, traits = ~traits.isnan(), traits.nan_to_num()
    turns = functional.cross_entropy(logits[:, TURNS], traits[:, TURNS], reduction="sum")
    rest = functional.binary_cross_entropy_with_logits(
        logits[:, INVERTED:], traits[:, INVERTED:], known[:, INVERTED:].float(), reduction="sum"
    )
    return (turns + rest) / len(logits)


def total_loss(terms: dict[str, Tensor]) -> Tensor:
    return torch.stack([WEIGHTS[name] * value for name, value in terms.items()]).sum()


def focal_loss(logits: Tensor, heatmap: Tensor, known: Tensor) -> Tensor:
    """CornerNet's focal loss with alpha 2 and beta 4, per centre, over the `known` cells."""
    is_centre = heatmap == 1
    score = logits.sigmoid()
    missed = (1 - score) ** 2 * functional.logsigmoid(logits)
    false = (1 - heatmap) ** 4 * score**2 * functional.logsigmoid(-logits)
    loss = -torch.where(is_centre, missed, false * known).sum()
    return loss / share_of(is_centre.sum(), least=VERTEBRA_COUNT)


def _wrap(radians: Tensor) -> Tensor:
    return torch.remainder(radians + math.pi, 2 * math.pi) - math.pi


def _mean(values: Tensor, mask: Tensor) -> Tensor:
    return (values * mask).sum() / share_of(mask.sum())


def _mean_l1(errors: Tensor, mask: Tensor) -> Tensor:
    return _mean(errors.abs().mean(dim=-1), mask)


def _tilts_deg(landmarks: Tensor, pixel_aspect: Tensor) -> Tensor:
    """(B, K, 3) true tilts of the midline and of both endplates, undoing the input's stretch."""
    plates = landmarks[:, :, 1::2] - landmarks[:, :, 0::2]
    lines = torch.cat([plates.mean(dim=2, keepdim=True), plates], dim=2)
    return torch.atan2(lines[..., 1] * pixel_aspect[:, None, None], lines[..., 0]).rad2deg()


def _spread(tilts: Tensor, mask: Tensor) -> Tensor:
    """The largest angle between two vertebrae, in each film and round of cells."""
    tilts, hidden = tilts.reshape(-1, VERTEBRA_COUNT), ~mask.reshape(-1, VERTEBRA_COUNT)
    return tilts.masked_fill(hidden, -180).amax(dim=1) - tilts.masked_fill(hidden, 180).amin(dim=1)

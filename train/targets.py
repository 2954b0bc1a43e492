"""What each pathway should predict, from landmarks in the network's input pixels.

Lengths are in cells of the heatmap. Every regression head is read at a vertebra's centre cell.
"""

import numpy as np
from scipy.interpolate import interp1d

from runtime.geometry import VERTEBRA_COUNT, Array, across, centres, down, length
from train.config import LINE_POINTS, STRIDE, NetworkConfig, Recipe
from train.partial import WHOLE, Coverage

_AROUND = np.array([(x, y) for x in (-1, 0, 1) for y in (-1, 0, 1) if x or y])


def build_targets(
    landmarks: Array,
    trusted: Array,
    config: NetworkConfig,
    recipe: Recipe,
    rng: np.random.Generator,
    exposed_rows: tuple[float, float] = (0, np.inf),
    coverage: Coverage = WHOLE,
) -> dict[str, Array]:
    """Targets for 17 vertebrae, of which some may lie off the image or have no label.

    Regression targets have 17 rows for the centre cells, then 17 for each round of neighbours.
    """
    corners = landmarks / STRIDE
    middle = centres(corners)
    extent = np.array([config.input_width, config.input_height]) // STRIDE
    visible = ((middle >= 0) & (middle < extent)).all(axis=1)
    visible &= np.digitize(middle[:, 1] * STRIDE, exposed_rows) == 1
    visible &= coverage.labelled
    usable = visible & trusted

    next_centre = np.diff(middle, axis=0, append=middle[-1:])
    disc = corners[:, :2] - np.roll(corners[:, 2:], 1, axis=0)
    each_vertebra = {
        "landmarks": landmarks,
        "corners": encode_corners(corners, config.corners),
        "level": np.arange(VERTEBRA_COUNT),
        "cpie": next_centre,
        "avie": disc.reshape(-1, 4),
        "mask": usable,
        "level_mask": usable & coverage.knows_levels,
        "vli_mask": usable & coverage.is_whole,  # the line runs from T1 to L5
        "cpie_mask": usable & np.append(usable[1:], False),
        "avie_mask": usable & np.append(False, usable[:-1]),
    }
    if config.vli != "none":
        points = vertebral_lines(corners, config.vli, recipe.interpolation)
        each_vertebra["vli"] = (points - middle[:, None]).reshape(VERTEBRA_COUNT, -1)

    rounds = 1 + recipe.neighbours
    targets = {name: np.concatenate([value] * rounds) for name, value in each_vertebra.items()}
    steps = np.zeros((rounds, VERTEBRA_COUNT, 2))
    steps[1:] = rng.choice(_AROUND, (recipe.neighbours, VERTEBRA_COUNT))
    cells = np.clip(np.floor(middle) + steps, 0, extent - 1)
    targets["cells"] = cells.reshape(-1, 2).astype(np.int64)
    targets["offset"] = (middle - cells).reshape(-1, 2)
    targets["heatmap"] = draw_heatmap(corners[visible], extent)[None]
    targets["heatmap_mask"] = coverage.known_cells(middle, extent)[None] | (targets["heatmap"] == 1)
    return {
        name: value.astype(np.float32) if value.dtype == np.float64 else value
        for name, value in targets.items()
    }


def encode_corners(corners: Array, form: str) -> Array:
    """(N, 4, 2) corners to the corner head's (N, 8)."""
    if form != "absolute":
        corners = corners - centres(corners)[:, None]
    if form == "polar":
        corners = np.stack([length(corners), np.arctan2(corners[..., 1], corners[..., 0])], axis=-1)
    return corners.reshape(-1, 8)


def draw_heatmap(corners: Array, extent: Array) -> Array:
    """An unnormalised Gaussian, sized by its vertebra, on each centre cell."""
    cells = np.floor(centres(corners))
    sigmas = np.maximum(0.14 * np.sqrt(length(across(corners)) * length(down(corners))), 0.7)
    x, y = (
        np.exp(-0.5 * ((np.arange(extent[axis]) - cells[:, axis, None]) / sigmas[:, None]) ** 2)
        for axis in (0, 1)
    )
    return np.asarray((y[:, :, None] * x[:, None]).max(axis=0, initial=0))


def vertebral_lines(corners: Array, which: str, interpolation: str) -> Array:
    """100 points on the middle line, or 300 on the left, middle and right lines."""
    lines = [centres(corners)]
    if which == "all":
        lines = [corners[:, 0::2].reshape(-1, 2), *lines, corners[:, 1::2].reshape(-1, 2)]
    return np.concatenate([interpolate_line(line, interpolation) for line in lines])


def interpolate_line(knots: Array, interpolation: str) -> Array:
    """(100, 2) points at equal distances along a curve through the knots."""
    # Neighbouring vertebrae can share a corner, and a spline needs distinct positions.
    position = np.append(0, np.cumsum(np.maximum(length(np.diff(knots, axis=0)), 1e-3)))
    is_spline = interpolation == "bspline"
    curve = interp1d(position, knots, kind="cubic" if is_spline else interpolation, axis=0)
    wanted = np.linspace(0, position[-1], LINE_POINTS)
    if is_spline:  # the only kind whose length is not that of its chords
        fine = np.linspace(0, position[-1], 8 * LINE_POINTS)
        arc = np.append(0, np.cumsum(length(np.diff(curve(fine), axis=0))))
        wanted = np.interp(np.linspace(0, arc[-1], LINE_POINTS), arc, fine)
    return np.asarray(curve(wanted))

"""Augmentation: the paper's crop, expansion, contrast and brightness, and a stronger set."""

from collections.abc import Callable

import cv2
import numpy as np
from numpy.random import Generator

from runtime.geometry import Array, centres
from train.views import Frame

Warp = Callable[[Array], Array]  # (..., 2) points to (..., 2) points
MOST_DEEPENING, MOST_ADDED_SLOPE = 0.7, 0.36  # a share of a curve's depth; 20 degrees
GRID_STEP = 8  # the warp is smooth, so it is computed on a grid and interpolated


def warp(
    pixels: Array,
    landmarks: Array,
    frame: Frame,
    size: tuple[int, int],
    strong: bool,
    mirrored: bool,
    rng: Generator,
) -> tuple[Array, Array, float]:
    """A float32 image of `size`, its landmarks, and its pixels' height over their width."""
    height, width = size
    centre, extent = frame
    turn = np.radians(rng.normal(0, 13 if rng.random() < 0.12 else 4.5)) if strong else 0.0
    rotation = np.array([[np.cos(turn), -np.sin(turn)], [np.sin(turn), np.cos(turn)]])
    to_source = rotation * (extent / (width, height)) * (-1 if mirrored else 1, 1)
    bend: Warp = np.zeros_like
    if strong and (kind := rng.random()) < 0.7:
        bend = (_deeper_curves if kind < 0.3 else _random_bend)(landmarks, rng)
    middle = np.array([width, height]) / 2

    # One spare grid point on each side keeps the interpolation linear up to the border.
    grid = np.stack(
        np.meshgrid(*((np.arange(-1, n // GRID_STEP + 1) + 0.5) * GRID_STEP for n in size[::-1])),
        axis=-1,
    )
    straight = (grid - middle) @ to_source.T + centre
    # Films are held fine enough for close views. Any other view would alias without this.
    step = max(1, int(extent[1] / height))
    pixels = cv2.resize(pixels, None, fx=1 / step, fy=1 / step, interpolation=cv2.INTER_AREA)
    coarse = ((straight + bend(straight)) / step - 0.5).astype(np.float32)
    source = cv2.resize(coarse, None, fx=GRID_STEP, fy=GRID_STEP)
    source = source[GRID_STEP:-GRID_STEP, GRID_STEP:-GRID_STEP]
    border = cv2.BORDER_REPLICATE if strong and rng.random() < 0.5 else cv2.BORDER_CONSTANT
    fill = float(rng.choice([0, 0, 0, 255 * rng.random(), 255])) if strong else 0.0
    image = cv2.remap(pixels, source, None, cv2.INTER_LINEAR, None, border, (fill,))  # type: ignore[call-overload]

    moved = (_undo(bend, landmarks) - centre) @ np.linalg.inv(to_source).T + middle
    if mirrored:
        moved = moved[:, [1, 0, 3, 2]]
    return image.astype(np.float32) / 255, moved, float(extent[1] / height / (extent[0] / width))


def _random_bend(landmarks: Array, rng: Generator) -> Warp:
    """Displacements that add a wave to the spine, turning the vertebrae with it."""
    middle = centres(landmarks)
    span = np.ptp(middle[:, 1])
    frequency = 2 * np.pi / (span * rng.uniform(0.6, 1.8))
    slope = rng.uniform(0, 0.33 if rng.random() < 0.2 else 0.2)
    phase = rng.uniform(0, 2 * np.pi)
    pitch_change, pitch_phase = rng.uniform(0, 0.1), rng.uniform(0, 2 * np.pi)
    axis = np.polynomial.Polynomial.fit(middle[:, 1], middle[:, 0], 5)

    def displacement(points: Array) -> Array:
        x, y = points[..., 0], points[..., 1]
        beside = _levelled(x - axis(np.clip(y, *axis.domain)), span)
        wave = frequency * y + phase
        stretch = pitch_change / frequency * np.sin(frequency * y + pitch_phase)
        return np.stack(
            [slope / frequency * np.sin(wave), stretch - slope * np.cos(wave) * beside], axis=-1
        )

    return displacement


def _deeper_curves(landmarks: Array, rng: Generator) -> Warp:
    """Displacements that deepen the spine's own curves. Few real vertebrae are steep, and a
    network that sees no others reads severe curves too low."""
    middle = centres(landmarks)
    span, mean = np.ptp(middle[:, 1]), middle[:, 0].mean()
    axis = np.polynomial.Polynomial.fit(middle[:, 1], middle[:, 0], 7)
    slope = axis.deriv()
    steepest = np.abs(slope(middle[:, 1])).max()
    gain = rng.uniform(0.3, 1) * MOST_ADDED_SLOPE / max(steepest, MOST_ADDED_SLOPE / MOST_DEEPENING)

    def displacement(points: Array) -> Array:
        x, y = points[..., 0], points[..., 1]
        within = np.clip(y, *axis.domain)
        lean = gain * slope(within)
        sideways = gain * (axis(within) - mean) + lean * _levelled(y - within, span)
        beside = _levelled(x - axis(within) - sideways, span / 2)
        return np.stack([-sideways, lean * beside], axis=-1)

    return displacement


def _levelled(distances: Array, span: float) -> Array:
    """Unchanged near the spine and bounded far from it, or far tissue would fold over."""
    return 0.15 * span * np.tanh(distances / (0.15 * span))


def _undo(displacement: Warp, points: Array) -> Array:
    """Solve p + displacement(p) = points, by fixed-point iteration."""
    solution = points
    for _ in range(24):
        solution = points - displacement(solution)
    return solution


def paper_tones(image: Array, rng: Generator) -> Array:
    return np.asarray(np.clip(image * rng.uniform(0.5, 1.5) + rng.uniform(-0.125, 0.125), 0, 1))


def strong_tones(image: Array, rng: Generator) -> Array:
    """Other detectors, other processing, uneven exposure and burned-in marks."""
    height, width = image.shape
    if rng.random() < 0.25:
        equaliser = cv2.createCLAHE(rng.uniform(1, 4), (2, int(rng.integers(3, 9))))
        image = equaliser.apply((image * 255).astype(np.uint8)).astype(np.float32) / 255
    image = image ** float(np.exp(rng.normal(-0.05, 0.3)))
    if rng.random() < 0.35:  # edge enhancement, as modern detectors apply it
        reach = int(rng.integers(2, 16)) * 2 + 1
        image += rng.uniform(0.3, 2.0) * (image - cv2.blur(image, (reach, reach)))
    if rng.random() < 0.5:
        image = image * (smooth_noise((height, width), (5, 3), rng) * 0.15 + 1)
    if rng.random() < 0.2:
        image = cv2.GaussianBlur(image, (0, 0), rng.uniform(0.4, 1.3))
    if rng.random() < 0.3:
        image = image + rng.standard_normal(image.shape, dtype=np.float32) * rng.uniform(0, 0.025)
    if rng.random() < 0.3:  # a hidden stretch must be inferred from its neighbours
        top, left = rng.integers(height), rng.integers(width)
        patch = image[
            top : top + rng.integers(8, height // 10), max(0, left - width // 3) : left + 8
        ]
        patch += rng.uniform(0.6, 1) * (patch.mean() - patch)
    if rng.random() < 0.25:
        mark = np.zeros(image.shape, np.uint8)
        start, end = (tuple(map(int, rng.integers((width, height)))) for _ in range(2))
        text = "".join(rng.choice(list("LRAP ERECT0123"), rng.integers(1, 6)))
        cv2.putText(mark, text, start, cv2.FONT_HERSHEY_SIMPLEX, rng.uniform(0.3, 0.8), (1,), 1)
        if rng.random() < 0.4:
            cv2.line(mark, start, end, (1,), int(rng.integers(1, 4)))
        image[mark > 0] = 1
    return np.asarray(np.clip(image, 0, rng.uniform(0.85, 1.3)), dtype=np.float32)


def smooth_noise(size: tuple[int, int], cells: tuple[int, int], rng: Generator) -> Array:
    """Float32 noise of about unit spread, with `cells` (rows, columns) independent values."""
    coarse = rng.standard_normal(cells, dtype=np.float32)
    return cv2.resize(coarse, size[::-1], interpolation=cv2.INTER_CUBIC)

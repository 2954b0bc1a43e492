"""Which part of a film a training image shows: its centre and its extent, in the film's pixels."""

import numpy as np
from numpy.random import Generator

from runtime.geometry import Array, centres

Frame = tuple[Array, Array]  # x, y of the centre; width and height


def paper_frame(shape: tuple[int, ...], rng: Generator) -> Frame:
    """A random crop or expansion."""
    whole = np.array(shape[::-1], dtype=float)
    extent = whole * rng.uniform(0.9, 1, 2) * (rng.uniform(1, 1.5) if rng.random() < 0.5 else 1)
    return whole / 2 + (extent - whole) * rng.uniform(-0.5, 0.5, 2), extent


def strong_frame(
    shape: tuple[int, ...], landmarks: Array, slimness: float, rng: Generator
) -> Frame:
    """A tight, loose, cut, squashed or lumbar view. `slimness` is the input's width over height."""
    low, high = landmarks.min(axis=(0, 1)), landmarks.max(axis=(0, 1))
    span = high - low
    # Only films that show the pelvis can teach that the sacrum is no vertebra.
    shows_pelvis = shape[0] - high[1] > 0.2 * span[1]
    if rng.random() < (0.15 if shows_pelvis else 0.02):
        height = rng.uniform(0.38, 0.7) * span[1]
        middle = centres(landmarks)[-3, 0], high[1] - height * rng.uniform(0.05, 0.42)
        return np.array(middle), height * np.array([rng.uniform(0.33, 0.6), 1])

    above, below = _margins(shows_pelvis, rng) * span[1]
    height = above + span[1] + below
    width = max(height * slimness * np.exp(rng.normal(0.02, 0.17)), 1.25 * span[0])
    if rng.random() < 0.04:  # the corners must follow the picture, or no distortion could be seen
        width *= np.exp(rng.uniform(-1.0, 0.5))
    x = (low[0] + high[0]) / 2 + (width - span[0]) * rng.uniform(-0.25, 0.25)
    return np.array([x, low[1] - above + height / 2]), np.array([width, height])


def _margins(is_whole_film: bool, rng: Generator) -> Array:
    """Above T1 and below L5, as shares of the spine's height. A negative one cuts the spine."""
    loose = rng.random() < (0.35 if is_whole_film else 0.13)
    margins = rng.uniform(0.1, 0.6, 2) if loose else rng.uniform(0, (0.12, 0.15))
    kind = rng.random()
    if kind < 0.03:
        return -rng.uniform(0, 0.3, 2)
    if kind < 0.11:
        margins[0] = -rng.uniform(0.01, 0.13)
    elif kind < 0.21:
        margins[1] = -rng.uniform(0.02, 0.19)
    return np.asarray(margins)


def sideways_frame(landmarks: Array, rng: Generator) -> Frame:
    """The slice across the trunk that is one strip of the search when a film lies on its side."""
    middle = centres(landmarks)
    width = np.ptp(middle[:, 1]) * rng.uniform(0.35, 0.9)
    return middle[rng.integers(len(middle))], width * np.array([1, rng.uniform(0.4, 0.6)])

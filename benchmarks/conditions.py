"""Ways to spoil a sound film. None shares code with training's hardships, so that each tests them.

Each takes the film's uint8 pixels, its landmarks and a random generator, and gives new pixels.
"""

from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from runtime.geometry import Array, across, centres, length

Spoil = Callable[[Array, Array, Generator], Array]


@dataclass(frozen=True)
class Condition:
    spoil: Spoil
    reason: str | None = None  # the code that it should get; any `ok` is then wrong
    undone: tuple[int, bool] = (0, False)
    linear: bool = False
    close_deg: float = 5.0


def rods(pixels: Array, landmarks: Array, rng: Generator) -> Array:
    """Two white rods, with a screw from each into every vertebra or every second one."""
    held = landmarks[rng.integers(1, 6) : rng.integers(12, 17)]
    drawn, size = pixels.copy(), np.median(length(across(held)))
    gauge, step, reach = (
        round(size * rng.uniform(0.1, 0.18)),
        rng.integers(1, 3),
        rng.uniform(0.2, 0.35),
    )
    for side in (-1, 1):
        heads = (centres(held) + side * reach * across(held)).astype(np.int32)
        tips = (centres(held) + side * 0.05 * across(held)).astype(np.int32)
        cv2.polylines(drawn, [heads, *np.stack([heads, tips], 1)[::step]], False, (255,), gauge)
        for head in heads[::step].tolist():
            cv2.circle(drawn, head, gauge, (255,), -1)
    return cv2.GaussianBlur(drawn, (0, 0), 0.7)


def cut_below(pixels: Array, landmarks: Array, rng: Generator) -> Array:
    """Between the middles of L4 and L5."""
    return pixels[: round(rng.uniform(*centres(landmarks)[-2:, 1]))]


def cut_above(pixels: Array, landmarks: Array, rng: Generator) -> Array:
    """Between the middles of T1 and T3."""
    return pixels[round(rng.uniform(*centres(landmarks)[[0, 2], 1])) :]


def stitched(pixels: Array, landmarks: Array, rng: Generator) -> Array:
    row = round(rng.uniform(*centres(landmarks)[[4, -4], 1]))
    shift = np.median(length(across(landmarks))) * rng.uniform(0.15, 0.9) * rng.choice((-1, 1))
    return np.vstack([pixels[:row], np.roll(pixels[row:], round(shift), axis=1)])


def noisy(pixels: Array, _: Array, rng: Generator) -> Array:
    return np.clip(pixels + rng.normal(0, 70, pixels.shape), 0, 255).astype(np.uint8)


def resized(pixels: Array, height: int, width: int | None = None) -> Array:
    width = width or round(pixels.shape[1] * height / len(pixels))
    return cv2.resize(pixels, (width, height), interpolation=cv2.INTER_AREA)


def detector_counts(pixels: Array, *_: object) -> Array:
    """Bone lets the fewest photons through."""
    return np.round(60_000 * np.exp(-5 / 255 * pixels)).astype(np.uint16)


def held(quarter_turns: int, inverted: bool) -> Condition:
    """A film that `quarter_turns` anticlockwise would put upright."""
    return Condition(
        lambda pixels, *_: np.rot90(255 - pixels if inverted else pixels, -quarter_turns),
        undone=(quarter_turns, inverted),
        close_deg=3.0,
    )


CONDITIONS = {
    "rods and screws": Condition(rods, "implant"),
    "bone dark": held(0, True),
    "turned 90 degrees": held(1, False),
    "turned 270 degrees": held(3, False),
    "upside down": held(2, False),
    "upside down, bone dark": held(2, True),
    "L5 cut off": Condition(cut_below, "partial_spine"),
    "T1 cut off": Condition(cut_above, "partial_spine"),
    "two frontal spines": Condition(lambda p, *_: np.hstack([p, p[:, ::-1]]), "several_spines"),
    "stitching offset": Condition(stitched),
    "noise of sigma 70": Condition(noisy),
    "400 px tall": Condition(lambda pixels, *_: resized(pixels, 400)),
    "squashed to a square": Condition(lambda pixels, *_: resized(pixels, 900, 900), "distorted"),
    "raw detector values": Condition(detector_counts, linear=True),
}

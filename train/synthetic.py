"""Drawn spines of known geometry, for the example film and for tests that need no data set.

python -m train.synthetic FILE writes the example.
"""

import sys

import cv2
import numpy as np
from numpy.random import Generator

from runtime.geometry import OUTLINE_ORDER, VERTEBRA_COUNT, Array, across, centres, down
from train.augment import smooth_noise

HEIGHT, WIDTH = 1400, 540
# Tilts in degrees at T1, T5, T11, L4 and L5: a main thoracic curve of 32 degrees.
EXAMPLE_TILTS = {0: -2.0, 4: 15.0, 10: -17.0, 15: 8.0, 16: 5.0}
EXAMPLE_SEED = 2**31  # no drawn data set reaches it


def spine_landmarks(tilts_deg: Array) -> Array:
    """(17, 4, 2) rectangles at these tilts, stacked down the middle of the drawing."""
    tilts = np.radians(tilts_deg)
    sideways = np.stack([np.cos(tilts), np.sin(tilts)], axis=1)
    downward = np.stack([-np.sin(tilts), np.cos(tilts)], axis=1)
    pitches = np.linspace(51, 94, VERTEBRA_COUNT)[:, None]
    half_widths = np.linspace(37, 64, VERTEBRA_COUNT)[:, None] * sideways
    half_heights = 0.36 * pitches * downward
    middle = np.cumsum(pitches * downward, axis=0) - pitches * downward / 2
    middle += np.array([WIDTH / 2, HEIGHT * 0.48]) - (middle.min(axis=0) + middle.max(axis=0)) / 2
    signs = ((-1, -1), (1, -1), (-1, 1), (1, 1))
    return np.stack([middle + x * half_widths + y * half_heights for x, y in signs], axis=1)


def random_film(seed: int) -> tuple[Array, Array]:
    """A uint8 film and its landmarks."""
    rng = np.random.default_rng(seed)
    phase = np.arange(VERTEBRA_COUNT) * 2 * np.pi / rng.uniform(10, 17) + rng.uniform(0, 7)
    landmarks = spine_landmarks(rng.uniform(3, 27) * np.sin(phase))
    return draw_film(landmarks, rng), landmarks


def example_film() -> tuple[Array, Array]:
    levels, tilts = list(EXAMPLE_TILTS), list(EXAMPLE_TILTS.values())
    # A half cosine between each two given tilts.
    step, part = np.divmod(np.interp(np.arange(VERTEBRA_COUNT), levels, range(len(levels))), 1)
    eased = np.interp(step + (1 - np.cos(np.pi * part)) / 2, range(len(levels)), tilts)
    landmarks = spine_landmarks(eased)
    return draw_film(landmarks, np.random.default_rng(EXAMPLE_SEED)), landmarks


def draw_film(landmarks: Array, rng: Generator) -> Array:
    """Soft tissue, ribs, a pelvis and vertebrae, added as an X-ray adds them."""
    middle, sideways, downward = centres(landmarks), across(landmarks), down(landmarks)
    soft = np.full((HEIGHT, WIDTH), 0.36, np.float32)
    soft += np.linspace(-0.08, 0.2, HEIGHT, dtype=np.float32)[:, None]
    for side in (-1, 1):
        lung = _point((WIDTH / 2 + side * 190, middle[5, 1]))
        cv2.ellipse(soft, lung, (135, int(rng.integers(270, 320))), 0, 0, 360, (0.08,), -1)
    cv2.ellipse(soft, _point(middle[7] + (60, 0)), (110, 120), 0, 0, 360, (0.36,), -1)
    cv2.polylines(soft, [middle.astype(np.int32)], False, (0.45,), 90)

    ribs, bodies, rims = (np.zeros_like(soft) for _ in range(3))
    reach = np.linspace(0, 1, 16)[:, None]
    for side in (-1, 1):
        for level in range(12):
            root = middle[level] + side * sideways[level] / 2 - downward[level] / 4
            span = min(90 + 40 * level, 260, 120 + 70 * (11 - level))
            arc = root + reach * (side * span, -60 + 11 * level) + reach**2 * (0, 95)
            cv2.polylines(ribs, [arc.astype(np.int32)], False, (0.11,), 15)
        wing = _point(middle[-1] + (side * 215, 110))
        cv2.ellipse(ribs, wing, (120, 140), 0, 0, 360, (0.13,), -1)
    cv2.ellipse(ribs, _point(middle[-1] + (0, 150)), (105, 95), 0, 0, 360, (0.15,), -1)

    for corners, centre, width, height in zip(landmarks, middle, sideways, downward, strict=True):
        outline = np.round((corners[OUTLINE_ORDER] - 0.5) * 16).astype(np.int32)  # 4 fraction bits
        cv2.fillConvexPoly(bodies, outline, (rng.uniform(0.14, 0.2),), shift=4)
        cv2.polylines(rims, [outline], True, (0.1,), 3, shift=4)
        for side in (-1, 1):
            pedicle = _point(centre + side * 0.32 * width - 0.15 * height)
            cv2.ellipse(rims, pedicle, (7, 11), 0, 0, 360, (0.09,), 3)
        cv2.ellipse(rims, _point(centre + 0.25 * height), (5, 13), 0, 0, 360, (0.08,), 3)

    film = cv2.GaussianBlur(soft, (0, 0), 16) + cv2.GaussianBlur(ribs, (0, 0), 3)
    film += cv2.GaussianBlur(bodies + rims, (0, 0), 1.8)
    film += 0.025 * smooth_noise((HEIGHT, WIDTH), (28, 11), rng)
    film += 0.01 * smooth_noise((HEIGHT, WIDTH), (280, 108), rng)
    return np.asarray(np.clip(film * 255, 0, 255), dtype=np.uint8)


def _point(position: Array | tuple[float, float]) -> tuple[int, int]:
    return round(position[0]), round(position[1])


if __name__ == "__main__":
    cv2.imwrite(sys.argv[1], example_film()[0])

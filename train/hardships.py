"""What goes wrong with real films, done to training images on purpose, with what it should read."""

from dataclasses import dataclass, field

import cv2
import numpy as np
from numpy.random import Generator

from runtime.backends import candidates as trait
from runtime.geometry import Array, across, centres, length
from train.config import MARK_STRIDE, MARKED_TRAITS
from train.implants import draw_implant, draw_ornament, lay_metal


@dataclass
class Scene:
    image: Array  # float32, with white near 1
    landmarks: Array  # in its pixels
    pixel_aspect: float
    shows_spine: bool = True  # upright and with bone bright; nothing else is to be detected
    is_aligned: bool = True  # each vertebra is still where the clean image has it
    exposed_rows: tuple[float, float] = (0, np.inf)  # the rest is collimated away
    marks: dict[int, Array] = field(default_factory=dict)  # for a trait, the pixels that show it
    # What the film head should say; NaN where it is unknown or a matter of degree.
    traits: Array = field(default_factory=lambda: np.full(trait.TRAIT_COUNT, np.nan, np.float32))


def add_hardships(scene: Scene, rng: Generator) -> None:
    """In place, on an upright spine."""
    scene.traits[trait.IMPLANT :] = 0
    if rng.random() < 0.12:
        cover = draw_ornament(scene.image.shape, scene.landmarks, rng)
        scene.image = lay_metal(scene.image, cover, rng)
    if rng.random() < 0.2:
        _add_implant(scene, rng)
    if rng.random() < 0.09:
        _add_seam(scene, rng)
    _cut_ends(scene, rng)
    if rng.random() < 0.08:
        _add_noise(scene, rng)
    if rng.random() < 0.1:
        scale = rng.uniform(0.3, 0.8)
        small = cv2.resize(scene.image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        scene.image = cv2.resize(small, scene.image.shape[::-1], interpolation=cv2.INTER_CUBIC)


def _grade(value: float, surely_not: float, surely: float) -> float:
    return 0.0 if value <= surely_not else 1.0 if value >= surely else np.nan


def _add_implant(scene: Scene, rng: Generator) -> None:
    cover = draw_implant(scene.image.shape, scene.landmarks, rng)
    scene.image = lay_metal(scene.image, cover, rng)
    scene.marks[trait.IMPLANT] = cover
    scene.traits[trait.IMPLANT] = _grade(float(cover.sum()), 0, 40)  # it may lie off a cut view


def _add_seam(scene: Scene, rng: Generator) -> None:
    """Two exposures, stitched with an offset."""
    image, landmarks = scene.image, scene.landmarks
    height, width = image.shape
    row = int(height * rng.uniform(0.2, 0.8))
    size = np.median(length(across(landmarks)))
    shift = np.round(size * np.array([rng.uniform(-1, 1), rng.normal(0, 0.2) * rng.integers(2)]))
    move = np.array([[1, 0, shift[0]], [0, 1, shift[1]]])
    lower = cv2.warpAffine(image, move, (width, height), borderMode=cv2.BORDER_REPLICATE)
    image[row:] = lower[row:] * (rng.uniform(0.8, 1.2) if rng.random() < 0.5 else 1)
    scene.landmarks = landmarks + (centres(landmarks)[:, 1] > row)[:, None, None] * shift
    scene.is_aligned = False
    column = int(np.interp(row, *centres(landmarks).T[::-1]))
    scene.marks[trait.STITCHED] = seam = np.zeros_like(image)
    seam[max(row - 6, 0) : row + 6, max(column - 48, 0) : max(column + 48, 0)] = 1
    crosses_spine = landmarks[1, 0, 1] < row < landmarks[-2, 3, 1]
    scene.traits[trait.STITCHED] = _grade(abs(shift[0]) / size * crosses_spine, -1, 0.2)


def _cut_ends(scene: Scene, rng: Generator) -> None:
    """Say whether the view cuts T1 or L5. Now and then a collimator does, inside the picture."""
    top, bottom = 0, len(scene.image)
    plates = scene.landmarks[..., 1].reshape(-1, 2, 2).mean(axis=2)  # (vertebra, upper | lower)
    if rng.random() < 0.03:
        if rng.random() < 0.4:
            top = max(round(rng.uniform(2 * plates[0, 0] - plates[1, 1], plates[2, 1])), 0)
        else:
            bottom = round(rng.uniform(plates[-3, 1], 2 * plates[-1, 1] - plates[-2, 1]))
        scene.image[:top] = scene.image[bottom:] = rng.choice((0, 0, 1))
        bottom = min(bottom, len(scene.image))
        scene.exposed_rows = top, bottom
        scene.is_aligned = False
    heights = np.maximum(plates[:, 1] - plates[:, 0], 1)
    scene.traits[trait.CUT_TOP] = _grade((top - plates[0, 0]) / heights[0], 0, 0.5)
    scene.traits[trait.CUT_BOTTOM] = _grade((plates[-1, 1] - bottom) / heights[-1], 0, 0.4)


def _add_noise(scene: Scene, rng: Generator) -> None:
    spread = float(scene.image.std())
    sigma = spread * np.exp(rng.uniform(np.log(0.12), np.log(1.2)))
    noise = rng.standard_normal(scene.image.shape, dtype=np.float32)
    if rng.random() < 0.5:  # as it looks once a small film is resampled
        noise = cv2.GaussianBlur(noise, (0, 0), rng.uniform(0.4, 0.8))
        noise /= noise.std()
    scene.image = np.clip(scene.image + float(sigma) * noise, 0, 1.3)
    scene.traits[trait.NOISY] = _grade(sigma / spread, 0.3, 0.5)


def marked_cells(scene: Scene) -> Array:
    """(cells, marked traits): where the film head should see each."""
    height, width = (side // MARK_STRIDE for side in scene.image.shape)
    cells = np.zeros((height * width, len(MARKED_TRAITS)), np.float32)
    for column, which in enumerate(MARKED_TRAITS):
        if which in scene.marks:
            shares = cv2.resize(scene.marks[which], (width, height), interpolation=cv2.INTER_AREA)
            cells[:, column] = shares.ravel() > 0.04
    return cells


def choose_presentation(rng: Generator) -> tuple[int, bool]:
    """The quarter turns that will bring the head up, and whether bone will be dark."""
    if rng.random() > 0.1:
        return 0, False
    turns = int(rng.choice(4, p=(0.25, 0.15, 0.45, 0.15)))
    return turns, turns == 0 or rng.random() < 0.3

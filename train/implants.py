"""Drawn metal: spinal implants, and the jewellery and clasps that are none.

Each function returns a float32 map of how much metal covers each pixel, from 0 to 1.
"""

import cv2
import numpy as np
from numpy.random import Generator

from runtime.geometry import Array, across, centres, down, length

FRACTION_BITS = 4
SHARES = {"fusion": 0.5, "short": 0.15, "growing": 0.2, "anterior": 0.08, "cage": 0.07}


class _Canvas:
    def __init__(self, shape: tuple[int, ...]):
        self.pixels = np.zeros(shape, np.uint8)

    def line(self, points: Array | list[Array], thickness: float, closed: bool = False) -> None:
        fixed = np.round(np.array(points) * 2**FRACTION_BITS).astype(np.int32)
        whole = max(round(thickness), 1)
        density = 255 * min(thickness, 1)  # a wire thinner than a pixel is fainter
        cv2.polylines(self.pixels, [fixed], closed, (density,), whole, cv2.LINE_AA, FRACTION_BITS)

    def ring(self, centre: Array, radii: Array | float, thickness: float) -> None:
        around = np.linspace(0, 2 * np.pi, 12, endpoint=False)
        points = centre + radii * np.stack([np.cos(around), np.sin(around)], axis=1)
        self.line(points, thickness, closed=True)

    def cover(self) -> Array:
        return self.pixels.astype(np.float32) / 255


def draw_implant(shape: tuple[int, ...], landmarks: Array, rng: Generator) -> Array:
    """Rods held by screws, hooks or wires; growing rods; a row of screws from the side; cages."""
    canvas = _Canvas(shape)
    kind = rng.choice(list(SHARES), p=list(SHARES.values()))
    fewest, most = {"short": (2, 4), "cage": (2, 3), "anterior": (4, 7)}.get(kind, (6, 16))
    count = min(int(rng.integers(fewest, most + 1)), len(landmarks))
    last_start = len(landmarks) - count
    start = rng.integers(max(last_start - 4, 0) if count <= 4 else 0, last_start + 1)
    held = landmarks[start : start + count]
    if kind == "cage" or (kind == "short" and rng.random() < 0.5):
        _cages(canvas, held, rng)
    if kind != "cage":
        _instrument(canvas, held, kind, rng)
    return canvas.cover()


def _instrument(canvas: _Canvas, held: Array, kind: str, rng: Generator) -> None:
    middle, sideways, downward = centres(held), across(held), down(held)
    size = float(np.median(length(sideways)))
    gauge = size * rng.uniform(0.07, 0.22)
    one_rod = kind == "anterior" or (kind != "short" and rng.random() < 0.2)
    anchor = "screw" if kind != "fusion" else rng.choice(["screw"] * 3 + ["hook", "wire", "none"])
    reach = rng.uniform(0.45, 0.6) if kind == "anterior" else rng.uniform(0.15, 0.42)
    stiffness = rng.uniform(0.5, 1) if kind == "growing" else max(rng.uniform(-0.8, 0.8), 0)
    density, shaft = rng.uniform(0.45, 1.4), rng.uniform(0.15, 0.45) * (1 + (kind == "anterior"))
    screw_gauge, head_gauge = gauge * rng.uniform(0.6, 1.3), gauge * rng.uniform(1, 2.1)
    rods = []
    for side in [rng.choice((-1, 1))] if one_rod else (-1, 1):
        pedicles = middle + side * reach * sideways - rng.uniform(0, 0.2) * downward
        chord = np.linspace(pedicles[0], pedicles[-1], len(held))
        rod = pedicles + stiffness * (chord - pedicles)
        ends = rod[[0, -1]] + rng.uniform(0, 0.6) * downward[[0, -1]] * [[-1], [1]]
        canvas.line([ends[0], *rod, ends[1]], gauge)
        rods.append(rod)
        if kind == "growing":  # its actuator or connector
            first = rng.integers(len(rod) - 2)
            canvas.line(rod[first : first + 3], gauge * rng.uniform(1.5, 2.3))
        for level, at in enumerate(rod):
            from_end = min(level, len(rod) - 1 - level)
            if from_end > 1 if kind == "growing" else from_end and rng.random() > density:
                continue
            inward = -side * sideways[level] + rng.normal(0, 0.25) * downward[level]
            if anchor == "wire":
                canvas.ring(
                    at + 0.1 * inward, size * rng.uniform(0.1, 0.3, 2), rng.uniform(0.6, 1.6)
                )
            elif anchor == "hook":
                tip = at + 0.35 * downward[level] * rng.choice((-1, 1))
                canvas.line([at, tip, tip + 0.15 * inward], head_gauge * 0.8)
            elif anchor == "screw":
                canvas.line([at - rng.uniform(0, 0.15) * inward, at + shaft * inward], screw_gauge)
                canvas.line([at - 0.08 * downward[level], at + 0.08 * downward[level]], head_gauge)
    if len(rods) == 2:
        for level in rng.integers(len(held), size=rng.integers(3)):
            canvas.line([rods[0][level], rods[1][level]], gauge * rng.uniform(0.6, 1.2))


def _cages(canvas: _Canvas, held: Array, rng: Generator) -> None:
    for upper, lower in zip(held[:-1], held[1:], strict=True):
        centre = (upper[2:].mean(axis=0) + lower[:2].mean(axis=0)) / 2
        along = (lower[1] - lower[0]) * rng.uniform(0.2, 0.4)
        downward = (lower[2] - lower[0]) * rng.uniform(0.12, 0.25)
        for step in np.linspace(-1, 1, rng.integers(3, 9)):
            strut = centre + step * along
            canvas.line([strut - downward, strut + downward], rng.uniform(1, 3))
        for edge in (centre - downward, centre + downward):
            canvas.line([edge - along, edge + along], 2)


def draw_ornament(shape: tuple[int, ...], landmarks: Array, rng: Generator) -> Array:
    """A necklace, a bra's clasps and wires, or buttons and electrodes."""
    canvas = _Canvas(shape)
    middle, size = centres(landmarks), float(np.median(length(across(landmarks))))
    sweep = np.linspace(-1, 1, 15)[:, None]
    kind = rng.integers(3)
    if kind == 0:
        lowest = middle[rng.integers(6)] + rng.normal(0, 0.4 * size, 2)
        span = size * np.array([rng.uniform(1, 2.2), -rng.uniform(2, 6)])
        canvas.line(lowest + np.hstack([sweep, sweep**2]) * span, rng.uniform(0.5, 2))
        canvas.ring(lowest, size * rng.uniform(0.03, 0.3, 2), rng.uniform(1, 4))
    elif kind == 1:
        back = middle[rng.integers(6, 12)] + rng.normal(0, 0.4 * size, 2)
        for step in np.ndindex(*rng.integers(1, 4, 2)):
            canvas.ring(back + 0.4 * size * np.array(step), 0.1 * size, rng.uniform(0.7, 1.5))
        for side in (-1, 1) * int(rng.integers(2)):
            cup = np.hstack([sweep + 1.2 * side, 0.5 - sweep**2]) * 1.7 * size
            canvas.line(back + cup, rng.uniform(1, 2))
    else:
        for at in middle[rng.integers(len(middle), size=rng.integers(1, 4))]:
            canvas.ring(at + rng.normal(0, 1.5 * size, 2), 0.15 * size, rng.uniform(1, 4))
    return canvas.cover()


def lay_metal(image: Array, cover: Array, rng: Generator) -> Array:
    """On an image whose white is 1. Metal saturates it, exceeds it, or lets anatomy through."""
    if rng.random() < 0.5:
        cover = cv2.GaussianBlur(cover, (0, 0), rng.uniform(0.4, 1))
    white = float(image.max())
    if rng.random() < 0.3:
        return np.asarray(np.minimum(image + cover * rng.uniform(0.3, 0.7), 1.1 * white))
    return np.asarray(image + cover * (white * rng.uniform(0.95, 1.35) - image))

"""The check of a fresh export: how far its outputs lie from its source's. Needs no torch."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from runtime.backends.base import Backend
from runtime.backends.candidates import Candidates
from runtime.backends.preprocess import whole_bands
from runtime.errors import BackendError
from runtime.geometry import Array, Box, across, centres, length, tilt_deg, wrap_deg
from runtime.read import read_film
from runtime.read.film import Film

SAME_PEAK_PX = 2.0  # input pixels: half a cell of the heatmap
CHECK_FILM = Path(__file__).with_name("check-film.jpg")  # the example film, small enough to ship


@dataclass(frozen=True)
class Limits:
    same_share: float
    landmark_px: float
    angle_deg: float
    at_worst: bool = False  # the limits hold for every film, not on average


LIMITS = {
    "fp32": Limits(1.0, 0.05, 0.01, at_worst=True),
    "fp16": Limits(0.99, 0.5, 0.1),
    "int8": Limits(0.85, 2.0, 0.3),
}
# A check on a few films has to catch a broken graph without failing on one near tie.
SPOT_LIMITS = {"fp32": LIMITS["fp32"], "fp16": Limits(0.75, 0.5, 0.3), "int8": Limits(0.25, 3, 3)}


@dataclass(frozen=True)
class Parity:
    """One value for each film on which the reference found something."""

    same: Array  # whether the same vertebrae were chosen
    landmark_px: Array  # mean distance; only for the films that are the same
    angle_deg: Array  # drift of the largest angle

    def within(self, limits: Limits) -> bool:
        if not len(self.landmark_px):  # parity over no vertebrae proves nothing
            return False
        summary = np.max if limits.at_worst else np.mean
        # Rounding can tip one near tie between two chains, however few the films.
        allowed = max((1 - limits.same_share) * len(self.same), limits.same_share < 1)
        return bool(
            (~self.same).sum() <= allowed
            and summary(self.landmark_px) <= limits.landmark_px
            and summary(self.angle_deg) <= limits.angle_deg
        )

    def __str__(self) -> str:
        if not len(self.landmark_px):
            return "no vertebrae in common"
        return (
            f"{self.same.sum()}/{len(self.same)} films the same; landmarks "
            f"{self.landmark_px.mean():.3f} px (worst {self.landmark_px.max():.3f}); angle "
            f"{self.angle_deg.mean():.3f} deg (worst {self.angle_deg.max():.3f})"
        )


def check_films() -> list[Film]:
    """Four views of a drawn spine."""
    pixels = read_film(CHECK_FILM).pixels
    views = (pixels, pixels[:, ::-1], pixels[30:-20, 50:], pixels[45:, -20:35:-1])
    return [Film(view) for view in views]


def peak_parity(reference: Backend, backend: Backend, films: Sequence[Film], worst: bool) -> Parity:
    """Of the raw outputs at the peaks that both found, so it serves for untrained weights too.

    A film is the same if half its peaks are. Each film gives its `worst` peak, or their mean.
    """
    summary = np.max if worst else np.mean
    same, distances, drifts = [], [], []
    for film in films:
        box = whole_bands(Box(0, 0, film.width, film.height), reference.info.input_height)
        first, second = (_candidates(side, film, box) for side in (reference, backend))
        # The weakest peaks are noise, whose ranking the last bit of a sum decides.
        first = first[np.arange(len(first) // 3)]
        apart = length(centres(first.landmarks)[:, None] - centres(second.landmarks))
        found = apart.min(axis=1) < SAME_PEAK_PX * box.height / reference.info.input_height
        first, second = first[found], second[apart.argmin(axis=1)[found]]
        same.append(found.mean() >= 0.5 and np.abs(first.scores - second.scores).mean() < 0.05)
        if same[-1]:
            distances.append(summary(length(first.landmarks - second.landmarks)))
            turns = tilt_deg(across(first.landmarks)) - tilt_deg(across(second.landmarks))
            drifts.append(summary(np.abs(wrap_deg(turns))))
    return Parity(np.array(same), np.array(distances), np.array(drifts))


def _candidates(backend: Backend, film: Film, box: Box) -> Candidates:
    with backend.open(film) as look:
        return Candidates.from_rows(look(box)[: backend.info.peaks], box, backend.info.input_size)


def limits_of(table: dict[str, Limits], precision: str) -> Limits:
    return table[precision.removesuffix("-trt")]


def spot_check(reference: Backend, backend: Backend) -> Parity:
    """Raise unless a freshly exported model agrees with its reference."""
    limits = limits_of(SPOT_LIMITS, backend.info.precision)
    parity = peak_parity(reference, backend, check_films(), limits.at_worst)
    if not parity.within(limits):
        raise BackendError(
            f"Nothing was written, as {backend.name} differs from {reference.name}: {parity}. "
            f"The limits are {limits.landmark_px} px and {limits.angle_deg} deg."
        )
    return parity

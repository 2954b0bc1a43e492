"""The measurement of one film: all of a `Result` but its files and pictures."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from ..geometry import Array
from .aasce import aasce_angles
from .alignment import Alignment, measure_alignment
from .curves import SCOLIOSIS_DEG, Curve
from .derive import NO_CHOICES, Choices, Findings, derive
from .edit import revise
from .frame import ImageFrame
from .observation import Observation
from .status import REASONS

TURN_NOTES = {
    1: "The film lay on its side, and was turned 90 degrees anticlockwise.",
    2: "The film was upside down, and was turned 180 degrees.",
    3: "The film lay on its side, and was turned 90 degrees clockwise.",
}


class Undone(NamedTuple):
    """What had to be undone to see the spine, beyond what the header and the keywords said."""

    quarter_turns: int  # anticlockwise
    inverted: bool


@dataclass(frozen=True, eq=False, repr=False)
class Measurement:
    """Every figure is derived from the fields, so none can contradict the landmarks."""

    image: ImageFrame
    model: str
    observed: Observation
    choices: Choices | None = None  # None until a person edits
    _findings: Findings = field(init=False)

    def __post_init__(self) -> None:
        findings = derive(self.image, self.observed, self.choices or NO_CHOICES)
        object.__setattr__(self, "_findings", findings)

    def __repr__(self) -> str:
        names = ("status", "reasons", "cobb_angle", "edited", "model")
        return f"{type(self).__name__}({', '.join(f'{n}={getattr(self, n)!r}' for n in names)})"

    @property
    def status(self) -> Literal["ok", "review", "rejected"]:
        if not self.curves:
            return "rejected"
        return "review" if self.reasons else "ok"

    @property
    def reasons(self) -> tuple[str, ...]:
        """Keys of `REASONS`."""
        return self._findings.reasons

    @property
    def messages(self) -> tuple[str, ...]:
        """A sentence for each reason."""
        sentences = dict(REASONS)
        if weak := self._findings.weak:
            names = ", ".join(map(self.vertebra_name, weak))
            if not self.levels:
                names = f"{'vertebrae' if len(weak) > 1 else 'vertebra'} {names}"
            verb = "were" if len(weak) > 1 else "was"
            sentences["weak_vertebra"] = f"{names[0].upper()}{names[1:]} {verb} only faintly seen."
        return tuple(sentences[code] for code in self.reasons)

    @property
    def notes(self) -> tuple[str, ...]:
        """Sentences on what a reader should know, and which is no reason for doubt."""
        notes = []
        if self.undone.quarter_turns:
            notes += [TURN_NOTES[self.undone.quarter_turns], "The patient's sides are not known."]
        if self.undone.inverted:
            notes.append("Black and white were exchanged to measure the film.")
        if self.posture:
            notes.append(f"This is a {self.posture} film; its angles are not those of standing.")
        # As it is printed: "10.0 deg" must not stand above "under 10 degrees".
        if self.cobb_angle is not None and round(self.cobb_angle, 1) < SCOLIOSIS_DEG:
            notes.append(f"A curve under {SCOLIOSIS_DEG:.0f} degrees is not scoliosis.")
        return tuple(notes)

    @property
    def landmarks(self) -> Array:
        """(N, 4, 2) in source pixels, read-only."""
        return self._findings.landmarks

    @property
    def levels(self) -> tuple[str, ...] | None:
        """A name for each vertebra, where they are known."""
        return self._findings.levels

    @property
    def places(self) -> Sequence[int]:
        """A rising number for each vertebra, which skips one where a vertebra is missing."""
        return self._findings.places

    @property
    def curves(self) -> tuple[Curve, ...]:
        """From top to bottom."""
        return self._findings.curves

    @property
    def major_curve(self) -> Curve | None:
        return max(self.curves, key=lambda curve: curve.angle, default=None)

    @property
    def cobb_angle(self) -> float | None:
        return major.angle if (major := self.major_curve) else None

    @property
    def cobb_interval(self) -> tuple[float, float] | None:
        return major.interval if (major := self.major_curve) else None

    @property
    def edited(self) -> bool:
        return self.choices is not None

    @property
    def undone(self) -> Undone:
        return Undone(self.observed.quarter_turns, self.observed.inverted)

    @property
    def posture(self) -> str | None:
        return self.image.posture

    @cached_property
    def alignment(self) -> Alignment:
        physical = self.image.physical(self.landmarks)
        return measure_alignment(physical, self.levels, self.image.unit_mm)

    @cached_property
    def aasce_angles(self) -> tuple[float, float, float]:
        return aasce_angles(self.image.upright(self.landmarks), self.image.upright_height)

    def vertebra_name(self, index: int) -> str:
        """Its level, or else its index: whatever is printed, `remeasure` takes."""
        return self.levels[index] if self.levels else str(index)

    def endplate_lines(self, curve: Curve) -> Array:
        """(2, 2, 2): the left and right ends of the two lines that a curve's angle lies between."""
        return np.stack([self.landmarks[curve.upper, :2], self.landmarks[curve.lower, 2:]])

    def remeasure(
        self,
        landmarks: Any = None,
        end_vertebrae: Sequence[tuple[int | str, int | str]] | Literal["auto"] | None = None,
        *,
        top_level: str | None = None,
        keep_others: bool = True,
    ) -> Self:
        """Measure again with corrections. Earlier corrections stay, on the same vertebrae.

        `end_vertebrae` has an (upper, lower) pair for each curve to change or add, as indices or
        level names; with `keep_others=False` these are the only curves. `top_level` names the
        first vertebra, and the rest follow. "auto" takes either choice back.
        """
        edits = (landmarks, end_vertebrae, top_level, keep_others)
        choices = revise(self.image, self.observed, self.choices or NO_CHOICES, *edits)
        return replace(self, choices=choices)

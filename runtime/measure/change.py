"""Each curve at two visits, measured between the same end vertebrae."""

from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from ..errors import InputError
from ..geometry import Array
from .curves import SCOLIOSIS_DEG, Curve, Ends, is_same_curve, vertebra_tilts
from .measurement import Measurement
from .pairing import Pairing, pair_vertebrae

CHANGE_DEG = 5.0  # the usual clinical threshold
# Fitted so that nine curves in ten differ by less when one spine is cropped and exposed anew.
LEAST_NOISE_DEG, NOISE_PER_ROUGHNESS = 2.0, 1.5

DOUBTS = {
    "earlier_needs_review": "The earlier film's result needs review.",
    "later_needs_review": "The later film's result needs review.",
    "mirrored": "One film seems to be the other's mirror image, and was compared as such.",
    "different_shape": "The two spines do not look alike; check the patient and the sides.",
    "missing_vertebra": "An end vertebra is on one film only; its curve is cut short or left out.",
    "within_noise": "The noise exceeds 5 degrees, and could have made or hidden a change.",
}


@dataclass(frozen=True)
class CurveChange:
    """`earlier` and `later` end on the same vertebrae, each by its own visit's numbering."""

    earlier: Curve
    later: Curve
    change: float  # degrees, positive for growth; a reversed curve counts both of its angles
    noise: float  # degrees; measuring the same spine again differs by less, nine times in ten
    reversed: bool  # it bends the other way at the later visit

    @property
    def changed(self) -> bool:
        return abs(round(self.change, 1)) >= CHANGE_DEG  # as it is printed


@dataclass(frozen=True)
class Changes:
    earlier: Measurement
    later: Measurement
    curves: tuple[CurveChange, ...]  # from top to bottom
    pairs: tuple[tuple[int, int], ...]  # each shared vertebra's index at the two visits
    mirrored: bool
    reasons: tuple[str, ...]  # keys of `DOUBTS`

    @classmethod
    def between(cls, earlier: Measurement, later: Measurement) -> Self:
        _refuse_unlike(earlier, later)
        pairing, doubts = pair_vertebrae(earlier, later)
        curves, is_complete = _follow_curves(earlier, later, pairing)
        visits = {"earlier_needs_review": earlier, "later_needs_review": later}
        reasons = [code for code, visit in visits.items() if visit.status == "review"] + doubts
        if not is_complete:
            reasons.append("missing_vertebra")
        if any(curve.noise > max(CHANGE_DEG, abs(curve.change) - CHANGE_DEG) for curve in curves):
            reasons.append("within_noise")
        pairs = tuple(zip(pairing.earlier.tolist(), pairing.later.tolist(), strict=True))
        return cls(earlier, later, curves, pairs, pairing.mirrored, tuple(reasons))

    @property
    def changed(self) -> bool:
        """Whether any curve has grown or shrunk by `CHANGE_DEG` or more."""
        return any(curve.changed for curve in self.curves)

    @property
    def major_curve(self) -> CurveChange:
        """The one that was largest at the earlier visit."""
        return max(self.curves, key=lambda curve: curve.earlier.angle)

    @property
    def status(self) -> Literal["ok", "review"]:
        return "review" if self.reasons else "ok"

    @property
    def messages(self) -> tuple[str, ...]:
        return tuple(DOUBTS[code] for code in self.reasons)

    @property
    def notes(self) -> tuple[str, ...]:
        notes = []
        if self.earlier.levels and self.later.levels:
            first, second = self.pairs[len(self.pairs) // 2]
            if (name := self.earlier.levels[first]) != (other := self.later.levels[second]):
                notes.append(f"By shape, the earlier film's {name} is the later film's {other}.")
        if self.earlier.posture:
            notes.append(f"Both are {self.earlier.posture} films.")
        if self.earlier.model != self.later.model:
            notes.append("The films were measured by different models, which adds to the noise.")
        if self.earlier.image.shows_same_patient(self.later.image) is None:
            notes.append("No header confirms that the films are of one patient.")
        return tuple(notes)


def _refuse_unlike(earlier: Measurement, later: Measurement) -> None:
    for name, visit in (("earlier", earlier), ("later", later)):
        if not isinstance(visit, Measurement):
            raise InputError(f"The {name} visit is a {type(visit).__name__}; expected a Result.")
        if not visit.curves:
            raise InputError(" ".join([f"The {name} film was not measured.", *visit.messages]))
    if earlier.image.shows_same_patient(later.image) is False:
        raise InputError("The films' headers name different patients.")
    if earlier.posture != later.posture:
        raise InputError(
            f"The earlier film is a {earlier.posture or 'standing'} film and the later a "
            f"{later.posture or 'standing'} one; posture alone changes a curve."
        )


def _follow_curves(
    earlier: Measurement, later: Measurement, pairing: Pairing
) -> tuple[tuple[CurveChange, ...], bool]:
    """The earlier visit's curves and those that are new, and whether each kept its ends."""
    # From here on, a vertebra's number is its place in the pairing.
    before = _plate_tilts(earlier)[pairing.earlier]
    after = _plate_tilts(later)[pairing.later] * (-1 if pairing.mirrored else 1)

    def bend(plates: Array, ends: Ends) -> float:
        return float(plates[ends[1], 1] - plates[ends[0], 0])

    def is_followed(ends: Ends) -> bool:
        """Whether the earlier visit's ends tell all that this curve of the later one would."""
        size = bend(after, ends)
        is_steady = abs(size - bend(before, ends)) < CHANGE_DEG
        return any(
            is_steady or abs(size - bend(after, other)) < CHANGE_DEG
            for other in spans
            if is_same_curve(ends, other)
        )

    spans, is_complete = set[Ends](), True
    for curve in earlier.curves:
        if span := _paired_span(curve, pairing.earlier):
            spans.add(span)
        is_complete &= bool(np.isin(curve.ends, pairing.earlier).all())
    for curve in later.curves:
        span = _paired_span(curve, pairing.later)
        is_new = curve.angle >= SCOLIOSIS_DEG and not (span and is_followed(span))
        if curve.chosen or is_new:
            spans.update([span] if span else [])
            is_complete &= bool(np.isin(curve.ends, pairing.later).all())
    if not spans:
        raise InputError("No curve has two of its vertebrae on both films.")

    # A spine bends smoothly, so what is rough in the change from vertebra to vertebra is noise.
    bumps = np.diff(after - before, 2, axis=0)
    roughness = float(np.sqrt(np.mean(bumps**2))) if bumps.size else 0.0
    noise = max(LEAST_NOISE_DEG, NOISE_PER_ROUGHNESS * roughness)
    changes = []
    for span in sorted(spans):
        old, new = bend(before, span), bend(after, span)
        direction = 1 if max(old, new, key=abs) > 0 else -1
        curves = _curve(earlier, pairing.earlier, span), _curve(later, pairing.later, span)
        changes.append(CurveChange(*curves, direction * (new - old), noise, old * new < 0))
    return tuple(changes), is_complete


def _plate_tilts(result: Measurement) -> Array:
    return vertebra_tilts(result.image.physical(result.landmarks))[1]


def _paired_span(curve: Curve, paired: Array) -> Ends | None:
    """The outermost of the curve's vertebrae that both visits show."""
    within = np.flatnonzero((paired >= curve.upper) & (paired <= curve.lower)).tolist()
    return (within[0], within[-1]) if len(within) > 1 else None


def _curve(result: Measurement, paired: Array, span: Ends) -> Curve:
    ends = int(paired[span[0]]), int(paired[span[1]])
    (curve,) = result.remeasure(end_vertebrae=[ends], keep_others=False).curves
    return replace(curve, chosen=any(own.chosen and own.ends == ends for own in result.curves))

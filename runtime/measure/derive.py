"""The one way from what was observed and what a person chose to curves, levels and status."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..geometry import LEVELS, VERTEBRA_COUNT, Array
from .curves import Curve, Ends, measure_curves, vertebra_tilts
from .frame import ImageFrame
from .levels import names_from, places_after_edit, same_vertebrae
from .observation import Calibration, Observation
from .status import REASONS, REJECTIONS, is_implausible


@dataclass(frozen=True, eq=False)
class Choices:
    """All that a person has decided. Indices and the level refer to the landmarks now in force."""

    landmarks: Array | None = None  # in place of the observed ones
    end_vertebrae: tuple[Ends, ...] = ()
    only_chosen: bool = False  # no other curve is reported
    top_level: str | None = None

    def __post_init__(self) -> None:
        if self.landmarks is not None:
            self.landmarks.flags.writeable = False  # or they could part from the angles


NO_CHOICES = Choices()


class Findings(NamedTuple):
    landmarks: Array
    reasons: tuple[str, ...]
    places: Sequence[int] = ()
    levels: tuple[str, ...] | None = None
    curves: tuple[Curve, ...] = ()
    weak: tuple[int, ...] = ()


def derive(image: ImageFrame, observed: Observation, choices: Choices) -> Findings:
    """Pure: the same three give the same findings, whatever edits led to them."""
    landmarks = observed.landmarks if choices.landmarks is None else choices.landmarks
    if not len(landmarks):
        return Findings(landmarks, _in_order(set(observed.reasons)))
    physical = image.physical(landmarks)
    places, errors, weak = observed.places, observed.tilt_errors_deg, observed.weak
    if choices.landmarks is not None:
        places, errors, weak = _carried_over(observed, image.physical(observed.landmarks), physical)

    has_gap = places[-1] - places[0] >= len(places)
    is_whole = len(places) == VERTEBRA_COUNT and not has_gap
    levels = None
    if choices.top_level:
        levels = names_from(choices.top_level, places)
    elif is_whole and observed.levels_agree and "partial_spine" not in observed.reasons:
        levels = LEVELS

    calibration = observed.calibration if errors else Calibration()

    def angle_error(ends: Ends) -> float:
        return errors[ends[0]] + errors[ends[1]] if errors else 0.0

    tilts = vertebra_tilts(physical)
    curves = measure_curves(
        physical,
        levels,
        image.patient_left,
        choices.end_vertebrae,
        only_chosen=choices.only_chosen,
        half_width=lambda ends: calibration.half_width(angle_error(ends)),
        unit_mm=image.unit_mm,
        tilts=tilts,
    )
    major = max(curves, key=lambda curve: curve.angle)

    doubts = {
        "entered_landmarks": not len(observed.landmarks),
        "partial_spine": len(places) < VERTEBRA_COUNT,
        "implausible_vertebra": is_implausible(physical, *tilts),
        "gap": has_gap,
        "weak_vertebra": bool(weak),
        "uncertain_levels": not observed.levels_agree,
        "unstable_angle": angle_error(major.ends) > calibration.most_angle_error_deg,
    }
    codes = {code for code, applies in doubts.items() if applies}
    codes.update(code for code in observed.reasons if code not in REJECTIONS)
    if choices.top_level:
        codes.discard("uncertain_levels")
    return Findings(landmarks, _in_order(codes), places, levels, curves, weak)


def _carried_over(
    observed: Observation, old: Array, new: Array
) -> tuple[tuple[int, ...], tuple[float, ...], tuple[int, ...]]:
    """The places, tilt errors and weak vertebrae of edited landmarks.

    Moving a corner does not make a vertebra any easier to see, so each keeps what was observed of
    it. One that was added is taken to be as hard as the film's average.
    """
    origins = same_vertebrae(old, new)
    errors = observed.tilt_errors_deg
    if errors:
        usual = sum(errors) / len(errors)
        errors = tuple(errors[origins[n]] if n in origins else usual for n in range(len(new)))
    weak = tuple(index for index, origin in origins.items() if origin in observed.weak)
    return tuple(places_after_edit(new, origins, observed.places)), errors, weak


def _in_order(codes: set[str]) -> tuple[str, ...]:
    return tuple(sorted(codes, key=list(REASONS).index))

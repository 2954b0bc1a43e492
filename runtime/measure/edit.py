"""Check a person's corrections, and join them to those made before."""

from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from ..errors import InputError
from ..geometry import VERTEBRA_COUNT, Array, centres, cross, endplates, is_convex, length
from .curves import Ends, is_same_curve
from .derive import Choices, Findings, derive
from .frame import ImageFrame
from .levels import NAMES, same_vertebrae
from .observation import Observation

AUTO = "auto"  # takes a choice back
UNMOVED_PX = 0.06  # a point that came back through a file with one decimal
NARROWEST_PX = 2.0  # the median vertebra's width; fractions of the film's size give less


def revise(
    image: ImageFrame,
    observed: Observation,
    choices: Choices,
    landmarks: Any,
    end_vertebrae: Any,
    top_level: Any,
    keep_others: bool,
) -> Choices:
    """The arguments after `choices` are those of `Measurement.remeasure`."""
    before = derive(image, observed, choices)
    if landmarks is None and not before.curves:
        raise InputError("A rejected film has no landmarks; supply them to measure it.")
    gives_ends = end_vertebrae is not None and not _is_auto(end_vertebrae)
    if not (gives_ends or keep_others):
        raise InputError("keep_others=False needs end_vertebrae: the curves that are to stay.")

    if top_level is not None:
        choices = replace(choices, top_level=_checked_level(top_level))
    earlier_ends, only_chosen = choices.end_vertebrae, choices.only_chosen
    if _is_auto(end_vertebrae) or not keep_others:
        earlier_ends, only_chosen = (), not keep_others
    choices = replace(choices, end_vertebrae=(), only_chosen=False)  # until they have been followed
    moved_to = {index: index for index in range(len(before.landmarks))}
    if landmarks is not None:
        landmarks = _checked_landmarks(landmarks, before.landmarks, image)
        origins = same_vertebrae(image.physical(before.landmarks), image.physical(landmarks))
        moved_to = {origin: index for index, origin in origins.items()}
        choices = replace(choices, landmarks=landmarks)
    after = derive(image, observed, choices)
    if choices.top_level and top_level is None and landmarks is not None:
        choices = replace(choices, top_level=_followed_level(before, after, moved_to))
        after = derive(image, observed, choices)
    if choices.top_level and not after.levels:
        raise InputError(
            f"With {choices.top_level} at the top, the last of these {len(after.landmarks)} "
            f"vertebrae would lie below {NAMES[-1]}."
        )

    given = _checked_ends(end_vertebrae, after) if gives_ends else []
    kept = _followed_ends(earlier_ends, moved_to, given)
    ends = tuple(sorted({*given, *kept}))
    return replace(choices, end_vertebrae=ends, only_chosen=only_chosen)


def _is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == AUTO


def _checked_level(level: Any) -> str | None:
    if _is_auto(level):
        return None
    if not isinstance(level, str) or level.upper() not in NAMES:
        raise InputError(f"top_level is {level!r}; expected a level from C6 to L5, such as 'T2'.")
    return level.upper()


def _checked_landmarks(given: Any, current: Array, image: ImageFrame) -> Array:
    """What is wrong with the model's own points is not held against the person who left them."""
    try:
        landmarks = np.array(given, dtype=np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError("Landmarks must be numbers of shape (N, 4, 2).") from error
    if landmarks.shape[1:] != (4, 2) or not 2 <= len(landmarks) <= VERTEBRA_COUNT:
        raise InputError(
            f"The landmarks have shape {landmarks.shape}; expected (N, 4, 2) with 2 to "
            f"{VERTEBRA_COUNT} vertebrae."
        )
    if not np.isfinite(landmarks).all():
        raise InputError("The landmarks hold NaN or infinity; leave out a vertebra that is unseen.")

    # [new vertebra, current vertebra, corner]
    unmoved = (np.abs(landmarks[:, None] - current) <= UNMOVED_PX).all(axis=-1)
    outside = ((landmarks < 0) | (landmarks > (image.width, image.height))).any(axis=-1)
    if (strays := np.argwhere(outside & ~unmoved.any(axis=1))).size:
        x, y = landmarks[*strays[0]]
        raise InputError(
            f"Vertebra {strays[0, 0]} has a corner at ({x:.6g}, {y:.6g}), off the film; expected "
            f"x, y within {image.width} x {image.height} pixels."
        )
    if np.median(length(endplates(landmarks))) < NARROWEST_PX:
        raise InputError(
            f"The vertebrae are under {NARROWEST_PX:.0f} pixels wide; expected pixels of the "
            f"{image.width} x {image.height} film, not fractions of its size."
        )

    same = unmoved.all(axis=-1)
    physical = image.physical(landmarks)
    descends = cross(endplates(physical)[:-1, 1], np.diff(centres(physical), axis=0)) > 0
    descends |= (same[:-1, :-1] & same[1:, 1:]).any(axis=1)
    sound = (is_convex(physical) | same.any(axis=1)) & np.append(True, descends)
    if (wrong := np.flatnonzero(~sound)).size:
        raise InputError(
            f"Vertebra {wrong[0]} is out of order or has crossed corners; expected vertebrae "
            "from top to bottom, each as top-left, top-right, bottom-left, bottom-right."
        )
    return landmarks


def _checked_ends(pairs: Any, findings: Findings) -> list[Ends]:
    levels, count = findings.levels, len(findings.landmarks)

    def index(end: Any) -> int:
        if isinstance(end, str) and levels and end.upper() in levels:
            return levels.index(end.upper())
        if isinstance(end, Integral) and not isinstance(end, bool) and 0 <= int(end) < count:
            return int(end)
        names = " (the levels are not known; top_level names them)"
        if levels:
            names = f" or a level from {levels[0]} to {levels[-1]}"
        raise InputError(f"The end vertebra is {end!r}; expected 0 to {count - 1}{names}.")

    table = np.array(pairs, dtype=object)
    if table.shape[1:] != (2,) or not len(table):
        raise InputError("end_vertebrae must be a list of pairs, such as [('T5', 'T12')].")
    ends = [(index(upper), index(lower)) for upper, lower in table]
    if any(upper >= lower for upper, lower in ends):
        raise InputError("An upper end vertebra must lie above its lower end vertebra.")
    return ends


def _followed_level(before: Findings, after: Findings, moved_to: dict[int, int]) -> str:
    """The top level that leaves the highest remaining vertebra with the name that it had."""
    if moved_to and before.levels:
        old, new = min(moved_to.items())
        top = NAMES.index(before.levels[old]) - (after.places[new] - after.places[0])
        if top >= 0:
            return NAMES[top]
    raise InputError("The levels that were named do not fit these landmarks; pass top_level too.")


def _followed_ends(
    earlier: tuple[Ends, ...], moved_to: dict[int, int], given: list[Ends]
) -> list[Ends]:
    """The earlier choices that `given` does not replace, on the same vertebrae as before."""
    kept = []
    for upper, lower in earlier:
        within = [new for old, new in moved_to.items() if upper <= old <= lower]
        if within and any(is_same_curve((min(within), max(within)), ends) for ends in given):
            continue
        if upper not in moved_to or lower not in moved_to:
            raise InputError(
                f"Vertebra {lower if upper in moved_to else upper} was chosen to end a curve and "
                f"is not among these landmarks; pass that curve's end_vertebrae too, or {AUTO!r}."
            )
        kept.append((moved_to[upper], moved_to[lower]))
    return kept

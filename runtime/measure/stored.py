"""A measurement as plain data that follows `result.schema.json`, and back."""

import math
from dataclasses import asdict, replace
from typing import Any, get_args

import numpy as np

from ..errors import InputError
from ..geometry import Array
from ..read.film import MOST_PIXEL_ASPECT, Posture
from .derive import Choices
from .frame import ImageFrame
from .levels import NAMES, relative_pitches
from .measurement import Measurement
from .observation import Calibration, Observation
from .status import REASONS

RESULT_FORMAT = 2
MOST_STORED_VERTEBRAE = 200  # format 1 set no limit
LARGEST_NUMBER = 1e9
ROUNDING_DEG = 0.06  # a stored angle may have been rounded to one decimal
CURVE_FACTS = ("upper", "lower", "apex", "upper_level", "lower_level", "apex_level", "convex_side")


def to_fields(result: Measurement) -> dict[str, Any]:
    observed, choices = result.observed, result.choices
    # The landmarks in force are at the top. The observed ones are added once they differ.
    replaced = choices is not None and choices.landmarks is not None
    return {
        "format": RESULT_FORMAT,
        "status": result.status,
        "reasons": list(result.reasons),
        "messages": list(result.messages),
        "notes": list(result.notes),
        "cobb_angle": result.cobb_angle,
        "cobb_interval": _plain(result.cobb_interval),
        "curves": [record(curve) for curve in result.curves],
        "alignment": record(result.alignment),
        "aasce_angles": list(result.aasce_angles),
        "levels": _plain(result.levels),
        "landmarks": result.landmarks.tolist(),
        "undone": result.undone._asdict(),
        "posture": result.posture,
        "image": record(result.image, but="posture"),
        "model": result.model,
        "edited": result.edited,
        "observed": {
            "landmarks": observed.landmarks.tolist() if replaced else None,
            "places": list(observed.places),
            "tilt_errors_deg": list(observed.tilt_errors_deg),
            "levels_agree": observed.levels_agree,
            "weak": list(observed.weak),
            "reasons": list(observed.reasons),
            "calibration": asdict(observed.calibration),
        },
        "choices": choices and record(choices, but="landmarks"),
    }


def record(fields: Any, but: str | None = None) -> dict[str, Any]:
    """A flat dataclass as JSON's own types."""
    return {name: _plain(value) for name, value in vars(fields).items() if name != but}


def _plain(value: Any) -> Any:
    return [_plain(item) for item in value] if isinstance(value, tuple) else value


def from_fields[M: Measurement](kind: type[M], fields: Any) -> M:
    """Measures the stored landmarks again, and refuses a record that says something else."""
    try:
        if fields["format"] > RESULT_FORMAT:
            raise InputError(f"The result has format {fields['format']}; upgrade vldet.")
        if fields["status"] == "error":
            raise InputError("This record is of a file that could not be read.")
        _expect(isinstance(fields["model"], str), "model")
        result = {1: _from_format_1, 2: _from_format_2}[fields["format"]](kind, fields)
        _check_agreement(result, fields)
    except InputError:
        raise
    except (LookupError, TypeError, ValueError, OverflowError) as error:
        raise InputError(f"This is not a vldet result: {error!r}.") from error
    return result


def _from_format_2[M: Measurement](kind: type[M], fields: Any) -> M:
    seen, chosen, undone = fields["observed"], fields["choices"], fields["undone"]
    landmarks, replaced = _landmarks(fields["landmarks"]), seen["landmarks"] is not None
    observed = Observation(
        _landmarks(seen["landmarks"]) if replaced else landmarks,
        _indices(seen["places"], MOST_STORED_VERTEBRAE + 1, "places"),
        _numbers(seen["tilt_errors_deg"], "tilt errors"),
        _flag(seen["levels_agree"]),
        _indices(seen["weak"], len(seen["places"]), "weak vertebrae"),
        _reasons(seen["reasons"]),
        _indices([undone["quarter_turns"]], 4, "turns")[0],
        _flag(undone["inverted"]),
        Calibration(
            *_numbers([seen["calibration"][name] for name in vars(Calibration())], "calibration")
        ),
    )
    count = len(observed.landmarks)
    _expect(len(observed.places) == count and len(observed.tilt_errors_deg) in (0, count), "places")
    choices = None
    if chosen is not None:
        ends = _ends(chosen["end_vertebrae"], len(landmarks))
        _expect(chosen["top_level"] in (None, *NAMES), "top level")
        choices = Choices(
            landmarks if replaced else None, ends, _flag(chosen["only_chosen"]), chosen["top_level"]
        )
    return kind(_frame(fields["image"], fields["posture"]), fields["model"], observed, choices)


def _from_format_1[M: Measurement](kind: type[M], fields: Any) -> M:
    """Format 1 kept only the outcome, so its landmarks stand for what was observed."""
    image, landmarks = _frame(fields["image"], None), _landmarks(fields["landmarks"])
    reasons = _reasons(fields["reasons"])
    places = np.arange(len(landmarks))
    if "gap" in reasons:
        places[1 + relative_pitches(image.physical(landmarks)).argmax() :] += 1
    # An edit in format 1 named 17 vertebrae even beside `uncertain_levels`, and those names stay.
    levels_agree = bool(fields["levels"]) or "uncertain_levels" not in reasons
    derived = ("partial_spine", "implausible_vertebra", "gap")
    kept = tuple(code for code in reasons if code not in derived)
    observed = Observation(landmarks, tuple(places.tolist()), (), levels_agree, (), kept)
    result = kind(image, fields["model"], observed)
    if not _flag(fields["edited"]):
        return result
    ends = _ends([(curve["upper"], curve["lower"]) for curve in fields["curves"]], len(landmarks))
    were_chosen = ends != tuple(curve.ends for curve in result.curves)
    return replace(result, choices=Choices(None, ends, True) if were_chosen else Choices())


def _check_agreement(result: Measurement, fields: Any) -> None:
    stored = list({(c["upper"], c["lower"]): c for c in fields["curves"]}.values())
    facts = {
        "curves": [[curve[name] for name in CURVE_FACTS] for curve in stored]
        == [[getattr(curve, name) for name in CURVE_FACTS] for curve in result.curves],
        "angles": _agree(
            [fields["cobb_angle"], *(curve["angle"] for curve in stored)],
            [result.cobb_angle, *(curve.angle for curve in result.curves)],
        ),
        "levels": fields["levels"] == _plain(result.levels),
        "status and reasons": fields["status"] == result.status
        and set(_reasons(fields["reasons"])) == set(result.reasons),
        "choices": fields["edited"] == result.edited,
    }
    if wrong := [name for name, agrees in facts.items() if not agrees]:
        raise InputError(
            f"The result's {wrong[0]} contradict the landmarks stored beside them. To correct a "
            "result, load it as it was written and call `remeasure`."
        )


def _agree(stored: list[Any], derived: list[float | None]) -> bool:
    return len(stored) == len(derived) and all(
        a is b if a is None or b is None else math.isclose(a, b, abs_tol=ROUNDING_DEG)
        for a, b in zip(stored, derived, strict=True)
    )


def _frame(fields: Any, posture: Any) -> ImageFrame:
    image = ImageFrame(**fields, posture=posture)
    spacing = None if image.spacing_mm is None else _numbers(image.spacing_mm, "spacing")
    digests = tuple(image.patient_digests)
    _expect(
        all(type(side) is int and 0 < side < LARGEST_NUMBER for side in (image.width, image.height))
        and not isinstance(image.pixel_aspect, bool)
        and 1 / MOST_PIXEL_ASPECT <= image.pixel_aspect <= MOST_PIXEL_ASPECT
        and type(image.quarter_turns) is int
        and image.quarter_turns in range(4)
        and image.patient_left in ("left", "right", None)
        and isinstance(image.inverted, bool)
        and isinstance(image.linear, bool)
        and isinstance(image.instance_digest, str | None)
        and (spacing is None or (len(spacing) == 2 and min(spacing) > 0))
        and posture in (*get_args(Posture), None)
        and all(isinstance(digest, str) and digest.count(":") == 1 for digest in digests),
        "image",
    )
    return replace(image, spacing_mm=spacing, patient_digests=digests)  # type: ignore[arg-type]


def _landmarks(values: Any) -> Array:
    _expect(len(values) != 1 and len(values) <= MOST_STORED_VERTEBRAE, "landmarks")
    landmarks = np.array(values, np.float64) if len(values) else np.zeros((0, 4, 2))
    _expect(landmarks.shape[1:] == (4, 2) and (abs(landmarks) < LARGEST_NUMBER).all(), "landmarks")
    return landmarks


def _reasons(codes: Any) -> tuple[str, ...]:
    if unknown := [code for code in codes if code not in REASONS]:
        raise InputError(f"The result has the unknown reason {unknown[0]!r}; upgrade vldet.")
    return tuple(codes)


def _ends(pairs: Any, count: int) -> tuple[tuple[int, int], ...]:
    ends = {_indices(pair, count, "end vertebrae") for pair in pairs}
    return tuple(sorted((upper, lower) for upper, lower in ends))


def _indices(values: Any, limit: int, what: str) -> tuple[int, ...]:
    """Rising whole numbers from 0 to below `limit`."""
    _expect(all(type(value) is int and 0 <= value < limit for value in values), what)
    _expect(list(values) == sorted(set(values)), what)
    return tuple(values)


def _numbers(values: Any, what: str) -> tuple[float, ...]:
    _expect(all(math.isfinite(value) for value in values), what)
    return tuple(map(float, values))


def _flag(value: Any) -> bool:
    _expect(isinstance(value, bool), "flags")
    return bool(value)


def _expect(holds: Any, what: str) -> None:
    if not holds:
        raise InputError(f"This is not a sound vldet result: see its {what}.")

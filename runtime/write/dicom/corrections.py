"""Apply the lines of a report that a person corrected in a viewer to the result behind it."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from pydicom import Dataset

from ...errors import InputError
from ...geometry import Array, across, down, length
from ...measure.curves import Ends
from ...measure.measurement import Measurement
from ...quiet import quietly
from ...read.dicom_tags import items, numbers
from ...read.film import instance_digest
from .content import COBB_ANGLE, IMAGING_MEASUREMENTS, MEASUREMENT_GROUP, children
from .lines import onto_image, report_lines
from .stored import embedded_result, read_report

UNMOVED_PX = 0.05  # a viewer holds coordinates in single precision
AGREEMENT_DEG = 0.5
MOST_ANGLES = 32


class CobbAngle(NamedTuple):
    lines: Array  # (2, 2, 2) in source pixels
    stated_deg: float | None


def load_report[R: Measurement](source: Any, original: Any, from_json: Callable[[bytes], R]) -> R:
    """A viewer saves only the lines, so the vertebrae come from `original`: a result or report."""
    report = read_report(source)
    if stored := embedded_result(report):
        result = from_json(stored)
    elif isinstance(original, Measurement):
        result = original  # type: ignore[assignment]
    elif original is not None and (stored := embedded_result(read_report(original))):
        result = from_json(stored)
    else:
        raise InputError(
            "The report holds lines but no vertebrae. Pass as `original` the film's Result, or "
            "vldet's own report of it with its private tags."
        )
    with quietly("The report is damaged"):
        angles = list(_cobb_angles(report, result.image.instance_digest))
    if not angles and (result.curves or not stored):
        raise InputError("The report holds no Cobb angle on the film that the result is of.")
    if len(angles) > MOST_ANGLES:
        raise InputError(f"The report holds {len(angles)} Cobb angles; the limit is {MOST_ANGLES}.")
    return _corrected(result, angles) if angles else result


def _cobb_angles(report: Dataset, digest: str | None) -> Iterator[CobbAngle]:
    """Those on one image. Other measurements, and those of other images, are left out."""
    for measurements in children(report, IMAGING_MEASUREMENTS):
        for group in children(measurements, MEASUREMENT_GROUP):
            for angle in children(group, COBB_ANGLE):
                drawn = [item for item in children(angle) if item.ValueType == "SCOORD"]
                images = [image for item in drawn for image in children(item)]
                uids = {image.ReferencedSOPSequence[0].ReferencedSOPInstanceUID for image in images}
                if set(map(instance_digest, uids)) != {digest}:
                    continue
                points = np.array([x for item in drawn for x in numbers(item, "GraphicData")])
                if points.size != 8:
                    raise InputError("A Cobb angle in the report does not have two whole lines.")
                values = items(angle, "MeasuredValueSequence")
                stated = (x for value in values for x in numbers(value, "NumericValue"))
                yield CobbAngle(points.reshape(2, 2, 2), next(stated, None))


def _corrected[R: Measurement](result: R, angles: list[CobbAngle]) -> R:
    if not result.curves:
        raise InputError("vldet found no vertebrae on this film, so no line can be tied to one.")
    written = [(curve.ends, report_lines(result, curve)) for curve in result.curves]
    landmarks = result.landmarks.copy()
    plates = landmarks.reshape(-1, 2, 2, 2)  # a view: [vertebra, upper or lower, end, x or y]
    drawn: dict[Ends, float] = {}
    for number, (lines, stated_deg) in enumerate(angles, start=1):
        if length(lines[:, 1] - lines[:, 0]).min() < 1:
            raise InputError(f"Cobb angle {number} has a line of no length.")
        lines = np.array(sorted(lines, key=lambda line: _distances(result, line).argmin()))
        ends, moved = [], False
        for plate, line in enumerate(lines):
            same = [pair[plate] for pair, old in written if _is_unmoved(line, old[plate])]
            ends.append(same[0] if same else _nearest_vertebra(result, line, plate, number))
            if not same:
                plates[ends[-1], plate] = _onto_line(result, plates[ends[-1], plate], line)
                moved = True
        upper, lower = ends
        if upper >= lower:
            raise InputError(f"The lines of Cobb angle {number} do not span two vertebrae.")
        angle = _angle_deg(result, lines)
        if moved and result.image.pixel_aspect != 1 and not _agree(angle, stated_deg or angle):
            raise InputError(
                f"The viewer read {stated_deg:.1f} degrees where its saved lines give {angle:.1f}: "
                "it misplaces lines on a film whose pixels are not square."
            )
        if not _agree(drawn.setdefault((upper, lower), angle), angle):
            raise InputError("Two Cobb angles span the same vertebrae; delete one in the viewer.")

    same_corners = np.array_equal(landmarks, result.landmarks)
    if same_corners and drawn.keys() == {curve.ends for curve in result.curves}:
        return result
    edited = result.remeasure(None if same_corners else landmarks, list(drawn), keep_others=False)
    if not all(_agree(curve.angle, drawn[curve.ends]) for curve in edited.curves):
        raise InputError("Two Cobb angles have different lines on one endplate.")
    return edited


def _is_unmoved(line: Array, written: Array) -> bool:
    return bool(np.abs(line - written).max() <= UNMOVED_PX)


def _distances(result: Measurement, line: Array) -> Array:
    """(N, 2): how far the corners of each upper and lower endplate lie from a line, on average."""
    start, end = result.image.physical(line)
    offsets, vector = result.image.physical(result.landmarks) - start, end - start
    shares = (offsets @ vector / (vector @ vector)).clip(0, 1)
    return length(offsets - shares[..., None] * vector).reshape(-1, 2, 2).mean(axis=-1)


def _nearest_vertebra(result: Measurement, line: Array, plate: int, number: int) -> int:
    distances = _distances(result, line)[:, plate]
    nearest = int(distances.argmin())
    corners = result.image.physical(result.landmarks[[nearest]])
    # Half the width allows for a short line, which reaches neither corner.
    if distances[nearest] > np.hypot(length(down(corners)), length(across(corners)) / 2).item():
        raise InputError(f"A line of Cobb angle {number} lies on no vertebra that vldet found.")
    return nearest


def _onto_line(result: Measurement, corners: Array, line: Array) -> Array:
    """Each corner's nearest point on the line."""
    scale = (1, result.image.pixel_aspect)
    vector = (line[1] - line[0]) * scale
    shares = (corners - line[0]) * scale @ vector / (vector @ vector)
    moved = onto_image(line[0] + shares[:, None] * (line[1] - line[0]), result.image)
    return moved.clip(0, (result.image.width, result.image.height))  # by a rounding error


def _angle_deg(result: Measurement, lines: Array) -> float:
    first, second = (complex(*(end - start)) for start, end in result.image.physical(lines))
    return abs(float(np.angle(second / first, deg=True)))


def _agree(first_deg: float, second_deg: float) -> bool:
    """Two lines make an angle and its supplement, as they have no direction."""
    return min(abs(first_deg - second_deg), abs(180 - first_deg - second_deg)) <= AGREEMENT_DEG

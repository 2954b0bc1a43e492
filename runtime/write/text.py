"""A result in words, the same on a terminal and on the overlay."""

from ..measure.change import CHANGE_DEG, Changes, CurveChange
from ..measure.curves import Curve, side_name
from ..measure.measurement import Measurement


def summary(result: Measurement) -> list[str]:
    """A headline, then a line for each doubt, note and curve."""
    headline: str = result.status
    if major := result.major_curve:
        headline += f", Cobb angle {major.angle:.1f} deg ({interval(major)})"
        headline += f", {len(result.landmarks)} vertebrae"
    lines = [headline + (", edited" if result.edited else ""), *result.messages, *result.notes]
    for curve in result.curves:
        lines.append(f"{curve.angle:5.1f} deg  {curve.describe()}")
        lines.append(f"{'':11}{interval(curve)}; {apex(curve)}")
    if figures := alignment(result):
        lines.append("; ".join(figures))
    return lines


def interval(curve: Curve) -> str:
    low, high = curve.interval
    return f"90% interval {low:.0f} to {high:.0f}"


def apex(curve: Curve) -> str:
    translation = _distance(curve.apex_translation_px, curve.apex_translation_mm)
    return f"apex translation {translation}, wedging {curve.apex_wedge_deg:z.0f} deg"


def alignment(result: Measurement) -> list[str]:
    figures, patient_left = result.alignment, result.image.patient_left
    lines = []
    for level, tilt in (("T1", figures.t1_tilt_deg), ("L4", figures.l4_tilt_deg)):
        if tilt is not None:
            side = f", {side_name(tilt > 0, patient_left)} down" if round(tilt) else ""
            lines.append(f"{level} tilt {abs(tilt):.0f} deg{side}")
    if (offset := figures.t1_offset_px) is not None:
        distance = _distance(abs(offset), figures.t1_offset_mm and abs(figures.t1_offset_mm))
        lines.append(f"T1 lies {distance} to the {side_name(offset > 0, patient_left)} of L5")
    return lines


def comparison_summary(changes: Changes) -> list[str]:
    """A headline, then a line for each doubt, note and curve."""
    finding = f"{'a' if changes.changed else 'no'} change of {CHANGE_DEG:.0f} deg or more"
    lines = [f"{changes.status}, {finding}", *doubts(changes), *changes.notes]
    for curve in changes.curves:
        lines += [f"{angles(curve)}: {verdict(curve)}", f"    {curve.earlier.describe()}"]
    return lines


def doubts(changes: Changes) -> list[str]:
    """A visit's own doubts follow the sentence that says it has some."""
    visits = {"earlier_needs_review": changes.earlier, "later_needs_review": changes.later}
    return [
        " ".join([message, *(visits[code].messages if code in visits else ())])
        for code, message in zip(changes.reasons, changes.messages, strict=True)
    ]


def angles(curve: CurveChange) -> str:
    reversal = " the other way" if curve.reversed else ""
    return f"{curve.earlier.angle:.1f} to {curve.later.angle:.1f} deg{reversal}"


def verdict(curve: CurveChange) -> str:
    """Such as "GROWN, +7.2 deg (noise 2.5)"."""
    flag = ("GROWN, " if curve.change > 0 else "SHRUNK, ") if curve.changed else ""
    return f"{flag}{curve.change:+z.1f} deg (noise {curve.noise:.1f})"


def _distance(pixels: float, millimetres: float | None) -> str:
    return f"{pixels:z.0f} px" if millimetres is None else f"{millimetres:z.0f} mm"

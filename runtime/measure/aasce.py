"""The three angles of the AASCE 2019 challenge: a benchmark figure, not a clinical report."""

import numpy as np

from ..geometry import Array, across, cross, tilt_deg, wrap_deg


def aasce_angles(landmarks: Array, image_height: int) -> tuple[float, float, float]:
    """The largest angle between two vertebra midlines, then the challenge's two side angles."""
    if len(landmarks) < 2:
        return 0.0, 0.0, 0.0
    tilts = tilt_deg(across(landmarks))
    between = np.abs(wrap_deg(tilts[:, None] - tilts))
    upper, lower = sorted(divmod(int(between.argmax()), len(tilts)))
    midpoints = (landmarks[:, 0::2] + landmarks[:, 1::2]) / 2  # (N, upper | lower endplate, 2)

    if not _is_s_shaped(midpoints.reshape(-1, 2)):
        second, third = between[0, upper], between[-1, lower]
    else:
        above = int(between[upper, : upper + 1].argmax())
        second = between[upper, above]
        if midpoints[upper, 1, 1] + midpoints[lower, 1, 1] < image_height:
            third = between[lower, lower:].max()
        else:
            third = between[above, : above + 1].max()
    return float(between[upper, lower]), float(second), float(third)


def _is_s_shaped(midpoints: Array) -> bool:
    # The published angles ignore both endplates of the last vertebra here.
    sides = cross(midpoints[1:-2] - midpoints[0], midpoints[-1] - midpoints[0])
    return bool(sides.min() < 0 < sides.max())

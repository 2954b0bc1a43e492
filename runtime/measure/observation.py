"""What the network saw in one film: plain data, which no edit changes."""

from dataclasses import dataclass, field

import numpy as np

from ..backends.model_info import ModelInfo
from ..geometry import Array


@dataclass(frozen=True)
class Calibration:
    """How a model's expected tilt errors become intervals. The defaults need no such errors."""

    interval_floor_deg: float = ModelInfo.interval_floor_deg
    interval_scale: float = ModelInfo.interval_scale
    most_angle_error_deg: float = ModelInfo.most_angle_error_deg

    @classmethod
    def of(cls, info: ModelInfo) -> "Calibration":
        return cls(info.interval_floor_deg, info.interval_scale, info.most_angle_error_deg)

    def half_width(self, angle_error_deg: float) -> float:
        """Of a curve's 90% interval, from the sum of its end vertebrae's expected tilt errors."""
        return self.interval_floor_deg + self.interval_scale * angle_error_deg


@dataclass(frozen=True, eq=False)
class Observation:
    """N vertebrae from head to foot. A rejected film has none, and a reason that says why.

    `reasons` holds only what the other fields cannot show. Measuring adds `gap`, `weak_vertebra`,
    `uncertain_levels`, `unstable_angle`, `implausible_vertebra`, and `partial_spine` for N < 17.
    `partial_spine` here means that an end seems cut off, which leaves the levels unknown.
    """

    landmarks: Array = field(default_factory=lambda: np.zeros((0, 4, 2)))  # in source pixels
    places: tuple[int, ...] = ()  # N rising numbers, 0 for T1 to 16 for L5; a gap skips one
    tilt_errors_deg: tuple[float, ...] = ()  # N expected errors, or none if they are not known
    levels_agree: bool = True  # the network's own guesses at the levels support `places`
    weak: tuple[int, ...] = ()  # the indices of faint vertebrae
    reasons: tuple[str, ...] = ()  # keys of `REASONS`
    # What had to be undone to see the spine, beyond what the header and the keywords said.
    quarter_turns: int = 0  # anticlockwise
    inverted: bool = False
    calibration: Calibration = Calibration()

    def __post_init__(self) -> None:
        self.landmarks.flags.writeable = False  # or they could part from the angles

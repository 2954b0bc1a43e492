"""The measurement of one film."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from numbers import Integral
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from .errors import InputError
from .geometry import LEVELS, VERTEBRA_COUNT, Array, centres, cross, endplates, is_convex
from .measure.aasce import aasce_angles
from .measure.curves import Curve, measure_curves
from .measure.status import REASONS, shape_reasons
from .read import read_film
from .read.film import Film, Side, turn_points

if TYPE_CHECKING:
    from pydicom import Dataset

RESULT_FORMAT = 1


@dataclass(frozen=True)
class ImageFrame:
    """What it takes to measure landmarks again without the film."""

    width: int
    height: int
    pixel_aspect: float = 1.0
    quarter_turns: int = 0
    patient_left: Side | None = None
    inverted: bool = False
    instance_digest: str | None = None

    @classmethod
    def of(cls, film: Film) -> "ImageFrame":
        return cls(**{name: getattr(film, name) for name in cls.__dataclass_fields__})

    def physical(self, points: Array) -> Array:
        """Source pixels to upright coordinates whose unit is the same on both axes."""
        height = self.height * self.pixel_aspect
        return turn_points(points * (1, self.pixel_aspect), self.width, height, self.quarter_turns)


@dataclass(frozen=True, eq=False)
class Result:
    image: ImageFrame
    model: str
    reasons: tuple[str, ...] = ()  # keys of `REASONS`
    landmarks: Array = field(default_factory=lambda: np.zeros((0, 4, 2)))
    levels: tuple[str, ...] | None = None  # a name for each vertebra, where they are known
    curves: tuple[Curve, ...] = ()  # from top to bottom
    edited: bool = False

    def __post_init__(self) -> None:
        self.landmarks.flags.writeable = False  # or they could part from the angles

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Result) and self.to_dict() == other.to_dict()

    @property
    def status(self) -> Literal["ok", "review", "rejected"]:
        if not self.curves:
            return "rejected"
        return "review" if self.reasons else "ok"

    @property
    def messages(self) -> tuple[str, ...]:
        """A sentence for each reason."""
        return tuple(REASONS[code] for code in self.reasons)

    @property
    def major_curve(self) -> Curve | None:
        return max(self.curves, key=lambda curve: curve.angle, default=None)

    @property
    def cobb_angle(self) -> float | None:
        return major.angle if (major := self.major_curve) else None

    @property
    def aasce_angles(self) -> tuple[float, float, float]:
        return aasce_angles(self.landmarks, self.image.height)

    def endplate_lines(self, curve: Curve) -> Array:
        """(2, 2, 2): the left and right ends of the two lines that a curve's angle lies between."""
        return np.stack([self.landmarks[curve.upper, :2], self.landmarks[curve.lower, 2:]])

    def remeasure(
        self,
        landmarks: Any = None,
        end_vertebrae: Sequence[tuple[int | str, int | str]] | None = None,
    ) -> "Result":
        """Measure again from edited landmarks, or between chosen end vertebrae, or both.

        `end_vertebrae` has an (upper, lower) pair for each curve, as indices or as level names.
        """
        result = self
        if landmarks is not None:
            result = self._with_landmarks(landmarks)
        elif not self.curves:
            raise InputError("A rejected film has no landmarks; supply them to measure it.")
        ends = None if end_vertebrae is None else result._end_indices(end_vertebrae)
        physical = self.image.physical(result.landmarks)
        curves = measure_curves(physical, result.levels, self.image.patient_left, ends)
        return replace(result, curves=curves, edited=True)

    def _with_landmarks(self, given: Any) -> "Result":
        try:
            landmarks = np.array(given, dtype=np.float64)
        except (TypeError, ValueError) as error:
            raise InputError("Landmarks must be numbers of shape (N, 4, 2).") from error
        if landmarks.shape[1:] != (4, 2) or len(landmarks) < 2 or not np.isfinite(landmarks).all():
            raise InputError(
                f"The landmarks have shape {landmarks.shape}; expected finite (N, 4, 2), N >= 2."
            )
        physical = self.image.physical(landmarks)
        descends = cross(endplates(physical)[:-1, 1], np.diff(centres(physical), axis=0)) > 0
        if (wrong := np.flatnonzero(~(is_convex(physical) & np.append(True, descends)))).size:
            raise InputError(
                f"Vertebra {wrong[0]} is out of order or has crossed corners; expected vertebrae "
                "from top to bottom, each as top-left, top-right, bottom-left, bottom-right."
            )
        stale = {"partial_spine", "implausible_vertebra"}
        if len(landmarks) > len(self.landmarks):
            stale.add("gap")
        kept = [code for code in self.reasons if code not in stale]
        reasons = (*(kept if self.curves else ["entered_landmarks"]), *shape_reasons(physical))
        levels = LEVELS if len(landmarks) == VERTEBRA_COUNT else None
        return replace(self, landmarks=landmarks, reasons=reasons, levels=levels)

    def _end_indices(self, pairs: Sequence[tuple[int | str, int | str]]) -> list[tuple[int, int]]:
        def index(end: int | str) -> int:
            if isinstance(end, str) and self.levels and end.upper() in self.levels:
                return self.levels.index(end.upper())
            if isinstance(end, Integral) and 0 <= int(end) < len(self.landmarks):
                return int(end)
            names = " or a level from T1 to L5" if self.levels else " (the levels are not known)"
            raise InputError(
                f"The end vertebra is {end!r}; expected 0 to {len(self.landmarks) - 1}{names}."
            )

        if not len(pairs) or any(np.shape(pair) != (2,) for pair in pairs):
            raise InputError("end_vertebrae must be a list of pairs, such as [('T5', 'T12')].")
        ends = [(index(upper), index(lower)) for upper, lower in pairs]
        if any(upper >= lower for upper, lower in ends):
            raise InputError("An upper end vertebra must lie above its lower end vertebra.")
        return ends

    def to_dict(self) -> dict[str, Any]:
        """Plain data that follows `result.schema.json`."""
        return {
            "format": RESULT_FORMAT,
            "status": self.status,
            "reasons": list(self.reasons),
            "messages": list(self.messages),
            "cobb_angle": self.cobb_angle,
            "curves": [asdict(curve) for curve in self.curves],
            "aasce_angles": list(self.aasce_angles),
            "levels": list(self.levels) if self.levels else None,
            "landmarks": self.landmarks.tolist(),
            "image": asdict(self.image),
            "model": self.model,
            "edited": self.edited,
        }

    def to_json(self) -> str:
        return json.dumps(self.to_dict())

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "Result":
        try:
            if fields["format"] > RESULT_FORMAT:
                raise InputError(f"The result has format {fields['format']}; upgrade vldet.")
            if fields["status"] == "error":
                raise InputError("This record is of a file that could not be read.")
            return cls(
                image=ImageFrame(**fields["image"]),
                model=fields["model"],
                reasons=tuple(fields["reasons"]),
                landmarks=np.array(fields["landmarks"], dtype=np.float64).reshape(-1, 4, 2),
                levels=tuple(fields["levels"]) if fields["levels"] else None,
                curves=tuple(Curve(**curve) for curve in fields["curves"]),
                edited=fields["edited"],
            )
        except InputError:
            raise
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"This is not a vldet result: {error!r}.") from error

    @classmethod
    def from_json(cls, text: str | bytes) -> "Result":
        try:
            fields = json.loads(text)
        except ValueError as error:
            raise InputError(f"The result is not JSON: {error}.") from error
        return cls.from_dict(fields)

    def overlay_png(self, film: Any) -> bytes:
        """The film with its vertebrae, curves and status drawn on it."""
        from .write.overlay import overlay_png

        return overlay_png(self, self._same_film(film))

    def structured_report(self, film: Any) -> "Dataset":
        """A DICOM measurement report (TID 1500) in the film's study."""
        from .write.dicom import structured_report

        return structured_report(self, self._same_film(film))

    def secondary_capture(self, film: Any) -> "Dataset":
        """The overlay as a DICOM image in the film's study."""
        from .write.dicom import secondary_capture

        return secondary_capture(self, self._same_film(film))

    def _same_film(self, source: Any) -> Film:
        """A result keeps no pixels, since a device reuses its buffers; callers pass them again."""
        film, image = read_film(source), self.image
        if not film.on_host:
            raise InputError("The film is in GPU memory; copy it to the host to draw on it.")
        other_instance = film.instance_digest not in (None, image.instance_digest)
        if film.pixels.shape != (image.height, image.width) or (
            image.instance_digest and other_instance
        ):
            raise InputError("This is not the film that the result was measured on.")
        return replace(
            film,
            pixel_aspect=image.pixel_aspect,
            inverted=image.inverted,
            quarter_turns=image.quarter_turns,
        )

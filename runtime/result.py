"""A measurement with its files and pictures. Their libraries load on first use."""

import json
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

from .errors import InputError
from .measure.frame import ImageFrame
from .measure.measurement import Measurement
from .measure.observation import Observation
from .measure.stored import from_fields, to_fields
from .read import read_film
from .read.film import Film

if TYPE_CHECKING:
    from pydicom import Dataset


class Result(Measurement):
    """The measurement of one film."""

    @classmethod
    def of(cls, film: Film, observed: Observation, model: str) -> Self:
        return cls(ImageFrame.of(film, observed), model, observed)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Result) and self.to_dict() == other.to_dict()

    def to_dict(self) -> dict[str, Any]:
        """Plain data that follows `result.schema.json`."""
        return to_fields(self)

    def to_json(self) -> str:
        return json.dumps(self.to_dict())

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Self:
        return from_fields(cls, fields)

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        try:
            # Some editors add a byte order mark, which `json` accepts only in bytes.
            fields = json.loads(text.removeprefix("\ufeff") if isinstance(text, str) else text)
        except (ValueError, RecursionError) as error:
            raise InputError(f"The result is not JSON: {error}.") from error
        return cls.from_dict(fields)

    def overlay_png(self, film: Any) -> bytes:
        """The film with its vertebrae, curves and status drawn on it."""
        from .write.overlay import overlay_png

        return overlay_png(self, self.same_film(film))

    def structured_report(self, film: Any, *, predecessor: Any = None) -> "Dataset":
        """A DICOM measurement report (TID 1500) in the film's study.

        `predecessor` is the report that it replaces. An edited result's default is the automatic
        report of the same film.
        """
        from .write.dicom import structured_report

        return structured_report(self, self.same_film(film), predecessor)

    @classmethod
    def from_report(cls, report: Any, original: Any = None) -> Self:
        """The result in a structured report: a path, a file's bytes or a pydicom Dataset.

        One that was corrected and saved in OHIF also needs the `original` result or report.
        """
        from .write.dicom import load_report

        return load_report(report, original, cls.from_json)

    def secondary_capture(self, film: Any) -> "Dataset":
        """The overlay as a DICOM image in the film's study."""
        from .write.dicom import secondary_capture

        return secondary_capture(self, self.same_film(film))

    def same_film(self, source: Any) -> Film:
        """A result keeps no pixels, since a device reuses its buffers; callers pass them again."""
        image = self.image
        film = read_film(source, linear=image.linear)
        if not film.on_host:
            raise InputError("The film is in GPU memory; copy it to the host to draw on it.")
        other_instance = film.instance_digest not in (None, image.instance_digest)
        if film.source_size != (image.height, image.width) or (
            image.instance_digest and other_instance
        ):
            raise InputError("This is not the film that the result was measured on.")
        return replace(
            film,
            pixel_aspect=image.pixel_aspect,
            inverted=image.inverted,
            quarter_turns=image.quarter_turns,
        )

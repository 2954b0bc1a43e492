"""The one object that a device needs."""

from types import TracebackType
from typing import Any

import numpy as np

from .backends import default_threads, open_backend
from .backends.base import Backend
from .backends.model_info import ModelInfo
from .errors import BackendError
from .files import PathLike
from .geometry import LEVELS, VERTEBRA_COUNT
from .locate.search import find_spine
from .locate.spine import Spine
from .measure.curves import measure_curves
from .measure.status import detection_reasons, is_a_spine, levels_agree, shape_reasons
from .read import Spacing, read_film
from .read.film import Film, Side, turn_points
from .result import ImageFrame, Result


class Analyzer:
    """Measures films. One instance serves many threads.

    `model` is an ONNX file, an engine or an open back end; the default is the shipped model.
    `device` is "cpu" or "cuda": an engine's default is "cuda", and any other model's "cpu".
    `threads` is how many CPU threads one film takes.
    """

    def __init__(
        self,
        model: PathLike | Backend | None = None,
        *,
        device: str | None = None,
        threads: int | None = None,
    ):
        backend = model if isinstance(model, Backend) else open_backend(model, device, threads)
        self._backend: Backend | None = backend
        self.info: ModelInfo = backend.info
        self.backend_name: str = backend.name
        self.threads: int = threads or default_threads()

    def analyze(
        self,
        source: Any,
        *,
        pixel_spacing: Spacing | None = None,
        inverted: bool | None = None,
        patient_left: Side | None = None,
    ) -> Result:
        """Measure a path, a file's bytes, a NumPy or CUDA array, or a pydicom Dataset.

        `pixel_spacing` is the distance between rows, then between columns. `inverted` means that
        bone is dark. `patient_left` is the side of the image that the patient's left is on. Each
        overrides the file's header.
        """
        backend = self._backend
        if backend is None:
            raise BackendError("The analyzer is closed.")
        film = read_film(source, pixel_spacing, inverted, patient_left, self.threads)
        if film.tagged_lateral:
            return Result(ImageFrame.of(film), self.info.identity, ("tagged_lateral",))
        return measure(find_spine(film.upright(), backend), film, self.info)

    def warmup(self) -> None:
        """Pay the first film's one-off costs now."""
        size = (2 * self.info.input_height, 2 * self.info.input_width)
        noise = np.random.default_rng(0).integers(256, size=size, dtype=np.uint8)
        for _ in range(2):  # ONNX Runtime plans its memory on one run and lays it out on the next
            self.analyze(noise)

    def close(self) -> None:
        backend, self._backend = self._backend, None
        if backend is not None:
            backend.close()

    def __enter__(self) -> "Analyzer":
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self.close()


def measure(spine: Spine, film: Film, info: ModelInfo) -> Result:
    """The result for a spine that was found in the upright film."""
    image = ImageFrame.of(film)
    if not is_a_spine(spine, info):
        return Result(image, info.identity, ("no_spine",))
    upright = film.upright()
    landmarks = turn_points(
        spine.vertebrae.landmarks, upright.width, upright.height, -film.quarter_turns
    )
    physical = image.physical(landmarks)
    levels = LEVELS if len(landmarks) == VERTEBRA_COUNT and levels_agree(spine, info) else None
    curves = measure_curves(physical, levels, film.patient_left)
    major = max(curves, key=lambda curve: curve.angle)
    reasons = (*shape_reasons(physical), *detection_reasons(spine, major, info))
    return Result(image, info.identity, reasons, landmarks, levels, curves)

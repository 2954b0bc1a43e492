"""The one object that a device needs."""

from types import TracebackType
from typing import Any

import numpy as np

from .backends import default_threads, open_backend
from .backends.base import Backend
from .backends.model_info import ModelInfo
from .backends.process import at_work
from .errors import BackendError
from .files import PathLike
from .locate import locate
from .read import Spacing, read_film
from .read.film import Side
from .result import Result


class Analyzer:
    """Measures films. One instance serves many threads.

    `model` is an ONNX file, an engine or an open back end; the default is the shipped model.
    `device` is "cpu", "cuda" or "cuda:N": an engine's default is "cuda", and any other's "cpu".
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
        linear: bool | None = None,
    ) -> Result:
        """Measure a path, a file's bytes, a NumPy or CUDA array, or a pydicom Dataset.

        `pixel_spacing` is the distance between rows, then between columns. `inverted` means that
        bone is dark. `patient_left` is the side of the image that the patient's left is on.
        `linear` means raw detector values, whose logarithm is taken. Each overrides the header.
        """
        backend = self._backend
        if backend is None:
            raise BackendError("The analyzer is closed.")
        with at_work():
            overrides = (pixel_spacing, inverted, patient_left)
            film = read_film(source, *overrides, self.threads, linear=linear)
            return Result.of(film, locate(film, backend), self.info.identity)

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

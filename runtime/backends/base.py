"""The contract between `Analyzer` and whatever runs the network."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Protocol

from ..errors import BackendError
from ..geometry import Array, Box
from ..read.film import Film
from .model_info import ModelInfo
from .preprocess import preprocess
from .process import at_work

INPUT_NAME, OUTPUT_NAME = "image", "candidates"  # of every graph and engine
CLOSED = "The analyzer is closed."


class Look(Protocol):
    def __call__(self, box: Box, rough: bool = False) -> Array:
        """The network's rows for one box of the open film, as `candidates` describes them.

        A `rough` look at a large box skips pixels. It serves to find the spine, not to measure it.
        """


class Backend(ABC):
    """Safe to call from many threads."""

    info: ModelInfo
    name: str  # the library and the device that really run the network

    @abstractmethod
    def open(self, film: Film) -> AbstractContextManager[Look]:
        """Make the film ready to be looked at, once or several times."""

    @abstractmethod
    def close(self) -> None:
        """Free all that the back end holds."""


class HostBackend(Backend):
    """A back end whose input is preprocessed on the CPU."""

    @abstractmethod
    def run(self, image: Array) -> Array:
        """A (1, 1, H, W) float32 image to candidate rows."""

    @contextmanager
    def open(self, film: Film) -> Iterator[Look]:
        if not film.on_host:
            raise BackendError(
                f"The film is in GPU memory and {self.name} reads host memory; open an engine "
                "or pass device='cuda'."
            )

        def look(box: Box, rough: bool = False) -> Array:
            image = preprocess(film.pixels, box, self.info.input_size, film.inverted, rough)
            return self.run(image[None, None])

        with at_work():
            yield look

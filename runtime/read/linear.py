"""Raw detector values, which fall exponentially with the tissue in the beam."""

from dataclasses import replace

import numpy as np

from ..errors import InputError
from ..geometry import Array
from .film import Film

DYNAMIC_RANGE = 2**14  # a detector's; what lies further below the brightest pixel is noise


def with_logarithm(film: Film) -> Film:
    if not film.on_host:
        raise InputError("linear is for host arrays; take a GPU array's logarithm on the GPU.")
    pixels = logarithm(film.pixels)
    return replace(film, pixels=pixels, linear=True, inverted=True, polarity_stated=True)


def logarithm(intensity: Array) -> Array:
    """float32, in which bone is dark."""
    floor = max(float(intensity.max()) / DYNAMIC_RANGE, 1 if intensity.dtype.kind != "f" else 1e-30)
    pixels = np.maximum(intensity, floor, dtype=np.float32)
    return np.log(pixels, out=pixels)

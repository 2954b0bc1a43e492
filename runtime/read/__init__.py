"""Turn whatever the caller holds into a `Film`. Each format's libraries load on first use."""

import io
import os
import stat
import sys
from dataclasses import replace
from numbers import Real
from typing import Any, BinaryIO

from ..errors import InputError
from .arrays import DeviceArray, grey_pixels
from .film import MOST_PIXEL_ASPECT, Film, Side, aspect_of, millimetres_of
from .linear import with_logarithm
from .own_output import BLANK, has_overlay_panel

Spacing = float | tuple[float, float]


def read_film(
    source: Any,
    pixel_spacing: Spacing | None = None,
    inverted: bool | None = None,
    patient_left: Side | None = None,
    threads: int = 1,
    *,
    linear: bool | None = None,
    full_size: bool = False,
) -> Film:
    """Read a path, bytes, an array or a pydicom Dataset. The keywords override its header.

    JPEG 2000 is by far the slowest form to decode. It alone uses more than one of `threads`, and
    comes at a fraction of a large source's size unless `full_size` is set.
    """
    given: dict[str, Any] = {}
    for name, value in (("inverted", inverted), ("linear", linear)):
        if value not in (None, True, False):
            raise InputError(f"{name} is {value!r}; expected True or False.")
    if pixel_spacing is not None:
        given["pixel_aspect"] = spacing_aspect(pixel_spacing)
        given["spacing_mm"] = millimetres_of(_pair(pixel_spacing))
    if inverted is not None:
        given |= {"inverted": bool(inverted), "polarity_stated": True}
    if patient_left is not None:
        if patient_left not in ("left", "right"):
            raise InputError(f"patient_left is {patient_left!r}; expected 'left' or 'right'.")
        given["patient_left"] = patient_left
    film = _read(source, {"threads": threads, "linear": linear, "full_size": full_size})
    if film.on_host and has_overlay_panel(film.pixels):
        return Film(BLANK, own_output=True, header=film.header)
    if linear and not film.linear:
        film = with_logarithm(film)
    return replace(film, **given) if given else film


def spacing_aspect(spacing: Spacing) -> float:
    aspect = aspect_of(_pair(spacing))
    if aspect is None:
        raise InputError(
            f"The pixel spacing is {spacing!r}; expected positive distances between rows and "
            f"between columns, within {MOST_PIXEL_ASPECT:.0f} to 1 of each other."
        )
    return aspect


def _pair(spacing: Spacing) -> Any:
    return (spacing, spacing) if isinstance(spacing, Real) else spacing


def _read(source: Any, for_dicom: dict[str, Any]) -> Film:
    if isinstance(source, Film):
        return source
    if isinstance(source, bytes | bytearray | memoryview):
        return _read_stream(io.BytesIO(source), for_dicom)
    if isinstance(source, str | os.PathLike):
        return _read_path(source, for_dicom)
    if "pydicom" in sys.modules and isinstance(source, sys.modules["pydicom"].Dataset):
        from .dicom import read_dataset

        return read_dataset(source, **for_dicom)
    if hasattr(source, "__cuda_array_interface__"):
        return Film(DeviceArray.of(source))
    if hasattr(source, "__array__"):
        return Film(grey_pixels(source))
    raise InputError(
        f"A {type(source).__name__} is no film; pass a path, bytes, an array or a pydicom Dataset."
    )


def _read_path(path: str | os.PathLike[str], for_dicom: dict[str, Any]) -> Film:
    if "\0" in os.fspath(path):
        raise InputError("The path holds a null character; pass a file's content as bytes.")
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):  # opening a pipe would wait for ever
            raise InputError("The path is a folder, pipe or device, not a file.")
        with open(path, "rb") as file:
            return _read_stream(file, for_dicom)
    except OSError as error:
        raise InputError(f"The file cannot be read: {error.strerror}.") from error


def _read_stream(file: BinaryIO, for_dicom: dict[str, Any]) -> Film:
    start = file.read(132)
    file.seek(0)
    if not start:
        raise InputError("The file is empty.")
    # DICOM comes first, as its preamble may be a TIFF header. Some devices write no preamble.
    if start[128:] == b"DICM" or start[:2] in (b"\x02\x00", b"\x08\x00"):
        from .dicom import read_dicom

        return read_dicom(file, **for_dicom)

    from .pictures import read_picture

    return read_picture(file, start)

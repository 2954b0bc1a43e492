"""JPEG, PNG and TIFF files. Pillow reads headers only: its decoders lose depth or hide damage."""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import BinaryIO

import numpy as np
import simplejpeg

from ..errors import InputError
from ..geometry import Array
from ..quiet import quietly
from .arrays import grey_pixels
from .film import Film, check_single, check_size

EXIF_SEGMENT = re.compile(rb"\xff\xe1(?P<length>..)Exif\0\0", re.DOTALL)
EXIF_REACH = 2**18  # bytes; it is among the first segments, each of 64 KiB at most
ORIENTATION_TAG = 274
# For each EXIF orientation: mirror left to right, then turn anticlockwise this many quarters.
AS_DISPLAYED = {2: (-1, 0), 3: (1, 2), 4: (-1, 2), 5: (-1, 1), 6: (1, 3), 7: (-1, 3), 8: (1, 1)}


def read_picture(file: BinaryIO, start: bytes) -> Film:
    for name, (signatures, reader) in _FORMATS.items():
        if start.startswith(signatures):
            with quietly(f"The {name} file is truncated or damaged"):
                return reader(file)
    raise InputError("The file is not a DICOM, PNG, JPEG or TIFF image.")


def decode_jpeg(stream: bytes) -> Array:
    """8-bit JPEG to grey. Strict: libjpeg would otherwise paint what is missing grey."""
    check_size(*simplejpeg.decode_jpeg_header(stream)[:2])
    return np.asarray(simplejpeg.decode_jpeg(stream, "GRAY", strict=True))[..., 0]


def _read_jpeg(file: BinaryIO) -> Film:
    stream, orientation = file.read(), None
    # Pillow's own JPEG parser refuses films that are within our size limit.
    if segment := EXIF_SEGMENT.search(stream, 0, EXIF_REACH):
        from PIL.Image import Exif

        exif = Exif()
        start, length = segment.end(), int.from_bytes(segment["length"], "big")
        with suppress(SyntaxError):  # a blanked block leaves the film as it is stored
            exif.load(stream[start : start + length])
        orientation = exif.get(ORIENTATION_TAG)
    return Film(_as_displayed(decode_jpeg(stream), orientation))


def _read_png(file: BinaryIO) -> Film:
    import imagecodecs
    from PIL.Image import Image
    from PIL.PngImagePlugin import PngImageFile

    header = PngImageFile(file)
    check_size(header.height, header.width)
    check_single(header.n_frames)
    orientation = Image.getexif(header).get(ORIENTATION_TAG)  # PNG's own would decode the pixels
    file.seek(0)
    return Film(_as_displayed(grey_pixels(imagecodecs.png_decode(file.read())), orientation))


def _read_tiff(file: BinaryIO) -> Film:
    from tifffile import PHOTOMETRIC, TiffFile

    with TiffFile(file) as tiff:
        pages = [page.aspage() for page in tiff.pages]
        page, *others = [page for page in pages if not page.is_reduced]  # thumbnails aside
        check_single(page.imagedepth + len(others))
        check_size(page.imagelength, page.imagewidth)
        check_size(page.tilelength or 1, page.tilewidth or 1)
        grey = page.photometric in (PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.MINISBLACK)
        check_single(page.samplesperpixel if page.samplesperpixel > (2 if grey else 4) else 1)
        if page.photometric == PHOTOMETRIC.SEPARATED or 0 in page.databytecounts:
            raise InputError("The TIFF file is CMYK or has missing strips; save it as grey or RGB.")
        pixels = page.asarray(maxworkers=1)
        if page.axes.startswith("S"):
            pixels = np.moveaxis(pixels, 0, -1)
        if page.photometric == PHOTOMETRIC.PALETTE and page.colormap is not None:
            pixels = page.colormap.T[pixels]
        pixels = _as_displayed(grey_pixels(pixels), page.tags.valueof(ORIENTATION_TAG))
        return Film(pixels, inverted=page.photometric == PHOTOMETRIC.MINISWHITE)


def _as_displayed(pixels: Array, orientation: int | None) -> Array:
    step, quarter_turns = AS_DISPLAYED.get(orientation or 1, (1, 0))
    return np.ascontiguousarray(np.rot90(pixels[:, ::step], quarter_turns))


_FORMATS: dict[str, tuple[tuple[bytes, ...], Callable[[BinaryIO], Film]]] = {
    "JPEG": ((b"\xff\xd8\xff",), _read_jpeg),
    "PNG": ((b"\x89PNG",), _read_png),
    "TIFF": ((b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"), _read_tiff),
}

"""JPEG, PNG, TIFF and BMP. Pillow reads headers only: its decoders lose depth or hide damage."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, BinaryIO

import numpy as np

from ..errors import InputError
from ..geometry import Array
from ..quiet import quietly
from . import own_output
from .arrays import grey_pixels
from .film import Film, check_single, check_size
from .jpeg import decode_jpeg, exif_block

ORIENTATION_TAG = 274
# For each EXIF orientation: mirror left to right, then turn anticlockwise this many quarters.
AS_DISPLAYED = {2: (-1, 0), 3: (1, 2), 4: (-1, 2), 5: (-1, 1), 6: (1, 3), 7: (-1, 3), 8: (1, 1)}


def read_picture(file: BinaryIO, start: bytes) -> Film:
    for name, (signatures, reader) in _FORMATS.items():
        if start.startswith(signatures):
            with quietly(f"The {name} file is truncated or damaged"):
                return reader(file)
    raise InputError("The file is not a DICOM, PNG, JPEG, TIFF or BMP image.")


def _read_jpeg(file: BinaryIO) -> Film:
    stream, orientation = file.read(), None
    # Pillow's own JPEG parser refuses films that are within our size limit.
    if block := exif_block(stream):
        from PIL.Image import Exif

        exif = Exif()
        with suppress(SyntaxError):  # a blanked block leaves the film as it is stored
            exif.load(block)
        orientation = exif.get(ORIENTATION_TAG)
    return Film(_as_displayed(decode_jpeg(stream), orientation))


def _read_bmp(file: BinaryIO) -> Film:
    import imagecodecs
    from PIL.BmpImagePlugin import BmpImageFile

    header = BmpImageFile(file)
    check_size(header.height, header.width)
    file.seek(0)
    return Film(grey_pixels(imagecodecs.bmp_decode(file.read())))


def _read_png(file: BinaryIO) -> Film:
    import imagecodecs
    from PIL.Image import Image
    from PIL.PngImagePlugin import PngImageFile

    header = PngImageFile(file)
    if header.info.get("Software") == own_output.NAME:
        return Film(own_output.BLANK, own_output=True)
    check_size(header.height, header.width)
    check_single(header.n_frames)
    orientation = Image.getexif(header).get(ORIENTATION_TAG)  # PNG's own would decode the pixels
    file.seek(0)
    return Film(_as_displayed(grey_pixels(imagecodecs.png_decode(file.read())), orientation))


def _read_tiff(file: BinaryIO) -> Film:
    from tifffile import PHOTOMETRIC, TiffFile

    with TiffFile(file) as tiff:
        pages = [page.aspage() for page in tiff.pages]
        films = [page for page in pages if not page.is_reduced]  # thumbnails aside
        if not films or not all(map(_is_sound, films)):
            raise InputError("The TIFF file is truncated or damaged.")
        page, *others = films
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
            pixels = page.colormap.T.take(pixels.astype(np.uint16), axis=0, mode="clip")
        pixels = _as_displayed(grey_pixels(pixels), page.tags.valueof(ORIENTATION_TAG))
        return Film(pixels, inverted=page.photometric == PHOTOMETRIC.MINISWHITE)


def _is_sound(page: Any) -> bool:
    """tifffile passes on a damaged tag as the text or the list that it has become."""
    sizes = (
        "imagedepth",
        "imagelength",
        "imagewidth",
        "tilelength",
        "tilewidth",
        "samplesperpixel",
    )
    return all(isinstance(getattr(page, size), int) for size in sizes)


def _as_displayed(pixels: Array, orientation: object) -> Array:
    if not isinstance(orientation, int) or orientation not in AS_DISPLAYED:
        return pixels
    step, quarter_turns = AS_DISPLAYED[orientation]
    return np.ascontiguousarray(np.rot90(pixels[:, ::step], quarter_turns))


_FORMATS: dict[str, tuple[tuple[bytes, ...], Callable[[BinaryIO], Film]]] = {
    "JPEG": ((b"\xff\xd8\xff",), _read_jpeg),
    "PNG": ((b"\x89PNG",), _read_png),
    "TIFF": ((b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"), _read_tiff),
    "BMP": ((b"BM",), _read_bmp),
}

"""Decode a DICOM image's stored values.

Compressed frames go to imagecodecs and simplejpeg. pydicom's own plug-ins for JPEG Lossless are
GPL (libjpeg) or can abort the process on a damaged stream (GDCM).
"""

import math
from typing import Any

import imagecodecs
import numpy as np
from pydicom import Dataset, uid
from pydicom.encaps import generate_frames
from pydicom.pixels.decoders.base import get_decoder

from ..errors import InputError
from ..geometry import Array
from ..quiet import quietly
from .dicom_tags import number, text
from .film import check_single
from .jpeg import END_OF_IMAGE, decode_jpeg
from .jpeg2000 import Codestream, decode_jpeg2000

TRANSFER_SYNTAXES = (
    *uid.UncompressedTransferSyntaxes,
    uid.RLELossless,
    *uid.JPEGLSTransferSyntaxes,
    *uid.JPEG2000TransferSyntaxes,
    *uid.JPEGTransferSyntaxes,
)
MISMATCH = "The DICOM file's pixel data is not of the size that its header states."
CUT_SHORT = "The DICOM file's pixel data is truncated or damaged"
MOST_TILES = 4096  # OpenJPEG allocates for each before it decodes any


def stored_pixels(
    dataset: Dataset, size: tuple[int, int], spare_levels: int, threads: int
) -> tuple[Array, int]:
    """(rows, columns), or (rows, columns, 3) as RGB, and the factor by which they were reduced.

    JPEG 2000 is halved up to `spare_levels` times.
    """
    stated = text(getattr(dataset, "file_meta", Dataset()), "TransferSyntaxUID")
    syntax = uid.UID(stated or uid.ExplicitVRLittleEndian)
    if syntax not in TRANSFER_SYNTAXES:
        name = syntax.name if syntax in uid.AllTransferSyntaxes else "a private one"
        raise InputError(f"The DICOM file's transfer syntax is not supported: {name}.")
    with quietly(CUT_SHORT):
        if syntax in uid.UncompressedTransferSyntaxes:
            return _plain_pixels(dataset, syntax, size), 1
        return _compressed_pixels(dataset, syntax, size, spare_levels, threads)


def _plain_pixels(dataset: Dataset, syntax: uid.UID, size: tuple[int, int]) -> Array:
    pixels, _ = get_decoder(syntax).as_array(dataset, number_of_frames=1)  # type: ignore[arg-type]
    # Too narrow a width shears the picture. It leaves whole columns over, unlike padding.
    spare_bytes = len(dataset.get("PixelData") or b"") - pixels.nbytes
    if pixels.shape[:2] != size or (spare_bytes > 1 and spare_bytes % pixels[:, 0].nbytes <= 1):
        raise InputError(MISMATCH)
    return pixels.astype(pixels.dtype.newbyteorder("="), copy=False)


def _compressed_pixels(
    dataset: Dataset, syntax: uid.UID, size: tuple[int, int], spare_levels: int, threads: int
) -> tuple[Array, int]:
    frames = list(generate_frames(dataset.PixelData, number_of_frames=1))
    check_single(len(frames))
    frame = b"".join(frames)
    samples = int(number(dataset, "SamplesPerPixel", 1))
    allocated, bits = (int(number(dataset, tag, 0)) for tag in ("BitsAllocated", "BitsStored"))
    is_signed = bool(number(dataset, "PixelRepresentation", 0))
    if samples not in (1, 3) or allocated not in (8, 16) or bits < 1:
        raise InputError("Compressed DICOM must have 1 or 3 samples of 8 or 16 bits to a pixel.")

    reduction = 1
    if syntax in uid.JPEG2000TransferSyntaxes:
        stream = Codestream.of(frame)
        if stream is None:
            raise InputError(f"{CUT_SHORT}.")
        if (stream.shape, stream.components) != (size, samples) or stream.tiles > MOST_TILES:
            raise InputError(MISMATCH)
        # Signed values that were coded as unsigned wrap around, and so cannot be averaged.
        levels = spare_levels if stream.signed == is_signed else 0
        (pixels, reduction), bits = decode_jpeg2000(frame, stream, levels, threads), stream.bits
    elif syntax == uid.JPEGBaseline8Bit or (syntax == uid.JPEGExtended12Bit and bits <= 8):
        pixels, bits = decode_jpeg(frame), 8
    elif syntax == uid.RLELossless:
        pixels = _decode_rle(frame, (samples, *size), allocated)
    else:
        pixels = _decode_deep_jpeg(frame, syntax, (*size, samples), bits)
    if pixels.shape[:2] != tuple(-(-side // reduction) for side in size):
        raise InputError(MISMATCH)
    if pixels.ndim == 3:
        is_luma_first = text(dataset, "PhotometricInterpretation") == "YBR_FULL"
        return pixels[..., 0] if is_luma_first else pixels, reduction

    # Drop the unused high bits, and extend the sign that codecs know nothing of.
    pixels = pixels.view(f"{'i' if is_signed else 'u'}{pixels.itemsize}")
    if (unused := 8 * pixels.itemsize - bits) > 0:
        pixels = (pixels << unused) >> unused
    return pixels, reduction


def _decode_rle(frame: bytes, shape: tuple[int, int, int], bits_allocated: int) -> Array:
    dtype = np.dtype(f"u{bits_allocated // 8}")
    content = imagecodecs.dicomrle_decode(frame, dtype)
    if len(content) != math.prod(shape) * dtype.itemsize:
        raise InputError(f"{CUT_SHORT}.")
    planes = np.frombuffer(content, dtype).reshape(shape)
    return planes[0] if len(planes) == 1 else np.moveaxis(planes, 0, -1)


def _decode_deep_jpeg(frame: bytes, syntax: uid.UID, shape: tuple[int, ...], bits: int) -> Array:
    """JPEG-LS, JPEG Lossless and 12-bit JPEG."""
    # A codec that is given its output refuses a stream that claims to be larger.
    room: Any = np.empty(math.prod(shape) * 2, np.uint8).data
    if syntax in uid.JPEGLSTransferSyntaxes:
        return imagecodecs.jpegls_decode(frame, out=room)
    pixels = imagecodecs.jpeg8_decode(frame, out=room)
    # Once it runs out of data, libjpeg fills the rest with the middle value and says nothing.
    middles = {1 << (depth - 1) for depth in (bits, 8 * pixels.itemsize, 12) if depth >= bits}
    filled = np.ptp(pixels[-1]) == 0 and int(pixels[-1].flat[0]) in middles
    if END_OF_IMAGE not in frame.rstrip(frame[-1:])[-16:] + frame[-1:] or (
        filled and np.ptp(pixels)
    ):
        raise InputError(f"{CUT_SHORT}.")
    return pixels

"""Decode a DICOM image's stored values.

Compressed frames go to imagecodecs and simplejpeg. pydicom's own plug-ins for JPEG Lossless are
GPL (libjpeg) or can abort the process on a damaged stream (GDCM).
"""

import struct
from typing import Any

import imagecodecs
import numpy as np
from pydicom import Dataset, uid
from pydicom.encaps import generate_frames
from pydicom.pixels.decoders.base import get_decoder

from ..errors import InputError
from ..geometry import Array
from ..quiet import quietly
from .film import check_single
from .pictures import decode_jpeg

MISMATCH = "The DICOM file's pixel data is not of the size that its header states."
CUT_SHORT = "The DICOM file's pixel data is truncated or damaged"
MOST_TILES = 4096  # OpenJPEG allocates for each before it decodes any


def stored_pixels(dataset: Dataset, threads: int) -> Array:
    """(rows, columns), or (rows, columns, 3) as RGB."""
    syntax = getattr(dataset, "file_meta", {}).get("TransferSyntaxUID")
    syntax = uid.UID(syntax or uid.ExplicitVRLittleEndian)
    if syntax in uid.UncompressedTransferSyntaxes:
        with quietly(CUT_SHORT):
            pixels, _ = get_decoder(syntax).as_array(dataset, number_of_frames=1)  # type: ignore[arg-type]
        # Too narrow a width shears the picture. It leaves whole columns over, unlike padding.
        spare_bytes = len(dataset.get("PixelData") or b"") - pixels.nbytes
        is_sheared = spare_bytes > 1 and spare_bytes % pixels[:, 0].nbytes <= 1
        if pixels.shape[:2] != (dataset.Rows, dataset.Columns) or is_sheared:
            raise InputError(MISMATCH)
        return pixels.astype(pixels.dtype.newbyteorder("="), copy=False)

    with quietly(CUT_SHORT):
        frames = list(generate_frames(dataset.PixelData, number_of_frames=1))
        check_single(len(frames))
        pixels, bits = _decode(frames[0], syntax, dataset, threads)
    if pixels.shape[:2] != (dataset.Rows, dataset.Columns):
        raise InputError(MISMATCH)
    if pixels.ndim == 3:
        is_luma_first = dataset.PhotometricInterpretation == "YBR_FULL"
        return pixels[..., 0] if is_luma_first else pixels

    # Drop the unused high bits, and extend the sign that codecs know nothing of.
    pixels = pixels.view(f"{'i' if dataset.get('PixelRepresentation') else 'u'}{pixels.itemsize}")
    if (unused := 8 * pixels.itemsize - bits) > 0:
        pixels = (pixels << unused) >> unused
    return pixels


def _decode(frame: bytes, syntax: uid.UID, dataset: Dataset, threads: int) -> tuple[Array, int]:
    """The frame's pixels, and how many of their bits count."""
    shape = dataset.Rows, dataset.Columns
    samples, bits = dataset.get("SamplesPerPixel") or 1, dataset.BitsStored
    if samples not in (1, 3) or dataset.BitsAllocated not in (8, 16):
        raise InputError("Compressed DICOM must have 1 or 3 samples of 8 or 16 bits to a pixel.")
    # A codec that is given its output refuses a stream that claims to be larger.
    room: Any = np.empty(shape[0] * shape[1] * samples * 2, np.uint8).data

    if syntax == uid.RLELossless:
        dtype = f"u{dataset.BitsAllocated // 8}"
        planes = np.frombuffer(imagecodecs.dicomrle_decode(frame, dtype), dtype)
        planes = planes.reshape(samples, *shape)
        return planes[0] if samples == 1 else np.moveaxis(planes, 0, -1), bits
    if syntax in uid.JPEGLSTransferSyntaxes:
        return imagecodecs.jpegls_decode(frame, out=room), bits
    if syntax in uid.JPEG2000TransferSyntaxes:
        bits = _check_jpeg2000(frame, shape, samples)
        return imagecodecs.jpeg2k_decode(frame, numthreads=threads), bits
    if syntax == uid.JPEGBaseline8Bit or (syntax == uid.JPEGExtended12Bit and bits <= 8):
        return decode_jpeg(frame), 8
    if syntax in uid.JPEGTransferSyntaxes:
        pixels = imagecodecs.jpeg8_decode(frame, out=room)
        # Once it runs out of data, libjpeg fills the rest with the middle value and says nothing.
        middles = {1 << (depth - 1) for depth in (bits, 8 * pixels.itemsize, 12) if depth >= bits}
        filled = np.ptp(pixels[-1]) == 0 and int(pixels[-1].flat[0]) in middles
        if b"\xff\xd9" not in frame[-16:] or (filled and np.ptp(pixels) > 0):
            raise InputError(f"{CUT_SHORT}.")
        return pixels, bits
    name = syntax.name if syntax in uid.AllTransferSyntaxes else "a private one"
    raise InputError(f"The DICOM file's transfer syntax is not supported: {name}.")


def _check_jpeg2000(frame: bytes, shape: tuple[int, int], samples: int) -> int:
    """Hold the codestream's SIZ segment against the header, and return its bit depth."""
    start = frame.index(b"\xff\x4f\xff\x51") + 8
    right, bottom, left, top, tile_width, tile_height, _, _, components, depth = struct.unpack_from(
        ">8IHB", frame, start
    )
    tiles = -(-right // tile_width) * -(-bottom // tile_height)
    if (bottom - top, right - left) != shape or components != samples or tiles > MOST_TILES:
        raise InputError(MISMATCH)
    return int(depth & 0x7F) + 1

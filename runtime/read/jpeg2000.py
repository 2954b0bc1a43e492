"""JPEG 2000 codestreams. Their finest levels cost most, and the network would not see them."""

import struct
from contextlib import suppress
from dataclasses import dataclass

import imagecodecs
import numpy as np

from ..geometry import Array

SIZE_SEGMENT = b"\xff\x4f\xff\x51"
SIZE_FIELDS = struct.Struct(">8x8IHB")
# A film up to this size is decoded whole, and so gives exactly what its other lossless forms give.
MOST_PIXELS_IN_FULL = 6_000_000
# The network takes the spine at 640 rows, and the spine is about 55% of a whole film's height.
FEWEST_ALONG_SPINE, FEWEST_ACROSS = 1150, 320
# The wavelet aliases more with each halving, and the first has already saved most of the time.
FEWEST_AFTER_TWO_HALVINGS = 2300


@dataclass(frozen=True)
class Codestream:
    """What the SIZ segment says."""

    shape: tuple[int, int]
    components: int
    tiles: int
    bits: int
    signed: bool
    offset: bool  # the image starts off the origin of its grid

    @classmethod
    def of(cls, frame: bytes) -> "Codestream | None":
        start = frame.find(SIZE_SEGMENT)
        if not 0 <= start <= len(frame) - SIZE_FIELDS.size:
            return None
        right, bottom, left, top, tile_width, tile_height, _, _, components, depth = (
            SIZE_FIELDS.unpack_from(frame, start)
        )
        tiles = -(-right // max(tile_width, 1)) * -(-bottom // max(tile_height, 1))
        shape = bottom - top, right - left
        return cls(shape, components, tiles, (depth & 0x7F) + 1, depth >= 0x80, bool(left or top))


def spare_levels(along_spine: int, across: int) -> int:
    """How many times a film of this size can be halved."""
    if along_spine * across <= MOST_PIXELS_IN_FULL:
        return 0
    along = max(min(along_spine // FEWEST_ALONG_SPINE, 2), along_spine // FEWEST_AFTER_TWO_HALVINGS)
    return max(min(along, across // FEWEST_ACROSS).bit_length() - 1, 0)


def decode_jpeg2000(
    frame: bytes, stream: Codestream, levels: int, threads: int
) -> tuple[Array, int]:
    """The pixels less up to `levels` resolution levels, and the factor of that reduction."""
    for skipped in range(0 if stream.offset else levels, 0, -1):
        with suppress(imagecodecs.Jpeg2kError):  # the stream may hold fewer levels
            return imagecodecs.jpeg2k_decode(frame, skipres=skipped, numthreads=threads), 2**skipped
    try:
        return imagecodecs.jpeg2k_decode(frame, numthreads=threads), 1
    except imagecodecs.Jpeg2kError:
        # OpenJPEG reports a failed allocation as it does damage. This raises MemoryError if there
        # is no room for its two 32-bit copies of the film.
        np.empty((2, stream.components, *stream.shape), np.int32)
        raise

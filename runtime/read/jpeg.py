"""8-bit JPEG streams, in a file of their own or inside DICOM."""

import re
from collections.abc import Iterator

import numpy as np
import simplejpeg

from ..geometry import Array
from .film import check_size

START_OF_IMAGE, END_OF_IMAGE, START_OF_SCAN = b"\xff\xd8", b"\xff\xd9", b"\xff\xda"
SEGMENT = re.compile(rb"\xff[\xc0-\xfe](?P<length>..)", re.DOTALL)
EXIF = re.compile(rb"\xff\xe1..Exif\0\0(?P<block>.*)", re.DOTALL)


def decode_jpeg(stream: bytes) -> Array:
    """To grey. Strict: libjpeg would otherwise paint what is missing grey."""
    try:
        return _decode(stream)
    except ValueError:  # strictness also refuses padding
        return _decode(_without_padding(stream))


def exif_block(stream: bytes) -> bytes | None:
    matches = (EXIF.match(stream, start, end) for start, end in _header_segments(stream))
    return next((match["block"] for match in matches if match), None)


def _decode(stream: bytes) -> Array:
    check_size(*simplejpeg.decode_jpeg_header(stream)[:2])
    return np.asarray(simplejpeg.decode_jpeg(stream, "GRAY", strict=True))[..., 0]


def _header_segments(stream: bytes) -> Iterator[tuple[int, int]]:
    """Where each starts and ends, up to the header of the first scan."""
    end = len(START_OF_IMAGE)
    while segment := SEGMENT.search(stream, end):
        end = segment.start("length") + max(int.from_bytes(segment["length"]), 2)
        yield segment.start(), end
        if segment[0].startswith(START_OF_SCAN):
            return


def _without_padding(stream: bytes) -> bytes:
    """Less any bytes between the header's segments, and a run of one byte before the end.

    The whole run goes, so a transfer that broke off and left zeros still comes up short.
    """
    segments = list(_header_segments(stream))
    scans, ending, _ = stream[segments[-1][1] if segments else 0 :].partition(END_OF_IMAGE)
    scans = scans.rstrip(b"\xff")
    # The run's first bytes may be data, and libjpeg lets so few spare ones pass.
    scans = scans[: len(scans.rstrip(scans[-1:])) + 2]
    return b"".join(
        [START_OF_IMAGE, *(stream[start:end] for start, end in segments), scans, ending]
    )

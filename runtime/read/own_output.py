"""Tell vldet's own overlays from films. The lines drawn on one would steer a second measurement."""

import struct
import zlib

import numpy as np

from ..geometry import Array

NAME = "vldet"  # a PNG's Software, and a DICOM object's Manufacturer
OWN_SCHEME = "99VLDET"  # of the codes in our reports
PNG_HEADER_END = 33  # the signature and the IHDR chunk
# Overlays of version 0.1 carry no mark, and re-saving drops one. They are known by their panel.
OVERLAY_HEIGHT, PANEL_WIDTH, BANNER_HEIGHT, PANEL_GREY = 1400, 420, 80, 24
BLANK = np.zeros((1, 1), np.uint8)


def mark_png(png: bytes) -> bytes:
    """The same picture, with a text chunk that names vldet as its maker."""
    chunk = b"tEXtSoftware\0" + NAME.encode()
    framed = struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
    return png[:PNG_HEADER_END] + framed + png[PNG_HEADER_END:]


def has_overlay_panel(grey: Array) -> bool:
    """Whether the right edge is a dark panel under a flat, bright status banner."""
    if grey.shape[0] != OVERLAY_HEIGHT or grey.shape[1] <= PANEL_WIDTH:
        return False
    panel = grey[:, -PANEL_WIDTH:]
    return bool(
        panel[0, 0] > PANEL_GREY
        and (panel[0] == panel[0, 0]).all()
        and panel[BANNER_HEIGHT - 1, 0] == panel[0, 0]
        and (panel[[BANNER_HEIGHT, -1]] == PANEL_GREY).all()
    )

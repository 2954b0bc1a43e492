"""What the pictures share: a film with its spine drawn on it, and a panel of text beside it.

Every picture has one height, so it reads the same for any film.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from ..backends.preprocess import LIMIT, preprocess, whole_bands
from ..geometry import OUTLINE_ORDER, Array, Box, centres, cross, length
from ..measure.curves import Curve
from ..measure.measurement import Measurement
from ..read.film import Film
from ..read.own_output import BANNER_HEIGHT, OVERLAY_HEIGHT, PANEL_GREY, PANEL_WIDTH, mark_png

Colour = tuple[int, int, int]  # red, green, blue
WHITE, GREY, BLACK, OUTLINE = (255, 255, 255), (180, 180, 180), (0, 0, 0), (110, 215, 190)
# Nothing is green: `ok` says that the film was measured, not that the spine is healthy.
STATUS_COLOURS = {"ok": (175, 190, 210), "review": (255, 160, 0), "rejected": (240, 80, 80)}
MAJOR_COLOUR = (255, 235, 60)
MINOR_COLOURS = (
    *((90, 190, 255), (255, 130, 215), (170, 255, 110), (185, 155, 255)),
    *((255, 125, 90), (60, 255, 255), (255, 205, 170)),
)
FONT = cv2.FONT_HERSHEY_SIMPLEX
MARGIN = 20
TEXT_WIDTH = PANEL_WIDTH - 2 * MARGIN
LINE_PITCH = 42  # pixels, for text of size 1
LINE_REACH = 1.6  # vertebra widths beyond the endplate


class Paragraph(NamedTuple):
    text: str
    colour: Colour = WHITE
    size: float = 0.65
    space_above: int = 0


def png(picture: Array) -> bytes:
    return mark_png(cv2.imencode(".png", cv2.cvtColor(picture, cv2.COLOR_RGB2BGR))[1].tobytes())


def curve_colours(count: int, major: int) -> list[Colour]:
    colours = [MINOR_COLOURS[index % len(MINOR_COLOURS)] for index in range(count - 1)]
    return [*colours[:major], MAJOR_COLOUR, *colours[major:]][:count]


def draw_spine(
    result: Measurement, film: Film, curves: Sequence[tuple[Curve, Colour]], widest: int
) -> Array:
    """RGB, upright and with square pixels, so that the lines meet at the angles stated."""
    upright = film.upright()
    picture, scale = _backdrop(upright, widest)
    landmarks = upright.from_source(result.landmarks) * scale
    for corners in landmarks:
        _line(picture, corners[OUTLINE_ORDER], OUTLINE, 1, closed=True)

    # Lines reach out to the concave side, where they converge. Neighbouring curves bend opposite
    # ways, so their lines leave a shared end vertebra on opposite sides.
    angles = []
    for curve, colour in sorted(curves, key=lambda pair: pair[0].angle):
        lines = landmarks[curve.upper, :2], landmarks[curve.lower, 2:]
        to_the_right = cross(*(right - left for left, right in lines)) < 0
        reach = (-0.1, LINE_REACH) if to_the_right else (-LINE_REACH, 0.1)
        for ends in lines:
            _line(picture, ends + np.outer(reach, ends[1] - ends[0]), colour, 2)
        apex = landmarks[curve.apex]
        aside = (0.5 * length(apex[1] - apex[0]) + 55) * (1 if to_the_right else -1)
        angles.append((centres(apex) + (aside, 0), f"{curve.angle:.1f}°", colour))
    free_row = 0.0
    for (x, y), angle, colour in sorted(angles, key=lambda entry: entry[0][1]):
        y = max(y, free_row)  # curves that overlap may share an apex
        label(picture, angle, np.array([x, y]), 0.9, colour)
        free_row = y + 0.9 * LINE_PITCH
    for index, middle in enumerate(centres(landmarks)):
        label(picture, result.vertebra_name(index), middle, 0.45, OUTLINE)

    if result.status != "ok":  # a frame survives a crop that loses the panel
        corner = (picture.shape[1] - 1, OVERLAY_HEIGHT - 1)
        cv2.rectangle(picture, (0, 0), corner, STATUS_COLOURS[result.status], 12)
    return picture


def draw_panel(title: str, colour: Colour, paragraphs: Sequence[Paragraph], footer: str) -> Array:
    panel = np.full((OVERLAY_HEIGHT, PANEL_WIDTH, 3), PANEL_GREY, np.uint8)
    panel[:BANNER_HEIGHT] = colour
    cv2.putText(panel, title, (MARGIN, 54), FONT, 1.3, BLACK, 2, cv2.LINE_AA)
    small_print = _lines([Paragraph(footer, GREY, 0.55)], 1)
    footer_top = OVERLAY_HEIGHT - MARGIN - small_print[-1][0]
    top, zoom = BANNER_HEIGHT + 10, 1.0
    while (lines := _lines(paragraphs, zoom)) and top + lines[-1][0] > footer_top and zoom > 0.3:
        zoom *= 0.9  # no doubt may fall off the panel
    for start, block in ((top, lines), (footer_top, small_print)):
        for row, (text, ink, size, _) in block:
            cv2.putText(panel, text, (MARGIN, start + row), FONT, size, ink, 1, cv2.LINE_AA)
    return panel


def label(canvas: Array, text: str, middle: Array, size: float, colour: Colour) -> None:
    """Text on a darkened patch, kept within the film."""
    (width, height), _ = cv2.getTextSize(text, FONT, size, 1)
    x = max(min(round(middle[0] - width / 2), canvas.shape[1] - width - 4), 2)
    y = max(min(round(middle[1] + height / 2) - 1, len(canvas) - 4), height + 2)
    canvas[y - height - 1 : y + 4, x - 2 : x + width + 2] //= 3
    cv2.putText(canvas, text, (x, y), FONT, size, colour, 1, cv2.LINE_AA)


def _lines(paragraphs: Sequence[Paragraph], zoom: float) -> list[tuple[int, Paragraph]]:
    """Each line that fits the panel's width, with the row of its baseline."""
    lines, row = [], 0.0
    for paragraph in paragraphs:
        size, texts = paragraph.size * zoom, [""]
        for word in re.sub(r" deg\b", "°", paragraph.text).split():
            longer = f"{texts[-1]} {word}".lstrip()
            if texts[-1] and cv2.getTextSize(longer, FONT, size, 1)[0][0] > TEXT_WIDTH:
                texts.append(word)
            else:
                texts[-1] = longer
        row += paragraph.space_above * zoom
        for text in texts:
            row += LINE_PITCH * size
            lines.append((round(row), Paragraph(text, paragraph.colour, size)))
    return lines


def _backdrop(upright: Film, widest: int) -> tuple[Array, Array]:
    """The film as RGB, and the scale to it from its pixels."""
    shape = upright.width / (upright.height * upright.pixel_aspect)
    height = max(min(OVERLAY_HEIGHT, round(widest / shape)), 1)
    box = whole_bands(Box(0, 0, upright.width, upright.height), height)
    width = max(round(height * shape * upright.height / box.height), 1)
    grey = preprocess(upright.pixels, box, (height, width), upright.inverted)
    picture = np.zeros((OVERLAY_HEIGHT, width), np.uint8)
    picture[:height] = cv2.convertScaleAbs(grey, alpha=127.5 / LIMIT, beta=127.5)
    scale = np.array([width / box.width, height / box.height])
    return cv2.cvtColor(picture, cv2.COLOR_GRAY2RGB), scale


def _line(canvas: Array, points: Array, colour: Colour, weight: int, closed: bool = False) -> None:
    fixed = np.round((points - 0.5) * 16).astype(np.int32)  # OpenCV counts from pixel centres
    cv2.polylines(canvas, [fixed], closed, colour, weight, cv2.LINE_AA, shift=4)

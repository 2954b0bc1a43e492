"""Draw a result on its film. The picture has one height, so it reads the same for any film."""

import textwrap

import cv2
import numpy as np

from ..backends.preprocess import LIMIT, preprocess, whole_bands
from ..geometry import OUTLINE_ORDER, Array, Box, centres, length
from ..measure.measurement import Measurement
from ..read.film import Film

HEIGHT = 1400
WIDEST_FILM = 1800
PANEL_WIDTH = 420
FONT = cv2.FONT_HERSHEY_SIMPLEX
Colour = tuple[int, int, int]  # red, green, blue
WHITE, BLACK, OUTLINE = (255, 255, 255), (0, 0, 0), (90, 220, 130)
STATUS_COLOURS = {"ok": (60, 170, 100), "review": (255, 176, 0), "rejected": (240, 80, 80)}
MAJOR_COLOUR = (255, 235, 60)
MINOR_COLOURS = ((90, 200, 255), (255, 140, 220), (190, 170, 255))


def overlay_png(result: Measurement, film: Film) -> bytes:
    return cv2.imencode(".png", cv2.cvtColor(draw_overlay(result, film), cv2.COLOR_RGB2BGR))[
        1
    ].tobytes()


def draw_overlay(result: Measurement, film: Film) -> Array:
    """RGB, upright and with square pixels, so that the lines meet at the angles stated."""
    picture, scale = _backdrop(film)
    panel = np.full((HEIGHT, PANEL_WIDTH, 3), 24, np.uint8)
    status_colour = STATUS_COLOURS[result.status]
    panel[:80] = status_colour
    _text(panel, result.status.upper(), (20, 56), 1.4, BLACK, weight=3)
    row = 125
    for message in result.messages:
        row = _paragraph(panel, message, row, status_colour)

    landmarks = result.image.physical(result.landmarks) * scale
    for index, corners in enumerate(landmarks):
        _line(picture, corners[OUTLINE_ORDER], OUTLINE, 1, closed=True)
        name = result.levels[index] if result.levels else str(index + 1)
        _label(picture, name, centres(corners) + (-11, 5), 0.45, OUTLINE)

    # The major curve is drawn last, so that it stays on top where two share a vertebra.
    colours = {
        curve: MAJOR_COLOUR if curve is result.major_curve else MINOR_COLOURS[n % 3]
        for n, curve in enumerate(result.curves)
    }
    for curve in sorted(result.curves, key=lambda curve: curve.angle):
        for ends in result.image.physical(result.endplate_lines(curve)) * scale:
            _line(picture, ends + np.outer((-1.1, 1.1), ends[1] - ends[0]), colours[curve], 2)
        apex = landmarks[curve.apex]
        beside = centres(apex) + (0.8 * length(apex[1] - apex[0]), 10)
        _label(picture, f"{curve.angle:.1f}", beside, 0.9, colours[curve])
    for curve in result.curves:
        major = " (major)" if curve is result.major_curve else ""
        _text(panel, f"{curve.angle:.1f} deg{major}", (20, row + 25), 1.0, colours[curve], weight=2)
        row = _paragraph(panel, curve.describe(), row + 60, WHITE)

    edited = "Edited after analysis. " if result.edited else ""
    _paragraph(panel, f"{edited}Research use only. vldet {result.model}", HEIGHT - 75, (170,) * 3)
    if result.status != "ok":  # a frame survives a crop that loses the panel
        cv2.rectangle(picture, (0, 0), (picture.shape[1] - 1, HEIGHT - 1), status_colour, 12)
    return np.hstack([picture, panel])


def _backdrop(film: Film) -> tuple[Array, Array]:
    """The film as RGB, and the scale to it from `ImageFrame.physical`."""
    upright = film.upright()
    shape = upright.width / (upright.height * upright.pixel_aspect)
    height = max(min(HEIGHT, round(WIDEST_FILM / shape)), 1)
    box = whole_bands(Box(0, 0, upright.width, upright.height), height)
    width = max(round(height * shape * upright.height / box.height), 1)
    grey = preprocess(upright.pixels, box, (height, width), film.inverted)
    picture = np.zeros((HEIGHT, width), np.uint8)
    picture[:height] = cv2.convertScaleAbs(grey, alpha=127.5 / LIMIT, beta=127.5)
    pixel_width = film.pixel_aspect if film.quarter_turns % 2 else 1  # in physical units
    scale = np.array([width / box.width, height / box.height / upright.pixel_aspect]) / pixel_width
    return cv2.cvtColor(picture, cv2.COLOR_GRAY2RGB), scale


def _line(canvas: Array, points: Array, colour: Colour, weight: int, closed: bool = False) -> None:
    fixed = np.round((points - 0.5) * 16).astype(np.int32)  # OpenCV counts from pixel centres
    cv2.polylines(canvas, [fixed], closed, colour, weight, cv2.LINE_AA, shift=4)


def _text(
    canvas: Array, text: str, at: tuple[int, int], size: float, colour: Colour, weight: int = 1
) -> None:
    cv2.putText(canvas, text, at, FONT, size, colour, weight, cv2.LINE_AA)


def _label(canvas: Array, text: str, at: Array, size: float, colour: Colour) -> None:
    """Text on a darkened patch, kept within the film."""
    (width, height), _ = cv2.getTextSize(text, FONT, size, 1)
    x = max(min(int(at[0]), canvas.shape[1] - width - 4), 2)
    y = max(min(int(at[1]), HEIGHT - 4), height + 2)
    canvas[y - height - 2 : y + 4, x - 2 : x + width + 2] //= 3
    _text(canvas, text, (x, y), size, colour)


def _paragraph(panel: Array, text: str, row: int, colour: Colour) -> int:
    """Returns the next free row."""
    for line in textwrap.wrap(text, 32):
        _text(panel, line, (20, row), 0.65, colour)
        row += 28
    return row + 14

"""Draw a result on its film."""

import numpy as np

from ..geometry import Array
from ..measure.measurement import Measurement
from ..read.film import Film
from . import text
from .drawing import GREY, STATUS_COLOURS, Paragraph, curve_colours, draw_panel, draw_spine, png

WIDEST_FILM = 1800
TITLES = {"ok": "Measured", "review": "Needs review", "rejected": "Not measured"}


def overlay_png(result: Measurement, film: Film) -> bytes:
    return png(draw_overlay(result, film))


def draw_overlay(result: Measurement, film: Film) -> Array:
    """RGB."""
    major, status_colour = result.major_curve, STATUS_COLOURS[result.status]
    colours = curve_colours(len(result.curves), result.curves.index(major) if major else 0)
    curves = list(zip(result.curves, colours, strict=True))

    paragraphs = [Paragraph(message, status_colour, space_above=10) for message in result.messages]
    paragraphs += [Paragraph(note, space_above=10) for note in result.notes]
    for curve, colour in curves:
        kind = (" major" if curve is major else "") + (" (ends chosen)" if curve.chosen else "")
        paragraphs += [
            Paragraph(f"{curve.angle:.1f} deg{kind}", colour, 1.0, space_above=20),
            Paragraph(text.interval(curve), colour),
            Paragraph(curve.describe()),
            Paragraph(text.apex(curve), GREY, 0.55),
        ]
    for index, line in enumerate(text.alignment(result)):
        paragraphs.append(Paragraph(line, space_above=0 if index else 30))

    edited = "Edited after analysis. " if result.edited else ""
    footer = f"{edited}Research use only. vldet {result.model}"
    panel = draw_panel(TITLES[result.status], status_colour, paragraphs, footer)
    return np.hstack([draw_spine(result, film, curves, WIDEST_FILM), panel])

"""Draw a patient's visits side by side, each curve in one colour throughout."""

from collections.abc import Sequence

import numpy as np

from ..geometry import Array
from ..measure.change import Changes
from ..read.film import Film
from . import text
from .drawing import (
    GREY,
    STATUS_COLOURS,
    WHITE,
    Paragraph,
    curve_colours,
    draw_panel,
    draw_spine,
    label,
    png,
)

WIDEST_FILM = 900


def visits_png(comparisons: Sequence[Changes], films: Sequence[Film]) -> bytes:
    return png(draw_visits(comparisons, films))


def draw_visits(comparisons: Sequence[Changes], films: Sequence[Film]) -> Array:
    """Each comparison is of the first visit with a later one; `films` has every visit's film."""
    first = comparisons[0]
    baseline = {c.earlier.ends: c.earlier for one in comparisons for c in one.curves}
    spans = sorted(baseline)
    major = spans.index(first.major_curve.earlier.ends)
    colours = dict(zip(spans, curve_colours(len(spans), major), strict=True))

    visits = [(first.earlier, [(baseline[span], colours[span]) for span in spans])]
    paragraphs = []
    for number, one in enumerate(comparisons, start=2):
        visits.append((one.later, [(c.later, colours[c.earlier.ends]) for c in one.curves]))
        paragraphs.append(Paragraph(f"Visit 1 to visit {number}", size=0.9, space_above=20))
        paragraphs += [Paragraph(line, STATUS_COLOURS["review"]) for line in text.doubts(one)]
        for curve in one.curves:
            colour = colours[curve.earlier.ends]
            paragraphs += [
                Paragraph(text.angles(curve), colour, 0.8, space_above=14),
                Paragraph(text.verdict(curve), colour),
                Paragraph(curve.earlier.describe(), GREY, 0.55),
            ]
        paragraphs += [Paragraph(note, GREY, 0.55, space_above=10) for note in one.notes]

    pictures = []
    for number, ((result, curves), film) in enumerate(zip(visits, films, strict=True), start=1):
        picture = draw_spine(result, film, curves, WIDEST_FILM)
        name = f"Visit {number}" + (", edited" if result.edited else "")
        label(picture, name, np.array([75 + 40 * result.edited, 30]), 0.9, WHITE)
        pictures.append(picture)
    title = "Changed" if any(one.changed for one in comparisons) else "No change of 5°"
    status = "review" if any(one.reasons for one in comparisons) else "ok"
    if status == "review":
        title = "Needs review"
    footer = f"Research use only. vldet {comparisons[-1].later.model}"
    return np.hstack([*pictures, draw_panel(title, STATUS_COLOURS[status], paragraphs, footer)])

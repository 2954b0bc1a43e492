"""A validation as one HTML page that loads nothing and runs nothing."""

import base64
from collections.abc import Iterable, Sequence
from html import escape

import cv2

from ..geometry import Array
from ..measure.validation import Compared, Figures
from .plots import Axis, Guide, Point, scatter
from .validation_text import Section, figure_sections, left_out_sections, summary

# A file that starts so is a report of ours, and may be replaced.
PAGE_START = '<!doctype html>\n<html lang="en">\n<meta name="generator" content="vldet validate">\n'
POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
JPEG_QUALITY = 80
STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1c2430; background: #fff;
  max-width: 62rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h2 { font-size: 1.15rem; margin-top: 2rem }
p { margin: .3rem 0 }
.wide { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; overflow-wrap: normal }
th, td { text-align: left; padding: .2rem 1.2rem .2rem 0; border-bottom: 1px solid #dde2e8 }
.figures { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(24rem, 100%), 1fr));
  gap: 1.5rem }
figure { margin: 0; break-inside: avoid }
img { max-width: 100%; max-height: 46rem; display: block }
svg text { font-size: 14px; fill: #1c2430 }
circle { fill-opacity: .65 }
.ok { fill: #1f64b4; color: #1f64b4 }
circle.review { fill: none; stroke: #c85a00; stroke-width: 1.5 }
.review { color: #c85a00 }
.grid { stroke: #e4e8ee }
.guide { stroke: #1c2430 }
.dashed { stroke-dasharray: 6 4 }
"""


def validation_page(figures: Figures, worst: Iterable[tuple[Compared, Array | str]]) -> bytes:
    """`worst` has each film's RGB overlay, or the reason why there is none."""
    overlays = "".join(_overlay(film, picture) for film, picture in worst)
    parts = [
        '<meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{POLICY}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>vldet validation</title><style>{STYLE}</style>",
        "<h1>vldet against your readings</h1>",
        *(f"<p>{escape(sentence)}</p>" for sentence in summary(figures)),
        _plots(figures),
        *map(_table, figure_sections(figures)),
        f'<h2>The largest errors</h2><div class="figures">{overlays}</div>' if overlays else "",
        *map(_table, left_out_sections(figures)),
        f"<h2>About this page</h2><p>vldet {escape(figures['version'])}, model "
        f"{escape(figures['model'])}. For research use. The page holds films and their names: "
        "treat it as patient data.</p></html>\n",
    ]
    return (PAGE_START + "\n".join(parts)).encode(errors="backslashreplace")


def _plots(figures: Figures) -> str:
    films = [film for film in figures["films"] if film["cobb_angle"] is not None]
    if not films:
        return ""
    points = [
        Point(film["reference"], film["cobb_angle"], film["status"], film["source"])
        for film in films
    ]
    reference = Axis.around("reference (degrees)", [0, *(max(p.x, p.y) for p in points)])
    identity = Guide((reference.low, reference.high))
    ours = reference._replace(title="vldet (degrees)")

    differences = [p._replace(x=(p.x + p.y) / 2, y=p.y - p.x) for p in points]
    bias, limits = figures["bias"], figures["limits_of_agreement"] or ()
    guides = [Guide((bias, bias), f"bias {bias:+z.1f}")]
    guides += [Guide((limit, limit), f"limit {limit:+z.1f}", dashed=True) for limit in limits]
    means = reference._replace(title="mean of vldet and reference (degrees)")
    spread = Axis.around(
        "vldet less reference (degrees)", [0, *limits, *(p.y for p in differences)]
    )
    plots = (
        ("Scatter plot, with the line of equality", reference, ours, points, [identity]),
        ("Bland-Altman plot, with the limits of agreement", means, spread, differences, guides),
    )
    drawn = "".join(
        f"<figure>{scatter(*plot)}<figcaption>{plot[0]}</figcaption></figure>" for plot in plots
    )
    key = '<p><span class="ok">● ok</span> &nbsp; <span class="review">○ review</span></p>'
    return f'<h2>Agreement</h2>{key}<div class="figures">{drawn}</div>'


def _overlay(film: Compared, picture: Array | str) -> str:
    if isinstance(picture, str):
        shown = f"<p>{escape(picture)}</p>"
    else:
        bgr = cv2.cvtColor(picture, cv2.COLOR_RGB2BGR)
        jpeg = cv2.imencode(".jpg", bgr, (cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY))[1].tobytes()
        address = f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}"
        shown = f'<img alt="The film with its vertebrae and curves" src="{address}">'
    angles = f"vldet {film.cobb_angle:.1f}°, reference {film.reference:.1f}°, {film.status}"
    return f"<figure>{shown}<figcaption>{escape(film.source)}<br>{angles}</figcaption></figure>"


def _table(section: Section) -> str:
    def row(tag: str, cells: Sequence[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    rows = row("th", section.header) + "".join(row("td", cells) for cells in section.rows)
    return f'<h2>{escape(section.title)}</h2><div class="wide"><table>{rows}</table></div>'

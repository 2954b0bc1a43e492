"""Scatter plots as inline SVG, which needs neither a script nor a plotting library."""

import math
from collections.abc import Sequence
from html import escape
from typing import NamedTuple

SIZE, LEFT, TOP, SIDE = 480, 60, 14, 404  # the picture, and its square of axes
CROWD = 300  # points, above which they are drawn small

Range = tuple[float, float]


class Point(NamedTuple):
    x: float
    y: float
    kind: str  # a CSS class
    title: str  # shown on hover


class Guide(NamedTuple):
    """A line across the plot."""

    ends: Range  # its y at the left and at the right
    label: str = ""
    dashed: bool = False


class Axis(NamedTuple):
    title: str
    low: float
    high: float
    step: float

    @classmethod
    def around(cls, title: str, values: Sequence[float]) -> "Axis":
        """With round ends, and some room beyond the values."""
        low, high = min(values), max(values) + 1
        step = next((each for each in (1, 2, 5, 10, 20) if high - low <= 8 * each), 50)
        first = math.floor((low - (low < 0)) / step)
        return cls(title, step * first, step * math.ceil(high / step), step)

    @property
    def ticks(self) -> list[float]:
        count = round((self.high - self.low) / self.step)
        return [self.low + index * self.step for index in range(count + 1)]

    def along(self, value: float) -> float:
        return SIDE * (value - self.low) / (self.high - self.low)


def scatter(name: str, x: Axis, y: Axis, points: Sequence[Point], guides: Sequence[Guide]) -> str:
    def line(kind: str, left: float, start: float, right: float, end: float) -> str:
        corners = f'x1="{left:.1f}" y1="{start:.1f}" x2="{right:.1f}" y2="{end:.1f}"'
        return f'<line class="{kind}" {corners}/>'

    def text(content: str, across: float, down: float, anchor: str, more: str = "") -> str:
        place = f'x="{across:.1f}" y="{down:.1f}" text-anchor="{anchor}"'
        return f"<text {place}{more}>{escape(content)}</text>"

    parts = []
    for tick in x.ticks:
        at = x.along(tick)
        parts += [line("grid", at, 0, at, SIDE), text(f"{tick:g}", at, SIDE + 20, "middle")]
    for tick in y.ticks:
        at = SIDE - y.along(tick)
        parts += [line("grid", 0, at, SIDE, at), text(f"{tick:g}", -8, at + 5, "end")]
    radius = 4 if len(points) <= CROWD else 2
    parts += [
        f'<circle class="{point.kind}" cx="{x.along(point.x):.1f}" '
        f'cy="{SIDE - y.along(point.y):.1f}" r="{radius}">'
        f"<title>{escape(point.title)}</title></circle>"
        for point in points
    ]
    for guide in guides:
        start, end = (SIDE - y.along(each) for each in guide.ends)
        parts.append(line("guide dashed" if guide.dashed else "guide", 0, start, SIDE, end))
        parts.append(text(guide.label, SIDE - 4, end - 6, "end"))
    parts.append(text(x.title, SIDE / 2, SIDE + 46, "middle"))
    parts.append(text(y.title, -SIDE / 2, -42, "middle", ' transform="rotate(-90)"'))
    box = f"{-LEFT} {-TOP} {SIZE} {SIZE}"
    return f'<svg viewBox="{box}" role="img" aria-label="{escape(name)}">{"".join(parts)}</svg>'

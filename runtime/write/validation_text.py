"""A validation's figures as tables of text, which the terminal and the HTML page both show."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from ..measure.validation import THRESHOLDS_DEG, TOLERANCES_DEG, Figures

DEGREES, SIGNED, SHARE, RATIO = ".1f", "+z.1f", ".0%", "z.2f"


class Section(NamedTuple):
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]


def validation_text(figures: Figures, printable: Callable[[str], str]) -> Iterator[str]:
    """`printable` makes a name safe for the terminal."""
    yield from summary(figures)
    for title, header, rows in (*figure_sections(figures), *left_out_sections(figures)):
        lines = [[printable(cell) for cell in line] for line in (header, *rows)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        yield f"\n{title}"
        yield from ("  " + "  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def summary(figures: Figures) -> list[str]:
    counts = {
        "measured": figures["measured"],
        "rejected": figures["rejected"],
        "unreadable": len(figures["errors"]),
        "without a reading": len(figures["unmatched_films"]),
    }
    readers = ", ".join(map(repr, figures["readers"]))
    sentences = [
        f"Films: {', '.join(f'{count} {what}' for what, count in counts.items())}. "
        f"Rows not used: {len(figures['unmatched_rows'])}.",
        f"The reference is {'the mean of ' * (len(figures['readers']) > 1)}{readers}.",
    ]
    if unused := figures["unused_columns"]:
        sentences.append(f"Columns of numbers that were not used: {', '.join(map(repr, unused))}.")
    return [*sentences, "Angles are in degrees, and brackets hold 95% confidence intervals."]


def figure_sections(figures: Figures) -> list[Section]:
    sections = [
        _groups("Overall and by status", {"all": figures, **figures["by_status"]}),
        _groups("By the reference's size", figures["by_size"]),
    ]
    if between := figures["between_readers"]:
        rows = [
            ("vldet to a reader", _estimate(between, "vldet_to_readers", DEGREES)),
            ("a reader to another", _estimate(between, "reader_to_reader", DEGREES)),
            ("the first less the second", _estimate(between, "difference", SIGNED)),
            ("ICC(2,1) among the readers", _estimate(between, "icc", RATIO)),
        ]
        header = ("mean distance", f"on {between['measured']} films read twice or more")
        pairs = [
            (
                *(pair["first"], pair["second"], str(pair["measured"])),
                *(_estimate(pair, "mae", DEGREES), _estimate(pair, "bias", SIGNED)),
            )
            for pair in between["pairs"]
        ]
        sections += [
            Section("vldet beside the readers", header, rows),
            Section("Each pair", ("first", "second", "films", "mean distance", "bias"), pairs),
        ]
    return sections


def left_out_sections(figures: Figures) -> list[Section]:
    """Whatever is in none of the figures."""
    rejected = [film for film in figures["films"] if film["cobb_angle"] is None]
    sections = [
        Section(
            "Rejected films",
            ("film", "reference", "reasons"),
            [(f["source"], f"{f['reference']:.1f}", ", ".join(f["reasons"])) for f in rejected],
        ),
        Section(
            "Unreadable films",
            ("film", "error"),
            [(film["source"], film["error"]) for film in figures["errors"]],
        ),
        Section(
            "Films without a reading", ("film",), [(film,) for film in figures["unmatched_films"]]
        ),
        Section(
            "Rows not used",
            ("row", "name", "why"),
            [(str(row["row"]), row["name"], row["why"]) for row in figures["unmatched_rows"]],
        ),
    ]
    return [section for section in sections if section.rows]


def _groups(title: str, groups: dict[str, Figures]) -> Section:
    columns = [_column(group) for group in groups.values()]
    rows = [(label, *(column[label] for column in columns)) for label in columns[0]]
    return Section(title, ("", *groups), [row for row in rows if set(row[1:]) != {"-"}])


def _column(group: Figures) -> dict[str, str]:
    cells = {
        "films measured": str(group["measured"]),
        "films rejected": str(group["rejected"]),
        "mean absolute error": _estimate(group, "mae", DEGREES),
        "bias (vldet less reference)": _estimate(group, "bias", SIGNED),
        "limits of agreement": _range(group["limits_of_agreement"], SIGNED),
        "ICC(2,1)": _estimate(group, "icc", RATIO),
        **{f"within {each}": _estimate(group, f"within_{each}", SHARE) for each in TOLERANCES_DEG},
        "inside vldet's 90% interval": _estimate(group, "coverage", SHARE),
    }
    for threshold in map(str, THRESHOLDS_DEG):
        for name in ("sensitivity", "specificity"):
            cells[f"{name} at {threshold}"] = _estimate(group["thresholds"][threshold], name, SHARE)
    return cells


def _estimate(figures: Figures, name: str, form: str) -> str:
    value, interval = figures[name], figures[f"{name}_interval"]
    if value is None:
        return "-"
    return f"{value:{form}} ({_range(interval, form)})" if interval else f"{value:{form}}"


def _range(ends: Sequence[float] | None, form: str) -> str:
    return f"{ends[0]:{form}} to {ends[1]:{form}}" if ends else "-"

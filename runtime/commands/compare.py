"""`vldet compare`: whether a patient's curves have changed between visits."""

import argparse
import hashlib
import json
import os
import re
from contextlib import ExitStack, suppress
from functools import cache
from itertools import combinations, pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..analyzer import Analyzer
from ..comparison import Comparison, compare
from ..errors import InputError
from ..files import write_atomically
from ..measure.frame import header_text
from ..read import read_film
from ..read.film import Film, Origin
from ..result import Result
from ..write.text import comparison_summary
from .common import (
    add_film_options,
    add_model_options,
    exit_status,
    film_keywords,
    open_analyzer,
    printable,
)

DEFAULT_OUT = Path("vldet-out")
LARGEST_RESULT = 1 << 20  # bytes


class Visit(NamedTuple):
    source: str
    result: Result
    film: Film | None  # None for a stored result whose film is not at hand


def parse(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "vldet compare",
        description="Measure a patient's curves between the same end vertebrae at each visit, and "
        "flag a change of 5 degrees or more. For research use.",
    )
    add = parser.add_argument
    add("visits", nargs="+", metavar="VISIT", help="a film or a result's JSON; the earliest first")
    add = parser.add_argument_group("output").add_argument
    add("--json", action="store_true", help="print one JSON object for each pair of visits")
    add("--overlay", action="store_true", help="draw the visits side by side, as PNG")
    add("--out", type=Path, default=DEFAULT_OUT, metavar="DIR", help="for it (default: vldet-out)")
    add_film_options(parser)
    add_model_options(parser)
    options = parser.parse_intermixed_args(argv)
    if len(options.visits) < 2:
        parser.error("two visits or more are needed")
    return options


def read_visits(options: argparse.Namespace) -> list[Visit]:
    with ExitStack() as stack:

        @cache
        def analyzer() -> Analyzer:
            return stack.enter_context(open_analyzer(options))

        visits = []
        for source in options.visits:
            try:
                if source.lower().endswith(".json"):
                    visits.append(_stored_visit(source))
                else:
                    film = read_film(source, threads=options.threads, **film_keywords(options))
                    visits.append(Visit(source, analyzer().analyze(film), film))
            except InputError as error:
                raise InputError(f"{printable(source)}: {error}") from error
    return visits


def _stored_visit(source: str) -> Visit:
    path = Path(source)
    try:
        if not path.is_file() or path.stat().st_size > LARGEST_RESULT:
            raise InputError("There is no such file, or it is too large to be one result.")
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"The file cannot be read: {error.strerror}.") from error
    result, film = Result.from_json(content), None
    if isinstance(film_path := json.loads(content).get("source"), str):
        with suppress(InputError):  # it has moved or changed since
            film = result.same_film(film_path)
    return Visit(source, result, film)


def compare_visits(visits: list[Visit]) -> dict[tuple[int, int], Comparison]:
    """Each visit against the first, and against the one before it."""
    comparisons = {}
    # Every pair is tried: a film with no header must not stand between two patients' films.
    for (first, earlier), (second, later) in combinations(enumerate(visits), 2):
        try:
            comparison = compare(earlier.result, later.result)
        except InputError as error:
            raise InputError(f"{_names(earlier, later)}: {error}") from error
        if first in (0, second - 1):
            comparisons[first, second] = comparison
    dated = [(date, visit) for visit in visits if (date := _study_date(visit))]
    for (date, earlier), (next_date, later) in pairwise(dated):
        if next_date < date:  # growth would read as improvement
            raise InputError(f"{_names(earlier, later)}: The older film must come first.")
    return comparisons


def _study_date(visit: Visit) -> str | None:
    date = header_text(visit.film, "StudyDate") if visit.film else ""
    return date if re.fullmatch(r"\d{8}", date) else None


def _names(earlier: Visit, later: Visit) -> str:
    return f"{printable(earlier.source)} -> {printable(later.source)}"


def write_picture(visits: list[Visit], comparisons: list[Comparison], out: Path) -> Path:
    from ..write.visits import visits_png

    films = [visit.result.same_film(visit.film or _blank_film(visit.result)) for visit in visits]
    sources = b"\0".join(os.fsencode(os.path.abspath(visit.source)) for visit in visits)
    path = out / f"compare-{hashlib.sha256(sources).hexdigest()[:12]}.overlay.png"
    write_atomically(path, visits_png(comparisons, films))
    return path


def _blank_film(result: Result) -> Film:
    size = result.image.height, result.image.width
    factor = 1 + max(size) // 1024
    pixels = np.zeros([max(side // factor, 1) for side in size], np.uint8)
    return Film(pixels, linear=result.image.linear, origin=Origin.of_reduction(size, factor))


def run(options: argparse.Namespace) -> int:
    visits = read_visits(options)
    comparisons = compare_visits(visits)
    outputs = []
    if options.overlay:
        from_first = [comparisons[0, later] for later in range(1, len(visits))]
        outputs.append(str(write_picture(visits, from_first, options.out)))
    for (first, second), comparison in comparisons.items():
        earlier, later = visits[first], visits[second]
        if options.json:
            sources = {"earlier": earlier.source, "later": later.source}
            print(json.dumps({**sources, **comparison.to_dict(), "outputs": outputs}))
        else:
            print(f"{_names(earlier, later)}: " + "\n  ".join(comparison_summary(comparison)))
    if outputs and not options.json:
        print(f"wrote {outputs[0]!r}")
    return 0


def main(argv: list[str] | None = None) -> int:
    return exit_status(run, parse(argv))

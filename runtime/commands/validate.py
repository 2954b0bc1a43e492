"""`vldet validate FILMS --reference TABLE`: check vldet against a site's own readings."""

import argparse
import heapq
import json
import math
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

from ..errors import InputError
from ..files import check_writable, write_atomically
from ..geometry import Array
from ..measure.validation import VALIDATION_FORMAT, Compared, Figures, validation_figures
from ..read import read_film
from ..read.readings import Readings, read_readings
from ..result import Result
from ..version import __version__
from ..write.overlay import draw_overlay
from ..write.validation_page import PAGE_START, validation_page
from ..write.validation_text import validation_text
from .batch import Batch, Outcome, find_films
from .common import (
    add_film_options,
    add_model_options,
    exit_status,
    film_keywords,
    open_analyzer,
    printable,
    with_progress,
)

WORST_SHOWN = 6


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        "vldet validate", description="Check vldet against your own readings of the Cobb angle."
    )
    add = parser.add_argument
    add("paths", nargs="+", metavar="FILMS", help="films, or folders of them")
    add("--reference", required=True, type=Path, metavar="TABLE", help="CSV or XLSX")
    add("--json", action="store_true", help="print the figures as one JSON object")
    add("--report", type=Path, metavar="FILE", help="write an HTML page with plots and overlays")
    add = parser.add_argument_group("where the table is ambiguous").add_argument
    add("--columns", nargs="+", metavar="COLUMN", help="of angles, by heading or number from 1")
    add("--film-column", metavar="COLUMN", help="the one that names the films")
    add("--sheet", metavar="NAME", help="of a workbook")
    add_film_options(parser)
    add_model_options(parser)
    return exit_status(run, parser.parse_args(argv))


def run(options: argparse.Namespace) -> int:
    if options.report:
        _check_report_path(options.report)
    films, errors = _list_films(options.paths)
    readings = read_readings(
        options.reference, films, options.columns, options.film_column, options.sheet
    )
    tally, keywords = Tally(readings, errors), film_keywords(options)
    wanted = [film for film in films if film in readings.angles]
    workers = min(options.threads, len(wanted))
    with open_analyzer(options, workers) as analyzer:
        with closing(Batch(analyzer, keywords).run(wanted, workers)) as outcomes:
            tally.add(with_progress(outcomes, len(wanted)))
        figures = tally.figures(analyzer.info.identity)
    if options.json:
        json.dump(figures, sys.stdout, allow_nan=False)
        print()
    else:
        print(*validation_text(figures, printable), sep="\n")
    if options.report:
        write_atomically(options.report, validation_page(figures, tally.worst_overlays(keywords)))
    return int(bool(tally.errors) or not figures["measured"])


@dataclass
class Tally:
    """Keeps a few numbers for each film, and the whole result only of the worst."""

    readings: Readings
    errors: list[dict[str, str]]
    compared: list[Compared] = field(default_factory=list)
    _worst: list[tuple[float, int, Result]] = field(default_factory=list)  # a heap

    def add(self, outcomes: Iterable[Outcome]) -> None:
        for outcome in outcomes:
            source, result = outcome.source, outcome.result
            if isinstance(result, str):
                self.errors.append({"source": source, "error": result})
                continue
            read = [None if math.isnan(each) else each for each in self.readings.angles[source]]
            reference, angle = fmean(each for each in read if each is not None), result.cobb_angle
            if angle is not None:
                heapq.heappush(self._worst, (abs(angle - reference), len(self.compared), result))
                if len(self._worst) > WORST_SHOWN:
                    heapq.heappop(self._worst)
            found = result.status, result.reasons, angle, result.cobb_interval
            self.compared.append(Compared(source, *found, reference, read))

    def figures(self, model: str) -> Figures:
        return {
            "format": VALIDATION_FORMAT,
            "version": __version__,
            "model": model,
            **validation_figures(self.compared, self.readings.readers),
            "errors": self.errors,
            "unmatched_films": self.readings.unmatched_films,
            "unmatched_rows": [row._asdict() for row in self.readings.unmatched_rows],
            "unused_columns": self.readings.unused_columns,
            "films": [film._asdict() for film in self.compared],
        }

    def worst_overlays(self, keywords: dict[str, Any]) -> Iterator[tuple[Compared, Array | str]]:
        for _, index, result in sorted(self._worst, reverse=True):
            compared = self.compared[index]
            try:
                film = result.same_film(read_film(compared.source, **keywords))
                yield compared, draw_overlay(result, film)
            except InputError as error:  # it has changed or gone since it was measured
                yield compared, str(error)


def _list_films(paths: list[str]) -> tuple[list[str], list[dict[str, str]]]:
    """Each film once, and the errors of the folders."""
    films, errors = {}, []
    for found in find_films(paths):
        if isinstance(found, Outcome):
            errors.append({"source": found.source, "error": str(found.result)})
        else:
            # As plain text, so that an output of vldet's with a reading is counted as rejected.
            films[os.path.abspath(found)] = str(found)
    for path in paths:
        if not os.path.exists(path):
            raise InputError(f"There is no file or folder {printable(path)}.")
    if not films:
        raise InputError(f"{printable(errors[0]['source'])}: {errors[0]['error']}")
    return list(films.values()), errors


def _check_report_path(path: Path) -> None:
    """Before the films are measured, so that no long run ends with nowhere to write."""
    if path.exists():
        start = b"not a file"
        if path.is_file():
            with path.open("rb") as file:
                start = file.read(len(PAGE_START))
        if start not in (b"", PAGE_START.encode()):
            raise InputError(
                f"{printable(str(path))} is no report of vldet's; choose another name."
            )
    check_writable(path.resolve().parent)

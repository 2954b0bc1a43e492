"""The `vldet` command."""

import argparse
import json
from contextlib import closing
from pathlib import Path

from ..files import write_atomically
from ..version import __version__
from ..write.table import is_table, table_csv, table_row
from .batch import Batch, Outcome, find_films
from .common import (
    SUBCOMMANDS,
    add_film_options,
    add_model_options,
    exit_status,
    film_keywords,
    open_analyzer,
    with_progress,
)

DEFAULT_OUT = Path("vldet-out")


def parse(argv: list[str] | None) -> argparse.Namespace:
    others = "".join(f"  vldet {name:<10}{what}\n" for name, what in SUBCOMMANDS.items())
    parser = argparse.ArgumentParser(
        "vldet",
        description="Measure Cobb angles on frontal spine X-rays. For research use.",
        epilog=f"other commands, each with its own --help:\n{others}\nTo measure a folder that is named like one, write ./node.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("paths", nargs="+", metavar="PATH", help="DICOM, PNG, JPEG or TIFF films, or folders")
    add("--version", action="version", version=f"vldet {__version__}")

    add = parser.add_argument_group("output").add_argument
    add("--json", action="store_true", help="print one JSON object a line")
    add("--csv", type=Path, metavar="FILE", help="write a table with a row for each film")
    for flag, kind, what in (
        ("--overlay", "overlay.png", "each film with its measurement drawn on it, as PNG"),
        ("--sr", "sr.dcm", "a DICOM structured report for each DICOM film"),
        ("--sc", "sc.dcm", "the overlay as a DICOM secondary capture"),
    ):
        add(flag, action="append_const", dest="outputs", const=kind, help=f"write {what}")
    add("--out", type=Path, metavar="DIR", help=f"for those and JSON (default: {DEFAULT_OUT})")
    add("--resume", action="store_true", help="reuse the results that --out already holds")

    add_film_options(parser)
    add_model_options(parser)

    options = parser.parse_intermixed_args(argv)
    options.outputs = sorted(set(options.outputs or ()))
    if options.out is None and (options.outputs or options.resume):
        options.out = DEFAULT_OUT
    if options.out and options.out.exists() and not options.out.is_dir():
        parser.error(f"--out {options.out} is not a folder")
    try:
        if (table := options.csv) and table.exists() and not (table.is_file() and is_table(table)):
            parser.error(f"--csv would replace {table}, which is not a table from vldet")
    except OSError as error:
        parser.error(str(error))
    return options


def report(outcome: Outcome) -> str:
    # A file's name may hold a line break or a terminal's control codes.
    source = outcome.source if outcome.source.isprintable() else ascii(outcome.source)
    result = outcome.result
    if isinstance(result, str):
        return f"{source}: error: {result}"
    headline = f"{source}: {result.status}"
    if result.cobb_angle is not None:
        headline += f", Cobb angle {result.cobb_angle:.1f} deg, {len(result.landmarks)} vertebrae"
    details = [
        *result.messages,
        *(f"{curve.angle:5.1f} deg  {curve.describe()}" for curve in result.curves),
        *(f"wrote {str(path)!r}" for path in outcome.outputs),
    ]
    return "\n  ".join([headline, *details])


def run(options: argparse.Namespace) -> int:
    films = find_films(options.paths)
    # One film on each core beats all cores on one film, and overlaps decoding with inference.
    workers = min(options.threads, len(films))
    rows, failed = [], False
    with open_analyzer(options, workers) as analyzer:
        batch = Batch(
            analyzer, film_keywords(options), options.out, options.outputs, options.resume
        )
        with closing(batch.run(films, workers)) as outcomes:
            for outcome in with_progress(outcomes, len(films)):
                failed |= isinstance(outcome.result, str)
                line = json.dumps(outcome.to_dict()) if options.json else report(outcome)
                print(line, flush=True)
                if options.csv:
                    rows.append(table_row(outcome.source, outcome.result))
    if options.csv:
        write_atomically(options.csv, table_csv(rows))
    return int(failed)


def main(argv: list[str]) -> int:
    return exit_status(run, parse(argv))

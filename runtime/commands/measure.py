"""`vldet PATH...`: measure films and folders."""

import argparse
import json
import os
from collections.abc import Generator
from contextlib import ExitStack, closing
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..files import check_writable
from ..version import __version__
from ..write.table import table_row
from ..write.text import summary
from .batch import Batch, Outcome, find_films, sparing_sources
from .common import (
    SUBCOMMANDS,
    add_film_options,
    add_model_options,
    exit_status,
    film_keywords,
    open_analyzer,
    printable,
    tell,
    with_progress,
)
from .out_folder import DRAFT, DRAFT_PICTURE, tidy

DEFAULT_OUT = Path("vldet-out")
SET_ASIDE = (
    "A file that a person edited had to make way: the film or its result has changed, or the "
    "edit cannot be loaded. It is kept aside as"
)


def main(argv: list[str]) -> int:
    return exit_status(run, parse(argv))


def parse(argv: list[str]) -> argparse.Namespace:
    others = "".join(f"  vldet {name:<10}{what}\n" for name, what in SUBCOMMANDS.items())
    parser = argparse.ArgumentParser(
        "vldet",
        description="Measure Cobb angles on frontal spine X-rays. For research use.",
        epilog=f"other commands, each with its own --help:\n{others}\n"
        "To measure a folder that is named like one, write ./node.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("paths", nargs="+", metavar="PATH", help="DICOM, PNG, JPEG, TIFF or BMP films, or folders")
    add("--version", action="version", version=f"vldet {__version__}")
    add("--cluster", metavar="ADDRESS", help="spread the films over this Dask scheduler's workers")

    add = parser.add_argument_group("output").add_argument
    add("--json", action="store_true", help="print one JSON object a line")
    add("--csv", type=Path, metavar="FILE", help="write or update a table with a row for each film")
    add("--identifiers", action="store_true", help="put patients' IDs, names and dates in it")
    for flag, kind, what in (
        ("--overlay", "overlay.png", "each film with its measurement drawn on it, as PNG"),
        ("--sr", "sr.dcm", "a DICOM structured report for each DICOM film"),
        ("--sc", "sc.dcm", "the overlay as a DICOM secondary capture"),
        ("--labelme", DRAFT, "drafts to correct with `labelme DIR/labelme`"),
    ):
        add(flag, action="append_const", dest="outputs", const=kind, help=f"write {what}")
    add("--out", type=Path, metavar="DIR", help=f"for those and JSON (default: {DEFAULT_OUT})")
    add("--resume", action="store_true", help="reuse the results that --out already holds")
    add_film_options(parser)
    add_model_options(parser)

    options = parser.parse_intermixed_args(argv)
    kinds = set(options.outputs or ())
    options.outputs = sorted(kinds | {DRAFT_PICTURE} if DRAFT in kinds else kinds)
    if options.out is None and (options.outputs or options.resume):
        options.out = DEFAULT_OUT
    if options.identifiers and not options.csv:
        parser.error("--identifiers go only into a table; add --csv FILE")
    if options.cluster == "":
        parser.error("--cluster needs a scheduler's address, such as tcp://127.0.0.1:8786")
    if options.cluster and not find_spec("distributed"):
        parser.error("--cluster needs Dask: install vldet with its `cluster` extra")
    if options.out and options.out.exists() and not options.out.is_dir():
        parser.error(f"--out {options.out} is not a folder")
    try:
        options.table = None
        if options.csv:
            from .table_file import TableFile

            options.table = TableFile(options.csv)
    except InputError as error:
        parser.error(f"--csv: {error}")
    except OSError as error:
        parser.error(f"--csv {options.csv} cannot be written: {error.strerror}")
    return options


def run(options: argparse.Namespace) -> int:
    films = find_films(options.paths)
    failed = False
    with ExitStack() as stack:
        if options.table:  # also when the run is interrupted: the rows so far are sound
            stack.callback(options.table.save)
        if options.out:
            check_writable(options.out)
            stack.callback(tidy, options.out)
        outcomes = stack.enter_context(closing(_outcomes(films, options)))
        for outcome in with_progress(outcomes, len(films)):
            failed |= isinstance(outcome.result, str)
            if options.table and not os.path.isdir(outcome.source):
                row = table_row(outcome.source, outcome.result) | outcome.identifiers
                options.table.add(outcome.source, row)
            for path in outcome.set_aside:
                tell(f"{printable(outcome.source)}: {SET_ASIDE} {printable(str(path))}")
            print(json.dumps(outcome.to_dict()) if options.json else report(outcome), flush=True)
    return int(failed)


def _outcomes(films: list[str | Outcome], options: argparse.Namespace) -> Generator[Outcome]:
    settings: dict[str, Any] = {
        "keywords": film_keywords(options),
        **{name: getattr(options, name) for name in ("out", "outputs", "resume", "identifiers")},
    }
    safe = sparing_sources(films, options.out) if options.out else films
    if options.cluster:
        from .cluster import Setup, run_on_cluster

        shared = [*options.paths, *filter(None, [options.out])]
        setup = Setup.of_client(options.model, options.device, shared)
        settings["start"] = os.getcwd()
        yield from run_on_cluster(options.cluster, setup, settings, safe, len(films))
        return
    # One film on each core beats all cores on one film, and overlaps decoding with inference.
    workers = min(options.threads, len(films))
    with open_analyzer(options, workers) as analyzer:
        yield from Batch(analyzer, **settings).run(safe, workers)


def report(outcome: Outcome) -> str:
    source, result = printable(outcome.source), outcome.result
    if isinstance(result, str):
        return f"{source}: error: {result}"
    lines = [*summary(result), *(f"wrote {str(path)!r}" for path in outcome.outputs)]
    return f"{source}: " + "\n  ".join(lines)

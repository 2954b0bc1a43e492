"""The `vldet` command."""

import argparse
import io
import json
import os
import sys
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from ..analyzer import Analyzer
from ..backends import default_threads
from ..errors import BackendError, InputError
from ..files import write_atomically
from ..read import spacing_aspect
from ..version import __version__
from ..write.table import is_table, table_csv, table_row
from .batch import Batch, Outcome, find_films

DEFAULT_OUT = Path("vldet-out")


def parse(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "vldet", description="Measure Cobb angles on frontal spine X-rays. For research use."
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

    add = parser.add_argument_group("what the header does not say").add_argument
    add("--pixel-spacing", type=float, nargs=2, metavar=("ROWS", "COLUMNS"), help="between them")
    add("--inverted", action=argparse.BooleanOptionalAction, help="bone is dark")
    add("--patient-left", choices=("left", "right"), help="the side of the image that it is on")

    add = parser.add_argument_group("model").add_argument
    add("--model", type=Path, metavar="FILE", help="ONNX or engine (default: the shipped model)")
    add("--device", choices=("cpu", "cuda"))
    add("--threads", type=int, default=default_threads(), metavar="N")

    options = parser.parse_intermixed_args(argv)
    options.outputs = sorted(set(options.outputs or ()))
    if options.out is None and (options.outputs or options.resume):
        options.out = DEFAULT_OUT
    if options.threads < 1:
        parser.error("--threads must be 1 or more")
    if options.out and options.out.exists() and not options.out.is_dir():
        parser.error(f"--out {options.out} is not a folder")
    try:
        spacing_aspect(options.pixel_spacing or 1.0)
        if (table := options.csv) and table.exists() and not (table.is_file() and is_table(table)):
            parser.error(f"--csv would replace {table}, which is not a table from vldet")
    except (InputError, OSError) as error:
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


def with_progress(outcomes: Iterator[Outcome], total: int) -> Iterator[Outcome]:
    if total < 2 or not sys.stderr.isatty():
        yield from outcomes
        return
    from tqdm import tqdm

    for outcome in tqdm(outcomes, total=total, unit="film", leave=False):
        with tqdm.external_write_mode():
            yield outcome


def run(options: argparse.Namespace) -> int:
    films = find_films(options.paths)
    # One film on each core beats all cores on one film, and overlaps decoding with inference.
    workers = min(options.threads, len(films))
    keywords = {
        name: getattr(options, name) for name in ("pixel_spacing", "inverted", "patient_left")
    }
    rows, failed = [], False
    threads = options.threads // workers
    with Analyzer(options.model, device=options.device, threads=threads) as analyzer:
        batch = Batch(analyzer, keywords, options.out, options.outputs, options.resume)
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


def main(argv: list[str] | None = None) -> int:
    options = parse(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return run(options)
    except KeyboardInterrupt:
        print("vldet: Interrupted.", file=sys.stderr)
        return 130
    except BackendError as error:
        print(f"vldet: {error}", file=sys.stderr)
    except OSError as error:
        print(f"vldet: Stopped, as output cannot be written: {error.strerror}.", file=sys.stderr)
        try:
            sys.stdout.flush()
        except OSError:  # or Python would fail on the same bytes again as it exits
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 1

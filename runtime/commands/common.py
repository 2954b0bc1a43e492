"""What the commands share: options, and how an error becomes a sentence and an exit status."""

import argparse
import io
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from ..analyzer import Analyzer
from ..backends import default_threads
from ..errors import BackendError, InputError
from ..read import spacing_aspect

SUBCOMMANDS = {
    "compare": "tell whether a patient's curves have changed between visits",
    "validate": "check vldet against your own measurements",
    "node": "receive films over DICOM, and forward their reports",
}
FILM_KEYWORDS = ("pixel_spacing", "inverted", "patient_left", "linear")


def add_film_options(parser: argparse.ArgumentParser) -> None:
    """The options that `film_keywords` collects."""
    add = parser.add_argument_group("what the header does not say").add_argument
    add(
        "--pixel-spacing",
        type=float,
        nargs=2,
        action=_Spacing,
        metavar=("ROWS", "COLUMNS"),
        help="the distance between them",
    )
    add("--inverted", action=argparse.BooleanOptionalAction, help="bone is dark")
    add("--patient-left", choices=("left", "right"), help="the side of the image that it is on")
    add("--linear", action=argparse.BooleanOptionalAction, help="pixels are raw detector values")


def film_keywords(options: argparse.Namespace) -> dict[str, Any]:
    """For `read_film` and `Analyzer.analyze`."""
    return {name: value for name in FILM_KEYWORDS if (value := getattr(options, name)) is not None}


def add_model_options(parser: argparse.ArgumentParser) -> None:
    """The options that `open_analyzer` reads."""
    add = parser.add_argument_group("model").add_argument
    add("--model", type=Path, metavar="FILE", help="ONNX or engine (default: the shipped model)")
    add("--device", type=_device, help="cpu, cuda or cuda:N")
    add("--threads", type=positive, default=default_threads(), metavar="N", help="cores to use")


def open_analyzer(options: argparse.Namespace, films_at_once: int = 1) -> Analyzer:
    """The cores are shared out among the films that are measured at once."""
    threads = max(1, options.threads // films_at_once)
    return Analyzer(options.model, device=options.device, threads=threads)


def exit_status(run: Callable[[argparse.Namespace], int], options: argparse.Namespace) -> int:
    """Run a command, so that whatever stops it is told in one sentence on standard error."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = run(options)
        sys.stdout.flush()
        return status
    except KeyboardInterrupt:
        tell("Interrupted.")
        return 130
    except (BackendError, InputError) as error:
        tell(str(error))
    except OSError as error:
        where = f" ({printable(str(error.filename))})" if error.filename else ""
        tell(f"Stopped, as output cannot be written{where}: {error.strerror or error}.")
        try:
            sys.stdout.flush()
        except OSError:  # or Python would fail on the same bytes again as it exits
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 1


def tell(sentence: str) -> None:
    print(f"vldet: {sentence}", file=sys.stderr)


def printable(name: str) -> str:
    """A file's name may hold a line break or a terminal's control codes."""
    return name if name.isprintable() else ascii(name)


def with_progress[T](films: Iterable[T], total: int) -> Iterator[T]:
    """A bar on a terminal, which makes way for what the caller prints about each film."""
    if total < 2 or not sys.stderr.isatty():
        yield from films
        return
    from tqdm import tqdm

    for film in tqdm(films, total=total, unit="film", leave=False):
        with tqdm.external_write_mode():
            yield film


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 1 or more")
    return int(text)


def _device(text: str) -> str:
    if not re.fullmatch(r"cpu|cuda(:[0-9]+)?", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not cpu, cuda or cuda:N")
    return text


class _Spacing(argparse.Action):
    def __call__(
        self, parser: argparse.ArgumentParser, options: argparse.Namespace, pair: Any, _: Any = None
    ) -> None:
        try:
            spacing_aspect(pair)
        except InputError as error:
            parser.error(str(error))
        options.pixel_spacing = tuple(pair)

"""What the node makes of one film."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..analyzer import Analyzer
from ..read import read_film
from ..read.dicom_tags import text
from ..read.film import Film
from ..write.dicom import dicom_bytes

FRONTAL_POSITIONS = ("AP", "PA")


@dataclass(frozen=True)
class Outcome:
    note: str  # for the log, so it holds nothing of the patient, not even an angle
    outputs: dict[str, bytes] = field(default_factory=dict)  # DICOM files, by kind
    failed: bool = False


def open_measurer(
    open_analyzer: Callable[[], Analyzer], keywords: dict[str, Any]
) -> Callable[[Path], Outcome]:
    """`keywords` are those of `read_film`."""
    analyzer = open_analyzer()
    analyzer.warmup()
    return lambda path: measure(analyzer, read_film(path, threads=analyzer.threads, **keywords))


def measure(analyzer: Analyzer, film: Film) -> Outcome:
    if film.own_output:
        return Outcome("passed over, as vldet made it.")
    if film.tagged_view:
        return Outcome(f"passed over, as its view is {film.tagged_view}.")
    result = analyzer.analyze(film)
    if result.status == "rejected" and not _is_tagged_frontal(film):
        return Outcome("passed over, as it shows no frontal spine and may be a side view.")
    outputs = {"report": result.structured_report(film), "overlay": result.secondary_capture(film)}
    return Outcome(
        f"measured, with the status {result.status}.",
        {kind: dicom_bytes(dataset) for kind, dataset in outputs.items()},
    )


def _is_tagged_frontal(film: Film) -> bool:
    assert film.header is not None
    return text(film.header, "ViewPosition") in FRONTAL_POSITIONS or film.orientation_stated

"""vldet's angles against a site's readings, as the figures that `vldet validate --json` prints."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from ..geometry import Array
from . import agreement
from .agreement import Estimate

Figures = dict[str, Any]

VALIDATION_FORMAT = 1
TOLERANCES_DEG = (5, 10)
THRESHOLDS_DEG = (10, 25, 45)  # scoliosis, bracing, surgery
SIZES_DEG = {
    "under 10": (0, 10),
    "10 to 25": (10, 25),
    "25 to 45": (25, 45),
    "45 and over": (45, np.inf),
}
STATUSES = ("ok", "review")


class Compared(NamedTuple):
    """One film. A rejected one has no angle."""

    source: str
    status: str
    reasons: tuple[str, ...]
    cobb_angle: float | None
    cobb_interval: tuple[float, float] | None
    reference: float  # the mean of the readings
    readings: list[float | None]  # by reader


def validation_figures(films: Sequence[Compared], readers: Sequence[str]) -> Figures:
    return {
        **_group(films),
        "by_status": {
            status: _group([film for film in films if film.status == status]) for status in STATUSES
        },
        "by_size": {
            name: _group([film for film in films if low <= film.reference < high])
            for name, (low, high) in SIZES_DEG.items()
        },
        "readers": list(readers),
        "between_readers": _between_readers(films, readers) if len(readers) > 1 else None,
    }


def _group(films: Sequence[Compared]) -> Figures:
    measured = [film for film in films if film.cobb_angle is not None]
    ours = np.array([film.cobb_angle for film in measured], dtype=float)
    theirs = np.array([film.reference for film in measured], dtype=float)
    low, high = np.array([film.cobb_interval for film in measured], dtype=float).reshape(-1, 2).T
    figures = {
        "measured": len(measured),
        "rejected": len(films) - len(measured),
        **_distance(ours - theirs),
        "limits_of_agreement": agreement.limits_of_agreement(ours - theirs),
        **_named("icc", agreement.icc(np.stack([ours, theirs], axis=1))),
    }
    for tolerance in TOLERANCES_DEG:
        figures |= _named(f"within_{tolerance}", agreement.share(abs(ours - theirs) <= tolerance))
    figures |= _named("coverage", agreement.share((low <= theirs) & (theirs <= high)))
    figures["thresholds"] = {
        str(threshold): _detection(ours >= threshold, theirs >= threshold)
        for threshold in THRESHOLDS_DEG
    }
    return figures


def _distance(differences: Array) -> Figures:
    return {
        **_named("mae", agreement.mean(abs(differences), least=0)),
        **_named("bias", agreement.mean(differences)),
    }


def _detection(found: Array, present: Array) -> Figures:
    return {
        "positives": int(present.sum()),
        "negatives": int((~present).sum()),
        **_named("sensitivity", agreement.share(found[present])),
        **_named("specificity", agreement.share(~found[~present])),
    }


def _between_readers(films: Sequence[Compared], readers: Sequence[str]) -> Figures:
    """Distances between single readings. The mean of several is less noisy than any of them, so
    vldet's distance from it would flatter vldet."""
    measured = [(film.cobb_angle, *film.readings) for film in films if film.cobb_angle is not None]
    angles = np.array(measured, dtype=float).reshape(-1, len(readers) + 1)  # vldet comes first
    names, is_read = ("vldet", *readers), ~np.isnan(angles)
    pairs, totals, counts = [], np.zeros((2, len(angles))), np.zeros((2, len(angles)))
    for first, second in combinations(range(len(names)), 2):
        both = is_read[:, first] & is_read[:, second]
        differences = angles[both, first] - angles[both, second]
        totals[int(first > 0), both] += abs(differences)
        counts[int(first > 0), both] += 1
        if both.any():
            pair = {"first": names[first], "second": names[second], "measured": len(differences)}
            pairs.append(pair | _distance(differences))
    shared = counts[1] > 0
    from_vldet, from_each_other = totals[:, shared] / counts[:, shared]
    return {
        "measured": int(shared.sum()),
        **_named("vldet_to_readers", agreement.mean(from_vldet, least=0)),
        **_named("reader_to_reader", agreement.mean(from_each_other, least=0)),
        **_named("difference", agreement.mean(from_vldet - from_each_other)),
        **_named("icc", agreement.icc(angles[is_read.all(axis=1), 1:])),
        "pairs": pairs,
    }


def _named(name: str, estimate: Estimate) -> Figures:
    return {name: estimate.value, f"{name}_interval": estimate.interval}

"""How far one back end's spines and angles lie from another's."""

from collections.abc import Sequence

import numpy as np

from export.parity import Parity
from runtime.analyzer import Analyzer
from runtime.backends.base import Backend
from runtime.geometry import centres, down, length
from runtime.read.film import Film
from runtime.result import Result
from train.synthetic import random_film

SAME_VERTEBRA = 0.25  # of its height


def drawn_films(count: int) -> list[Film]:
    return [Film(random_film(1000 + seed)[0]) for seed in range(count)]


def analyze_all(backend: Backend, films: Sequence[Film]) -> list[Result]:
    analyzer = Analyzer(backend)
    return [analyzer.analyze(film) for film in films]


def result_parity(reference: Sequence[Result], results: Sequence[Result]) -> Parity:
    """Of the spines that were picked, in source pixels."""
    same, distances, drifts = [], [], []
    for expected, result in zip(reference, results, strict=True):
        first, second = expected.landmarks, result.landmarks
        if len(first) or len(second):
            reach = SAME_VERTEBRA * length(down(first))
            same.append(
                len(first) == len(second) and (length(centres(first - second)) < reach).all()
            )
            drifts.append(abs(expected.aasce_angles[0] - result.aasce_angles[0]))
            if same[-1]:
                distances.append(length(first - second).mean())
    return Parity(np.array(same), np.array(distances), np.array(drifts))

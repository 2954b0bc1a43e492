"""Score a network during training, through the runtime's own search and angles."""

from collections.abc import Sequence

import numpy as np

from runtime.backends.base import Backend
from runtime.locate.search import find_spine
from runtime.measure.aasce import aasce_angles
from train.aasce import LabelledFilm, repair
from train.dataset import open_film
from train.metrics import detection_errors, smape, tilt_errors_deg


def validate(backend: Backend, films: Sequence[LabelledFilm]) -> dict[str, float]:
    """Scores against repaired labels, with no film rejected: a young network's peaks are low."""
    predicted, true, errors, tilt_errors = [], [], [], []
    for labelled in films:
        if repaired := repair(labelled.landmarks):
            film = open_film(labelled.path)
            landmarks = find_spine(film, backend).vertebrae.landmarks
            predicted.append(aasce_angles(landmarks, film.height))
            true.append(aasce_angles(repaired[0], film.height))
            if len(landmarks):
                errors.append(detection_errors(landmarks, repaired[0])[:, 1].mean())
                tilt_errors.append(tilt_errors_deg(landmarks, repaired[0]).mean())
    largest_error = np.subtract(predicted, true)[:, 0]
    return {
        "smape": float(smape(np.array(predicted), np.array(true)).mean()),
        "mae_deg": float(np.abs(largest_error).mean()),
        "bias_deg": float(largest_error.mean()),
        "tilt_deg": float(np.mean(tilt_errors or 90.0)),
        **({"mde_px": float(np.mean(errors))} if errors else {}),
    }


def badness(scores: dict[str, float]) -> float:
    """What epochs are chosen by. SMAPE would not do: one flipped branch moves it by a point."""
    return scores["mae_deg"] + scores["tilt_deg"]

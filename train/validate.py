"""Score a network during training, through the runtime's own search and angles."""

from collections.abc import Sequence

import numpy as np

from runtime.backends.base import Backend
from runtime.locate import find_spine, locate
from runtime.measure.aasce import aasce_angles
from train.labels.labelled import LabelledFilm, sound_labels, to_physical
from train.metrics import detection_errors, labelled_stretch, smape, tilt_errors_deg

Scores = dict[str, float]


def validate(backend: Backend, films: Sequence[LabelledFilm]) -> Scores:
    """Against repaired labels, over the stretch of each spine that is labelled."""
    predicted, true, errors, tilt_errors, rejected = [], [], [], [], []
    for labelled, film, label, _ in sound_labels(films):
        upright = film.upright()
        found = locate(film, backend).landmarks
        rejected.append(not len(found))
        if rejected[-1]:  # a young network's peaks are low, and its best chain still shows progress
            found = upright.to_source(find_spine(upright, backend).vertebrae.landmarks)
        found, label = to_physical(film, found), to_physical(film, label)
        if not labelled.is_whole:
            found = found[labelled_stretch(found, label)]
        height = round(upright.height * upright.pixel_aspect)
        predicted.append(aasce_angles(found, height))
        true.append(aasce_angles(label, height))
        if len(found):
            errors.append(detection_errors(found, label, not labelled.is_whole)[:, 1].mean())
            tilt_errors.append(tilt_errors_deg(found, label).mean())
    largest_error = np.subtract(predicted, true)[:, 0]
    return {
        "smape": float(smape(np.array(predicted), np.array(true)).mean()),
        "mae_deg": float(np.abs(largest_error).mean()),
        "bias_deg": float(largest_error.mean()),
        "tilt_deg": float(np.mean(tilt_errors or 90.0)),
        **({"mde_px": float(np.mean(errors))} if errors else {}),
        "rejected": float(np.mean(rejected)),
    }


def badness(scores: Scores) -> float:
    """What epochs are chosen by. SMAPE would not do: one flipped branch moves it by a point."""
    return scores["mae_deg"] + scores["tilt_deg"]


def is_no_worse(scores: Scores, start: Scores) -> bool:
    """A fine-tune may not buy one of these with another."""
    return all(scores[name] <= start[name] for name in ("mae_deg", "tilt_deg", "rejected"))

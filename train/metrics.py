"""The paper's metrics. Each function scores single films, so that callers can resample them."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from runtime.geometry import Array, across, centres, down, length, tilt_deg, wrap_deg

REGIONS = {"whole": slice(None), "upper": slice(10), "lower": slice(10, None)}


def smape(predicted: Array, true: Array) -> Array:
    """Percent for each film, from (films, angles). One column gives that angle's SMAPE."""
    total = (predicted + true).sum(axis=-1)
    return np.asarray(100 * np.abs(predicted - true).sum(axis=-1) / np.maximum(total, 1e-9))


def detection_errors(predicted: Array, true: Array, matched: bool = False) -> Array:
    """(N, 2) pixels: each label's centre error and mean corner error; NaN with no prediction.

    Vertebrae pair by index from the top or, with `matched` (self-adaptive MDE), by the Hungarian
    method. A label left without a partner takes the nearest prediction.
    """
    if not len(predicted):
        return np.full((len(true), 2), np.nan)
    distances = length(centres(true)[:, None] - centres(predicted))
    partners = distances.argmin(axis=1)
    if matched:
        labels, chosen = linear_sum_assignment(distances)
        partners[labels] = chosen
    else:
        paired = min(len(predicted), len(true))
        partners[:paired] = np.arange(paired)
    corner_errors = length(predicted[partners] - true).mean(axis=1)
    return np.stack([distances[np.arange(len(true)), partners], corner_errors], axis=1)


def labelled_stretch(predicted: Array, true: Array) -> Array:
    """Which predictions lie on a partial label's vertebrae; all, if under two do."""
    distances = length(centres(predicted)[:, None] - centres(true))
    shared = (distances < 0.75 * length(down(true))).any(axis=1)
    return shared if shared.sum() > 1 else np.ones_like(shared)


def tilt_errors_deg(predicted: Array, true: Array) -> Array:
    """Each label's tilt against that of the nearest prediction."""
    nearest = length(centres(true)[:, None] - centres(predicted)).argmin(axis=1)
    return np.abs(wrap_deg(tilt_deg(across(predicted[nearest])) - tilt_deg(across(true))))

"""Statistics of agreement between measurements. Every interval is a 95% confidence interval."""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from ..geometry import Array

CONFIDENCE = 0.95
Z = NormalDist().inv_cdf((1 + CONFIDENCE) / 2)
QUANTILE_STEPS = 20_000


class Estimate(NamedTuple):
    """Either is None where there are too few films for it."""

    value: float | None = None
    interval: tuple[float, float] | None = None


def mean(values: Array, least: float = -math.inf) -> Estimate:
    """With Student's interval, which is cut off at `least`."""
    if len(values) < 2:
        return Estimate(*values.tolist())
    centre, error = float(values.mean()), float(values.std(ddof=1)) / math.sqrt(len(values))
    reach = math.sqrt(f_quantile(CONFIDENCE, 1, len(values) - 1)) * error
    return Estimate(centre, (max(centre - reach, least), centre + reach))


def share(hits: Array) -> Estimate:
    """With Wilson's interval."""
    if not (count := len(hits)):
        return Estimate()
    value, weight = float(hits.mean()), Z**2 / count
    centre = (value + weight / 2) / (1 + weight)
    reach = math.sqrt(weight * (value * (1 - value) + weight / 4)) / (1 + weight)
    return Estimate(value, (max(centre - reach, 0.0), min(centre + reach, 1.0)))


def limits_of_agreement(differences: Array) -> tuple[float, float] | None:
    """Bland and Altman's: where 95% of differences lie, if they are normal."""
    if len(differences) < 2:
        return None
    bias, reach = float(differences.mean()), 1.96 * float(differences.std(ddof=1))
    return bias - reach, bias + reach


def icc(ratings: Array) -> Estimate:
    """ICC(2,1) of (films, raters): two-way random effects, absolute agreement, a single rater."""
    n, k = ratings.shape
    if n < 3 or not np.ptp(ratings.mean(axis=1)):
        return Estimate()
    centred = ratings - ratings.mean()
    by_film, by_rater = centred.mean(axis=1, keepdims=True), centred.mean(axis=0)
    # The mean squares of the analysis of variance.
    films = k * float((by_film**2).sum()) / (n - 1)
    raters = n * float((by_rater**2).sum()) / (k - 1)
    error = float(((centred - by_film - by_rater) ** 2).sum()) / ((n - 1) * (k - 1))
    value = (films - error) / (films + (k - 1) * error + k * (raters - error) / n)

    # Satterthwaite's degrees of freedom for the mixture of mean squares in the denominator.
    of_raters, of_error = k * value * raters, (n * (1 + (k - 1) * value) - k * value) * error
    spread = of_raters**2 / (k - 1) + of_error**2 / ((n - 1) * (k - 1))
    if not spread or (freedom := (of_raters + of_error) ** 2 / spread) < 0.99:
        return Estimate(value)
    tail, noise = (1 + CONFIDENCE) / 2, k * raters + (k * n - k - n) * error
    bounds = films / f_quantile(tail, n - 1, freedom), films * f_quantile(tail, freedom, n - 1)
    low, high = (n * (bound - error) / (noise + n * bound) for bound in bounds)
    return Estimate(value, (low, high))


def f_quantile(probability: float, first: float, second: float) -> float:
    """Of the F distribution. SciPy has it, but is too large to ship in a device for one function.

    With F = tan(a)^2 * second / first, the density of a is smooth on a quarter turn, and is summed.
    """
    edges = (
        np.pi / 2 * np.sin(np.linspace(0, np.pi / 2, QUANTILE_STEPS + 1)) ** 2
    )  # fine at the ends
    angles = (edges[1:] + edges[:-1]) / 2
    log_density = (first - 1) * np.log(np.sin(angles)) + (second - 1) * np.log(np.cos(angles))
    below = (np.exp(log_density - log_density.max()) * np.diff(edges)).cumsum()
    return math.tan(np.interp(probability * below[-1], below, edges[1:])) ** 2 * second / first

"""The statistics against published worked examples, and against SciPy."""

import json

import numpy as np
import pytest
from scipy import stats

from runtime.measure import agreement
from runtime.measure.validation import Compared, validation_figures

# Bland and Altman, Lancet 1986: peak flow of 17 people by two meters.
WRIGHT = [494, 395, 516, 434, 476, 557, 413, 442, 650, 433, 417, 656, 267, 478, 178, 423, 427]
MINI = [512, 430, 520, 428, 500, 600, 364, 380, 658, 445, 432, 626, 260, 477, 259, 350, 451]
# Shrout and Fleiss, Psychological Bulletin 1979: six targets by four judges.
RATINGS = [[9, 2, 5, 8], [6, 1, 3, 2], [8, 4, 6, 8], [7, 1, 2, 6], [10, 5, 6, 9], [6, 2, 4, 7]]


def test_bland_and_altmans_example():
    differences = np.subtract(WRIGHT, MINI)
    bias = agreement.mean(differences)
    assert bias.value == pytest.approx(-2.1, abs=0.05)
    assert bias.interval == pytest.approx(stats.ttest_rel(WRIGHT, MINI).confidence_interval(), 1e-5)
    limits = -2.1 - 1.96 * 38.8, -2.1 + 1.96 * 38.8
    assert agreement.limits_of_agreement(differences) == pytest.approx(limits, abs=0.1)


def test_shrout_and_fleiss_example():
    value, interval = agreement.icc(np.array(RATINGS, float))
    assert (value, *interval) == pytest.approx((0.2897638, 0.0187865, 0.7610844), abs=1e-5)


@pytest.mark.parametrize("first", [1, 2.5, 25, 9999])
@pytest.mark.parametrize("second", [1, 1.3, 7, 9999])
def test_f_quantiles(first, second):
    expected = stats.f.ppf(0.975, first, second)
    assert agreement.f_quantile(0.975, first, second) == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(("hits", "count"), [(0, 5), (24, 26), (1, 1), (700, 1000)])
def test_shares(hits, count):
    expected = stats.binomtest(hits, count).proportion_ci(method="wilson")
    assert agreement.share(np.arange(count) < hits).interval == pytest.approx(expected)


def film(angle, *readings, status="ok"):
    reference = np.mean([reading for reading in readings if reading is not None])
    interval = angle and (angle - 3, angle + 3)
    return Compared("film", status, (), angle, interval, reference, list(readings))


def test_figures_worked_by_hand():
    films = [
        film(12, 7, 9),
        film(20, 25, None),
        film(30, 28, 32),
        film(40, 50, 54, status="review"),
        film(None, 60, 60, status="rejected"),
    ]
    figures = validation_figures(films, ["A", "B"])
    expected = {"measured": 4, "rejected": 1, "mae": 21 / 4, "bias": -13 / 4, "coverage": 0.25}
    assert {name: figures[name] for name in expected} == expected
    assert (figures["within_5"], figures["within_10"]) == (0.75, 0.75)
    detection = {k: (v["sensitivity"], v["specificity"]) for k, v in figures["thresholds"].items()}
    assert detection == {"10": (1, 0), "25": (2 / 3, 1), "45": (0, 1)}
    assert [group["mae"] for group in figures["by_status"].values()] == [3, 12]
    sizes = [(group["measured"], group["rejected"]) for group in figures["by_size"].values()]
    assert sizes == [(1, 0), (0, 0), (2, 0), (1, 1)]
    between = figures["between_readers"]
    assert (between["vldet_to_readers"], between["reader_to_reader"]) == (18 / 3, 10 / 3)
    assert [pair["measured"] for pair in between["pairs"]] == [4, 3, 3]


@pytest.mark.filterwarnings("error")
def test_few_or_equal_films_give_no_nan():
    rng = np.random.default_rng(0)
    for count in [0, 1, 2, 3, 4] * 12:
        films = [film(*rng.choice([10.0, 30.0], 3).tolist()) for _ in range(count)]
        figures = json.loads(json.dumps(validation_figures(films, "AB"), allow_nan=False))
        assert figures["measured"] == count

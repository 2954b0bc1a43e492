"""The benchmarks' arithmetic. No test asserts a speed."""

import re

import numpy as np
import pytest

from benchmarks.accuracy import angle_scores, interval


def test_intervals_resample_patients_not_films():
    values = np.repeat([0.0, 10.0], 50)
    assert interval(values, ["a"] * 50 + ["b"] * 50) == "5.00 (0.00 to 10.00)"
    figures = re.findall(r"[\d.]+", interval(values, list(map(str, range(100)))))
    assert list(map(float, figures)) == pytest.approx([5, 5 - 1.96 * 0.5, 5 + 1.96 * 0.5], abs=0.15)
    assert interval(np.array([np.nan, 2]), ["a", "b"]) == "2.00 (2.00 to 2.00)"


def test_a_rejected_film_scores_zero_angles(analyzer):
    scores = angle_scores([analyzer.analyze(np.zeros((9, 9)))], np.array([[30, 20, 10]]))
    assert (scores["SMAPE"], scores["largest angle, MAE"]) == (100, 30)

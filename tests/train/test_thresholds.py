"""Fitting thresholds, with a back end whose errors are known."""

from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from runtime.backends.base import Backend
from runtime.backends.model_info import ModelInfo
from runtime.read.film import Film
from train.labels.labelled import LabelledFilm, SoundLabel
from train.synthetic import HEIGHT, WIDTH, spine_landmarks
from train.thresholds import fit_thresholds

WAVE = np.cos(np.arange(17) * np.pi / 8)
SEEN = spine_landmarks(15 * WAVE)  # a curve of 30 degrees


class Fixed(Backend):
    """Sees the same spine in every film, and takes its lowest score from the film's pixels."""

    name, info = "fixed", ModelInfo("edge", 640, 224, 17, predicts_levels=True)

    @contextmanager
    def open(self, film):
        def look(box, rough=False):
            rows = np.ones((17, 11))
            rows[:, 0], rows[8, 0], rows[:, 1] = 0.8, film.pixels[0, 0], np.arange(17)
            scale = np.array([224 / box.width, 640 / box.height])
            rows[:, 3:] = ((SEEN - (box.left, box.top)) * scale).reshape(17, 8)
            return rows

        yield look

    def close(self):
        pass


def labelled(error_deg, lowest_score=0.5, patient=None):
    film = Film(np.broadcast_to(lowest_score, (HEIGHT, WIDTH)))
    label = spine_landmarks((15 + error_deg / 2) * WAVE)
    entry = LabelledFilm(Path(), Path(), label, patient=patient or str(error_deg))
    return SoundLabel(entry, film, label, np.ones(17, bool))


def test_the_interval_is_the_conformal_quantile_of_the_errors():
    fitted = fit_thresholds(Fixed(), map(labelled, np.arange(1, 40) / 10))
    half_width = fitted["interval_floor_deg"] + 2 * fitted["interval_scale"]
    assert half_width == pytest.approx(3.6, abs=0.01)  # the 36th of 39
    assert fitted["weak_score"] < 0.5 and fitted["spine_score"] < 0.78


@pytest.mark.parametrize(("patients", "half_width"), [(13, 3.8), (3, 3.9)])
def test_the_same_films_of_fewer_patients_give_a_wider_interval(patients, half_width):
    films = [labelled(n / 10, patient=f"p{n % patients}") for n in range(1, 40)]
    fitted = fit_thresholds(Fixed(), films)
    reach = fitted["interval_floor_deg"] + 2 * fitted["interval_scale"]
    assert reach == pytest.approx(half_width, abs=0.01)  # the 38th of 39, or the worst


def test_a_model_that_is_often_far_off_gets_a_stricter_threshold():
    films = [labelled(1, 0.5)] * 25 + [labelled(15, 0.3)] * 5
    assert 0.3 < fit_thresholds(Fixed(), films)["weak_score"] < 0.5


def test_too_few_films_change_nothing():
    fitted = fit_thresholds(Fixed(), [labelled(1)] * 5)
    assert fitted == {name: getattr(Fixed.info, name) for name in fitted}

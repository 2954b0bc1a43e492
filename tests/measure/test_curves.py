import numpy as np
import pytest

from runtime.geometry import LEVELS
from runtime.measure.aasce import aasce_angles
from runtime.measure.curves import measure_curves
from runtime.read import read_film
from runtime.read.film import turn_points
from train.labels.aasce import published_angles, read_split
from train.synthetic import example_film, spine_landmarks


def spine(tilts):
    """Tilts run straight between those given by level."""
    places = [LEVELS.index(level) for level in tilts]
    return spine_landmarks(np.interp(range(17), places, list(tilts.values())))


def random_spine(seed):
    rng = np.random.default_rng(seed)
    tilts = rng.uniform(0, 50) * np.sin(np.arange(17) * rng.uniform(0.3, 0.7) + rng.uniform(0, 7))
    return spine_landmarks(tilts) + rng.normal(0, 1.5, (17, 4, 2))


@pytest.mark.parametrize(
    ("tilts", "expected"),
    [
        (
            {"T1": 15, "T5": 20, "T11": -20, "L5": -15},
            [(40, "T5", "T11", "T8", "main thoracic", "image left")],
        ),
        (
            {"T1": -3, "T10": -8, "L2": 8, "L5": 3},
            [(16, "T10", "L2", "T12", "thoracolumbar", "image right")],
        ),
        (
            {"T1": -15, "T5": 15, "T11": -15.5, "L5": 15.5},
            [
                (30, "T1", "T5", "T3", "proximal thoracic", "image right"),
                (30.5, "T5", "T11", "T8", "main thoracic", "image left"),
                (31, "T11", "L5", "L2", "lumbar", "image right"),
            ],
        ),
        (
            {"T1": 60, "T4": 65, "T12": -65, "L5": -60},
            [(130, "T4", "T12", "T8", "main thoracic", "image left")],
        ),
        (
            {"T1": 1, "T4": 2, "T8": -2, "L5": -1},
            [(4, "T4", "T8", "T6", "main thoracic", "image left")],
        ),
    ],
)
def test_curves_from_a_table(tilts, expected):
    found = [
        (round(c.angle, 6), c.upper_level, c.lower_level, c.apex_level, c.region, c.convex_side)
        for c in measure_curves(spine(tilts), LEVELS)
    ]
    assert found == expected


def test_no_curve_spans_an_opposite_curve():
    curves = measure_curves(spine({"T1": 25, "T6": -8, "T11": 8, "L5": -26}))
    assert [round(curve.angle) for curve in curves] == [33, 16, 34]


def test_the_angle_lies_between_endplates_not_midlines():
    landmarks = spine({"T1": 0, "L5": 0})
    landmarks[3, 1, 1] += np.tan(np.radians(7)) * (landmarks[3, 1, 0] - landmarks[3, 0, 0])
    assert measure_curves(landmarks)[0].angle == pytest.approx(7)
    assert aasce_angles(landmarks, 1400)[0] == pytest.approx(3.5, abs=0.05)


@pytest.mark.parametrize(("side", "convex"), [("left", "patient left"), ("right", "patient right")])
def test_sides_are_the_patients_where_known(side, convex):
    (curve,) = measure_curves(spine({"T1": 20, "L5": -20}), None, side)
    assert (curve.convex_side, curve.region, curve.apex_level) == (convex, None, None)


def test_the_example_is_32_degrees():
    assert max(c.angle for c in measure_curves(example_film()[1])) == pytest.approx(32)


@pytest.mark.parametrize("seed", range(40))
def test_mirroring_scaling_shifting_and_turning_leave_angles_alone(seed):
    landmarks, rng = random_spine(seed), np.random.default_rng(seed)
    mirrored = landmarks[:, [1, 0, 3, 2]] * (-1, 1)
    turn = rng.uniform(-np.pi, np.pi)
    rotation = np.array([[np.cos(turn), np.sin(turn)], [-np.sin(turn), np.cos(turn)]])
    original = measure_curves(landmarks)
    moved = landmarks * rng.uniform(0.1, 9) + rng.normal(0, 999, 2)
    for other in (mirrored, moved, landmarks @ rotation):
        curves = measure_curves(other)
        assert [(c.upper, c.lower) for c in curves] == [(c.upper, c.lower) for c in original]
        assert [c.angle for c in curves] == pytest.approx([c.angle for c in original])
    for first, second in zip(original, measure_curves(mirrored), strict=True):
        assert first.convex_side != second.convex_side
        assert first.upper <= first.apex == second.apex <= first.lower


@pytest.mark.parametrize("turns", range(4))
def test_points_turn_with_their_image(turns):
    image = np.zeros((5, 8))
    image[1, 6] = 1
    x, y = turn_points(np.array([6.5, 1.5]), 8, 5, turns)
    assert np.rot90(image, turns)[int(y), int(x)] == 1


def test_the_challenges_rule_reproduces_every_published_row(films):
    errors = []
    for split in ("training", "test"):
        published = published_angles(films / "aasce", split)
        for film in read_split(films / "aasce", split):
            angles = aasce_angles(film.landmarks, read_film(film.path).height)
            errors.append(np.abs(angles - published[film.path.name]).max())
    assert len(errors) == 609
    assert max(errors) < 0.1

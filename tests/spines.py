"""Results whose landmarks are known, made without a model."""

from dataclasses import replace

import numpy as np

from runtime import Result
from runtime.measure.frame import ImageFrame
from runtime.measure.observation import Calibration, Observation
from train.synthetic import HEIGHT, WIDTH, example_film, spine_landmarks

TRUE = example_film()[1]  # curves of 17, 32 and 25 degrees: T1-T5, T5-T11 and T11-L4
TRUE.flags.writeable = False
FRAME = ImageFrame(WIDTH, HEIGHT)
CALIBRATION = Calibration(interval_floor_deg=2.0, interval_scale=1.5, most_angle_error_deg=7.0)


def observation(landmarks=TRUE, **fields):
    count = len(landmarks)
    usual = {"places": tuple(range(count)), "tilt_errors_deg": (1.0,) * count}
    return Observation(np.array(landmarks), **{**usual, "calibration": CALIBRATION, **fields})


def result_of(landmarks=TRUE, image=None, **fields):
    """`image` holds changes to the example's frame, and `fields` to its observation."""
    return Result(replace(FRAME, **image or {}), "drawn", observation(landmarks, **fields))


def rejected():
    return Result(FRAME, "drawn", Observation(reasons=("no_spine",)))


def random_landmarks(rng):
    """A wavy spine, with a little of the irregularity that tells one vertebra from another."""
    phase = np.arange(17) * rng.uniform(0.35, 0.6) + rng.uniform(0, 7)
    return spine_landmarks(rng.uniform(8, 22) * np.sin(phase)) + rng.normal(0, 0.8, (17, 4, 2))


def ends_of(result):
    return [curve.ends for curve in result.curves]

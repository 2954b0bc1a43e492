"""The drawn hardships, and what they teach the film head."""

import numpy as np
import pytest

from runtime.backends.candidates import CUT_BOTTOM, CUT_TOP, IMPLANT
from runtime.geometry import centres, length
from train.hardships import Scene, add_hardships
from train.implants import draw_implant
from train.synthetic import example_film

PIXELS, LANDMARKS = example_film()
SMALL, MARKS = PIXELS[::3, ::3].astype(np.float32) / 255, LANDMARKS / 3


@pytest.mark.parametrize("seed", range(30))
def test_an_implant_lies_on_the_spine(seed):
    rows, columns = np.nonzero(draw_implant(SMALL.shape, MARKS, np.random.default_rng(seed)) > 0.5)
    apart = length(np.stack([columns, rows], axis=1)[:, None] - centres(MARKS)).min(axis=1)
    assert len(apart) > 40 and apart.max() < 45


@pytest.mark.parametrize(
    ("rows", "cut"), [(slice(0, None), [0, 0]), (slice(40, None), [1, 0]), (slice(0, 400), [0, 1])]
)
def test_the_traits_tell_what_was_done(rows, cut):
    traits = []
    for seed in range(60):
        scene = Scene(SMALL[rows].copy(), MARKS - (0, rows.start), 1.0)
        add_hardships(scene, np.random.default_rng(seed))
        assert scene.image.shape == SMALL[rows].shape and np.isfinite(scene.image).all()
        traits.append(scene.traits)
    traits = np.array(traits)
    assert np.nanmedian(traits[:, [CUT_TOP, CUT_BOTTOM]], axis=0).tolist() == cut
    assert 0.05 < np.nanmean(traits[:, IMPLANT]) < 0.4

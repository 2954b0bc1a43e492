"""A spine that is labelled in part teaches nothing about the rest."""

import numpy as np
import pytest
import torch
from conftest import small_config
from label_files import labelme, outlines, save_film
from spines import TRUE

from runtime.backends import candidates as trait
from runtime.backends.base import HostBackend
from runtime.backends.model_info import ModelInfo
from runtime.geometry import LEVELS, centres
from train.config import PRESETS, STRIDE
from train.dataset import Epoch, load_examples
from train.labels import read_labels
from train.losses import compute_losses
from train.network import VLDet
from train.partial import complete
from train.synthetic import HEIGHT, WIDTH
from train.targets import build_targets

CONFIG, RECIPE = small_config(), PRESETS["edge"][1]
KEPT = [5, 6, 7, 9, 10]


def examples_of(folder, pixels, kept, names=None, judge=None):
    labelme(save_film(folder / "a.png", pixels), outlines(TRUE[kept], names))
    return load_examples(read_labels(folder), CONFIG.input_height, judge)


@pytest.mark.parametrize("knows_levels", [True, False])
def test_only_labelled_vertebrae_have_targets(knows_levels):
    places = np.subtract(KEPT, 0 if knows_levels else KEPT[0])
    whole, coverage = complete(TRUE[KEPT], places, knows_levels, HEIGHT)
    assert np.array_equal(whole[coverage.labelled], TRUE[KEPT])
    scale = np.array([CONFIG.input_width / WIDTH, CONFIG.input_height / HEIGHT])
    rng = np.random.default_rng(0)
    targets = build_targets(
        whole * scale, np.ones(17, bool), CONFIG, RECIPE, rng, coverage=coverage
    )

    x, y = (centres(TRUE) * scale // STRIDE).astype(int).T
    assert np.flatnonzero(targets["heatmap_mask"][0, y, x]).tolist() == KEPT
    assert (targets["heatmap"] == 1).sum() == 5
    assert targets["heatmap_mask"][0, y[6], [0, -1]].all()  # beside the spine there is surely none
    counts = [targets[f"{name}mask"][:17].sum() for name in ("", "cpie_", "avie_", "vli_")]
    assert counts == [5, 3, 3, 0]
    assert targets["level"][:17][targets["level_mask"][:17]].tolist() == KEPT * knows_levels


def test_no_gradient_reaches_what_is_not_labelled(tmp_path, drawn):
    torch.manual_seed(0)
    batch = next(iter(Epoch(examples_of(tmp_path, drawn, KEPT) * 8, CONFIG, RECIPE, 0).batches()))
    with torch.no_grad():
        outputs = VLDet(CONFIG)(batch["image"], batch["cells"])
    for output in outputs.values():
        output.requires_grad_()
    sum(compute_losses(outputs, batch, CONFIG, RECIPE).values()).backward()
    assert torch.equal(outputs["heatmap"].grad != 0, batch["heatmap_mask"])
    assert torch.equal(outputs["corners"].grad.any(dim=2), batch["mask"])
    assert not outputs["level"].grad.any() and not outputs["vli"].grad.any()
    assert not outputs["film"].grad[:, [trait.CUT_TOP, trait.CUT_BOTTOM]].any()
    assert outputs["film"].grad[:, trait.INVERTED].all()


class SeesAnImplant(HostBackend):
    name, info = "stand-in", ModelInfo("edge", 64, 32, 1, True, describes_film=True)

    def run(self, image):
        rows = np.zeros((2, 11), np.float32)
        rows[-1, [1, 1 + trait.IMPLANT]] = 1
        return rows

    def close(self):
        pass


def test_the_hardships_stay_on_and_claim_only_what_is_known(tmp_path, drawn):
    examples = examples_of(tmp_path, drawn, list(range(9)), LEVELS, SeesAnImplant())
    epoch = Epoch(examples * 60, CONFIG, RECIPE, 0)
    traits = np.array([epoch[position]["traits"] for position in range(60)])

    def taught(column):
        return set(traits[:, column][~np.isnan(traits[:, column])].tolist())

    assert taught(trait.IMPLANT) == {1}  # drawn ones; the film may hold its own
    assert 0 in taught(trait.NOISY) and 0 in taught(trait.CUT_TOP)
    assert not taught(trait.CUT_BOTTOM)


@pytest.mark.parametrize("kept", [[0, 1], [15, 16], [0, 1, 16], [7, 8, 9]])
@pytest.mark.parametrize("named", [True, False])
def test_a_few_vertebrae_give_finite_targets(kept, named, tmp_path, drawn):
    names = [LEVELS[place] for place in kept] if named or kept[-1] - kept[0] > 2 else None
    epoch = Epoch(examples_of(tmp_path, drawn, kept, names) * 4, CONFIG, RECIPE, 0)
    for position in range(4):
        assert all(np.isfinite(v).all() for n, v in epoch[position].items() if n != "traits")

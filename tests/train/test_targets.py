"""Targets, losses, heads, augmentation and metrics."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from conftest import small_config
from tiny_runs import tiny_config

from runtime.geometry import centres, is_convex, length
from train.augment import warp
from train.config import CORNER_FORMS, INTERPOLATIONS, PRESETS, STRIDE
from train.dataset import Epoch, Example
from train.decode import decode_corners, find_peaks
from train.heads import Head, PatchCutter
from train.labels.aasce import read_split
from train.losses import compute_losses, focal_loss
from train.metrics import detection_errors, smape
from train.network import AUXILIARY_HEADS, VLDet
from train.synthetic import HEIGHT, WIDTH, random_film
from train.targets import build_targets, interpolate_line
from train.views import paper_frame, strong_frame

PIXELS, LANDMARKS = random_film(0)
ALL = np.ones(17, bool)


def targets_of(landmarks, config, recipe):
    built = build_targets(landmarks, ALL, config, recipe, np.random.default_rng(0))
    return {name: torch.from_numpy(value)[None] for name, value in built.items()}


def decoding_error(landmarks, extent, config, recipe):
    """The worst, in source pixels."""
    scale = np.array([config.input_width, config.input_height]) / extent
    targets = targets_of(landmarks * scale, config, recipe)
    decoded = decode_corners(targets["cells"], targets["offset"], targets["corners"], config)
    return np.abs(decoded.numpy().reshape(-1, 17, 4, 2) / scale - landmarks).max()


@pytest.mark.parametrize("form", CORNER_FORMS)
@pytest.mark.parametrize("preset", PRESETS)
def test_targets_decode_back_to_their_labels(preset, form):
    config, recipe = PRESETS[preset]
    assert decoding_error(LANDMARKS, (WIDTH, HEIGHT), replace(config, corners=form), recipe) < 0.01


def test_every_real_training_label_decodes_back(films):
    for film in read_split(films / "aasce", "training"):
        extent = film.landmarks.max(axis=(0, 1)) * 1.1
        assert decoding_error(film.landmarks, extent, *PRESETS["edge"]) < 0.01


def test_peaks_intervals_and_lines_are_where_the_label_says():
    config, recipe = PRESETS["paper"]
    landmarks = LANDMARKS * 0.7
    targets = targets_of(landmarks, replace(config, vli="all"), recipe)
    _, cells = find_peaks(targets["heatmap"], 17)
    assert sorted(cells[0].tolist()) == sorted(targets["cells"][0].tolist())
    middle, corners = centres(landmarks) / STRIDE, landmarks / STRIDE
    assert targets["cpie"][0, 3] == pytest.approx(middle[4] - middle[3], abs=1e-4)
    assert targets["avie"][0, 3] == pytest.approx(
        (corners[3, :2] - corners[2, 2:]).ravel(), abs=1e-4
    )
    assert not targets["cpie_mask"][0, 16] and not targets["avie_mask"][0, 0]
    ends = targets["vli"][0, 5].numpy().reshape(3, 100, 2)[:, -1] + middle[5]
    assert ends == pytest.approx(np.array([corners[16, 2], middle[16], corners[16, 3]]), abs=1e-3)


@pytest.mark.parametrize("kind", INTERPOLATIONS)
def test_lines_have_100_points_from_end_to_end(kind):
    knots = centres(LANDMARKS)
    points = interpolate_line(knots, kind)
    assert points.shape == (100, 2)
    np.testing.assert_allclose(points[[0, -1]], knots[[0, -1]])
    steps = length(np.diff(points, axis=0))
    if kind in ("nearest", "zero"):
        assert len(np.unique(points, axis=0)) == 17
    else:
        assert steps.std() < 0.002 * steps.mean()


def one_batch(config, recipe):
    return next(iter(Epoch([Example(PIXELS, LANDMARKS, ALL)] * 2, config, recipe, 0).batches()))


def test_the_corner_loss_does_not_see_the_wrap():
    config, recipe = small_config("paper", cpie=False, avie=False, vli="none"), PRESETS["paper"][1]
    batch = one_batch(config, recipe)
    outputs = {name: batch[name].clone() for name in ("heatmap", "offset", "corners")}
    outputs["corners"][..., 1::2] += 2 * np.pi + 0.02
    terms = compute_losses(outputs, batch, config, recipe)
    assert set(terms) == {"heatmap", "offset", "corners"}
    assert terms["corners"].item() == pytest.approx(0.01, abs=1e-5)


@pytest.mark.parametrize("films", [4, 5])
def test_two_epochs_show_each_film_in_a_pair_of_views(films):
    examples = [Example(PIXELS, LANDMARKS, ALL)] * films
    first, second = (Epoch(examples, *PRESETS["edge"], number).order for number in (2, 3))
    assert sorted([*first, *second]) == sorted([*range(films)] * 2)
    assert all((order[:4:2] == order[1:4:2]).all() for order in (first, second))


def test_a_labels_own_error_is_no_unsteadiness():
    config, recipe = PRESETS["edge"][0], replace(PRESETS["edge"][1], neighbours=0)
    config = replace(config, predicts_levels=False)
    true = LANDMARKS * (config.input_width / WIDTH, config.input_height / HEIGHT)
    label = true + np.random.default_rng(0).normal(0, 1, true.shape)

    def with_mirror_image(landmarks):
        mirrored = landmarks[:, [1, 0, 3, 2]] * (-1, 1) + (config.input_width, 0)
        views = [targets_of(view, config, recipe) for view in (landmarks, mirrored)]
        return {name: torch.cat([view[name] for view in views]) for name in views[0]}

    def terms(outputs, films):
        views = {"film": films, "handedness": (1.0, -1), "pixel_aspect": (1.0, 1)}
        batch = with_mirror_image(label) | {n: torch.tensor(v) for n, v in views.items()}
        return compute_losses(outputs, batch, config, recipe)

    outputs = with_mirror_image(true)
    assert terms(outputs, (7, 7))["tilt"] > 1 and terms(outputs, (7, 7))["steady"] < 1e-3
    outputs["corners"][1, :, 1::2] += np.radians(2)
    assert terms(outputs, (7, 7))["steady"] == pytest.approx(2, abs=0.01)
    assert terms(outputs, (7, 8))["steady"] == 0


def test_focal_loss_by_hand():
    heatmap = torch.tensor([1.0] * 17 + [0.5] * 17)
    assert focal_loss(torch.zeros(34), heatmap, torch.ones(34)).item() == pytest.approx(
        np.log(2) / 4 * (1 + 0.5**4)
    )


@pytest.mark.parametrize("term", AUXILIARY_HEADS)
@pytest.mark.parametrize("preset", PRESETS)
def test_each_auxiliary_loss_moves_the_shared_weights(preset, term):
    torch.manual_seed(0)
    config, recipe = tiny_config(preset), PRESETS[preset][1]
    network, batch = VLDet(config), one_batch(config, recipe)
    watched = ("stages.1.0.downsample.0.weight", "decoder.2.mix.0.weight", "corners.out.weight")
    before = [network.get_parameter(name).clone() for name in watched]
    compute_losses(network(batch["image"], batch["cells"]), batch, config, recipe)[term].backward()
    torch.optim.SGD(network.parameters(), lr=1).step()
    pairs = zip(watched, before, strict=True)
    assert [not torch.equal(network.get_parameter(n), w) for n, w in pairs] == [True, True, False]


@pytest.mark.parametrize("kernels", [(3, 1), (5, 1), (7, 7)])
def test_a_head_at_cells_equals_the_dense_head_up_to_the_borders(kernels):
    torch.manual_seed(0)
    head, features = Head(6, 9, 4, kernels), torch.randn(2, 6, 10, 8)
    cells = torch.cartesian_prod(torch.arange(10), torch.arange(8)).flip(1).expand(2, -1, -1)
    dense = head(features).flatten(2).transpose(1, 2)
    for side in (head.span, 13):
        torch.testing.assert_close(head.at(PatchCutter(side)(features, cells)), dense)


@pytest.mark.parametrize("strong", [False, True])
@pytest.mark.parametrize("seed", range(12))
def test_landmarks_follow_their_pixels(seed, strong):
    y, x = np.mgrid[:HEIGHT, :WIDTH] + 0.5
    spot = 255 * np.exp(-((x - LANDMARKS[8, 0, 0]) ** 2 + (y - LANDMARKS[8, 0, 1]) ** 2) / 100)
    rng = np.random.default_rng(seed)
    shape = spot.shape
    frame = strong_frame(shape, LANDMARKS, 0.35, rng) if strong else paper_frame(shape, rng)
    pixels, mirrored = spot.astype(np.uint8), bool(seed % 2)
    image, moved, _ = warp(pixels, LANDMARKS, frame, (640, 224), strong, mirrored, rng)
    corner = max(moved[8, :2], key=lambda point: image[int(point[1]), int(point[0])])
    y, x = np.mgrid[:640, :224] + 0.5
    near = image * (np.hypot(x - corner[0], y - corner[1]) < 14)
    assert np.array([(near * x).sum(), (near * y).sum()]) / near.sum() == pytest.approx(
        corner, abs=0.3
    )
    assert is_convex(moved).all()


def test_smape_by_hand():
    predicted, true = (
        np.array([[30, 10, 0], [0, 0, 0], [0, 0, 0]]),
        np.array([[20, 20, 0], [5, 1, 1], [0, 0, 0]]),
    )
    assert smape(predicted, true).tolist() == [25, 100, 0]


def test_mde_pairs_by_index_and_self_adaptive_mde_by_place():
    true = np.arange(17)[:, None, None] * np.array([0, 50.0]) + np.zeros((4, 2))
    shifted = np.concatenate([true[:1] - (0, 50), true]) + (3, 4)
    assert detection_errors(shifted, true) == pytest.approx(np.full((17, 2), np.hypot(3, 46)))
    assert detection_errors(shifted, true, matched=True) == pytest.approx(np.full((17, 2), 5))
    assert detection_errors(true[:15], true)[:, 0].tolist() == [0] * 15 + [50, 100]
    assert np.isnan(detection_errors(true[:0], true)).all()

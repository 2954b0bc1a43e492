"""`python -m train`: starting, resuming, fine-tuning and distilling."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from conftest import ROOT
from safetensors.torch import load_file, save_file
from scipy.io import loadmat, savemat
from spines import TRUE
from tiny_runs import state_of, tiny_config, train, train_until_killed

from runtime.backends.base import HostBackend
from runtime.backends.model_info import ModelInfo
from train.__main__ import main
from train.checkpoint import Checkpoint
from train.config import PRESETS
from train.dataset import Epoch, Example
from train.distil import Tutor, cut_student
from train.errors import DataError
from train.extra_films import write_drawn_films
from train.fit import Run
from train.keeper import History
from train.labels.aasce import write_labelled_film
from train.labels.labelled import LabelledFilm
from train.optimiser import Muon
from train.seeded import seeded_checkpoint
from train.synthetic import HEIGHT, WIDTH
from train.validate import validate

TEACHER = ROOT / "weights" / "teacher.safetensors"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root = tmp_path_factory.mktemp("drawn")
    write_drawn_films(root, "training", range(50, 55))
    return root


@pytest.fixture(scope="module")
def teacher(tmp_path_factory):
    path = tmp_path_factory.mktemp("teacher") / "teacher.safetensors"
    replace(seeded_checkpoint(tiny_config("teacher", 12)), thresholds={"weak_score": 0.125}).save(
        path
    )
    return path


@pytest.fixture(autouse=True)
def tiny_presets(monkeypatch, teacher, tmp_path):
    for preset, (_, recipe) in PRESETS.items():
        monkeypatch.setitem(PRESETS, preset, (tiny_config(preset), replace(recipe, batch_size=2)))
    monkeypatch.setattr("train.start.SHIPPED_TEACHER", teacher)
    monkeypatch.setattr("train.keeper.losses_png", lambda *_: b"")  # it takes longer than a run
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def runs(monkeypatch):
    """The runs that were set up. None of them trains."""
    made = []
    monkeypatch.setattr(Run, "fit", lambda run, *_, **__: made.append(run) or History())
    return made


def test_a_killed_run_resumes_to_the_same_weights(data, tmp_path, monkeypatch, capsys):
    options = "--data", data, "--epochs", 3
    assert train(*options, "--out", "whole") == 0
    train_until_killed(monkeypatch, *options, "--out", "killed")
    assert train(*options, "--epochs", 4, "--out", "killed") == 1
    assert "differs in its recipe" in capsys.readouterr().err
    assert train(*options, "--out", "killed") == 0

    whole, killed = (state_of(tmp_path / name)[0] for name in ("whole", "killed"))
    assert "adapter/weight" in whole and all(torch.equal(whole[n], killed[n]) for n in whole)
    log = list(map(json.loads, (tmp_path / "killed" / "log.jsonl").read_text().splitlines()))
    assert {"heatmap", "corners", "cpie", "avie", "vli", "traits", "distil"} <= set(log[0]["loss"])
    assert "smape" in log[2]["validation"]
    assert Checkpoint.load(tmp_path / "killed" / "best.safetensors").thresholds


def test_a_run_does_not_resume_on_other_films_or_labels(data, tmp_path, capsys):
    options = "--no-pretrained", "--epochs", 1, "--out", "run"
    assert train("--data", data, *options) == 0
    moved = shutil.copytree(data, tmp_path / "moved")
    assert train("--data", moved, *options) == 0
    assert "Resuming after epoch 1." in capsys.readouterr().out
    for film in sorted((moved / "data" / "training").iterdir()):  # one of them validates
        label = moved / "labels" / "training" / f"{film.name}.mat"
        points = loadmat(label)["p2"]
        savemat(label, {"p2": points + np.eye(68, 2)})
        assert train("--data", moved, *options) == 1
        assert "differs in its labels." in capsys.readouterr().err
        savemat(label, {"p2": points})
    write_labelled_film(moved, "training", film.name, np.eye(HEIGHT, WIDTH, dtype="u1"), points)
    assert train("--data", moved, *options) == 1
    assert "differs in its films" in capsys.readouterr().err


def test_a_run_of_format_1_says_why_it_cannot_resume(data, tmp_path, capsys):
    settings = {"network": {}, "recipe": {}, "films": 4, "init": {}}
    header = json.dumps({"format": 1, "settings": settings, "log": []})
    save_file({"network/a": torch.ones(1)}, tmp_path / "state.safetensors", {"vldet": header})
    assert train("--data", data, "--no-pretrained", "--out", tmp_path) == 1
    assert "earlier vldet" in (message := capsys.readouterr().err) and "--init" in message


def test_a_checkpoint_of_format_1_opens_whole():
    checkpoint, stored = Checkpoint.load(TEACHER), load_file(TEACHER)
    weights = checkpoint.network.state_dict()
    assert weights.keys() == stored.keys()
    assert all(torch.equal(weights[name], stored[name].to(weights[name])) for name in stored)
    assert checkpoint.network.config.preset == "teacher"
    assert checkpoint.ranges and checkpoint.provenance["recipe"]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda content: content[:-999], "cut short"),
        (
            lambda content: content[:-999] + bytes([content[-999] ^ 1]) + content[-998:],
            "is damaged",
        ),
        (lambda content: content.replace(b"0.125", b"0.025", 1), "is damaged"),
        (lambda content: content.replace(b'"sha256"', b'"sha257"'), "is damaged"),
        (lambda content: content.replace(b'format\\": 2', b'format\\": 3'), "upgrade vldet"),
    ],
)
def test_a_damaged_checkpoint_is_refused(damage, cause, teacher, tmp_path):
    (tmp_path / "damaged").write_bytes(damage(teacher.read_bytes()))
    with pytest.raises(DataError, match=cause):
        Checkpoint.load(tmp_path / "damaged")


@pytest.mark.parametrize(
    ("in_hardware", "options", "precision"),
    [
        (True, (), "mixed bfloat16"),
        (False, (), "FP32"),
        (True, ("--no-mixed-precision",), "FP32"),
        (False, ("--mixed-precision",), "mixed bfloat16"),
    ],
)
def test_bfloat16_is_the_default_only_in_hardware(
    data, runs, monkeypatch, capsys, in_hardware, options, precision
):
    monkeypatch.setattr("train.__main__.has_bfloat16", lambda device: in_hardware)
    assert main(["--data", str(data), "--no-pretrained", *options]) == 0
    assert [run.mixed_precision for run in runs] == [precision != "FP32"]
    assert f"Training on cpu in {precision}." in capsys.readouterr().out


def test_the_papers_variants_are_options(data, tmp_path):
    variant = ("--no-cpie", "--corners", "absolute", "--vli", "all", "--interpolation", "zero")
    assert (
        train("--data", data, "--preset", "paper", "--no-pretrained", "--epochs", 1, *variant) == 0
    )
    checkpoint = Checkpoint.load(tmp_path / "runs" / "paper" / "best.safetensors")
    assert set(checkpoint.network.heads) == {"offset", "corners", "avie", "vli"}
    assert checkpoint.network.heads["vli"].out.out_channels == 600
    assert checkpoint.network.config.corners == "absolute"
    assert checkpoint.provenance["recipe"]["interpolation"] == "zero"


def test_edge_distils_the_shipped_teacher_unless_told_not_to(data, runs, monkeypatch, capsys):
    assert train("--data", data, "--vli", "all", "--corners", "relative") == 0
    assert "Distilling" in capsys.readouterr().out
    assert train("--data", data, "--no-pretrained") == 0
    assert [run.tutor is not None for run in runs] == [True, False]
    monkeypatch.setattr("train.start.SHIPPED_TEACHER", data / "absent")
    assert train("--data", data) == 1
    assert "Give --teacher or --init" in capsys.readouterr().err


def test_a_student_is_distilled_further_from_its_own_weights(data, teacher, runs):
    student = seeded_checkpoint(tiny_config())
    student.save("student.safetensors")
    assert train("--data", data, "--init", "student.safetensors", "--teacher", teacher) == 0
    (run,) = runs
    assert run.tutor and run.recipe == replace(PRESETS["edge"][1], frozen_stem=True)
    expected = student.as_stored().network.state_dict()
    torch.testing.assert_close(run.network.state_dict(), expected)
    assert set(run.start.provenance) == {"student", "teacher"}


@pytest.mark.parametrize("shape", [(8, 6, 3, 3), (12, 4, 1, 1)])
def test_muon_steps_as_pytorchs_own_does_on_a_matrix(shape):
    torch.manual_seed(0)
    kernel = torch.randn(shape).contiguous(memory_format=torch.channels_last)
    matrix, settings = kernel.flatten(1).clone(), {"lr": 0.5, "weight_decay": 0.1}
    ours = Muon([kernel], settings)
    theirs = torch.optim.Muon([matrix], **settings, adjust_lr_fn="match_rms_adamw")
    for gradient in torch.randn(3, *shape):
        kernel.grad, matrix.grad = gradient, gradient.flatten(1)
        ours.step(), theirs.step()
    torch.testing.assert_close(kernel.flatten(1), matrix, atol=0.03, rtol=0)  # theirs is bfloat16


def test_a_fine_tune_follows_its_checkpoints_preset(data, teacher, runs, capsys):
    assert train("--data", data, "--init", teacher) == 0
    assert train("--data", data, "--init", teacher, "--preset", "edge") == 0
    recipe = PRESETS["teacher"][1]
    wanted = replace(recipe, epochs=30, learning_rate=recipe.learning_rate / 6)
    assert [run.recipe for run in runs] == [wanted, wanted]
    assert train("--data", data, "--init", teacher, "--preset", "paper") == 1
    assert train("--data", data, "--init", teacher, "--no-cpie") == 1
    start = shutil.copy(teacher, "best.safetensors")
    assert train("--data", data, "--init", start, "--out", ".") == 1
    assert "would replace the source" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("scores", "best_epoch"),
    [
        ([(3, 2, 0), (4, 3, 0), (3.5, 2.5, 0)], 0),
        ([(3, 2, 0), (2.5, 2, 0), (2.8, 1.9, 0)], 1),
        ([(3, 2, 0), (1, 2.1, 0), (2.9, 1.9, 0)], 2),
        ([(3, 2, 0), (1, 1, 0.5), (3.1, 1, 0)], 0),
    ],
)
def test_best_is_never_worse_than_the_start(
    scores, best_epoch, data, teacher, tmp_path, monkeypatch, capsys
):
    scripted = (dict(zip(("mae_deg", "tilt_deg", "rejected"), s, strict=True)) for s in scores)
    monkeypatch.setattr("train.keeper.validate", lambda *_: next(scripted))
    monkeypatch.setattr("train.keeper.calibrate", lambda *_: {})
    monkeypatch.setattr("train.fit.SHORTEST_INTERVAL", 1)
    options = "--data", data, "--init", teacher, "--epochs", 2, "--out", tmp_path
    if best_epoch == 1:  # the start's scores and the best so far outlive a kill
        train_until_killed(monkeypatch, *options)
    assert train(*options) == 0
    best, start = Checkpoint.load(tmp_path / "best.safetensors"), Checkpoint.load(teacher)
    assert best.provenance.get("epoch", 0) == best_epoch
    assert (best.info_at("").weights_id == start.info_at("").weights_id) == (best_epoch == 0)
    assert best.thresholds["weak_score"] == 0.125  # one film is too few to fit another
    assert ("starting weights stay the best" in capsys.readouterr().out) == (best_epoch == 0)


class Oracle(HostBackend):
    """Finds the example's true vertebrae, in a look at the whole film."""

    name = "oracle"

    def __init__(self, score):
        self.info = ModelInfo("edge", HEIGHT, WIDTH, 17, True)
        self.rows = np.c_[np.full(17, score), np.arange(17), np.ones(17), TRUE.reshape(17, 8)]

    def run(self, image):
        return self.rows

    def close(self):
        pass


@pytest.mark.parametrize(("score", "rejected"), [(0.9, 0), (0.2, 1)])
def test_validation_scores_the_labelled_stretch(score, rejected):
    film = ROOT / "examples" / "synthetic.png"
    partial = LabelledFilm(film, film, TRUE[11:15], (0, 1, 2, 3), knows_levels=False)
    scores = validate(Oracle(score), [LabelledFilm(film, film, TRUE), partial])
    assert scores.pop("rejected") == rejected
    assert list(scores.values()) == pytest.approx([0] * 5, abs=1e-6)


@pytest.fixture
def batch(drawn):
    examples = [Example(np.array(drawn), TRUE, np.ones(17, bool))] * 2
    return next(iter(Epoch(examples, tiny_config("teacher"), PRESETS["edge"][1], 0).batches()))


def test_a_student_keeps_the_channels_that_matter(batch):
    """With a third of each layer's channels dead, cutting a third loses nothing."""
    wide = seeded_checkpoint(tiny_config("teacher", 12)).network
    with torch.no_grad():
        for norm in wide.modules():
            if isinstance(norm, torch.nn.BatchNorm2d):
                norm.weight[::3] = norm.bias[::3] = 0
    student, adapter = cut_student(wide, tiny_config(), PRESETS["edge"][1], [batch])
    with torch.no_grad():
        mine, theirs = (net.eval()(batch["clean"], batch["cells"]) for net in (student, wide))
        adapter.bias.zero_()
        imitation = adapter(mine["features"])
    torch.testing.assert_close(imitation, theirs["features"], atol=1e-3, rtol=1e-3)
    for head in ("heatmap", *wide.heads):
        torch.testing.assert_close(mine[head], theirs[head], atol=1e-3, rtol=1e-3)

    tutor = Tutor(wide, "cpu", torch.float32)
    batch["is_taught"] = torch.tensor([False, True])
    imitation[0] += 5
    assert tutor.loss(imitation, batch).item() == pytest.approx(0, abs=1e-4)
    assert tutor.loss(imitation + 2, batch).item() == pytest.approx(4, abs=0.01)
    with pytest.raises(DataError, match="each at least as wide"):
        cut_student(wide, tiny_config(width=16), PRESETS["edge"][1], [batch])

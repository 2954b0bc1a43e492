"""The graphs, and the parity suite over every back end that this machine has."""

import platform
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest
import torch
from conftest import CHECKPOINT, EXAMPLE, ROOT, small_config
from onnx.numpy_helper import to_array

from benchmarks.parity import analyze_all, drawn_films, result_parity
from benchmarks.suite import check_parity
from benchmarks.torch_backends import RoundedBackend
from benchmarks.variants import BASELINES, COMPARED, REFERENCE, ROUNDED, VARIANTS
from export import graph, rewrites
from export.onnx import main
from export.parity import LIMITS, Parity, peak_parity
from runtime import Analyzer, Result
from runtime.backends import SHIPPED_FP16, SHIPPED_INT8
from runtime.backends.onnx import read_info
from runtime.read import read_film
from train.checkpoint import Checkpoint
from train.decode import Detector
from train.network import AUXILIARY_HEADS
from train.seeded import seeded_checkpoint

FP32 = VARIANTS["ONNX Runtime CPU FP32"]


@pytest.mark.parametrize("variant", COMPARED, ids=lambda variant: variant.name)
@pytest.mark.parametrize("preset", ["edge", "paper"])
def test_parity(preset, variant, exports, paper_checkpoint):
    if reason := variant.why_absent():
        pytest.skip(f"{variant.name}: {reason}")
    checkpoint, count = (CHECKPOINT, 6) if preset == "edge" else (paper_checkpoint, 1)
    (verdict,) = check_parity(checkpoint, drawn_films(count), exports, [variant])
    assert verdict.outcome == "pass", verdict.detail


def test_parity_over_no_vertebrae_fails():
    assert not Parity(np.array([]), np.array([]), np.array([])).within(LIMITS["int8"])


def test_the_sparse_graph_equals_the_papers_dense_network(paper_checkpoint, exports):
    dense, lean = (
        BASELINES["cpu"].open(paper_checkpoint),
        FP32.open(FP32.build(paper_checkpoint, exports)),
    )
    assert peak_parity(dense, lean, drawn_films(1), worst=True).within(LIMITS["fp32"])


@pytest.mark.parametrize("path", [SHIPPED_FP16, SHIPPED_INT8], ids=["fp16", "int8"])
def test_the_shipped_graphs_are_the_checkpoints(path):
    checkpoint, info = Checkpoint.load(CHECKPOINT), read_info(path)
    assert info == checkpoint.info_at(info.precision)
    assert b"site-packages" not in path.read_bytes()


def test_the_graph_holds_nothing_that_only_training_needs(exports):
    model, network = onnx.load(FP32.build(CHECKPOINT, exports)), Checkpoint.load(CHECKPOINT).network
    stored = np.concatenate([to_array(tensor).ravel() for tensor in model.graph.initializer])
    arrays = {np.sort(to_array(tensor), axis=None).tobytes() for tensor in model.graph.initializer}
    for name, head in network.heads.items():
        for weight in head.parameters():
            is_there = np.sort(weight.detach().numpy(), axis=None).tobytes() in arrays
            assert is_there == (name not in AUXILIARY_HEADS), name
    auxiliary = sum(p.numel() for n in AUXILIARY_HEADS for p in network.heads[n].parameters())
    assert len(stored) < sum(p.numel() for p in network.parameters()) - auxiliary
    operations = {node.op_type for node in model.graph.node}
    assert {"TopK", "Cos"} <= operations and "BatchNormalization" not in operations


@pytest.mark.parametrize("size", [(1, 1), (4, 8), (5, 3), (12, 4)])
def test_convolving_before_upsampling_is_exact(size):
    torch.manual_seed(0)
    block = graph.lean_network(seeded_checkpoint(small_config())).decoder[0]
    features, skip = torch.randn(1, 96, *size), torch.randn(1, 96, 2 * size[0], 2 * size[1])
    expected = block(features, skip)
    phased = rewrites.PhasedBlock(block)(features, skip)
    torch.testing.assert_close(phased, expected, atol=1e-3, rtol=0)


def test_the_other_rewrites_for_the_cpu_are_exact():
    checkpoint = Checkpoint.load(CHECKPOINT)
    network, image = graph.lean_network(checkpoint), torch.rand(1, 1, 96, 64)
    expected = network.heatmap(network.features(image))
    ranges = rewrites.match_skip_ranges(network, checkpoint.ranges)
    network.heatmap.out = rewrites.PixelwiseConv(network.heatmap.out)
    torch.testing.assert_close(
        network.heatmap(network.features(image)), expected, atol=1e-3, rtol=0
    )
    assert ranges["decoder.2.narrow.2"] == ranges["decoder.2.mix"] == ranges["stages.0.1.act2"]


def test_a_graph_that_differs_is_not_written(tmp_path, monkeypatch, capsys):
    lean_network = graph.lean_network

    def nudged(*arguments):
        network = lean_network(*arguments)
        network.offset.out.bias += 0.01  # cells: 0.04 input pixels
        return network

    monkeypatch.setattr(graph, "lean_network", nudged)
    assert main(["--ckpt", str(CHECKPOINT), "--out", str(tmp_path / "x.onnx")]) == 1
    assert "Nothing was written" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
    assert main(["--ckpt", str(CHECKPOINT), "--out", str(CHECKPOINT)]) == 1


def test_fp16_keeps_ranking_and_coordinates_out_of_fp16():
    model = onnx.shape_inference.infer_shapes(onnx.load(SHIPPED_FP16)).graph
    kinds = {v.name: v.type.tensor_type.elem_type for v in (*model.value_info, *model.output)}
    in_half = {n.op_type for n in model.node if kinds[n.output[0]] == onnx.TensorProto.FLOAT16}
    moves = {"Cast", "Concat", "Resize", "Transpose", "Reshape", "Gather"}
    assert {"Conv"} <= in_half <= {"Conv", "Relu", "MaxPool", "Add", *moves}
    ranking = next(node for node in model.node if node.op_type == "TopK")
    assert kinds[ranking.input[0]] == kinds[model.output[0].name] == onnx.TensorProto.FLOAT


def test_the_rounding_is_as_coarse_as_real_fp16():
    checkpoint = seeded_checkpoint(small_config())
    image = torch.randn(1, 1, 128, 64, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        exact = checkpoint.network.features(image)
        real = Detector(graph.lean_network(checkpoint, "fp16")).network.features(image.half())
        imitated = RoundedBackend(checkpoint).detector.network.features(image)
    assert torch.equal(imitated, imitated.half().float())
    assert (imitated - exact).std() / (real - exact).std() == pytest.approx(1, abs=0.2)


def test_fp16_on_real_films(validation_films):
    tested = [read_film(film.path) for film in validation_films]
    rounded = ROUNDED.open(CHECKPOINT)
    parity = result_parity(
        analyze_all(REFERENCE.open(CHECKPOINT), tested), analyze_all(rounded, tested)
    )
    assert len(parity.same) == 70 and parity.within(LIMITS["fp16"]), str(parity)


def test_fp16_overflows_on_no_other_kind_of_film(films):
    folders = ("uncropped", "severe", "normal", "lateral", "other-site/image", "dicom")
    paths = [path for name in folders for path in sorted((films / name).iterdir())[::4]]
    with Analyzer(ROUNDED.open(CHECKPOINT)) as rounded:  # it raises on an overflow
        for path in (*paths, *films.glob("failing/*.png")):
            assert np.isfinite(rounded.analyze(path).landmarks).all()


def test_int8_earns_its_place_as_the_default(analyzer, validation_films, exports):
    from runtime.measure.aasce import aasce_angles

    films = [read_film(film.path) for film in validation_films]
    true = [aasce_angles(film.landmarks, 1)[0] for film in validation_films]
    exact = analyze_all(FP32.open(FP32.build(CHECKPOINT, exports)), films)
    fp32, int8 = (
        np.array([result.aasce_angles[0] for result in results])
        for results in (exact, map(analyzer.analyze, films))
    )
    assert analyzer.info.precision == "int8"
    assert np.abs(int8 - fp32).mean() <= 0.3
    assert np.abs(int8 - true).mean() - np.abs(fp32 - true).mean() <= 0.1


def test_only_the_first_convolution_stays_in_float():
    nodes = onnx.load(SHIPPED_INT8).graph.node
    restored = {node.output[0] for node in nodes if node.op_type == "DequantizeLinear"}
    is_int8 = [node.input[1] in restored for node in nodes if node.op_type == "Conv"]
    assert is_int8 == [False, *[True] * 28]


def test_int8_products_cannot_saturate():
    tensors = [to_array(tensor) for tensor in onnx.load(SHIPPED_INT8).graph.initializer]
    kernels = [tensor for tensor in tensors if tensor.dtype == np.int8 and tensor.ndim == 4]
    assert len(kernels) == 28
    assert 2 * 255 * max(np.abs(kernel.astype(int)).max() for kernel in kernels) < 2**15


def test_int8_on_an_emulated_cpu_without_vnni(measured):
    if not shutil.which("qemu-x86_64") or platform.machine() != "x86_64":
        pytest.skip("needs qemu-user on x86_64")
    command = ["qemu-x86_64", "-cpu", "Haswell", sys.executable, "-m", "runtime", EXAMPLE, "--json"]
    run = subprocess.run(command, capture_output=True, cwd=ROOT, check=True)
    np.testing.assert_allclose(Result.from_json(run.stdout).landmarks, measured.landmarks, atol=0.5)

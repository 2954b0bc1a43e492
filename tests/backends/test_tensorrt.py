"""Building engines, which needs no GPU, and refusing the wrong ones."""

import re
import runpy
from dataclasses import replace

import pytest
from conftest import CHECKPOINT, EXAMPLE, ROOT, run_python, small_config

from benchmarks.variants import VARIANTS
from export.engine import build_engine
from export.trt import main
from runtime import Analyzer, BackendError
from runtime.backends import SHIPPED_FP16, SHIPPED_INT8, onnx_cuda
from runtime.backends.engine_file import EngineFile, Target
from runtime.backends.onnx import read_info

trt = pytest.importorskip("tensorrt_rtx", reason="needs the rtx extra")
needs_no_gpu = pytest.mark.skipif(not VARIANTS["TensorRT FP16"].why_absent(), reason="has a GPU")


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    """Built as on a device: from the wheel's graph, with torch and `train` out of reach."""
    folder = tmp_path_factory.mktemp("engine")
    program = (
        "import sys; sys.modules.update(torch=None, onnx=None, train=None); "
        "from export.trt import main; sys.exit(main(['--plan', 'plain.plan']))"
    )
    run = run_python("-c", program, cwd=folder)
    assert (run.returncode, run.stderr, "tensorrt" in run.stdout) == (0, "", True)
    return folder / "edge.engine"


def test_the_engine_says_what_it_is(engine):
    built = EngineFile.read(engine)
    assert built.info == read_info(SHIPPED_FP16)
    assert built.plan == engine.with_name("plain.plan").read_bytes()
    has_cache = engine.with_name("edge.engine.timing-cache").exists()
    assert has_cache == (built.target.flavour == "tensorrt")


def test_an_int8_engine_builds_from_the_checkpoint(tmp_path):
    options = [f"--ckpt={CHECKPOINT}", f"--out={tmp_path / 'x'}", "--precision=int8"]
    assert main([*options, "--flavour=tensorrt_rtx"]) == 0
    built = EngineFile.read(tmp_path / "x")
    assert (built.target.flavour, built.target.version) == ("tensorrt_rtx", trt.__version__)
    assert built.info.precision == "int8-trt"


def test_the_papers_layers_build(tmp_path):
    from export.graph import to_onnx
    from train.seeded import seeded_checkpoint

    graph = to_onnx(seeded_checkpoint(small_config("paper")), "fp16")
    assert len(build_engine(graph, trt, tmp_path / "timings").plan) > 0.9 * len(graph)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda content: content[:-1], "truncated or damaged"),
        (lambda content: content[:20], "truncated or damaged"),
        (lambda content: content.replace(b'"peaks": ', b'"peaks":1'), "truncated or damaged"),
        (lambda content: content[content.index(b"}}") + 2 :], "not a vldet engine"),
        (lambda content: b"", "not a vldet engine"),
    ],
)
def test_a_damaged_or_foreign_file_is_refused_with_the_remedy(engine, tmp_path, damage, cause):
    (tmp_path / "x.engine").write_bytes(damage(engine.read_bytes()))
    with pytest.raises(BackendError, match=f"{cause}.*python -m export.trt"):
        Analyzer(tmp_path / "x.engine")


def test_where_an_engine_runs():
    orin = Target("tensorrt", "10.16.0", 87, "aarch64")
    assert orin.runs_on(orin)
    changes = {
        "flavour": "tensorrt_rtx",
        "version": "10.16.2",
        "architecture": 86,
        "machine": "x86_64",
    }
    assert not any(orin.runs_on(replace(orin, **{name: v})) for name, v in changes.items())
    portable = Target("tensorrt_rtx", "1.7", None, "x86_64")
    boards = [replace(portable, architecture=number) for number in (75, 86, 87, 90, 120)]
    assert [board.architecture for board in boards if portable.runs_on(board)] == [86, 120]


def test_gpus_refuse_the_cpus_int8_graph(tmp_path, capsys):
    with pytest.raises(BackendError, match="--precision int8"):
        Analyzer(SHIPPED_INT8, device="cuda")
    assert main(["--onnx", str(SHIPPED_INT8), "--out", str(tmp_path / "x.engine")]) == 1
    assert "is for CPUs" in capsys.readouterr().err


def test_two_builds_of_onnx_runtime_are_named_with_the_fix(monkeypatch):
    monkeypatch.setattr(onnx_cuda.metadata, "distributions", lambda name: [name])
    with pytest.raises(BackendError, match=r"overwrite each other.*onnxruntime-gpu\[cuda,cudnn\]"):
        Analyzer(device="cuda")


@needs_no_gpu
@pytest.mark.parametrize(
    ("call", "missing"),
    [
        (["-m", "runtime", EXAMPLE, "--model", "ENGINE"], "NVIDIA driver"),
        (["-m", "runtime", EXAMPLE, "--device", "cuda"], "onnxruntime-gpu"),
        (["-m", "export.trt", "--flavour", "tensorrt"], "tensorrt is not installed"),
        (["benchmarks/gpu_check.py"], "NVIDIA driver"),
    ],
)
def test_with_no_gpu_each_entry_point_gives_one_sentence(engine, call, missing):
    run = run_python(*(engine if word == "ENGINE" else word for word in call))
    assert (run.returncode, run.stderr.count("\n"), missing in run.stderr) == (1, 1, True), (
        run.stderr
    )


@needs_no_gpu
def test_with_no_gpu_training_gives_one_sentence(monkeypatch, capsys, in_tmp):
    monkeypatch.setattr("sys.argv", ["train", "--data", ".", "--device", "cuda"])
    with pytest.raises(SystemExit, match="1"):
        runpy.run_module("train", run_name="__main__")
    said = capsys.readouterr().err
    assert said.count("\n") == 1 and "no CUDA device" in said


def test_every_nvidia_name_in_the_source_exists_in_the_bindings():
    import torch
    from cuda.bindings import driver, nvrtc

    owners = {
        r"(?<!torch\.)cuda\.(?=cu[A-Z]|CU)": driver,
        r"nvrtc\.": nvrtc,
        r"attributes\.(?=CU_DEVICE)": driver.CUdevice_attribute,
        r"attributes\.(?=CU_POINTER)": driver.CUpointer_attribute,
        r"(?<![.\w])(?:self\._)?trt\.": trt,
        r"builder\.": trt.Builder,
        r"_runtime\.": trt.Runtime,
        r"self\._engine\.": trt.ICudaEngine,
        r"_execution\.": trt.IExecutionContext,
        r"config\.(?=\w*(flag|compute|timing))": trt.IBuilderConfig,
        r"torch\.cuda\.": torch.cuda,
    }
    folders = ("runtime/backends", "export", "benchmarks")
    source = "".join(path.read_text() for name in folders for path in (ROOT / name).glob("*.py"))
    for prefix, owner in owners.items():
        names = [match["name"] for match in re.finditer(rf"{prefix}(?P<name>\w[\w.]*)", source)]
        assert names, prefix
        for name in names:
            value = owner
            for part in name.split("."):
                value = getattr(value, part)


def test_the_jetson_install_resolves_to_wheels():
    page = (ROOT / "docs" / "nvidia.md").read_text()
    (extra,) = re.findall(r"\.venv/bin/pip install '\.\[(\w+)\]'", page)
    target = ("--python-version", "3.12", "--python-platform", "aarch64-manylinux_2_39")
    options = ("--extra", extra, "--only-binary", ":all:", *target)
    run = run_python("-m", "uv", "pip", "compile", "pyproject.toml", *options)
    assert run.returncode == 0, run.stderr
    assert "cuda-bindings==13." in run.stdout and "nvidia-cuda-nvrtc==13.2." in run.stdout
    assert "torch" not in run.stdout and "tensorrt" not in run.stdout

"""Building engines, which needs no GPU, and refusing the wrong ones."""

import re
from dataclasses import replace

import pytest
from conftest import CHECKPOINT, EXAMPLE, ROOT, run_python

from export.trt import main
from export.variants import VARIANTS
from runtime import Analyzer, BackendError
from runtime.backends import SHIPPED_INT8, onnx_cuda
from runtime.backends.engine_file import EngineFile, Target

trt = pytest.importorskip("tensorrt_rtx", reason="needs the rtx extra")
needs_no_gpu = pytest.mark.skipif(not VARIANTS["TensorRT FP16"].why_absent(), reason="has a GPU")


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    """Built as on a device: from the wheel's graph, with torch out of reach."""
    folder = tmp_path_factory.mktemp("engine")
    program = (
        "import sys; sys.modules.update(torch=None, onnx=None, scipy=None); "
        "from export.trt import main; sys.exit(main(['--plan', 'plain.plan']))"
    )
    run = run_python("-c", program, cwd=folder)
    assert run.returncode == 0 and "tensorrt" in run.stdout, run.stderr
    return folder / "edge.engine"


def test_the_engine_says_what_it_is(engine, analyzer):
    built = EngineFile.read(engine)
    assert built.info == replace(analyzer.info, precision="fp16")
    assert built.plan == engine.with_name("plain.plan").read_bytes()
    assert engine.with_name("edge.engine.timing-cache").stat().st_size


@pytest.mark.parametrize(
    ("preset", "precision"), [("edge", "fp16"), ("edge", "int8"), ("paper", "fp16")]
)
def test_real_engines_build_from_checkpoints(preset, precision, paper_checkpoint, tmp_path):
    checkpoint, out = CHECKPOINT if preset == "edge" else paper_checkpoint, tmp_path / "x.engine"
    (tmp_path / "x.engine.timing-cache").write_bytes(b"from another board")
    options = ["--ckpt", checkpoint, "--out", out, "--precision", precision]
    assert main([*map(str, options), "--flavour", "tensorrt_rtx"]) == 0
    built = EngineFile.read(out)
    assert (built.target.flavour, built.target.version) == ("tensorrt_rtx", trt.__version__)
    assert built.info.preset == preset and built.info.precision.startswith(precision)
    assert len(built.plan) > 4e6


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda content: content[:-1], "truncated or damaged"),
        (lambda content: content[:20], "truncated or damaged"),
        (lambda content: content.replace(b'"peaks": 40', b'"peaks": 41'), "truncated or damaged"),
        (lambda content: content[content.index(b"}}") + 2 :], "not a vldet engine"),
        (lambda content: b"", "not a vldet engine"),
    ],
)
def test_a_damaged_or_foreign_file_is_refused_with_the_remedy(engine, tmp_path, damage, cause):
    (tmp_path / "x.engine").write_bytes(damage(engine.read_bytes()))
    with pytest.raises(BackendError, match=f"{cause}.*python -m export.trt"):
        Analyzer(tmp_path / "x.engine")


def test_where_an_engine_runs():
    orin = Target("tensorrt", "10.3.0", 87, "aarch64")
    assert orin.runs_on(orin)
    changes = {
        "flavour": "tensorrt_rtx",
        "version": "10.4.0",
        "architecture": 86,
        "machine": "x86_64",
    }
    assert not any(orin.runs_on(replace(orin, **{name: v})) for name, v in changes.items())
    portable = Target("tensorrt_rtx", "1.7", None, "x86_64")
    assert [portable.runs_on(replace(portable, architecture=n)) for n in (75, 89)] == [False, True]


def test_gpus_refuse_the_cpus_int8_graph(tmp_path, capsys):
    with pytest.raises(BackendError, match="--precision int8"):
        Analyzer(SHIPPED_INT8, device="cuda")
    assert main(["--onnx", str(SHIPPED_INT8), "--out", str(tmp_path / "x.engine")]) == 1
    assert "is for CPUs" in capsys.readouterr().err


def test_two_builds_of_onnx_runtime_are_named_with_the_fix(monkeypatch):
    monkeypatch.setattr(onnx_cuda.metadata, "distributions", lambda name: [name])
    with pytest.raises(BackendError, match="overwrite each other.*pip uninstall"):
        Analyzer(device="cuda")


@needs_no_gpu
@pytest.mark.parametrize(
    ("call", "missing"),
    [
        (["-m", "runtime", EXAMPLE, "--model", "ENGINE"], "NVIDIA driver"),
        (["-m", "runtime", EXAMPLE, "--device", "cuda"], "onnxruntime-gpu"),
        (["-m", "export.trt", "--flavour", "tensorrt"], "tensorrt is not installed"),
        (["-m", "train", "--data", ".", "--device", "cuda"], "no CUDA device"),
        (["benchmarks/gpu_check.py"], "NVIDIA driver"),
    ],
)
def test_with_no_gpu_each_entry_point_gives_one_sentence(engine, call, missing):
    run = run_python(*(engine if word == "ENGINE" else word for word in call))
    assert (run.returncode, run.stderr.count("\n"), missing in run.stderr) == (1, 1, True), (
        run.stderr
    )


def test_every_nvidia_name_in_the_source_exists_in_the_bindings():
    import torch
    from cuda.bindings import driver, nvrtc

    owners = {
        r"cuda\.(?=cu[A-Z]|CU)": driver,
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
    source = "".join(p.read_text() for f in ("runtime", "export") for p in (ROOT / f).rglob("*.py"))
    for prefix, owner in owners.items():
        names = [match["name"] for match in re.finditer(rf"{prefix}(?P<name>\w[\w.]*)", source)]
        assert names, prefix
        for name in names:
            value = owner
            for part in name.split("."):
                value = getattr(value, part)

"""Damaged model files are refused, and those of format 1 still open."""

import lzma
import subprocess

import numpy as np
import onnx
import pytest
from conftest import ROOT

from runtime import Analyzer, BackendError
from runtime.backends import SHIPPED_FP16, SHIPPED_INT8
from runtime.backends.engine_file import EngineFile
from runtime.backends.onnx import OnnxBackend, read_info
from runtime.backends.seal import seal

# Written by version 0.1's own code, from a seeded network that is eight channels wide.
STORED = ROOT / "tests" / "stored" / "models-1"
NARROW = STORED / "narrow.fp16.onnx"


def flipped(content, place, bit=0):
    return content[:place] + bytes([content[place] ^ 1 << bit]) + content[place + 1 :]


def test_a_sealed_model_is_refused_whichever_bit_flips_or_wherever_it_is_cut():
    sealed, rng = seal(onnx.load(NARROW), read_info(NARROW)), np.random.default_rng(0)
    assert len(read_info(sealed).graph_digest) == 64
    digest = sealed.index(b"graph_digest")
    places = [0, *rng.integers(len(sealed), size=200), *range(digest - 3, digest + 84), -2]
    for place in map(int, places):
        for damaged in (flipped(sealed, place, int(rng.integers(8))), sealed[:place]):
            with pytest.raises(BackendError):
                read_info(damaged)


@pytest.mark.parametrize("path", [SHIPPED_INT8, SHIPPED_FP16], ids=["int8", "fp16"])
def test_a_shipped_model_with_one_wrong_weight_is_refused(path, tmp_path):
    content = path.read_bytes()
    (tmp_path / "x.onnx").write_bytes(flipped(content, len(content) // 2))
    with pytest.raises(BackendError, match="damaged.*copy it again"):
        Analyzer(tmp_path / "x.onnx")


@pytest.mark.parametrize("precision", ["int8", "fp16"])
def test_the_graphs_that_format_1_shipped_open_unless_they_are_damaged(precision):
    command = ["git", "show", f"bdf81de:runtime/models/edge.{precision}.onnx"]
    if not (content := subprocess.run(command, cwd=ROOT, capture_output=True).stdout):
        pytest.skip("needs the repository's history")
    assert read_info(content).format == 1
    with pytest.raises(BackendError, match="damaged"):
        read_info(flipped(content, len(content) // 2))


def test_a_format_1_model_gives_the_rows_that_it_gave(drawn):
    backend = OnnxBackend(NARROW, threads=1)
    rows = backend.run(np.random.default_rng(0).uniform(-2, 2, (1, 1, 256, 96)).astype("f4"))
    assert (backend.info.format, rows.shape) == (1, (backend.info.rows, 11))
    for stored in np.loadtxt(STORED / "narrow.rows.txt"):  # near ties may come in another order
        assert np.abs(rows - stored).max(axis=1).min() < 0.02
    with Analyzer(backend) as analyzer:
        assert analyzer.analyze(drawn).model == "edge-1303ca9131e3-fp16"


def test_a_format_1_engine_opens(tmp_path):
    (tmp_path / "x").write_bytes(lzma.decompress((STORED / "narrow.engine.xz").read_bytes()))
    engine = EngineFile.read(tmp_path / "x")
    assert engine.info == read_info(NARROW)
    assert str(engine.target).startswith("tensorrt_rtx 1.7.1.116 for sm_80")


@pytest.mark.parametrize("device", ["gpu", "cuda:", "cuda:-1", "cpu:0", "cuda:1x", 1])
def test_an_unknown_device_is_refused(device):
    with pytest.raises(BackendError, match="'cuda:N'"):
        Analyzer(device=device)

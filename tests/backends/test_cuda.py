"""Our bookkeeping around the GPU, against a stand-in driver. Only the last test needs a GPU."""

import lzma
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest
from conftest import CHECKPOINT, ROOT

from benchmarks.variants import DEPLOYED
from export.trt import main as export_trt
from runtime import Analyzer, BackendError, InputError
from runtime.backends import SHIPPED_FP16, driver
from runtime.backends.cuda import CudaBackend
from runtime.backends.onnx import OnnxBackend
from runtime.geometry import Box
from runtime.read.film import Film

pytest.importorskip("cuda.bindings", reason="needs the cuda13 extra")
from host_cuda import HostDriver, as_gpu_array, compile_for_host

STORED_ENGINE = ROOT / "tests" / "stored" / "models-1" / "narrow.engine.xz"


class CpuNetwork(CudaBackend):
    name = "the host"

    def load_network(self):
        self.network = OnnxBackend(SHIPPED_FP16, 1)
        return self.network.info

    def bind_network(self):
        self.views = [self.gpu.cuda.memory[at].view("f4") for at in (self.image, self.rows)]

    def enqueue_network(self):
        image, rows = self.views[0].reshape(self.image_shape), self.views[1]
        self.gpu.cuda.enqueue(lambda: np.copyto(rows, self.network.run(image).ravel()))

    def unload_network(self):
        self.network = None


@pytest.fixture
def host_driver(analyzer, monkeypatch):
    try:
        driver.Gpu().close()
    except driver.NoGpuError:
        stand_in = HostDriver(compile_for_host(analyzer.info.input_size))
        monkeypatch.setattr(driver, "bindings", lambda name: stand_in)
        return stand_in
    pytest.skip("has a GPU, so made-up handles must not reach its driver")


@pytest.fixture
def backend(host_driver):
    with closing(CpuNetwork(None, primary_context=False)) as opened:
        yield opened


@pytest.fixture
def on_host_driver(backend):
    return Analyzer(backend)


def test_looks_equal_the_cpus_and_allocate_nothing(backend, host_driver, drawn):
    cpu, deep = OnnxBackend(SHIPPED_FP16, 1), drawn.astype(np.uint16) * 16
    large = np.repeat(np.repeat(drawn, 2, axis=0), 2, axis=1)
    films = [
        Film(drawn[:, ::-1].astype(np.float64)),
        Film(np.rot90(4095 - deep).copy(), inverted=True, quarter_turns=3),
        Film(np.rot90(large, 2).copy(), quarter_turns=2),
    ]
    with backend.open(Film(drawn)):
        host_driver.calls.clear()
    for film in map(Film.upright, films):
        box = Box(3, 2, film.width - 3, film.height - 8)
        with backend.open(film) as look, cpu.open(film) as expected:
            np.testing.assert_allclose(look(box, True)[:15], expected(box, True)[:15], atol=0.01)
    assert [host_driver.calls.count(n) for n in ("cuMemcpyHtoDAsync", "cuGraphLaunch")] == [3, 3]
    assert not [name for name in host_driver.calls if "Alloc" in name]

    assert Analyzer(backend).analyze(np.full((4500, 2000), 7, np.uint8)).status == "rejected"
    backend.close()
    assert not host_driver.memory and not host_driver.contexts
    assert host_driver.calls[-1] == "cuDevicePrimaryCtxRelease"


def test_a_thread_measures_while_another_holds_its_film_and_close_waits(
    backend, host_driver, drawn
):
    box, closer = Box(0, 0, 540, 1400), threading.Thread(target=backend.close)
    with backend.open(Film(drawn)) as look:
        before = look(box)
        with ThreadPoolExecutor(1) as pool:
            other = pool.submit(Analyzer(backend).analyze, drawn[:, ::-1].copy()).result()
        closer.start()
        np.testing.assert_array_equal(look(box), before)
    closer.join()
    alone = Analyzer(SHIPPED_FP16).analyze(drawn[:, ::-1])
    assert other.cobb_angle == pytest.approx(alone.cobb_angle, abs=0.1) and not host_driver.memory
    with pytest.raises(BackendError, match="closed"), backend.open(Film(drawn)):
        pass


def test_a_forked_child_is_told_why_and_leaves_the_driver_alone(host_driver, drawn):
    backend = CpuNetwork(None, primary_context=False)
    backend._leave_to_parent()
    host_driver.calls.clear()
    with pytest.raises(BackendError, match="spawn"), Analyzer(backend) as analyzer:
        analyzer.analyze(drawn)
    assert not host_driver.calls


def test_a_gpu_is_chosen_by_its_number(host_driver, drawn):
    with Analyzer(second := CpuNetwork(1, primary_context=False)) as analyzer:
        assert (int(second.gpu.device), int(second.gpu.context)) == (1, host_driver.CONTEXT + 1)
        with pytest.raises(BackendError, match="which is on cuda:1"):
            analyzer.analyze(as_gpu_array(drawn))


def test_a_driver_older_than_the_bindings_is_named_with_the_remedy(host_driver):
    host_driver.version = 12060
    with pytest.raises(BackendError, match=r"supports CUDA 12\.6.*need CUDA 13.*JetPack 7\.2"):
        driver.Gpu()
    assert "cuInit" not in host_driver.calls
    host_driver.version = 13000
    assert driver.Gpu().architecture == 87


def test_gpu_arrays_are_read_in_place(on_host_driver, host_driver, drawn, analyzer):
    expected = on_host_driver.analyze(drawn)
    strided = np.repeat(drawn, 2, axis=1)[:, ::2]
    for stream, wait in ((None, "cuCtxSynchronize"), (9, "cuStreamSynchronize")):
        host_driver.calls.clear()
        assert on_host_driver.analyze(as_gpu_array(strided, stream=stream)) == expected
        assert host_driver.calls[2:4] == [wait, "cuLaunchKernel"]
    with pytest.raises(InputError, match="NaN"):
        on_host_driver.analyze(as_gpu_array(np.where(drawn > 200, np.nan, drawn).astype("f4")))
    with pytest.raises(InputError, match="expected unmasked"):
        on_host_driver.analyze(as_gpu_array(drawn.astype("f8")))
    with pytest.raises(BackendError, match="GPU memory"):
        analyzer.analyze(as_gpu_array(drawn))
    host_driver.array_context += 1
    with pytest.raises(BackendError, match="another CUDA context"):
        on_host_driver.analyze(as_gpu_array(drawn))


@pytest.mark.parametrize(
    ("architecture", "device", "cause"),
    [
        (75, None, "sm_80.*sm_75.*python -m export.trt"),
        (90, "cuda:1", "this GPU has 9.0.*python -m export.trt"),
        (86, "cuda:2", "no cuda:2"),
    ],
)
def test_a_stored_engine_never_reaches_tensorrt_on_the_wrong_board(
    architecture, device, cause, host_driver, tmp_path, monkeypatch
):
    monkeypatch.delattr(
        pytest.importorskip("tensorrt_rtx", reason="needs the rtx extra"), "Runtime"
    )
    host_driver.architecture = architecture
    (tmp_path / "any name").write_bytes(lzma.decompress(STORED_ENGINE.read_bytes()))
    with pytest.raises(BackendError, match=cause):
        Analyzer(tmp_path / "any name", device=device)
    assert not host_driver.contexts


@pytest.mark.parametrize("architecture", [87, 90, 110], ids=["Orin", "H100", "Thor"])
def test_tensorrt_rtx_builds_nothing_for_a_gpu_that_it_lacks(
    architecture, host_driver, tmp_path, monkeypatch, capsys
):
    monkeypatch.delattr(
        pytest.importorskip("tensorrt_rtx", reason="needs the rtx extra"), "Builder"
    )
    host_driver.architecture = architecture
    assert export_trt(["--flavour=tensorrt_rtx", f"--out={tmp_path / 'x.engine'}"]) == 1
    assert "install vldet's `tensorrt` extra" in capsys.readouterr().err


@pytest.mark.parametrize(
    "variant", [v for v in DEPLOYED if v.device == "cuda"], ids=lambda v: v.name
)
def test_on_a_gpu_with_its_arrays_and_threads(variant, exports, drawn):
    if reason := variant.why_absent():
        pytest.skip(f"{variant.name}: {reason}")
    import torch

    with Analyzer(variant.open(variant.build(CHECKPOINT, exports))) as analyzer:
        expected = analyzer.analyze(drawn)
        strided = torch.tensor(drawn).cuda().repeat_interleave(2, dim=1)[:, ::2]
        with ThreadPoolExecutor(4) as pool:
            results = list(pool.map(analyzer.analyze, [drawn, strided] * 8))
    assert expected.cobb_angle == pytest.approx(32, abs=2)
    assert results == [expected] * 16

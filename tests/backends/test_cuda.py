"""The kernels, and the code around them. Only the last test needs a GPU."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from conftest import CHECKPOINT

from export.variants import DEPLOYED, VARIANTS
from runtime import Analyzer, BackendError, InputError
from runtime.backends import SHIPPED_FP16, driver, kernels
from runtime.backends.cuda import CudaBackend
from runtime.backends.engine_file import EngineFile, Target
from runtime.backends.onnx import OnnxBackend
from runtime.backends.preprocess import LIMIT, preprocess, whole_bands
from runtime.geometry import Box
from runtime.read.arrays import DeviceArray

pytest.importorskip("cuda.bindings", reason="needs the cuda13 extra")
SIZE = (640, 224)
GREY_LEVEL = 2 * LIMIT / 255


def as_gpu_array(pixels, **more):
    interface = {**pixels.__array_interface__, **more}
    return SimpleNamespace(__cuda_array_interface__=interface, keeps=pixels)


@pytest.fixture(scope="module")
def launch(tmp_path_factory):
    if not shutil.which("g++"):
        pytest.skip("needs g++")
    from host_cuda import compile_for_host

    return compile_for_host(SIZE, tmp_path_factory.mktemp("kernels"))


@pytest.mark.parametrize("architecture", [75, 87, 90])
def test_nvrtc_compiles_the_kernels(architecture):
    cubin = kernels.compile_kernels(SIZE, architecture)
    assert cubin.startswith(b"\x7fELF")
    assert all(f".text.{name}".encode() in cubin for name in kernels.KERNEL_NAMES)


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int16", "float32"])
@pytest.mark.parametrize(
    "shape", [(2357, 853), (641, 225), (333, 901), (1999, 97), (51, 33), (6421, 2013)]
)
def test_the_kernels_match_the_cpu_within_a_grey_level(launch, dtype, shape):
    rng = np.random.default_rng(shape)
    store = rng.integers(0, 256 if dtype == "uint8" else 30000, (shape[0], 2 * shape[1])).astype(
        dtype
    )
    pixels = store[::-1, ::2] if shape[0] % 4 == 1 else store[:, 3 : 3 + shape[1]]
    box, inverted = whole_bands(Box(2, 1, shape[1] - 3, shape[0] - 1), SIZE[0]), shape[1] > 500
    image, scratch, flag = (
        np.empty(SIZE, "f4"),
        np.empty(kernels.SCRATCH_BYTES, "u1"),
        np.zeros(1, "i4"),
    )
    film, target = DeviceArray.of(as_gpu_array(pixels)), image.ctypes.data
    launch(*kernels.shrink_launch(film, box, inverted, SIZE, target, flag.ctypes.data))
    for step in kernels.normalise_launches(SIZE, target, scratch.ctypes.data):
        launch(*step)
    assert image.std() > 0.5 and not flag[0]
    assert np.abs(image - preprocess(pixels, box, SIZE, inverted)).max() < GREY_LEVEL


@pytest.fixture
def host_driver(launch, monkeypatch):
    if not VARIANTS["PyTorch CUDA FP16"].why_absent():
        pytest.skip("has a GPU, so made-up handles must not reach its driver")
    from host_cuda import HostDriver

    stand_in = HostDriver(launch)
    monkeypatch.setattr(driver, "bindings", lambda name: stand_in)
    return stand_in


@pytest.fixture
def on_host_driver(host_driver):
    class CpuNetwork(CudaBackend):
        name = "the host"

        def load_network(self):
            self.network = OnnxBackend(SHIPPED_FP16, 1)
            return self.network.info

        def bind_network(self):
            self.views = [host_driver.memory[at].view("f4") for at in (self.image, self.rows)]

        def enqueue_network(self):
            image, rows = self.views[0].reshape(self.image_shape), self.views[1]
            host_driver.enqueue(lambda: np.copyto(rows, self.network.run(image).ravel()))

        def unload_network(self):
            self.network = None

    with Analyzer(CpuNetwork(primary_context=False)) as analyzer:
        yield analyzer


def test_the_pipeline_measures_as_the_cpu_does_and_allocates_nothing(
    on_host_driver, host_driver, drawn
):
    host_driver.calls.clear()
    # With this border, no edge of a closer look lies near a tie between two pixels.
    wide = np.pad(drawn.astype(np.uint16) * 16, ((570, 400), (100, 100)))
    with Analyzer(SHIPPED_FP16) as cpu:
        for pixels in (drawn, wide, drawn[:, ::-1].astype(np.float64)):
            expected = cpu.analyze(pixels).landmarks
            np.testing.assert_allclose(
                on_host_driver.analyze(pixels).landmarks, expected, atol=0.05
            )
    assert (
        host_driver.calls.count("cuMemcpyHtoDAsync") == 3 < host_driver.calls.count("cuGraphLaunch")
    )
    assert not [name for name in host_driver.calls if "Alloc" in name]

    assert on_host_driver.analyze(np.full((9000, 4000), 7, np.uint8)).status == "rejected"
    on_host_driver.close()
    assert not host_driver.memory and not host_driver.contexts
    assert host_driver.calls[-1] == "cuDevicePrimaryCtxRelease"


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


def test_another_boards_engine_never_reaches_tensorrt(host_driver, analyzer, tmp_path, monkeypatch):
    trt = pytest.importorskip("tensorrt_rtx", reason="needs the rtx extra")
    monkeypatch.delattr(trt, "Runtime")
    target = Target("tensorrt_rtx", trt.__version__, 75, "x86_64")
    engine = EngineFile(replace(analyzer.info, precision="fp16"), target, b"plan")
    (tmp_path / "any name").write_bytes(engine.to_bytes())
    with pytest.raises(BackendError, match="sm_75.*sm_87.*python -m export.trt"):
        Analyzer(tmp_path / "any name")
    assert not host_driver.contexts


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

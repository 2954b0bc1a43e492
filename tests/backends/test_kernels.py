"""The GPU's preprocessing: NVRTC compiles it, and compiled for the host it matches the CPU's."""

import numpy as np
import pytest

from runtime.backends import kernels
from runtime.backends.preprocess import LIMIT, preprocess, whole_bands
from runtime.geometry import Box
from runtime.read.arrays import DEVICE_DTYPES, DeviceArray

host_cuda = pytest.importorskip("host_cuda", reason="needs the cuda13 extra")
SIZE = (640, 224)
GREY_LEVEL = 2 * LIMIT / 255


@pytest.mark.parametrize("architecture", [87, 90, 110], ids=["Orin", "H100", "Thor"])
def test_nvrtc_compiles_the_kernels(architecture):
    cubin = kernels.compile_kernels(SIZE, architecture)
    assert cubin.startswith(b"\x7fELF")
    assert all(f".text.{name}".encode() in cubin for name in kernels.KERNEL_NAMES)


@pytest.mark.parametrize("turns", range(4))
@pytest.mark.parametrize(
    ("shape", "rough"),
    [
        *[(shape, False) for shape in ((2357, 853), (1201, 451), (641, 227), (400, 154))],
        *[(shape, False) for shape in ((333, 901), (1999, 97), (51, 33), (2, 4))],
        ((5421, 2013), True),
    ],
)
def test_the_kernels_match_the_cpu_within_a_tenth_of_a_grey_level(shape, rough, turns):
    launch, dtype = host_cuda.compile_for_host(SIZE), DEVICE_DTYPES[turns]
    stored_shape = shape[::-1] if turns % 2 else shape
    stored = np.random.default_rng(shape).integers(0, 2**16, stored_shape, np.uint16).astype(dtype)
    box, inverted = whole_bands(Box(2, 1, shape[1] - 3, shape[0] - 1), SIZE[0]), shape[1] > 500
    image, flag = np.empty(SIZE, "f4"), np.zeros(1, "i4")
    scratch, target = np.empty(kernels.SCRATCH_BYTES, "u1"), image.ctypes.data

    film = DeviceArray.of(host_cuda.as_gpu_array(stored)).rot90(turns)
    launch(*kernels.shrink_launch(film, box, SIZE, inverted, rough, target, flag.ctypes.data))
    for step in kernels.normalise_launches(SIZE, target, scratch.ctypes.data):
        launch(*step)
    expected = preprocess(np.rot90(stored, turns), box, SIZE, inverted, rough)
    assert not flag[0] and (image.std() > 0.5 or shape == (2, 4))
    assert np.abs(image - expected).max() < 0.1 * GREY_LEVEL

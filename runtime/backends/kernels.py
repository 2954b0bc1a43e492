"""The preprocessing kernels: their source, their compilation and their arguments."""

from ctypes import c_float, c_int, c_longlong, c_void_p
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import BackendError
from ..geometry import Box
from ..read.arrays import DEVICE_DTYPES, DeviceArray
from . import preprocess
from .driver import bindings, call

KERNEL_NAMES = ("shrink", "sample", "find_window", "normalise")
SAMPLES = preprocess.SAMPLE_ROWS * preprocess.SAMPLE_COLUMNS
SCRATCH_BYTES = 4 * (SAMPLES + 2)  # the samples, then the window
_CONSTANTS = (
    *("SAMPLE_ROWS", "SAMPLE_COLUMNS", "LOW_RANK", "HIGH_RANK"),
    *("GAIN", "LIMIT", "FLAT_SHARE", "FLAT_FLOOR"),
)
_SHRINK_TYPES = (c_void_p, *[c_longlong] * 2, *[c_int] * 6, *[c_int, c_float] * 2, *[c_void_p] * 2)


class Launch(NamedTuple):
    kernel: str
    threads: int
    values: tuple[float, ...]
    types: tuple[Any, ...]


def kernel_source(size: tuple[int, int]) -> str:
    constants = {name: getattr(preprocess, name) for name in _CONSTANTS}
    constants.update(HEIGHT=size[0], WIDTH=size[1])
    defines = "".join(
        f"#define {name} {value}{'f' * isinstance(value, float)}\n"
        for name, value in constants.items()
    )
    return defines + Path(__file__).with_name("preprocess.cu").read_text()


def compile_kernels(size: tuple[int, int], architecture: int) -> bytes:
    """Machine code for sm_<architecture>. Unlike PTX, it loads on a driver older than NVRTC."""
    nvrtc = bindings("nvrtc")
    source = kernel_source(size).encode()
    program = call(nvrtc.nvrtcCreateProgram, source, b"preprocess.cu", 0, [], [])
    try:
        options = [f"--gpu-architecture=sm_{architecture}".encode()]
        if nvrtc.nvrtcCompileProgram(program, len(options), options)[0]:
            log = b" " * call(nvrtc.nvrtcGetProgramLogSize, program)
            call(nvrtc.nvrtcGetProgramLog, program, log)
            reason = log.decode().strip("\0 \n")
            raise BackendError(f"NVRTC cannot compile for sm_{architecture}: {reason}")
        cubin = b" " * call(nvrtc.nvrtcGetCUBINSize, program)
        call(nvrtc.nvrtcGetCUBIN, program, cubin)
        return cubin
    finally:
        call(nvrtc.nvrtcDestroyProgram, program)


def shrink_launch(
    film: DeviceArray,
    box: Box,
    size: tuple[int, int],
    inverted: bool,
    rough: bool,
    image: int,
    flag: int,
) -> Launch:
    """The one launch whose arguments change from film to film."""
    rows, columns = preprocess.pixels_read(box, size, rough)
    down, along = film.strides
    band_rows = preprocess.band_rows(len(rows), size[0])
    cells = len(rows) // band_rows, len(columns)
    values = (
        film.pointer + rows.start * down + columns.start * along,
        *(rows.step * down, columns.step * along),
        *(DEVICE_DTYPES.index(film.dtype), cells[0], band_rows, cells[1]),
        *(int(inverted), int(preprocess.is_enlarged(cells, size))),
        *preprocess.Smoothing.between(cells[0], size[0]),
        *preprocess.Smoothing.between(cells[1], size[1]),
        *(image, flag),
    )
    return Launch("shrink", size[0] * size[1], values, _SHRINK_TYPES)


def normalise_launches(size: tuple[int, int], image: int, scratch: int) -> list[Launch]:
    window, two_pointers = scratch + 4 * SAMPLES, (c_void_p, c_void_p)
    return [
        Launch("sample", SAMPLES, (image, scratch), two_pointers),
        Launch("find_window", SAMPLES, (scratch, window), two_pointers),
        Launch("normalise", size[0] * size[1], (window, image), two_pointers),
    ]

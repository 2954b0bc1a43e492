"""The real kernel source compiled for the host, and a stand-in driver that runs it.

This checks the kernels' arithmetic and our own bookkeeping. It proves nothing about CUDA.
"""

import ctypes
import re
import shutil
import subprocess
import tempfile
import threading
from collections import defaultdict
from contextlib import suppress
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest
from cuda.bindings import driver

from runtime.backends.kernels import kernel_source

PRELUDE = """
#include <math.h>
#include <stdlib.h>
#define __global__
#define __device__
static struct { int x; } blockIdx, blockDim = {128}, threadIdx;
"""


def as_gpu_array(pixels, **more):
    interface = {**pixels.__array_interface__, **more}
    return SimpleNamespace(__cuda_array_interface__=interface, keeps=pixels)


@cache
def compile_for_host(size):
    """Returns launch(name, threads, values, types)."""
    if not shutil.which("g++"):
        pytest.skip("needs g++")
    source = PRELUDE + kernel_source(size)
    for name, parameters in re.findall(r"__global__ void (\w+)\((.*?)\)", source, re.DOTALL):
        arguments = ", ".join(parameter.split()[-1] for parameter in parameters.split(","))
        source += f"""
extern "C" void run_{name}(int threads, {parameters}) {{
    for (blockIdx.x = 0; blockIdx.x * blockDim.x < threads; blockIdx.x++)
        for (threadIdx.x = 0; threadIdx.x < blockDim.x; threadIdx.x++) {name}({arguments});
}}"""
    with tempfile.TemporaryDirectory() as folder:
        command = ["g++", "-O2", "-shared", "-fPIC", "-x", "c++", "-", "-o", f"{folder}/kernels.so"]
        subprocess.run(command, input=source.encode(), check=True)
        library = ctypes.CDLL(f"{folder}/kernels.so")

    def launch(name, threads, values, types):
        typed = [kind(value) for kind, value in zip(types, values, strict=True)]
        getattr(library, f"run_{name}")(threads, *typed)

    return launch


class HostDriver:
    """Each call first goes to the real binding, which checks its arguments' number and types
    before it fails to find a driver."""

    CONTEXT = 77

    def __init__(self, launch):
        self.launch, self.calls, self.memory, self.stacks = launch, [], {}, defaultdict(list)
        self.capture, self.graph, self.kernels = None, [], []
        self.array_context = self.CONTEXT
        self.version, self.architecture = 13020, 87

    @property
    def contexts(self):
        return self.stacks[threading.get_ident()]

    def __getattr__(self, name):
        real = getattr(driver, name)
        if not name.startswith("cu"):
            return real

        def binding(*arguments):
            with suppress(RuntimeError):
                real(*arguments)
            self.calls.append(name)
            return driver.CUresult.CUDA_SUCCESS, self.simulate(name, *arguments)

        return binding

    def enqueue(self, work):
        assert self.contexts, "no context is current"
        work() if self.capture is None else self.capture.append(work)

    def simulate(self, name, *given):
        if name in ("cuMemAlloc", "cuMemHostAlloc"):
            block = np.empty(given[0], np.uint8)
            self.memory[block.ctypes.data] = block
            return block.ctypes.data
        if name in ("cuMemFree", "cuMemFreeHost"):
            del self.memory[given[0]]
        elif name in ("cuMemcpyHtoDAsync", "cuMemcpyDtoHAsync"):
            assert all(given[2] <= len(self.memory[address]) for address in given[:2])
            self.enqueue(lambda: ctypes.memmove(*given[:3]))
        elif name == "cuMemsetD32Async":
            ctypes.memset(given[0], 0, 4 * given[2])
        elif name == "cuModuleGetFunction":
            self.kernels.append(given[1].decode())
            return driver.CUfunction(len(self.kernels))
        elif name == "cuLaunchKernel":
            kernel = self.kernels[int(given[0]) - 1]
            self.enqueue(lambda: self.launch(kernel, given[1] * given[4], *given[9]))
        elif name == "cuStreamBeginCapture":
            self.capture = []
        elif name == "cuStreamEndCapture":
            self.graph, self.capture = self.capture, None
        elif name == "cuGraphLaunch":
            for work in self.graph:
                self.enqueue(work)
        elif name == "cuCtxPushCurrent":
            self.contexts.append(given[0])
        elif name == "cuCtxPopCurrent":
            self.contexts.pop()
        return {
            "cuCtxGetCurrent": driver.CUcontext(0),
            "cuDriverGetVersion": self.version,
            "cuDeviceGetCount": 2,
            "cuDeviceGet": name == "cuDeviceGet" and driver.CUdevice(*given),
            "cuDeviceGetAttribute": divmod(self.architecture, 10)["MINOR" in repr(given)],
            "cuDeviceGetName": b"no GPU\0  ",
            "cuDevicePrimaryCtxRetain": name.endswith("Retain")
            and driver.CUcontext(self.CONTEXT + int(*given)),
            "cuStreamCreate": driver.CUstream(5),
            "cuModuleLoadData": driver.CUmodule(5),
            "cuStreamEndCapture": driver.CUgraph(5),
            "cuGraphInstantiate": driver.CUgraphExec(5),
            "cuMemHostGetDevicePointer": given and given[0],
            "cuPointerGetAttributes": [driver.CUcontext(self.array_context), 0],
        }.get(name)

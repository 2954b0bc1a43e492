"""Build a strongly typed TensorRT engine from an ONNX graph. Needs no torch."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

from runtime.backends.cuda import refuse_cpu_int8
from runtime.backends.driver import Gpu, NoGpuError
from runtime.backends.engine_file import EngineFile
from runtime.backends.onnx import read_info
from runtime.backends.tensorrt import RTX, logger_of, target_of
from runtime.errors import BackendError
from runtime.files import write_atomically


def build_engine(
    graph: bytes, trt: Any, timing_cache: Path, ordinal: int | None = None
) -> EngineFile:
    """For this machine's GPU. With none, TensorRT-RTX builds a portable engine."""
    info = read_info(graph)
    refuse_cpu_int8(info)
    with ExitStack() as stack:
        try:
            gpu = Gpu(ordinal)
        except NoGpuError:
            if trt.__name__ != RTX or ordinal is not None:
                raise
            architecture = None
        else:
            stack.callback(gpu.close)
            stack.enter_context(gpu.current())
            architecture = gpu.architecture
        target = target_of(trt, architecture)
        plan = _build_plan(graph, trt, timing_cache, has_gpu=architecture is not None)
    return EngineFile(info, target, plan)


def _build_plan(graph: bytes, trt: Any, timing_cache: Path, has_gpu: bool) -> bytes:
    logger = logger_of(trt)
    builder = trt.Builder(logger)
    # TensorRT 10 needs this flag, and 11 ignores it.
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, logger)
    if not parser.parse(graph):
        raise BackendError(f"TensorRT cannot parse the graph: {parser.get_error(0)}")

    config = builder.create_builder_config()
    config.clear_flag(trt.BuilderFlag.TF32)  # which would round the FP32 layers to ten bits
    timings = None
    if trt.__name__ == RTX:  # it times no kernels, so it has no timing cache
        config.set_flag(trt.BuilderFlag.REQUIRE_USER_ALLOCATION)  # or its runs cannot be captured
        if has_gpu:
            config.num_compute_capabilities = 1
            config.set_compute_capability(trt.ComputeCapability.CURRENT, 0)
    else:
        timings = _attach_timings(config, timing_cache)
    plan = builder.build_serialized_network(network, config)
    if plan is None:
        raise BackendError(f"TensorRT cannot build the engine: {logger.message}")
    if timings is not None:
        write_atomically(timing_cache, bytes(timings.serialize()))
    return bytes(plan)


def _attach_timings(config: Any, timing_cache: Path) -> Any:
    """Timings from another GPU or version are refused, and the build starts with none."""
    for stored in (timing_cache.read_bytes() if timing_cache.is_file() else b"", b""):
        timings = config.create_timing_cache(stored)
        if timings is not None and config.set_timing_cache(timings, False):
            return timings
    return None

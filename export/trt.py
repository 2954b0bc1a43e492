"""python -m export.trt [--ckpt FILE | --onnx FILE] [--out FILE]"""

import argparse
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from export.engine import build_engine
from export.parity import spot_check
from runtime.backends import SHIPPED_FP16, default_threads, parse_device
from runtime.backends.onnx import OnnxBackend
from runtime.backends.tensorrt import FLAVOURS, TensorRTBackend, import_tensorrt
from runtime.commands.tools import refuse_overwriting, run_command
from runtime.files import write_atomically


def parse(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m export.trt",
        description="Build a TensorRT engine. Given no source, builds the shipped FP16 graph.",
    )
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--ckpt", type=Path, metavar="FILE", help="a checkpoint; needs torch")
    source.add_argument("--onnx", type=Path, metavar="FILE", help="a graph, at its own precision")
    add = parser.add_argument
    add("--out", type=Path, metavar="FILE", help="default: the source's name, as .engine, here")
    add("--precision", choices=("fp16", "int8"), help="with --ckpt (default: fp16)")
    add("--flavour", choices=FLAVOURS, help="default: the first that is installed")
    add("--device", default="cuda", metavar="cuda:N", help="the GPU to build for")
    add("--plan", type=Path, metavar="FILE", help="also write the plain plan, for trtexec or C++")
    options = parser.parse_args(argv)
    if options.precision and not options.ckpt and (options.onnx or options.precision != "fp16"):
        parser.error("--precision needs --ckpt, since a graph has its precision already")
    if options.device.partition(":")[0] != "cuda":
        parser.error("--device is cuda or cuda:N")
    options.source = options.ckpt or options.onnx or SHIPPED_FP16
    options.out = options.out or Path(options.source.name.split(".")[0] + ".engine")
    if options.plan and options.plan.resolve() == options.out.resolve():
        parser.error("--plan and --out name the same file")
    return options


def export(options: argparse.Namespace) -> None:
    for out in filter(None, (options.out, options.plan)):
        refuse_overwriting(options.source, out)
    _, ordinal = parse_device(options.device)
    trt = import_tensorrt((options.flavour,) if options.flavour else FLAVOURS)
    if options.ckpt:
        from export.onnx import checked_graph  # only this needs torch and `train`

        graph = checked_graph(options.ckpt, "int8-trt" if options.precision == "int8" else "fp16")
    else:
        graph = options.source.read_bytes()
    engine = build_engine(graph, trt, Path(f"{options.out}.timing-cache"), ordinal)
    content = engine.to_bytes()

    if engine.target.architecture is None:
        print("There is no GPU here, so the engine has not been run or checked.")
    else:
        with tempfile.TemporaryDirectory() as folder:
            trial = Path(folder) / "trial.engine"
            trial.write_bytes(content)
            with closing(TensorRTBackend(trial, ordinal)) as backend:
                parity = spot_check(OnnxBackend(graph, default_threads()), backend)
        print(f"The engine against ONNX Runtime on the CPU: {parity}.")
    write_atomically(options.out, content)
    if options.plan:
        write_atomically(options.plan, engine.plan)
    print(f"Wrote {options.out}: {engine.info.identity}, built by {engine.target}.")


def main(argv: list[str] | None = None) -> int:
    options = parse(argv)
    return run_command(lambda: export(options))


if __name__ == "__main__":
    sys.exit(main())

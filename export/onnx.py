"""python -m export.onnx --ckpt FILE --out FILE [--precision fp32|fp16|int8]"""

import argparse
import sys
from pathlib import Path

from export.parity import spot_check
from runtime.backends import default_threads
from runtime.backends.onnx import OnnxBackend
from runtime.commands.tools import refuse_overwriting, run_command
from runtime.files import write_atomically


def checked_graph(checkpoint_path: Path, precision: str) -> bytes:
    """The serialised graph, once it has matched the PyTorch model on drawn films."""
    # Imported here so that `export.trt` can import this module on a device with no torch.
    from export.graph import to_onnx
    from train.backend import TorchBackend
    from train.checkpoint import Checkpoint

    checkpoint = Checkpoint.load(checkpoint_path)
    graph = to_onnx(checkpoint, precision)
    parity = spot_check(TorchBackend(checkpoint), OnnxBackend(graph, default_threads()))
    print(f"The {precision} graph against PyTorch: {parity}.")
    return graph


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m export.onnx", description="Export a lean graph.")
    parser.add_argument("--ckpt", type=Path, required=True, metavar="FILE")
    parser.add_argument("--out", type=Path, required=True, metavar="FILE")
    parser.add_argument("--precision", choices=("fp32", "fp16", "int8"), default="fp32")
    options = parser.parse_args(argv)

    def export() -> None:
        refuse_overwriting(options.ckpt, options.out)
        write_atomically(options.out, checked_graph(options.ckpt, options.precision))
        print(f"Wrote {options.out}.")

    return run_command(export)


if __name__ == "__main__":
    sys.exit(main())

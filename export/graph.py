"""The inference graph: a checkpoint less all that only training needs."""

import copy
import logging
import warnings

import torch
from torch import nn

from export.int8 import quantise
from runtime.backends.base import INPUT_NAME, OUTPUT_NAME
from runtime.backends.seal import seal
from train.checkpoint import Checkpoint
from train.decode import Detector
from train.distil import fold_batch_norms
from train.network import AUXILIARY_HEADS, VLDet

OPSET = 18


def lean_network(checkpoint: Checkpoint, precision: str = "fp32") -> VLDet:
    """A copy with no auxiliary heads, and with batch norm folded into the convolutions."""
    network = copy.deepcopy(checkpoint.network).eval().requires_grad_(False)
    for name in AUXILIARY_HEADS:
        if network.heads.pop(name, None):
            delattr(network, name)
    fold_batch_norms(network)
    if precision == "fp16":
        for part in half_precision_parts(network):
            part.half()
    return network


def half_precision_parts(network: VLDet) -> list[nn.Module]:
    """All but the heatmap's last layer and the heads at the peaks, which cost little. A polar
    angle near pi has steps of a tenth of a degree in FP16."""
    return [network.stem, network.stages, network.decoder, network.heatmap.hidden]


def to_onnx(checkpoint: Checkpoint, precision: str) -> bytes:
    network = lean_network(checkpoint, precision)
    if precision.startswith("int8"):
        quantise(network, checkpoint.ranges, for_tensorrt=precision == "int8-trt")
    image = torch.zeros(1, 1, *network.config.input_size)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # from inside torch.export
        program = torch.onnx.export(
            Detector(network).eval(),
            (image,),
            input_names=[INPUT_NAME],
            output_names=[OUTPUT_NAME],
            opset_version=OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    graph = model.graph
    # The exporter's notes hold stack traces, with the paths of the machine that it ran on.
    for item in (
        graph,
        *graph.node,
        *graph.input,
        *graph.output,
        *graph.value_info,
        *graph.initializer,
    ):
        item.ClearField("metadata_props")
    return seal(model, checkpoint.info_at(precision))

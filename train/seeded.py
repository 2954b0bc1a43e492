"""Untrained checkpoints whose outputs still depend on every layer, for parity and timing."""

import torch
from torch import nn

from runtime.backends.preprocess import preprocess, whole_bands
from runtime.geometry import Box
from train.calibrate import calibrate
from train.checkpoint import Checkpoint
from train.config import NetworkConfig
from train.network import Block, VLDet
from train.synthetic import HEIGHT, WIDTH, random_film


def seeded_checkpoint(config: NetworkConfig, seed: int = 0) -> Checkpoint:
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        network = VLDet(config)
        nn.init.normal_(network.heatmap.out.weight, std=0.03)
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1.0  # one film sets the statistics
        elif isinstance(layer, Block):  # its last gain starts at zero, which would silence it
            nn.init.constant_(layer.get_parameter("bn2.weight"), 0.3)
    box = whole_bands(Box(0, 0, WIDTH, HEIGHT), config.input_height)
    image = torch.from_numpy(preprocess(random_film(seed)[0], box, config.input_size))[None, None]
    with torch.no_grad():
        network.features(image)
    return Checkpoint(network.eval(), {"seeded": seed}, calibrate(network, [image]))

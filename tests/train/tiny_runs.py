"""Networks and data sets small enough to train in a second."""

from dataclasses import replace

from conftest import small_config

from train.__main__ import main
from train.checkpoint import read_tensors
from train.fit import Run


def tiny_config(preset="edge", width=8, **changes):
    stages = len(small_config(preset).stage_widths)
    return replace(
        small_config(preset),
        input_height=128,
        input_width=64,
        stage_widths=(width,) * stages,
        block_widths=(width,) * stages,
        stage_depths=(1,) * stages,
        decoder_widths=(width,) * 3,
        context_width=width,
        heatmap_width=4,
        head_width=8,
        **changes,
    )


def train(*options):
    return main(["--no-mixed-precision", *map(str, options)])


def train_until_killed(monkeypatch, *options):
    """It dies as its second epoch ends."""
    train_epoch = Run.train_epoch

    def dies(run, epoch):
        entry = train_epoch(run, epoch)
        if epoch.number == 1:
            raise KeyboardInterrupt
        return entry

    with monkeypatch.context() as patch:
        patch.setattr(Run, "train_epoch", dies)
        try:
            train(*options)
        except KeyboardInterrupt:
            return
    raise AssertionError("The run ended by itself.")


def state_of(out):
    return read_tensors(out / "state.safetensors")

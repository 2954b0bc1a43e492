"""python -m train --data DIR --preset edge|teacher|paper"""

import argparse
import sys
from dataclasses import fields, replace
from pathlib import Path

import torch

from runtime.commands.tools import run_command
from train.aasce import LAYOUT, DataError, list_films, read_split, repair, split_by_patient
from train.backend import has_bfloat16, require_cuda
from train.checkpoint import Checkpoint
from train.config import (
    CORNER_FORMS,
    INTERPOLATIONS,
    LINE_SETS,
    PRESETS,
    RESNET_WIDTHS,
    NetworkConfig,
    Recipe,
)
from train.dataset import Epoch, load_examples, load_negatives
from train.distil import cut_student
from train.fit import Run
from train.network import VLDet


def parse(argv: list[str] | None) -> argparse.Namespace:
    switch = argparse.BooleanOptionalAction
    parser = argparse.ArgumentParser("python -m train", description="Fit the VLDet network.")
    add = parser.add_argument
    add("--data", type=Path, required=True, metavar="DIR", help="films in the AASCE layout")
    add("--preset", choices=PRESETS, default="edge")
    add("--out", type=Path, metavar="DIR", help="default: runs/PRESET; a run found there resumes")
    add("--init", type=Path, metavar="FILE", help="a checkpoint to fine-tune")
    add("--teacher", type=Path, metavar="FILE",
        help="a wider checkpoint to cut the network from, and to distil")  # fmt: skip
    add("--extra", type=Path, action="append", default=[], metavar="DIR",
        help="more films in the same layout, never used for validation")  # fmt: skip
    add("--negatives", type=Path, metavar="DIR", help="films that show no frontal spine")
    add("--epochs", type=int)
    add("--batch-size", type=int)
    add("--learning-rate", type=float)
    add("--seed", type=int)
    add("--device", choices=("cpu", "cuda"), default="cpu")
    add("--mixed-precision", action=switch, help="bfloat16 (default: where the hardware has it)")
    add("--pretrained", action=switch, default=True, help="ImageNet weights (default: on)")
    add = parser.add_argument_group("the paper's variants").add_argument
    add("--corners", choices=CORNER_FORMS)
    add("--cpie", action=switch)
    add("--avie", action=switch)
    add("--vli", choices=LINE_SETS)
    add("--interpolation", choices=INTERPOLATIONS)

    options = parser.parse_args(argv)
    for name in ("epochs", "batch_size", "learning_rate"):
        if (value := getattr(options, name)) is not None and not value > 0:
            parser.error(f"--{name.replace('_', '-')} must be above zero")
    if options.init and options.teacher:
        parser.error("--init and --teacher both say where to start; give one")
    return options


def with_options[Settings: (NetworkConfig, Recipe)](
    settings: Settings, options: argparse.Namespace
) -> Settings:
    given = {field.name: getattr(options, field.name, None) for field in fields(settings)}
    return replace(settings, **{name: value for name, value in given.items() if value is not None})


def train(options: argparse.Namespace) -> None:
    if options.device == "cuda":
        require_cuda()
    config, recipe = PRESETS[options.preset]
    if options.init:  # trained weights need only small steps
        recipe = replace(recipe, epochs=30, learning_rate=recipe.learning_rate / 6)
    recipe = with_options(recipe, options)
    training, validation = split_by_patient(
        read_split(options.data, "training"), recipe.validation_share
    )
    held_out = {film.patient for film in validation}
    for folder in options.extra:
        extra = read_split(folder, "training")
        training += [film for film in extra if film.patient not in held_out and not film.is_leaked]

    torch.manual_seed(recipe.seed)
    if options.init:
        start = Checkpoint.load(options.init)
        if with_options(start.network.config, options) != start.network.config:
            raise DataError(f"{options.init} is not the preset and variant that were asked for.")
        config = start.network.config
    else:
        config = with_options(config, options)

    height = config.input_height
    examples = load_examples(training, height)
    print(
        f"{len(examples)} training films ({len(training) - len(examples)} more have labels past "
        f"repair), {len(validation)} validation films of {len(held_out)} patients."
    )
    if not examples or not any(repair(film.landmarks) for film in validation):
        raise DataError(f"Too few labels are sound to train and validate. {LAYOUT}")
    if options.negatives:
        examples += load_negatives(list_films(options.negatives), height)
    teaching = None
    if options.teacher:
        teacher = Checkpoint.load(options.teacher)
        plain = Epoch(examples, replace(config, describes_film=False), recipe, number=0)
        student, adapter = cut_student(teacher.network, config, recipe, plain.batches())
        start = Checkpoint(student, {"teacher": teacher.info_at("fp32").identity})
        teaching = teacher.network, adapter
    elif not options.init:
        # ImageNet's weights fit only a whole ResNet.
        is_resnet = config.block_widths == RESNET_WIDTHS[: len(config.block_widths)]
        start = Checkpoint(VLDet(config, options.pretrained and is_resnet), {})
    out = options.out or Path("runs") / options.preset
    mixed_precision = options.mixed_precision
    if mixed_precision is None:
        mixed_precision = has_bfloat16(options.device)
    print(f"Training on {options.device} in {'mixed bfloat16' if mixed_precision else 'FP32'}.")
    Run(start, recipe, options.device, mixed_precision, teaching).fit(examples, validation, out)
    print(f"The best checkpoint on validation is {out / 'best.safetensors'}.")


def main(argv: list[str] | None = None) -> int:
    options = parse(argv)
    return run_command(lambda: train(options))


if __name__ == "__main__":
    sys.exit(main())

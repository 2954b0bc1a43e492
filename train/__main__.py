"""python -m train --data DIR --preset edge|teacher|paper"""

import argparse
import shlex
import sys
from dataclasses import fields, replace
from itertools import product
from pathlib import Path

import torch

from runtime.commands.tools import refuse_overwriting, run_command
from runtime.files import check_writable
from train.backend import TorchBackend, has_bfloat16, use_cuda
from train.checkpoint import Checkpoint
from train.config import CORNER_FORMS, INTERPOLATIONS, LINE_SETS, PRESETS, NetworkConfig, Recipe
from train.dataset import load_examples, load_negatives
from train.errors import DataError
from train.films import list_films
from train.fit import Run
from train.keeper import BEST, LAST, History, Keeper
from train.labels.labelled import sound_labels
from train.network import VLDet
from train.ranks import joined, rank, rank_count
from train.splits import add_data_options, read_sides
from train.start import Start, fits_imagenet, shipped_teacher, student_of, taught_further
from train.state import data_digests
from train.thresholds import FEWEST_FILMS

FINE_TUNING_EPOCHS = 30
COMPARED = {
    "mae_deg": "mean error of the largest angle, degrees",
    "tilt_deg": "mean error of a vertebra's tilt, degrees",
    "rejected": "share of films rejected",
}


def parse(argv: list[str] | None) -> argparse.Namespace:
    switch = argparse.BooleanOptionalAction
    parser = argparse.ArgumentParser("python -m train", description="Fit the VLDet network.")
    add = parser.add_argument
    add_data_options(parser)
    add("--preset", choices=PRESETS, help="default: that of --init, or else edge")
    add("--out", type=Path, metavar="DIR", help="default: runs/PRESET; a run found there resumes")
    add("--init", type=Path, metavar="FILE", help="a checkpoint to fine-tune, or to distil further")
    add("--teacher", type=Path, metavar="FILE",
        help="a wider checkpoint to distil; without --init, to cut the network from")  # fmt: skip
    add("--extra", type=Path, action="append", default=[], metavar="DIR",
        help="more labelled films, never used for validation")  # fmt: skip
    add("--negatives", type=Path, action="append", default=[], metavar="DIR",
        help="films that show no frontal spine")  # fmt: skip
    add("--epochs", type=int)
    add("--batch-size", type=int, help="under torchrun, for each process")
    add("--learning-rate", type=float)
    add("--seed", type=int)
    add("--device", choices=("cpu", "cuda"), default="cpu")
    add("--mixed-precision", action=switch, help="bfloat16 (default: where the hardware has it)")
    add("--pretrained", action=switch, default=True,
        help="start from ImageNet, or for edge from the shipped teacher (default: on)")  # fmt: skip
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
    return options


def with_options[Settings: (NetworkConfig, Recipe)](
    settings: Settings, options: argparse.Namespace
) -> Settings:
    given = {field.name: getattr(options, field.name, None) for field in fields(settings)}
    return replace(settings, **{name: value for name, value in given.items() if value is not None})


def plan(options: argparse.Namespace, init: Checkpoint | None) -> tuple[NetworkConfig, Recipe]:
    if init is None:
        config, recipe = PRESETS[options.preset or "edge"]
        config = with_options(config, options)
    else:
        config = init.network.config
        asked = with_options(config, options)
        if (asked.preset, config.preset) == ("edge", "teacher"):  # as vldet 0.1 named it
            print(f"{options.init} is a teacher network, and stays one.")
        elif asked.preset != config.preset:
            raise DataError(f"{options.init} is a {config.preset} network; leave out --preset.")
        if replace(asked, preset=config.preset) != config:
            raise DataError(f"{options.init} is not the variant that was asked for.")
        recipe = PRESETS[config.preset][1]
        if options.teacher:  # the stem has settled, and its backward pass is dear
            recipe = replace(recipe, frozen_stem=True)
        else:  # fitting trained weights to other films needs only small steps
            rate = recipe.learning_rate / 6
            recipe = replace(recipe, epochs=FINE_TUNING_EPOCHS, learning_rate=rate)
    recipe = with_options(recipe, options)
    return config, replace(recipe, batch_size=recipe.batch_size * rank_count())


def train(options: argparse.Namespace) -> None:
    init = Checkpoint.load(options.init) if options.init else None
    config, recipe = plan(options, init)
    teacher_path = options.teacher
    if not (init or teacher_path or fits_imagenet(config)) and options.pretrained:
        teacher_path = shipped_teacher()
    out = options.out or Path("runs") / config.preset
    for source, name in product((options.init, teacher_path), (BEST, LAST)):
        refuse_overwriting(source, out / name)
    torch.manual_seed(recipe.seed)
    teacher = Checkpoint.load(teacher_path) if teacher_path else None

    training, validation = read_sides(options, options.extra)
    negatives = [path for folder in options.negatives for path in list_films(folder)]
    if not rank():
        check_writable(out)
    fine_tunes = init is not None and teacher is None
    judge = TorchBackend(init) if init and fine_tunes else None
    examples = load_examples(training, config.input_height, judge)
    print(
        f"{len(examples)} training films ({sum(film.model_labelled for film in training)} are "
        f"untouched drafts; {len(training) - len(examples)} more have labels past repair), "
        f"{len(validation)} validation films of {len({f.patient for f in validation})} patients."
    )
    if len(examples) < rank_count() or next(sound_labels(validation), None) is None:
        raise DataError("Too few labels are sound to train and validate.")
    examples += load_negatives(negatives, config.input_height)

    if teacher and init:
        start = taught_further(init, teacher)
    elif teacher:
        start = student_of(teacher, config, recipe, examples)
    else:
        start = Start(init or Checkpoint(VLDet(config, options.pretrained), {}))
    mixed_precision = options.mixed_precision
    if mixed_precision is None:
        mixed_precision = has_bfloat16(options.device)
    print(f"Training on {options.device} in {'mixed bfloat16' if mixed_precision else 'FP32'}.")
    if rank_count() > 1:
        print(f"{rank_count()} processes share each batch of {recipe.batch_size}.")
    run = Run(start.checkpoint, recipe, options.device, mixed_precision, start.teaching)
    digests = data_digests(training, validation, negatives)
    history = run.fit(examples, digests, Keeper(out, validation), fine_tunes)
    report(history, out, len(validation))


def report(history: History, out: Path, validation_films: int) -> None:
    if history.start and history.best:
        print(f"On {validation_films} validation films, the starting weights and then the best:")
        for name, title in COMPARED.items():
            print(f"  {history.start[name]:6.2f} {history.best[name]:6.2f}  {title}")
        if not history.best_epoch:
            print("No epoch was as good in all three, so the starting weights stay the best.")
    if validation_films < FEWEST_FILMS:
        print(f"Thresholds and intervals stay as they were: fitting takes {FEWEST_FILMS} films.")
    print(f"The best checkpoint on validation is {out / BEST}; {out / 'losses.png'} shows the run.")
    files = "--ckpt", str(out / BEST), "--out", str(out / "model.onnx")
    print(f"To export it:\npython -m export.onnx {shlex.join(files)} --precision int8")


def main(argv: list[str] | None = None) -> int:
    options = parse(argv)

    def run() -> None:
        if options.device == "cuda":
            use_cuda()
        with joined(options.device):
            train(options)

    return run_command(run)


if __name__ == "__main__":
    sys.exit(main())

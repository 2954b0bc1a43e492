"""A run's state file, and whether a command is the one that left it."""

import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from torch import Tensor

from train.checkpoint import read_tensors, write_tensors
from train.errors import DataError
from train.films import file_digest
from train.labels.labelled import LabelledFilm
from train.ranks import from_every_rank, from_first_rank, rank

STATE_FILE = "state.safetensors"
Groups = dict[str, dict[str, Tensor]]


def data_digests(
    training: Iterable[LabelledFilm], validation: Iterable[LabelledFilm], negatives: Iterable[Path]
) -> dict[str, str]:
    """Of the content, in order. Moving the folder, or saving a label unchanged, changes neither."""
    films, labels = hashlib.sha256(), hashlib.sha256()
    for side in (training, validation):
        for film in side:
            image = film.draft.image if film.draft else None
            reading = image and (image.quarter_turns, image.inverted, image.linear)
            films.update(repr((film.film_digest, reading, image and image.pixel_aspect)).encode())
            labels.update(repr((film.landmarks.tolist(), film.places, film.knows_levels)).encode())
        films.update(b"|")
    films.update("".join(map(file_digest, negatives)).encode())
    return {"films": films.hexdigest(), "labels": labels.hexdigest()}


def save_state(out: Path, groups: Groups, header: dict[str, Any]) -> None:
    tensors = {
        f"{group}/{name}": tensor
        for group, members in groups.items()
        for name, tensor in members.items()
    }
    write_tensors(out / STATE_FILE, tensors, header)


def load_state(out: Path, settings: dict[str, Any]) -> tuple[Groups, dict[str, Any]] | None:
    """None where a run starts afresh. The ranks need not share a disk: the first one reads."""
    for other in from_every_rank(settings):
        if changed := _changed(settings, other):
            raise DataError(f"The ranks differ in their {changed}; give each the same.")
    path = out / STATE_FILE
    stored = from_first_rank(read_tensors(path) if not rank() and path.exists() else None)
    if stored is None:
        return None
    tensors, header = stored
    if "labels" not in header.get("settings", ()):
        raise DataError(
            f"{out} holds a run of an earlier vldet, which kept no record of its films and labels, "
            f"so it cannot resume. Go on from its weights with --init {out / 'last.safetensors'} "
            "and another --out."
        )
    if changed := _changed(settings, header["settings"]):
        raise DataError(
            f"{out} holds a run that differs in its {changed}. Repeat that run's data and options "
            "to resume it, or choose another --out."
        )
    groups: Groups = {}
    for key, tensor in tensors.items():
        group, name = key.split("/")
        groups.setdefault(group, {})[name] = tensor
    return groups, header


def _changed(settings: dict[str, Any], other: dict[str, Any]) -> str:
    return " and ".join(name for name in settings if settings[name] != other.get(name))

"""Find and open the films of a data set."""

import hashlib
from pathlib import Path

from runtime.errors import InputError
from runtime.read import read_film
from runtime.read.film import Film
from train.errors import DataError

FILM_SUFFIXES = {".jpg", ".jpeg", ".png", ".tif", ".tiff", ".bmp", ".dcm"}


def list_films(folder: Path) -> list[Path]:
    if not folder.is_dir():
        raise DataError(f"{folder} is not a folder.")
    films = sorted(
        path
        for path in folder.iterdir()
        if path.suffix.lower() in FILM_SUFFIXES and not path.name.startswith(".")
    )
    if not films:
        raise DataError(f"{folder} holds no film ({', '.join(sorted(FILM_SUFFIXES))}).")
    return films


def open_film(path: Path) -> Film:
    try:
        return read_film(path)
    except InputError as error:
        raise DataError(f"{path}: {error}") from error


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()

"""The files of a data folder, and the film that a label means."""

import os
from collections.abc import Sequence
from pathlib import Path

from runtime.commands.batch import NOT_FILMS
from runtime.commands.out_folder import KEPT_FOLDER
from runtime.read.film_names import FilmNames
from train.errors import DataError


class FilmFinder:
    def __init__(self, root: Path):
        files = []
        for folder, folders, names in root.walk():
            # What `--out` has set aside belongs to films that have changed since.
            folders[:] = [name for name in folders if name[0] != "." and name != KEPT_FOLDER]
            files += [folder / name for name in names if name[0] != "."]
        self.root = root
        self.json_files = sorted(path for path in files if path.suffix.lower() == ".json")
        self._names = FilmNames(str(path) for path in files if not NOT_FILMS.search(path.name))

    def find(
        self, places: Sequence[Path], names: Sequence[str] = (), beside: Path | None = None
    ) -> Path:
        """The first of `places` that exists; else the folder's one film of the first name that
        any has. Of several, one that lies `beside` that file is meant."""
        for place in places:
            if os.path.isfile(place):
                return place
        for name in names:
            films = list(map(Path, self._names.match(name).films))
            films = [film for film in films if beside and film.parent == beside.parent] or films
            if len(films) > 1:
                raise DataError(f"Both {films[0]} and {films[1]} could be its film.")
            if films:
                return films[0]
        wanted = places[0] if places else f"{names[0]}, in {self.root},"
        raise DataError(f"Its film {wanted} is missing.")

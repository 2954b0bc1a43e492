"""Which film a person means by a name: with or without its ending and folders, in any case."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

# Not any suffix, since DICOM files are often named by a UID, with its dots.
ENDING = re.compile(r"\.(dcm|dicom|ima|jpe?g|png|tiff?|bmp)$", re.IGNORECASE)
MOST_SPELLINGS = 20  # more films of one name lie in different folders, and spelling cannot help


class Match(NamedTuple):
    films: list[str]  # several if the name is ambiguous
    closeness: tuple[bool, int] = (False, 0)  # of two rows for one film, the closer one means it


class FilmNames:
    def __init__(self, films: Iterable[str]):
        paths = {film: os.path.abspath(film) for film in films}
        root = os.path.commonpath(map(os.path.dirname, paths.values())) if paths else ""
        self._by_tail: dict[str, list[str]] = defaultdict(list)
        self._by_whole: dict[str, list[str]] = defaultdict(list)
        for film, path in paths.items():
            whole, *tails = _tails(_parts(path[len(root) :]))
            self._by_whole[whole].append(film)
            for tail in tails:
                self._by_tail[tail].append(film)

    def __contains__(self, name: str) -> bool:
        return bool(self._candidates(_parts(name)))

    def match(self, name: str) -> Match:
        parts = _parts(name)
        films = self._candidates(parts)
        if 1 < len(films) <= MOST_SPELLINGS:
            exact = [film for film in films if _spelt_alike(parts[-1], _parts(film)[-1])]
            films = exact or films
        if len(films) != 1:
            return Match(films)
        own = _parts(os.path.abspath(films[0]))
        folders = zip(parts[-2::-1], own[-2::-1], strict=False)
        return Match(films, (_spelt_alike(parts[-1], own[-1]), -sum(a != b for a, b in folders)))

    def _candidates(self, parts: list[str]) -> list[str]:
        if not parts:
            return []
        whole, *tails = _tails(parts)
        if found := self._by_whole.get(whole) or self._by_tail.get(whole):
            return found
        # A path from another computer: it may have folders above those that the films are in.
        return next(filter(None, map(self._by_whole.get, tails)), [])


def _parts(path: str) -> list[str]:
    # Under an ASCII locale, a file's name comes as escaped bytes.
    text = path.encode(errors="surrogateescape").decode(errors="replace")
    plain = unicodedata.normalize("NFKC", text).casefold()
    return [part for part in re.split(r"[/\\]", plain) if part not in ("", ".")]


def _tails(parts: list[str]) -> list[str]:
    """The path less its ending, then less one more folder each time."""
    stem = ENDING.sub("", parts[-1])
    stem = stem.lstrip("0") if stem.isdecimal() else stem  # a spreadsheet makes 7 of 007
    return ["/".join([*parts[start:-1], stem]) for start in range(len(parts))]


def _spelt_alike(name: str, file_name: str) -> bool:
    return name in (file_name, ENDING.sub("", file_name))

"""Which way is up, and whether bone is bright.

The network is taught to find no vertebra in a film that is turned or has dark bone, and to say
what it would take to put it right. A film that shows its spine as it comes takes no further look.
"""

from dataclasses import dataclass, replace
from itertools import product

from ..backends.base import Backend
from ..backends.candidates import Traits
from ..backends.model_info import ModelInfo
from ..read.film import Film
from .search import search
from .spine import Spine

FEWEST_VERTEBRAE = 5
FEWEST_TO_CONVINCE = 11  # eight ways to hold a film are eight chances to imagine a short chain
UNLIKELY = 0.02  # a partial spine is searched again only in ways that are likelier


@dataclass(frozen=True)
class Sighting:
    """What was seen in a film that was held one way."""

    spine: Spine
    first_looks: list[Spine]
    film: Film  # as it was held; the spine's landmarks are in its pixels
    quarter_turns: int = 0  # beyond the film's own, as is `inverted`
    inverted: bool = False


def is_a_spine(spine: Spine, info: ModelInfo, fewest: int = FEWEST_VERTEBRAE) -> bool:
    scores = spine.vertebrae.scores
    return (
        len(scores) >= fewest
        and scores.sum() >= info.spine_score * len(scores)
        and _chance(spine.traits, 0, False) > 0.5
    )


def sight(film: Film, backend: Backend) -> Sighting:
    """Try the film as it is stated to be, then in the ways that the network suggests."""
    info = backend.info
    stated = _held(film, backend, 0, False)
    if not info.describes_film or is_a_spine(stated.spine, info, FEWEST_TO_CONVINCE):
        return stated
    chances = {
        way: max(_chance(look.traits, *way) for look in stated.first_looks)
        for way in list(product(range(4), (False, True)))[1:]
    }
    least = UNLIKELY if is_a_spine(stated.spine, info) else 0
    for way in sorted(chances, key=chances.__getitem__, reverse=True):
        if chances[way] >= least:
            other = _held(film, backend, *way)
            if is_a_spine(other.spine, info, FEWEST_TO_CONVINCE):
                return other
    return stated


def _held(film: Film, backend: Backend, quarter_turns: int, inverted: bool) -> Sighting:
    if quarter_turns or inverted:
        turns = (film.quarter_turns + quarter_turns) % 4
        film = replace(film, quarter_turns=turns, inverted=film.inverted != inverted)
    film = film.upright()
    return Sighting(*search(film, backend), film, quarter_turns, inverted)


def _chance(traits: Traits, quarter_turns: int, inverted: bool) -> float:
    return traits.turns[quarter_turns] * (traits.inverted if inverted else 1 - traits.inverted)

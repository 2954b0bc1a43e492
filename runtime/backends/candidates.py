"""What every back end returns: one row for each peak of the heatmap."""

from dataclasses import dataclass

import numpy as np

from ..geometry import Array, Box

# Columns: score, level, tilt error, then x and y of four corners in the network's input pixels.
CANDIDATE_COLUMNS = 11
# A model that describes the film adds a last row: a score of 0, then these probabilities.
TURNS = slice(0, 4)
INVERTED, IMPLANT, CUT_TOP, CUT_BOTTOM, NOISY, STITCHED = range(4, 10)
TRAIT_COUNT = 10


@dataclass(frozen=True)
class Traits:
    """What the network sees in a look as a whole, as probabilities."""

    turns: tuple[float, ...] = (1.0, 0.0, 0.0, 0.0)  # that 0 to 3 quarter turns bring the head up
    inverted: float = 0.0  # bone is dark
    implant: float = 0.0
    cut_top: float = 0.0  # T1 is not wholly in view
    cut_bottom: float = 0.0  # nor L5
    noisy: float = 0.0
    stitched: float = 0.0  # with an offset that crosses the spine

    @classmethod
    def from_row(cls, row: Array) -> "Traits":
        values = row[1:].tolist()
        return cls(tuple(values[TURNS]), *values[INVERTED:])


NO_TRAITS = Traits()  # for a model that does not describe the film


@dataclass(frozen=True)
class Candidates:
    """Possible vertebrae."""

    scores: Array  # (K,) 0 to 1
    levels: Array  # (K,) the network's guess, 0.0 for T1 to 16.0 for L5
    tilt_errors_deg: Array  # (K,) the network's guess at its own error
    landmarks: Array  # (K, 4, 2) in source pixels

    @classmethod
    def from_rows(cls, rows: Array, box: Box, input_size: tuple[int, int]) -> "Candidates":
        rows = rows.astype(np.float64)
        scale = (box.width / input_size[1], box.height / input_size[0])
        landmarks = rows[:, 3:].reshape(-1, 4, 2) * scale + (box.left, box.top)
        return cls(rows[:, 0], rows[:, 1], rows[:, 2], landmarks)

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, which: Array) -> "Candidates":
        return Candidates(
            self.scores[which],
            self.levels[which],
            self.tilt_errors_deg[which],
            self.landmarks[which],
        )

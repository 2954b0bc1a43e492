"""Measure scoliosis on frontal spine X-rays. Nothing here imports torch."""

from .analyzer import Analyzer
from .comparison import Comparison, compare
from .errors import BackendError, InputError
from .measure.curves import Curve
from .measure.status import REASONS
from .result import Result
from .version import __version__

__all__ = [
    "REASONS",
    "Analyzer",
    "BackendError",
    "Comparison",
    "Curve",
    "InputError",
    "Result",
    "__version__",
    "compare",
]

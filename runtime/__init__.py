"""Measure scoliosis on frontal spine X-rays. Nothing here imports torch."""

from .analyzer import Analyzer
from .errors import BackendError, InputError
from .measure.curves import Curve
from .measure.status import REASONS
from .result import Result
from .version import __version__

__all__ = ["REASONS", "Analyzer", "BackendError", "Curve", "InputError", "Result", "__version__"]

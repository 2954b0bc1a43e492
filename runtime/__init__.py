"""Measure scoliosis on frontal spine X-rays. Nothing here imports torch."""

from runtime.analyzer import Analyzer
from runtime.curves import Curve
from runtime.errors import BackendError, InputError
from runtime.result import Result
from runtime.status import REASONS
from runtime.version import __version__

__all__ = ["REASONS", "Analyzer", "BackendError", "Curve", "InputError", "Result", "__version__"]

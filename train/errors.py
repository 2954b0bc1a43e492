"""How training refuses its input."""

from runtime.errors import InputError


class DataError(InputError):
    """A data set or checkpoint is missing or malformed."""

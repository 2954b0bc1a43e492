"""The two ways an analysis can fail."""


class InputError(ValueError):
    """The film's fault: it cannot be read, or it is not one two-dimensional image."""


class BackendError(RuntimeError):
    """The model's, the driver's or the device's fault."""

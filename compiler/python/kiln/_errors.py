"""What kiln raises."""


class Error(RuntimeError):
    """Any failure of kiln's."""


class ModelError(Error):
    """The model cannot be read or compiled."""


class InvalidArgument(Error, ValueError):
    """A name, type, shape or value does not suit the model."""

"""What the package raises. Each exception carries the library's own message."""


class Error(Exception):
    """The base of every refusal. A check that ran and failed is a `Mismatch` instead."""


class InvalidInput(Error, ValueError):
    """An argument, an option, an array or a model makes no sense, or is beyond a stated limit."""


class Unsupported(Error, NotImplementedError):
    """The request makes sense, but tilewright lacks the operator, the attribute or the type."""


class DoesNotFit(Error):
    """The model needs more memory than the tiles have, or than compiling may take."""


class FileError(Error, OSError):
    """A file cannot be read or written, or is not what it should be."""


class DeviceError(Error, RuntimeError):
    """The program stopped while it ran, as it does on an index that is out of range."""


class Mismatch(AssertionError):
    """A result is outside its bound, or has the wrong shape or type.

    Attributes:
        sizes: From `check`, the size of each dimension in the smallest failing case.
        replay: From `check`, that case as its `replay` argument takes it.
    """

    sizes: dict[str, int] | None = None
    replay: str | None = None


class Notice(UserWarning):
    """The work goes on, but not quite as was asked: an array was converted, for example."""

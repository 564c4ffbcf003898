"""Check tensor kernels and ONNX runtimes under derived error bounds, and run models on a simulated accelerator."""

from ._native import __version__
from .errors import DeviceError, DoesNotFit, Error, FileError, InvalidInput, Mismatch, Notice, Unsupported

__all__ = [
    "DeviceError",
    "DoesNotFit",
    "Error",
    "FileError",
    "InvalidInput",
    "Mismatch",
    "Notice",
    "Unsupported",
    "__version__",
]

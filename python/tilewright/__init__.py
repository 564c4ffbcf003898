"""Check tensor kernels and ONNX runtimes under derived error bounds, and run models on a simulated accelerator."""

from ._native import __version__
from .errors import DeviceError, DoesNotFit, Error, FileError, InvalidInput, Mismatch, Notice, Unsupported
from .jobs import check_runtime, compare, conform, job, outline, profile, replay, train, verify
from .reports import Report
from .session import Session

__all__ = [
    "DeviceError",
    "DoesNotFit",
    "Error",
    "FileError",
    "InvalidInput",
    "Mismatch",
    "Notice",
    "Report",
    "Session",
    "Unsupported",
    "__version__",
    "check_runtime",
    "compare",
    "conform",
    "job",
    "outline",
    "profile",
    "replay",
    "train",
    "verify",
]

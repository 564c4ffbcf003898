"""Check tensor kernels and ONNX runtimes under derived error bounds, and run models on a simulated accelerator."""

from ._native import __version__
from .checking import Accuracy, Approximation, Input, Passed, assert_close, check, floats, indices, integers, mask
from .errors import DeviceError, DoesNotFit, Error, FileError, InvalidInput, Mismatch, Notice, Unsupported
from .jobs import check_runtime, compare, conform, job, narrow, outline, profile, replay, train, verify
from .reports import Report
from .session import Session

__all__ = [
    "Accuracy",
    "Approximation",
    "DeviceError",
    "DoesNotFit",
    "Error",
    "FileError",
    "Input",
    "InvalidInput",
    "Mismatch",
    "Notice",
    "Passed",
    "Report",
    "Session",
    "Unsupported",
    "__version__",
    "assert_close",
    "check",
    "check_runtime",
    "compare",
    "conform",
    "floats",
    "indices",
    "integers",
    "job",
    "mask",
    "narrow",
    "outline",
    "profile",
    "replay",
    "train",
    "verify",
]

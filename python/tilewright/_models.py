"""Models and their inputs, in the forms in which people hold them."""

import os
import warnings
from collections.abc import Iterable, Mapping
from typing import Any, Protocol, TypeAlias

from numpy.typing import ArrayLike

from .errors import Notice


class ModelProto(Protocol):
    """An `onnx.ModelProto`, described so that `onnx` need not be installed."""

    def SerializeToString(self) -> bytes: ...


Path: TypeAlias = str | os.PathLike[str]
Model: TypeAlias = Path | bytes | bytearray | memoryview | ModelProto
Arrays: TypeAlias = Mapping[str, ArrayLike]


def source(model: Model) -> str | bytes:
    """A path, or else the model's bytes."""
    if isinstance(model, str | os.PathLike):
        return os.fsdecode(model)
    if isinstance(model, bytes | bytearray | memoryview):
        return bytes(model)
    if hasattr(model, "SerializeToString"):
        return model.SerializeToString()
    raise TypeError(f"a model is a path, bytes or an onnx.ModelProto, not {type(model).__name__}")


def named(inputs: Any) -> dict[str, Any]:
    if not isinstance(inputs, Mapping):
        raise TypeError(f"inputs are a mapping from the model's names to arrays, not {type(inputs).__name__}")
    return dict(inputs)


def notify(notices: Iterable[str], depth: int) -> None:
    """Warns as from the caller that many frames up."""
    for notice in notices:
        warnings.warn(notice, Notice, stacklevel=depth + 2)

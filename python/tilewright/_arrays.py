"""Arrays as a type's name, a shape and bytes, which is how they reach Rust and other processes."""

from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy
from numpy.typing import ArrayLike, NDArray


def take_apart(values: ArrayLike) -> tuple[str, tuple[int, ...], NDArray[numpy.uint8] | None]:
    """The bytes are in row-major order and the host's byte order. An array of objects has none."""
    array = numpy.asarray(values)
    if array.dtype.hasobject:
        return array.dtype.name, array.shape, None
    native = array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))
    return array.dtype.name, array.shape, numpy.ascontiguousarray(native).reshape(-1).view(numpy.uint8)


def put_together(name: str, shape: Sequence[int], data: NDArray[numpy.uint8]) -> NDArray[Any]:
    """The inverse of `take_apart`. The result shares the bytes."""
    return data.view(getattr(ml_dtypes, name, name)).reshape(shape)

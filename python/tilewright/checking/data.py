"""A case's tensors. They come from the suite's own generator, so a replayed case has the same data on any PyTorch."""

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from .. import _native
from .._tracing.step import type_name
from .cases import Case
from .inputs import Input

_SPECIAL_VALUES = {"nan": [math.nan], "inf": [math.inf, -math.inf]}


def _floats(
    case: Case, name: str, kind: str, shape: Sequence[int], dtype: torch.dtype, specials: list[float]
) -> Tensor:
    width = shape[-1] if shape else 1
    values = _native.sample_floats(kind, case.seed, name, math.prod(shape), width, type_name(dtype), specials)
    return torch.from_numpy(values).to(dtype).reshape(shape)


def make_inputs(inputs: Mapping[str, Input], case: Case, dtype: torch.dtype) -> list[Tensor]:
    def make(name: str, described: Input) -> Tensor:
        shape, options = described.lengths(case.sizes), described.options
        if described.maker == "floats":
            specials = [value for special in case.specials for value in _SPECIAL_VALUES.get(special, [])]
            return _floats(case, name, case.kinds[name], shape, options.get("dtype", dtype), specials)
        below = options.get("below", 2)
        high = options.get("high", (case.sizes[below] if isinstance(below, str) else below) - 1)
        values = torch.from_numpy(
            _native.sample_integers(case.seed, name, math.prod(shape), options.get("low", 0), high)
        )
        return values.to(torch.bool if described.maker == "mask" else options.get("dtype", torch.int64)).reshape(shape)

    return [make(name, described) for name, described in inputs.items()]


def output_gradient(case: Case, index: int, output: Tensor) -> Tensor:
    """Whole numbers if all the inputs are, so that the backward pass is exact too."""
    kind = "whole" if set(case.kinds.values()) == {"whole"} else "normal"
    dtype = torch.float32 if output.dtype == torch.float64 else output.dtype
    return _floats(case, f"gradient {index}", kind, output.shape, dtype, []).to(output.dtype)


def placed(x: Tensor, device: torch.device, layout: int | None) -> tuple[Tensor, Tensor]:
    """A copy on the device, and the buffer that holds it.

    With a `layout` the copy is a view: transposed, with a gap after each element, or with padded rows.
    """
    if layout is None or not x.ndim:
        copy = x.to(device, copy=True)
        return copy, copy
    if layout % 3 == 0 and x.ndim > 1:
        buffer = x.transpose(0, -1).to(device, copy=True, memory_format=torch.contiguous_format)
        return buffer.transpose(0, -1), buffer
    width = x.shape[-1]
    length, part = (2 * width, slice(None, None, 2)) if layout % 3 < 2 else (width + 3, slice(1, width + 1))
    buffer = torch.full((*x.shape[:-1], length), math.nan if x.is_floating_point() else 0, dtype=x.dtype)
    buffer[..., part] = x
    buffer = buffer.to(device)
    return buffer[..., part], buffer

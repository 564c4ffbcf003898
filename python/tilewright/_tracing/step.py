"""What a rule can do: read its operands, and take steps of the running analysis."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from .. import _native
from .memory import Memory, Tracked

Number = bool | int | float
_UNROUNDED = {"neg", "abs", "sign", "floor", "ceil", "round", "trunc", "is_nan", "max", "min", "select"}
_UNROUNDED |= {"equal", "unequal", "greater", "greater_or_equal"}


class NotWhole(Exception):
    """A trace that trusted whole numbers to stay exact has met a step that may not keep them so."""


class Undecided(Exception):
    """What the reference does next depends on a value that is within its bound of a threshold."""


def type_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def is_narrow(dtype: torch.dtype) -> bool:
    return dtype.is_floating_point and dtype.itemsize < 4


def working_type(dtype: torch.dtype) -> torch.dtype:
    return torch.float32 if is_narrow(dtype) else dtype


def wide(x: Tensor) -> Tensor:
    """In the type in which PyTorch's fused ops work."""
    return x.float() if is_narrow(x.dtype) else x


def holds(to: torch.dtype, of: torch.dtype) -> bool:
    """Whether a cast changes no value."""
    if to == of or of == torch.bool:
        return True
    return to.itemsize > of.itemsize and (to.is_floating_point or (not of.is_floating_point and to.is_signed))


@lru_cache(maxsize=1024)
def _rules(leeway: _native.Leeway, dtype: torch.dtype, trusting: bool, sums_in_result: bool) -> _native.Rules:
    return leeway.rules(type_name(dtype), trusting, sums_in_result)


@lru_cache(maxsize=1024)
def _constant(leeway: _native.Leeway, value: float, dtype: torch.dtype) -> Tracked:
    exact = Tracked(torch.tensor(value, dtype=torch.float64), None)
    return Tracked.of(_rules(leeway, dtype, True, False).elementwise("cast", [exact.arrays()], []))


class Step:
    """One ATen op. PyTorch has run it already, and `out` has the shape and type of its first result."""

    def __init__(self, op: Any, out: Tensor, memory: Memory, leeway: _native.Leeway, varies: bool, whole: bool):
        self.op, self.out, self.memory = op, out, memory
        self._leeway, self._varies, self._whole = leeway, varies, whole

    def _rules(self, dtype: torch.dtype | None, sums_in_result: bool = False) -> _native.Rules:
        return _rules(self._leeway, dtype or self.out.dtype, self._whole or not self._varies, sums_in_result)

    def _rounds(self, keeps_whole: bool, operands: Sequence[Tracked]) -> None:
        if self._whole and self._varies and not (keeps_whole and all(x.is_whole() for x in operands)):
            raise NotWhole

    def operand(self, x: Tensor | Number, dtype: torch.dtype | None = None) -> Tracked:
        """A tensor or a number, which may be rounded to `dtype` first. That is the result's type unless given."""
        dtype = dtype or self.out.dtype
        if not isinstance(x, Tensor):
            return _constant(self._leeway, float(x), dtype)
        tracked = self.memory.read(x)
        if holds(dtype, x.dtype):
            return tracked
        if dtype == torch.bool:
            return self.apply("unequal", tracked, self.operand(0, x.dtype), dtype=dtype)
        if x.is_floating_point() and not dtype.is_floating_point:
            tracked = self.apply("trunc", tracked, dtype=x.dtype)
        return Tracked.of(self._rules(dtype).elementwise("cast", [tracked.arrays()], x.shape))

    def apply(self, function: str, *operands: Tracked, dtype: torch.dtype | None = None) -> Tracked:
        if function not in _UNROUNDED:
            self._rounds(function in ("add", "sub", "mul"), operands)
        shape = _broadcast([x.values.shape for x in operands])
        return Tracked.of(self._rules(dtype).elementwise(function, [x.arrays() for x in operands], shape))

    def reduce(self, fold: str, lanes: Tracked, dtype: torch.dtype | None = None) -> Tracked:
        if fold not in _UNROUNDED:
            self._rounds(fold == "sum", [lanes])
        return Tracked.of(self._rules(dtype).reduce(fold, lanes.arrays()))

    def scan(self, fold: str, lanes: Tracked) -> Tracked:
        if fold not in _UNROUNDED:
            self._rounds(fold == "sum", [lanes])
        return Tracked.of(self._rules(None).scan(fold, lanes.arrays()))

    def softmax(self, lanes: Tracked, log: bool) -> Tracked:
        self._rounds(False, [])
        return Tracked.of(self._rules(None).softmax(lanes.arrays(), log))

    def sums(
        self,
        compute: Callable[..., Tensor],
        operands: Sequence[Tracked],
        terms: int | None = None,
        *,
        like: Tensor | None = None,
        in_own_type: bool = False,
    ) -> Tracked:
        """`compute`, which is linear in each operand and has no negative weight, with a result `like` the op's first.

        Each element is a sum of at most so many `terms`, or without that count a plain sum of elements.
        """
        like = self.out if like is None else like
        self._rounds(terms is None or len(operands) > 1, operands)

        def on_planes(planes: list[Any]) -> Any:
            shaped = (torch.from_numpy(plane).view(x.values.shape) for plane, x in zip(planes, operands, strict=True))
            return compute(*shaped).contiguous().numpy()

        rules = self._rules(like.dtype, in_own_type)
        return Tracked.of(rules.multilinear([x.arrays() for x in operands], terms, like.shape, on_planes))


def _broadcast(shapes: Sequence[Sequence[int]]) -> Sequence[int]:
    """Of shapes that PyTorch has found to agree."""
    shape = [1] * max(map(len, shapes))
    for other in shapes:
        for axis, length in enumerate(other, len(shape) - len(other)):
            if length != 1:
                shape[axis] = length
    return shape


def axes_of(x: Tensor, dims: int | Sequence[int] | None) -> list[int]:
    """No axes means all, as it does to PyTorch's reductions."""
    listed = [dims] if isinstance(dims, int) else dims
    return sorted(dim % x.ndim for dim in listed) if listed and x.ndim else list(range(x.ndim))


def lanes_of(x: Tracked, axes: Sequence[int]) -> Tracked:
    """With those axes merged into one, which comes last."""
    shape = x.values.shape
    kept = [axis for axis in range(len(shape)) if axis not in axes]
    merged = [*(shape[axis] for axis in kept), math.prod(shape[axis] for axis in axes)]
    return x.map(lambda plane: plane.permute([*kept, *axes]).reshape(merged))


def along(x: Tracked, dim: int, change: Callable[[Tracked], Tracked]) -> Tracked:
    """Changes the lanes of one axis."""
    lanes = x.map(lambda plane: torch.atleast_1d(plane).movedim(dim, -1))
    return change(lanes).map(lambda plane: plane.movedim(-1, dim))

"""Ops that send elements to places, and may add them up there. PyTorch keeps such sums in the tensor's own type."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ..errors import Unsupported
from .memory import Tracked
from .moves import moved
from .step import Number, Step
from .table import rule


def _added_to(step: Step, x: Tensor, source: Tracked, add: Callable[[Tensor, Tensor], Tensor]) -> Tracked:
    """`add` is linear in its two arguments together, so they go in as one operand."""
    base = step.operand(x)
    errors = None if base.errors is None and source.errors is None else [base.all_errors(), source.all_errors()]
    both = Tracked(
        torch.cat([base.values.flatten(), source.values.flatten()]),
        errors and torch.cat([plane.flatten() for plane in errors]),  # type: ignore[arg-type]
    )

    def compute(plane: Tensor) -> Tensor:
        return add(plane[: x.numel()].view(x.shape), plane[x.numel() :].view(source.values.shape))

    return step.sums(compute, [both], in_own_type=True)


def _sent_by(step: Step, y: Tracked, index: Tensor, dims: Sequence[int] = ()) -> Tracked:
    """A doubtful index spoils all that it could reach: its lane along `dims`, or else everything."""
    doubt = step.memory.doubt(index)
    if doubt is None:
        return y
    lanes = doubt.sum(list(dims), keepdim=True) > 0 if dims else None
    fits = lanes is not None and all(
        axis in [dim % doubt.ndim for dim in dims] or length == y.values.shape[axis]
        for axis, length in enumerate(doubt.shape)
    )
    return y.unbounded_where(lanes if lanes is not None and fits else True)


@rule("scatter")
def _scatter(step: Step, x: Tensor, dim: int, index: Tensor, source: Tensor | Number, reduce: str = "") -> Tracked:
    if not reduce:
        return _sent_by(step, moved(step, [0, 3], (x, dim, index, source), {})[0], index, [dim])
    if reduce != "add":
        raise Unsupported(f"aten.scatter with reduce={reduce!r} has no bound")
    return _scatter_add(step, x, dim, index, source)


@rule("scatter_add")
def _scatter_add(step: Step, x: Tensor, dim: int, index: Tensor, source: Tensor | Number) -> Tracked:
    terms = step.operand(source).map(lambda plane: plane if isinstance(source, Tensor) else plane.expand(index.shape))
    return _sent_by(step, _added_to(step, x, terms, lambda x, terms: x.scatter_add(dim, index, terms)), index, [dim])


@rule("scatter_reduce")
def _scatter_reduce(
    step: Step, x: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, include_self: bool = True
) -> Tracked:
    def scatter(how: str) -> Callable[[Tensor, Tensor], Tensor]:
        return lambda x, terms: x.scatter_reduce(dim, index, terms, how, include_self=include_self)

    base, terms = step.operand(x), step.operand(source)
    if reduce in ("amax", "amin"):
        # An extreme moves no farther than the element that moves most. A negative error marks an overflow.
        reach = (torch.where(plane < 0, math.inf, plane) for plane in (base.all_errors(), terms.all_errors()))
        y = Tracked(scatter(reduce)(base.values, terms.values), scatter("amax")(*reach))
    elif reduce in ("sum", "mean"):
        y = _added_to(step, x, terms, scatter("sum"))
        if reduce == "mean":
            counts = scatter("sum")(torch.ones_like(base.values), torch.ones_like(terms.values))
            y = step.apply("div", y, step.operand(counts))
    else:
        raise Unsupported(f"aten.scatter_reduce with reduce={reduce!r} has no bound")
    return _sent_by(step, y, index, [dim])


@rule("index_add")
def _index_add(step: Step, x: Tensor, dim: int, index: Tensor, source: Tensor, alpha: Number = 1) -> Tracked:
    terms = step.operand(source) if alpha == 1 else step.apply("mul", step.operand(source), step.operand(alpha))
    return _sent_by(step, _added_to(step, x, terms, lambda x, terms: x.index_add(dim, index, terms)), index)


@rule("index_put _unsafe_index_put _index_put_impl")
def _index_put(
    step: Step, x: Tensor, indices: Sequence[Tensor | None], source: Tensor, accumulate: bool = False, *_: Any
) -> Tracked:
    def put(x: Tensor, source: Tensor) -> Tensor:
        return torch.ops.aten.index_put(x, indices, source, accumulate)  # type: ignore[no-any-return]

    base, terms, first = step.operand(x), step.operand(source), indices[0]
    if accumulate:
        y = _added_to(step, x, terms, put)
    elif len(indices) == 1 and first is not None and first.dtype == torch.bool and source.numel() == 1:
        mask = step.memory.read(first).map(lambda plane: plane.reshape(*plane.shape, *[1] * (x.ndim - plane.ndim)))
        return step.apply("select", mask, terms.map(lambda plane: plane.reshape(())), base)
    else:
        y = Tracked(put(base.values, terms.values), put(base.all_errors(), terms.all_errors()))
    for index in indices:
        y = y if index is None else _sent_by(step, y, index)
    return y


def _linear(step: Step, dy: Tensor, rest: Sequence[Any], terms: int | None = None) -> Tracked:
    """An op that is linear in its first argument, and takes at most a shape from other floats."""
    rest = [x.double() if isinstance(x, Tensor) and x.is_floating_point() else x for x in rest]
    return step.sums(lambda dy: step.op(dy, *rest), [step.operand(dy)], terms, in_own_type=True)


@rule("""unfold_backward col2im reflection_pad1d_backward reflection_pad2d_backward reflection_pad3d_backward
    replication_pad1d_backward replication_pad2d_backward replication_pad3d_backward upsample_nearest1d_backward
    upsample_nearest2d_backward upsample_nearest3d_backward _upsample_nearest_exact1d_backward
    _upsample_nearest_exact2d_backward _upsample_nearest_exact3d_backward""")
def _gathered_back(step: Step, dy: Tensor, *rest: Any) -> Tracked:
    return _linear(step, dy, rest)


@rule("embedding_dense_backward")
def _embedding_backward(step: Step, dy: Tensor, index: Tensor, rows: int, padding: int, by_frequency: bool) -> Tracked:
    y = _linear(step, dy, (index, rows, padding, by_frequency), index.numel() if by_frequency else None)
    return _sent_by(step, y, index)


@rule("max_pool2d_with_indices_backward max_pool3d_with_indices_backward")
def _max_pool_backward(step: Step, dy: Tensor, *rest: Any) -> Tracked:
    spatial = 3 if "3d" in str(step.op) else 2
    return _sent_by(step, _linear(step, dy, rest), rest[-1], range(-spatial, 0))


@rule("avg_pool2d_backward avg_pool3d_backward")
def _average_pool_backward(step: Step, dy: Tensor, x: Tensor, kernel: Sequence[int], *rest: Any) -> Tracked:
    spatial = 3 if "3d" in str(step.op) else 2
    return _linear(step, dy, (x, kernel, *rest), math.prod(kernel) ** (spatial // len(kernel)))


@rule("_adaptive_avg_pool2d_backward _adaptive_avg_pool3d_backward")
def _adaptive_pool_backward(step: Step, dy: Tensor, x: Tensor) -> Tracked:
    spatial = 3 if "3d" in str(step.op) else 2
    windows = math.prod(dy.shape[axis] // x.shape[axis] + 2 for axis in range(-spatial, 0))
    return _linear(step, dy, (x,), windows)

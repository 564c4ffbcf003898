"""Reductions, scans, the softmax, and sorting."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _native
from ..errors import Unsupported
from .memory import Tracked
from .step import Number, Step, along, axes_of, is_narrow, lanes_of, wide
from .table import formula, replaces, rule
from .tracer import Tracer

Dims = int | Sequence[int] | None
_FOLDS = {"sum": "sum", "mean": "mean", "prod": "product", "amax": "max", "amin": "min", "any": "max", "all": "min"}


@rule(" ".join(_FOLDS))
def _reduce(step: Step, x: Tensor, dim: Dims = None, keepdim: bool = False, **_: Any) -> Tracked | None:
    fold = _FOLDS[step.op.overloadpacket.__name__]
    if not x.numel() and fold in ("max", "min"):
        return None
    return step.reduce(fold, lanes_of(step.operand(x), axes_of(x, dim)))


@rule("max min")
def _extreme(step: Step, x: Tensor, dim: int | Tensor | None = None, keepdim: bool = False) -> list[Tracked]:
    fold = step.op.overloadpacket.__name__
    if isinstance(dim, Tensor):
        return [step.apply(fold, step.operand(x), step.operand(dim))]
    lanes = lanes_of(step.operand(x), axes_of(x, dim))
    positions = [] if dim is None else [Tracked.of(_native.position_of_extreme(lanes.arrays(), fold == "max"))]
    return [step.reduce(fold, lanes), *positions]


@rule("argmax argmin")
def _position(step: Step, x: Tensor, dim: int | None = None, keepdim: bool = False) -> Tracked:
    lanes = lanes_of(step.memory.read(x), axes_of(x, dim))
    return Tracked.of(_native.position_of_extreme(lanes.arrays(), "max" in str(step.op)))


class _SharedExtreme(torch.autograd.Function):
    """PyTorch divides the gradient by the count of elements that equal the extreme. On rounded values that count might
    be 0 for all that the bound knows, and so a softmax that subtracts its maximum would have no bound on its gradient.
    """

    @staticmethod
    def forward(context: Any, x: Tensor, tracer: Tracer, axes: list[int], greatest: bool) -> Tensor:
        y = (torch.amax if greatest else torch.amin)(x, axes, keepdim=True)
        context.save_for_backward(x, y)
        context.tracer, context.axes = tracer, axes
        return y

    @staticmethod
    def backward(context: Any, dy: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        (x, y), axes = context.saved_tensors, context.axes
        equal = x == y
        doubt = context.tracer.doubt(equal)
        contends = torch.where(doubt, True, equal)
        count = contends.sum(axes, keepdim=True)
        settled = (count == 1) | (doubt.sum(axes, keepdim=True) == 0)
        return torch.where(settled, contends * (dy / count), torch.where(equal, dy, 0)), None, None, None


@replaces(torch.amax, torch.amin, Tensor.amax, Tensor.amin, torch.max, torch.min, Tensor.max, Tensor.min)
def _extreme_with_a_gradient(tracer: Tracer, function: Any, *args: Any, **kwargs: Any) -> Any:
    y = function(*args, **kwargs)
    of_one_tensor = function.__name__.startswith("a") or len(args) + len(kwargs) == 1
    if not (args and of_one_tensor and y.requires_grad) or tracer.memory.is_exact(args[0]):
        return y
    axes = axes_of(args[0], args[1] if len(args) > 1 else kwargs.get("dim", kwargs.get("axis")))
    return _SharedExtreme.apply(args[0], tracer, axes, "max" in function.__name__).reshape(y.shape)


@rule("cumsum cumprod")
def _scan(step: Step, x: Tensor, dim: int, **_: Any) -> Tracked:
    return along(step.operand(x), dim, lambda lanes: step.scan("sum" if "sum" in str(step.op) else "product", lanes))


@rule("cummax cummin", keeps_exact=True)
def _running_extreme(step: Step, x: Tensor, dim: int) -> list[Tracked]:
    tracked, fold = step.operand(x), step.op.overloadpacket.__name__[3:]
    y = along(tracked, dim, lambda lanes: step.scan(fold, lanes))
    positions = Tracked(step.op(tracked.values, dim)[1].double(), None)
    # A position is settled while each element is surely above the extreme before it, or surely below.
    earlier = y.map(lambda plane: plane.roll(1, dim))
    doubt = step.apply("greater", tracked, earlier, dtype=torch.bool).all_errors().index_fill(dim, torch.tensor(0), 0)
    return [y, positions.unbounded_where(doubt.cumsum(dim) > 0)]


@rule("_softmax _log_softmax")
def _softmax(step: Step, x: Tensor, dim: int, _half_to_float: bool) -> Tracked:
    y = along(step.operand(x), dim, lambda lanes: step.softmax(lanes, "log" in str(step.op)))
    # Along any axis but the last, PyTorch stores the exponentials before it divides them.
    return step.apply("cast", y) if is_narrow(x.dtype) and dim not in (-1, x.ndim - 1) else y


@formula("_safe_softmax")
def safe_softmax(x: Tensor, dim: int, dtype: torch.dtype | None = None) -> Tensor:
    """A lane that is masked throughout gives zeros."""
    return torch.softmax(x, dim, dtype).masked_fill((x == -math.inf).all(dim, keepdim=True), 0)


@formula("_softmax_backward_data")
def _softmax_backward(dy: Tensor, y: Tensor, dim: int, _dtype: torch.dtype) -> Tensor:
    dy, y = wide(dy), wide(y)
    weighted = dy * y
    return weighted - y * weighted.sum(dim, keepdim=True)


@formula("_log_softmax_backward_data")
def _log_softmax_backward(dy: Tensor, y: Tensor, dim: int, _dtype: torch.dtype) -> Tensor:
    return wide(dy) - wide(y).exp() * wide(dy).sum(dim, keepdim=True)


@formula("logsumexp")
def _log_sum_exp(x: Tensor, dim: Dims, keepdim: bool = False) -> Tensor:
    """PyTorch takes each of these steps in the input's type."""
    axes = axes_of(x, dim)
    if not x.numel():
        return x.exp().sum(axes).log()
    top = x.amax(axes, keepdim=True)
    top = top.masked_fill(top.isinf(), 0)
    return (x - top).exp().sum(axes, keepdim=True).log() + top


@formula("logcumsumexp")
def _log_cumulative_sum_exp(x: Tensor, dim: int) -> Tensor:
    top = wide(x).amax(dim, keepdim=True)
    return (wide(x) - top).exp().cumsum(dim).log() + top


def _moments(x: Tensor, dim: Dims, correction: Number | None) -> tuple[Tensor, Tensor]:
    x, axes = wide(x), axes_of(x, dim)
    mean = x.mean(axes, keepdim=True)
    count = math.prod(x.shape[axis] for axis in axes) - (1 if correction is None else correction)
    return (x - mean).square().sum(axes, keepdim=True) / max(count, 0), mean


@formula("var")
def _variance(x: Tensor, dim: Dims = None, correction: Number | None = None, keepdim: bool = False) -> Tensor:
    return _moments(x, dim, correction)[0]


@formula("std")
def _deviation(x: Tensor, dim: Dims = None, correction: Number | None = None, keepdim: bool = False) -> Tensor:
    return _moments(x, dim, correction)[0].sqrt()


@formula("var_mean")
def _variance_and_mean(x: Tensor, dim: Dims = None, correction: Number | None = None, keepdim: bool = False) -> Any:
    return _moments(x, dim, correction)


@formula("std_mean")
def _deviation_and_mean(x: Tensor, dim: Dims = None, correction: Number | None = None, keepdim: bool = False) -> Any:
    variance, mean = _moments(x, dim, correction)
    return variance.sqrt(), mean


@formula("linalg_vector_norm")
def _norm(x: Tensor, ord: Number = 2, dim: Dims = None, keepdim: bool = False, dtype: torch.dtype | None = None) -> Any:
    size, axes = wide(x.to(dtype or x.dtype)).abs(), axes_of(x, dim)
    if math.isinf(ord):
        return size.amax(axes) if ord > 0 else size.amin(axes)
    return (size != 0).sum(axes) if ord == 0 else size.pow(ord).sum(axes).pow(1 / ord)


def _sorted(step: Step, x: Tensor, dim: int, descending: bool, stable: bool, part: slice) -> list[Tracked]:
    both = along(step.memory.read(x), dim, lambda lanes: Tracked.of(_native.sort(lanes.arrays(), descending, stable)))

    def half(index: int) -> Tracked:
        return both.map(lambda plane: plane.movedim(dim, -1).tensor_split(2, -1)[index][..., part].movedim(-1, dim))

    return [half(0), half(1)]


@rule("sort")
def _sort(step: Step, x: Tensor, dim: int = -1, descending: bool = False, stable: bool | None = False) -> Any:
    return _sorted(step, x, dim, descending, bool(stable), slice(None))


@rule("topk")
def _top_k(step: Step, x: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Any:
    if not sorted and k > 1:
        raise Unsupported("aten.topk with sorted=False has no bound, as it leaves the order open")
    return _sorted(step, x, dim, largest, False, slice(k))


@rule("kthvalue")
def _kth(step: Step, x: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> Any:
    return _sorted(step, x, dim, False, False, slice(k - 1, k))


@formula("median")
def _median(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    lanes, axis = (x.flatten(), 0) if dim is None else (x, dim)
    values, positions = lanes.kthvalue((lanes.size(axis) + 1) // 2, axis)
    values = values.masked_fill(lanes.isnan().any(axis), math.nan) if x.is_floating_point() else values
    return values if dim is None else (values, positions)

"""Matrix products, convolutions and pooling."""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .. import _native
from .memory import Tracked
from .step import Number, Step, lanes_of, working_type
from .table import formula, rule

aten = torch.ops.aten


@rule("mm bmm mv dot vdot _int_mm")
def _product(step: Step, a: Tensor, b: Tensor) -> Tracked:
    return step.sums(torch.matmul, [step.operand(a), step.operand(b)], a.shape[-1])


def _with_bias(step: Step, y: Tracked, bias: Tracked, terms: int) -> Tracked:
    """A bias may be added to the rounded result, or start the sum and so go through all of its additions."""
    like = torch.empty(bias.values.shape, dtype=working_type(step.out.dtype), device="meta")
    return step.apply("add", y, step.sums(lambda bias: bias, [bias], terms, like=like))


@rule("addmm baddbmm addmv")
def _product_and_sum(step: Step, bias: Tensor, a: Tensor, b: Tensor, beta: Number = 1, alpha: Number = 1) -> Tracked:
    def scaled(x: Tracked, factor: Number) -> Tracked:
        return x if factor == 1 else step.apply("mul", x, step.operand(factor))

    y = scaled(_product(step, a, b), alpha)
    return y if beta == 0 else _with_bias(step, y, scaled(step.operand(bias), beta), a.shape[-1])


@formula("addbmm")
def _sum_of_products(bias: Tensor, a: Tensor, b: Tensor, beta: Number = 1, alpha: Number = 1) -> Tensor:
    return torch.addmm(bias, a.transpose(0, 1).flatten(1), b.flatten(0, 1), beta=beta, alpha=alpha)


def _terms(weights: Tensor, groups: int, over_filters: bool) -> int:
    """How many products meet in an element, if the sum is over the weights' first axis or else their second."""
    return (weights.shape[0] // groups if over_filters else weights.shape[1]) * math.prod(weights.shape[2:])


@rule("convolution")
def _convolution(step: Step, x: Tensor, weights: Tensor, bias: Tensor | None, *geometry: Any) -> Tracked:
    *_, transposed, _, groups = geometry
    terms = _terms(weights, groups, transposed)
    y = step.sums(lambda x, w: aten.convolution(x, w, None, *geometry), [step.operand(x), step.operand(weights)], terms)
    if bias is None:
        return y
    return _with_bias(step, y, step.operand(bias).map(lambda plane: plane.view(-1, *[1] * (x.ndim - 2))), terms)


@rule("convolution_backward")
def _convolution_backward(step: Step, dy: Tensor, x: Tensor, weights: Tensor, *rest: Any) -> list[Tracked | None]:
    _, *geometry, wanted = rest
    *_, transposed, _, groups = geometry
    gradient, inputs, filters = step.operand(dy), step.operand(x), step.operand(weights)

    def of_input(dy: Tensor, w: Tensor) -> Any:
        return aten.convolution_backward(dy, inputs.values, w, None, *geometry, [True, False, False])[0]

    def of_weights(dy: Tensor, x: Tensor) -> Any:
        return aten.convolution_backward(dy, x, filters.values, None, *geometry, [False, True, False])[1]

    places = len(x) * math.prod((x if transposed else dy).shape[2:])
    return [
        step.sums(of_input, [gradient, filters], _terms(weights, groups, not transposed), like=x)
        if wanted[0]
        else None,
        step.sums(of_weights, [gradient, inputs], places, like=weights) if wanted[1] else None,
        step.reduce("sum", lanes_of(gradient, [0, *range(2, dy.ndim)])) if wanted[2] else None,
    ]


def _spatial(step: Step) -> int:
    return 3 if "3d" in str(step.op) else 2


def _per_axis(step: Step, setting: int | Sequence[int]) -> list[int]:
    listed = [setting] if isinstance(setting, int) else list(setting)
    return listed * (_spatial(step) // len(listed))


@rule("avg_pool2d avg_pool3d")
def _average_pool(step: Step, x: Tensor, kernel: Sequence[int], *rest: Any) -> Tracked:
    return step.sums(lambda x: step.op(x, kernel, *rest), [step.operand(x)], math.prod(_per_axis(step, kernel)))


@rule("_adaptive_avg_pool2d _adaptive_avg_pool3d")
def _adaptive_average_pool(step: Step, x: Tensor, size: Sequence[int]) -> Tracked:
    taps = math.prod(x.shape[axis] // max(step.out.shape[axis], 1) + 2 for axis in range(-_spatial(step), 0))
    return step.sums(lambda x: step.op(x, size), [step.operand(x)], taps)


@rule("max_pool2d_with_indices max_pool3d_with_indices", keeps_exact=True)
def _max_pool(
    step: Step, x: Tensor, kernel: Any, stride: Any = (), padding: Any = 0, dilation: Any = 1, _ceil_mode: bool = False
) -> list[Tracked]:
    spatial = _spatial(step)
    area = math.prod(x.shape[-spatial:])
    # The position of each tap of each window. Padding points past the end, where minus infinity is put.
    taps = torch.arange(area).view(x.shape[-spatial:])
    settings = zip(*(_per_axis(step, given) for given in (kernel, stride or kernel, padding, dilation)), strict=True)
    for axis, (size, distance, before, gap) in enumerate(settings):
        reach, count = (size - 1) * gap + 1, step.out.shape[axis - spatial]
        padded = F.pad(taps.movedim(axis, -1), (before, count * distance + reach), value=area).movedim(-1, axis)
        taps = padded.unfold(axis, reach, distance).narrow(axis, 0, count)[..., ::gap]
    taps, tracked = taps.flatten(spatial), step.operand(x)

    def windows(plane: Tensor, padding: float) -> Tensor:
        return F.pad(plane.flatten(-spatial), (0, 1), value=padding)[..., taps]

    lanes = Tracked(windows(tracked.values, -math.inf), windows(tracked.all_errors(), 0))
    tap = Tracked.of(_native.position_of_extreme(lanes.arrays(), True))
    positions = taps.expand(lanes.values.shape).gather(-1, tap.values.long()).clamp(max=area - 1)
    return [step.reduce("max", lanes), Tracked(positions.double(), tap.errors)]

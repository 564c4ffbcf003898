"""Layer, group and batch normalisation, and their backward passes."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .step import wide
from .table import formula

Maybe = Tensor | None


def _statistics(x: Tensor, axes: Sequence[int], epsilon: float) -> tuple[Tensor, Tensor, Tensor]:
    """The mean, the variance, and one over the deviation."""
    mean = x.mean(list(axes), keepdim=True)
    variance = (x - mean).square().mean(list(axes), keepdim=True)
    return mean, variance, torch.rsqrt(variance + epsilon)


def _folded(term: Tensor) -> Tensor:
    """A kernel may fold the mean into the bias, which rounds both again. The tolerance of a division covers that."""
    return wide(term) / 1


def _scaled(x: Tensor, mean: Tensor, factor: Tensor, scale: Maybe, bias: Maybe) -> Tensor:
    factor = factor if scale is None else factor * wide(scale)
    y = (x - mean) * factor
    return y if bias is None else y + _folded(bias)


def _summed(x: Tensor, axes: Sequence[int]) -> Tensor:
    return x.sum(list(axes)) if axes else x


def _gradients(
    dy: Tensor, x: Tensor, mean: Tensor, factor: Tensor, scale: Maybe, axes: Sequence[int], shared: Sequence[int]
) -> tuple[Tensor, Tensor, Tensor]:
    """Of the input, the scale and the bias. The statistics are over `axes`, or fixed if there are none."""
    dy, factor = wide(dy), wide(factor)
    z, dz = (wide(x) - wide(mean)) * factor, dy if scale is None else dy * wide(scale)
    if axes:
        dz = dz - dz.mean(list(axes), keepdim=True) - z * (dz * z).mean(list(axes), keepdim=True)
    return dz * factor, _summed(dy * z, shared), _summed(dy, shared)


@formula("native_layer_norm")
def _layer_norm(x: Tensor, shape: Sequence[int], scale: Maybe, bias: Maybe, epsilon: float) -> Any:
    mean, _, factor = _statistics(wide(x), range(-len(shape), 0), epsilon)
    return _scaled(wide(x), mean, factor, scale, bias), mean, factor


@formula("native_layer_norm_backward")
def _layer_norm_backward(
    dy: Tensor, x: Tensor, shape: Sequence[int], mean: Tensor, factor: Tensor, scale: Maybe, *_: Any
) -> Any:
    return _gradients(dy, x, mean, factor, scale, range(-len(shape), 0), range(x.ndim - len(shape)))


def _by_channel(parameter: Maybe, *shape: int) -> Maybe:
    return None if parameter is None or not parameter.numel() else parameter.reshape(shape)


@formula("native_group_norm")
def _group_norm(x: Tensor, scale: Maybe, bias: Maybe, n: int, c: int, area: int, groups: int, epsilon: float) -> Any:
    x = wide(x).reshape(n, groups, c // groups, area)
    mean, _, factor = _statistics(x, (2, 3), epsilon)
    return _scaled(x, mean, factor, _by_channel(scale, groups, -1, 1), _by_channel(bias, groups, -1, 1)), mean, factor


@formula("native_group_norm_backward")
def _group_norm_backward(
    dy: Tensor, x: Tensor, mean: Tensor, factor: Tensor, scale: Maybe, n: int, c: int, area: int, groups: int, _: Any
) -> Any:
    dy, x = (tensor.reshape(n, groups, c // groups, area) for tensor in (dy, x))
    mean, factor = (statistic.reshape(n, groups, 1, 1) for statistic in (mean, factor))
    return _gradients(dy, x, mean, factor, _by_channel(scale, groups, -1, 1), (2, 3), (0, 3))


def _channels_apart(x: Tensor) -> Tensor:
    return x.reshape(*x.shape[:2], math.prod(x.shape[2:]))


@formula("native_batch_norm")
def _batch_norm(
    x: Tensor, scale: Maybe, bias: Maybe, means: Any, variances: Any, training: bool, momentum: float, epsilon: float
) -> Any:
    stored, x = (x if scale is None else scale).dtype, _channels_apart(wide(x))
    if training:
        # PyTorch normalises by the statistics as it saves them, in the parameters' type.
        mean, variance, _ = (wide(statistic.to(stored)) for statistic in _statistics(x, (0, 2), epsilon))
        factor = wide(torch.rsqrt(variance + epsilon).to(stored))
    else:
        mean, factor = _folded(means)[:, None], torch.rsqrt(wide(variances) + epsilon)[:, None]
    return _scaled(x, mean, factor, _by_channel(scale, -1, 1), _by_channel(bias, -1, 1)), mean, factor


@formula("native_batch_norm_backward")
def _batch_norm_backward(
    dy: Tensor, x: Tensor, scale: Maybe, means: Any, variances: Any, mean: Any, factor: Any, training: bool, *rest: Any
) -> Any:
    if not training:
        mean, factor = means, torch.rsqrt(wide(variances) + rest[0])
    dy, x, axes = _channels_apart(dy), _channels_apart(x), (0, 2) if training else ()
    return _gradients(dy, x, mean[:, None], factor[:, None], _by_channel(scale, -1, 1), axes, (0, 2))

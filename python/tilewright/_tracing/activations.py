"""Activations that PyTorch's decompositions would bound too tightly for its own kernels, or trace too slowly."""

import math

import torch
from torch import Tensor

from .step import Number, wide
from .table import formula

_CUBIC, _LINEAR = 0.044715, math.sqrt(2 / math.pi)


@formula("silu")
def _silu(x: Tensor) -> Tensor:
    return wide(x) * wide(x).sigmoid()


@formula("silu_backward")
def _silu_backward(dy: Tensor, x: Tensor) -> Tensor:
    x = wide(x)
    gate = x.sigmoid()
    return wide(dy) * gate * (1 + x * (1 - gate))


@formula("sigmoid_backward")
def _sigmoid_backward(dy: Tensor, y: Tensor) -> Tensor:
    return dy * (1 - y) * y


@formula("tanh_backward")
def _tanh_backward(dy: Tensor, y: Tensor) -> Tensor:
    return dy * (1 - y * y)


@formula("threshold_backward")
def _threshold_backward(dy: Tensor, x: Tensor, threshold: Number) -> Tensor:
    return dy.masked_fill(x <= threshold, 0)


def _tanh_of_gelu(x: Tensor) -> Tensor:
    """By way of the sigmoid, as many kernels have it. That is the less accurate way, and so covers both."""
    return 2 * torch.sigmoid(2 * _LINEAR * (x + _CUBIC * x * x * x)) - 1


def _probability(x: Tensor, approximate: str) -> Tensor:
    return 0.5 * (1 + (_tanh_of_gelu(x) if approximate == "tanh" else torch.erf(x * math.sqrt(0.5))))


@formula("gelu")
def _gelu(x: Tensor, approximate: str = "none") -> Tensor:
    return wide(x) * _probability(wide(x), approximate)


@formula("gelu_backward")
def _gelu_backward(dy: Tensor, x: Tensor, approximate: str = "none") -> Tensor:
    x = wide(x)
    if approximate == "tanh":
        density = 0.5 * (1 - _tanh_of_gelu(x).square()) * _LINEAR * (1 + 3 * _CUBIC * x * x)
    else:
        density = torch.exp(-0.5 * x * x) / math.sqrt(2 * math.pi)
    return wide(dy) * (_probability(x, approximate) + x * density)


@formula("glu_backward")
def _glu_backward(dy: Tensor, x: Tensor, dim: int) -> Tensor:
    value, gate = x.chunk(2, dim)
    gate = gate.sigmoid()
    return torch.cat([dy * gate, (1 - gate) * gate * value * dy], dim)


@formula("softshrink_backward hardshrink_backward")
def _shrink_backward(dy: Tensor, x: Tensor, limit: Number) -> Tensor:
    return dy.masked_fill(x.abs() <= limit, 0)

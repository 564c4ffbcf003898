"""Losses that PyTorch's decompositions would bound too tightly for its own kernels, or trace too slowly."""

import torch
from torch import Tensor

from .step import wide
from .table import formula

_NONE, _MEAN = 0, 1


def _weights(x: Tensor, labels: Tensor, by_class: Tensor | None, ignored: int) -> tuple[Tensor, Tensor]:
    """The labels with 0 for those that are ignored, and the weight of each."""
    skipped = labels == ignored
    safe = labels.masked_fill(skipped, 0).long()
    return safe, (~skipped).to(wide(x).dtype) if by_class is None else wide(by_class)[safe].masked_fill(skipped, 0)


@formula("nll_loss_forward nll_loss2d_forward")
def _nll(x: Tensor, labels: Tensor, by_class: Tensor | None, reduction: int, ignored: int) -> tuple[Tensor, Tensor]:
    axis, (safe, weights) = min(x.ndim - 1, 1), _weights(x, labels, by_class, ignored)
    picked = wide(x).gather(axis, safe.unsqueeze(axis)).squeeze(axis).masked_fill(labels == ignored, 0)
    losses, total = -picked * weights, weights.sum()
    if reduction == _NONE:
        return losses, total if x.ndim == 1 else torch.zeros(())
    return losses.sum() / total if reduction == _MEAN else losses.sum(), total


@formula("nll_loss_backward nll_loss2d_backward")
def _nll_backward(
    dy: Tensor, x: Tensor, labels: Tensor, by_class: Tensor | None, reduction: int, ignored: int, total: Tensor
) -> Tensor:
    axis, (safe, weights) = min(x.ndim - 1, 1), _weights(x, labels, by_class, ignored)
    slopes = (-(dy / total if reduction == _MEAN else dy) * weights).masked_fill(labels == ignored, 0)
    return torch.zeros(x.shape, dtype=slopes.dtype).scatter(axis, safe.unsqueeze(axis), slopes.unsqueeze(axis))


def _reduced(losses: Tensor, reduction: int) -> Tensor:
    return losses if reduction == _NONE else losses.mean() if reduction == _MEAN else losses.sum()


def _spread(dy: Tensor, slopes: Tensor, reduction: int) -> Tensor:
    share = 1 / max(slopes.numel(), 1) if reduction == _MEAN else 1
    return slopes * torch.full((), share, dtype=slopes.dtype) * dy


# PyTorch takes each step of these in the inputs' type.
@formula("mse_loss")
def _squared(x: Tensor, target: Tensor, reduction: int = _MEAN) -> Tensor:
    return _reduced((x - target).square(), reduction)


@formula("mse_loss_backward")
def _squared_backward(dy: Tensor, x: Tensor, target: Tensor, reduction: int) -> Tensor:
    return _spread(dy, 2 * (x - target), reduction)


@formula("huber_loss")
def _huber(x: Tensor, target: Tensor, reduction: int = _MEAN, delta: float = 1.0) -> Tensor:
    size = (x - target).abs()
    return _reduced(torch.where(size < delta, 0.5 * size * size, delta * (size - 0.5 * delta)), reduction)


@formula("huber_loss_backward")
def _huber_backward(dy: Tensor, x: Tensor, target: Tensor, reduction: int, delta: float) -> Tensor:
    return _spread(dy, (x - target).clamp(-delta, delta), reduction)


@formula("smooth_l1_loss")
def _smooth(x: Tensor, target: Tensor, reduction: int = _MEAN, beta: float = 1.0) -> Tensor:
    return _huber(x, target, reduction, beta) / beta if beta else _reduced((x - target).abs(), reduction)


@formula("smooth_l1_loss_backward")
def _smooth_backward(dy: Tensor, x: Tensor, target: Tensor, reduction: int, beta: float) -> Tensor:
    return (
        _huber_backward(dy, x, target, reduction, beta) / beta if beta else _spread(dy, (x - target).sign(), reduction)
    )

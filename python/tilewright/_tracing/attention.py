"""Scaled dot-product attention, in the precision of fused kernels.

Scores and sums stay in f32, while the probabilities and their gradients are rounded to the inputs' type before they
enter a product. PyTorch chooses among kernels by device and rank, so the bound does not follow its choice.
"""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..errors import Unsupported
from .reductions import safe_softmax
from .step import wide
from .table import formula, replaces
from .tracer import Tracer

Maybe = Tensor | None


def _scale(q: Tensor, scale: float | None) -> float:
    return 1 / math.sqrt(max(q.shape[-1], 1)) if scale is None else scale


def _scores(q: Tensor, k: Tensor, mask: Maybe, causal: bool, scale: float | None) -> Tensor:
    """The scale may be shared out between the operands."""
    factor = _scale(q, scale)
    root = math.sqrt(abs(factor))
    scores = (wide(q) * math.copysign(root, factor)) @ (wide(k) * root).mT
    if causal:
        scores = scores.masked_fill(torch.ones(scores.shape[-2:], dtype=torch.bool).triu(1), -math.inf)
    if mask is None:
        return scores
    return scores.masked_fill(~mask, -math.inf) if mask.dtype == torch.bool else scores + wide(mask)


def _narrowed(x: Tensor, like: Tensor) -> Tensor:
    return wide(x.to(like.dtype))


def _probabilities(scores: Tensor, mask: Maybe) -> Tensor:
    return scores.softmax(-1) if mask is None else safe_softmax(scores, -1)


def _backward(dy: Tensor, q: Tensor, k: Tensor, v: Tensor, y: Tensor, scores: Tensor, scale: Any) -> list[Tensor]:
    """The gradients of q, k, v and the scores.

    A fused kernel works out the scores again, with other errors than those in the sum that it saved. It takes the mean
    of the probabilities' gradient from the rounded output.
    """
    saved = scores.logsumexp(-1, keepdim=True)
    p = (scores - saved.masked_fill(saved == -math.inf, 0)).exp()
    dy, factor = wide(dy), _scale(q, scale)
    ds = p * (dy @ wide(v).mT - (dy * wide(y)).sum(-1, keepdim=True))
    rounded = _narrowed(ds, q)
    return [rounded @ wide(k) * factor, rounded.mT @ wide(q) * factor, _narrowed(p, q).mT @ dy, ds]


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, q: Tensor, k: Tensor, v: Tensor, mask: Maybe, causal: bool, scale: float | None
    ) -> Tensor:
        scores = _scores(q, k, mask, causal, scale)
        y = (_narrowed(_probabilities(scores, mask), q) @ wide(v)).to(q.dtype)
        context.save_for_backward(q, k, v, y, scores)
        context.scale = scale
        return y

    @staticmethod
    def backward(context: Any, dy: Tensor) -> tuple[Maybe, ...]:  # type: ignore[override]
        q, k, v, y, scores = context.saved_tensors
        *gradients, ds = _backward(dy, q, k, v, y, scores, context.scale)
        return *gradients, ds if context.needs_input_grad[3] else None, None, None


def _for_each_head(x: Tensor, q: Tensor) -> Tensor:
    return x if x.shape[-3] == q.shape[-3] else x.repeat_interleave(q.shape[-3] // x.shape[-3], -3)


@replaces(F.scaled_dot_product_attention)
def _attention(
    tracer: Tracer,
    _: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Maybe = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    if dropout_p:
        raise tracer.stop(Unsupported("scaled_dot_product_attention with dropout has no bound"))
    if enable_gqa:
        key, value = _for_each_head(key, query), _for_each_head(value, query)
    return _Attention.apply(query, key, value, attn_mask, is_causal, scale)


# These two are reached when PyTorch's own modules call attention, which cannot be replaced.
@formula("_scaled_dot_product_flash_attention_for_cpu")
def _flash(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    _dropout: float = 0,
    causal: bool = False,
    attn_mask: Maybe = None,
    scale: Any = None,
) -> tuple[Tensor, Tensor]:
    scores = _scores(q, _for_each_head(k, q), attn_mask, causal, scale)
    return _narrowed(_probabilities(scores, attn_mask), q) @ wide(_for_each_head(v, q)), scores.logsumexp(-1)


@formula("_scaled_dot_product_flash_attention_for_cpu_backward")
def _flash_backward(
    dy: Tensor, q: Tensor, k: Tensor, v: Tensor, y: Tensor, *rest: Any, attn_mask: Maybe = None, scale: Any = None
) -> list[Tensor]:
    keys, values = _for_each_head(k, q), _for_each_head(v, q)
    dq, dk, dv, _ = _backward(dy, q, keys, values, y, _scores(q, keys, attn_mask, rest[-1], scale), scale)
    return [dq, *(shared.unflatten(-3, (k.shape[-3], -1)).sum(-3) for shared in (dk, dv))]

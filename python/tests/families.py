"""Kernels as they are written for accelerators, right and subtly wrong, each beside a plain reference."""

import math
from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
from tilewright import Accuracy, floats, indices, integers

F32, F16, BF16 = torch.float32, torch.float16, torch.bfloat16
ALL, NARROW = (F32, F16, BF16), (F16, BF16)


@dataclass(frozen=True)
class Family:
    """Kernels that are right in every type, and kernels with the types in which each is wrong."""

    reference: object
    inputs: dict
    right: list
    wrong: dict
    gradients: bool = False
    sizes: dict = field(default_factory=dict)
    shortcuts: dict = field(default_factory=dict)


def variant(kernel, name, **settings):
    def changed(*inputs):
        return kernel(*inputs, **settings)

    changed.__name__ = f"{kernel.__name__}_{name}"
    return changed


def layer_norm(x, w, b):
    wide = x.float()
    centred = wide - wide.mean(-1, keepdim=True)
    return (centred * torch.rsqrt(centred.square().mean(-1, keepdim=True) + 1e-5) * w + b).to(x.dtype)


def layer_norm_of_pytorch(x, w, b, epsilon=1e-5):
    return F.layer_norm(x.float(), w.shape, w.float(), b.float(), epsilon).to(x.dtype)


def merged_moments(x, block=32):
    """Chan's merging of each block's count, mean and sum of squares."""
    count, mean, squares = 0, 0, 0
    for part in x.float().split(block, -1):
        size, own = part.shape[-1], part.mean(-1, keepdim=True)
        shift, share = own - mean, size / (count + size)
        squares = squares + (part - own).square().sum(-1, keepdim=True) + shift * shift * (count * share)
        count, mean = count + size, mean + shift * share
    return mean, squares


def layer_norm_in_blocks(x, w, b, less=0):
    wide = x.float()
    mean, squares = merged_moments(wide, 512)
    return ((wide - mean) / (squares / max(x.shape[-1] - less, 1) + 1e-5).sqrt() * w + b).to(x.dtype)


def layer_norm_in_one_pass(x, w, b):
    mean = x.float().mean(-1, keepdim=True)
    variance = x.float().square().mean(-1, keepdim=True) - mean * mean
    return ((x - mean) * torch.rsqrt(variance.clamp(min=0) + 1e-5) * w + b).to(x.dtype)


def layer_norm_stores_its_mean(x, w, b):
    centred = x.float() - x.float().mean(-1, keepdim=True).to(x.dtype)
    return (centred * torch.rsqrt(centred.square().mean(-1, keepdim=True) + 1e-5) * w + b).to(x.dtype)


def layer_norm_gradient_takes_the_mean_as_fixed(x, w, b):
    centred = x.float() - x.detach().float().mean(-1, keepdim=True)
    return (centred * torch.rsqrt(centred.square().mean(-1, keepdim=True) + 1e-5) * w + b).to(x.dtype)


def group_norm(x, w):
    return F.group_norm(x.float(), 2, w.float()).to(x.dtype)


def group_norm_by_hand(x, w, interleaved=False):
    groups = x.float().unflatten(1, (3, 2)).transpose(1, 2) if interleaved else x.float().unflatten(1, (2, 3))
    variance, mean = torch.var_mean(groups, (2, 3), correction=0, keepdim=True)
    z = (groups - mean) * (variance + 1e-5).rsqrt()
    return ((z.transpose(1, 2) if interleaved else z).flatten(1, 2) * w[:, None]).to(x.dtype)


def rotated(x, angles):
    even, odd, cos, sin = *x.float().unbind(-1), angles.cos(), angles.sin()
    return torch.stack([even * cos - odd * sin, even * sin + odd * cos], -1).to(x.dtype)


def rotary(x):
    steps, pairs, _ = x.shape
    return rotated(x, torch.outer(torch.arange(steps).float(), 1 / 10000 ** (torch.arange(pairs).float() / pairs)))


def rotary_by_exp(x, positions=F32, first=0):
    steps, pairs, _ = x.shape
    rates = torch.exp(torch.arange(pairs) * (-math.log(10000) / pairs))
    return rotated(x, torch.arange(first, first + steps).to(positions).float()[:, None] * rates)


def rotary_in_complex_numbers(x):
    steps, pairs, _ = x.shape
    angles = torch.arange(steps).double()[:, None] * 1e4 ** (-torch.arange(pairs).double() / pairs)
    turns = torch.polar(torch.ones_like(angles), angles).to(torch.complex64)
    return torch.view_as_real(torch.view_as_complex(x.float().contiguous()) * turns).to(x.dtype)


def gelu(x):
    return F.gelu(x)


def gelu_by_erf(x, root=0.5**0.5):
    wide = x.float()
    return (0.5 * wide * (1 + torch.erf(wide * root))).to(x.dtype)


def gelu_by_tanh(x):
    return F.gelu(x, approximate="tanh")


def tanh_gelu(x):
    wide = x.float()
    return (0.5 * wide * (1 + torch.tanh(0.7978845608028654 * (wide + 0.044715 * wide**3)))).to(x.dtype)


def tanh_gelu_by_sigmoid(x):
    wide = x.float()
    return (wide * torch.sigmoid(1.5957691216057308 * wide * (1 + 0.044715 * wide * wide))).to(x.dtype)


def tanh_gelu_overflows(x):
    wide = x.float()
    power = torch.exp(1.5957691216057308 * wide * (1 + 0.044715 * wide * wide))
    return (wide * power / (power + 1)).to(x.dtype)


def cumsum(x):
    return x.cumsum(-1)


def cumsum_in_blocks(x, carried=F32, memory=1):
    carry, parts = 0, []
    for block in x.float().split(256, -1):
        parts.append(block.cumsum(-1) + carry)
        carry = (block.sum(-1, keepdim=True) + carry * memory).to(carried)
    return torch.cat(parts, -1).to(x.dtype)


def cumsum_by_doubling(x):
    sums, gap = x.float(), 1
    while gap < x.shape[-1]:
        sums, gap = sums + F.pad(sums, (gap, -gap)), 2 * gap
    return sums.to(x.dtype)


def total(x):
    return x.sum(-1)


def total_backwards(x, most=None):
    return x.float()[:, :most].flip(-1).cumsum(-1)[:, -1].to(x.dtype)


def total_truncates(x):
    return (x.float().sum(-1).view(torch.int32) & -65536).view(F32).to(x.dtype)


def variance(x):
    return x.float().var(-1, correction=0).to(x.dtype)


def variance_in_blocks(x):
    return (merged_moments(x, 64)[1][:, 0] / x.shape[-1]).to(x.dtype)


def variance_from_squares(x):
    return (x.float().square().mean(-1) - x.float().mean(-1).square()).to(x.dtype)


def variance_averages_its_blocks(x):
    return torch.stack([part.var(-1, correction=0) for part in x.float().split(1024, -1)]).mean(0).to(x.dtype)


def log_sum_exp(x):
    return x.float().logsumexp(-1)


def log_sum_exp_online(x, start=-math.inf):
    top, sums = torch.full((len(x),), start), 0
    for block in x.float().split(256, -1):
        new = torch.maximum(top, block.detach().amax(-1))
        top, sums = new, sums * (top - new).exp() + (block - new[:, None]).exp().sum(-1)
    return top + sums.log()


def smoothed_loss(logits, labels):
    return F.cross_entropy(logits.float(), labels, ignore_index=0, label_smoothing=0.1, reduction="none")


def smoothed_loss_fused(logits, labels, less=0):
    wide = logits.float()
    picked, mean = wide.gather(1, labels[:, None])[:, 0], wide.sum(-1) / max(wide.shape[1] - less, 1)
    return torch.where(labels == 0, 0, wide.logsumexp(-1) - (0.9 * picked + 0.1 * mean))


def causal_conv(x, w, b):
    return F.conv1d(F.pad(x, (3, 0)), w, b)


def causal_conv_by_taps(x, w, b, kept=F32, mode="constant", tile=None):
    if tile:
        return torch.cat([causal_conv_by_taps(part, w, b) for part in x.split(tile, -1)], -1)
    padded, y = F.pad(x.float(), (3, 0), mode), b.float()[:, None]
    for tap in range(4):
        y = (y + w[..., tap].float() @ padded[..., tap : tap + x.shape[-1]]).to(kept or x.dtype).float()
    return y.to(x.dtype)


def embedding(table, ids):
    return F.embedding(ids, table.float()).to(table.dtype)


def embedding_by_a_product(table, ids):
    return (F.one_hot(ids, len(table)).float() @ table.float()).to(table.dtype)


class Overwriting(torch.autograd.Function):
    @staticmethod
    def forward(context, table, ids):
        context.save_for_backward(table, ids)
        return table[ids]

    @staticmethod
    def backward(context, dy):
        table, ids = context.saved_tensors
        return torch.zeros_like(table).index_copy(0, ids, dy), None


def embedding_gradient_overwrites(table, ids):
    return Overwriting.apply(table, ids)


def embedding_gradient_adds_in_the_storage_type(table, ids):
    return table[ids]


def top_k(x):
    return x.topk(3)


def top_k_of_blocks(x, each=3, fill=-math.inf):
    blocks = F.pad(x, (0, -x.shape[1] % 64), value=fill).unflatten(1, (-1, 64))
    values, places = blocks.topk(each if blocks.shape[1] > 2 else 3)
    places = places + 64 * torch.arange(blocks.shape[1])[:, None]
    best, among = values.flatten(1).topk(3)
    return best, places.flatten(1).gather(1, among)


def quantised_product(x, w, scale):
    return (x.float() @ (w.float() * scale.float())).to(x.dtype)


def quantised_product_scales_last(x, w, scale, held=torch.int8, narrow=False):
    y = x.float() @ w.to(held).float()
    return ((y.to(x.dtype) if narrow else y) * scale.float()).to(x.dtype)


def quantise(x):
    scale = x.float().abs().amax(-1, keepdim=True).clamp(min=1e-8) / 127
    return (x.float() / scale).round().to(torch.int8), scale


def quantise_by_a_reciprocal(x, rounding=torch.round):
    top = x.float().abs().amax(-1, keepdim=True).clamp(min=1e-8)
    return rounding(x.float() * (127 / top)).to(torch.int8), top * (1 / 127)


def windowed_attention(q, k, v):
    steps = torch.arange(q.shape[1])
    distance = steps[:, None] - steps
    scores = (q @ k.mT * q.shape[-1] ** -0.5).masked_fill((distance < 0) | (distance >= 32), -math.inf)
    return scores.softmax(-1) @ v


def windowed_attention_of_pytorch(q, k, v, window=32, padded=1):
    allowed = torch.ones(q.shape[1], q.shape[1], dtype=torch.bool).tril().triu(1 - window)
    scale = (q.shape[-1] + -q.shape[-1] % padded) ** -0.5
    return F.scaled_dot_product_attention(q[None], k[None], v[None], allowed, scale=scale)[0]


def windowed_attention_in_f32(q, k, v, fixed_sum=False):
    allowed = torch.ones(q.shape[1], q.shape[1], dtype=torch.bool).tril().triu(-31)
    scores = (q.float() @ k.float().mT / math.sqrt(q.shape[-1])).masked_fill(~allowed, -math.inf)
    powers = (scores - scores.detach().amax(-1, keepdim=True)).exp()
    sums = powers.sum(-1, keepdim=True)
    return (powers @ v.float() / (sums.detach() if fixed_sum else sums)).to(q.dtype)


ATTENTION_SIZES = {"heads": [1, 2], "steps": range(1, 100), "depth": range(1, 34)}
FAMILIES = [
    Family(
        layer_norm,
        {"x": "rows width", "w": "width", "b": "width"},
        [layer_norm, layer_norm_of_pytorch, layer_norm_in_blocks],
        {
            layer_norm_in_one_pass: [F32],
            layer_norm_stores_its_mean: NARROW,
            layer_norm_gradient_takes_the_mean_as_fixed: ALL,
            variant(layer_norm_of_pytorch, "with_another_epsilon", epsilon=1e-6): ALL,
            variant(layer_norm_in_blocks, "unbiased", less=1): ALL,
        },
        gradients=True,
    ),
    Family(
        group_norm,
        {"x": "batch 6 length", "w": "6"},
        [group_norm, group_norm_by_hand],
        {variant(group_norm_by_hand, "interleaved", interleaved=True): ALL},
        gradients=True,
    ),
    Family(
        rotary,
        {"x": "steps pairs 2"},
        [rotary_by_exp, rotary_in_complex_numbers],
        {
            variant(rotary_by_exp, "with_positions_in_f16", positions=F16): ALL,
            variant(rotary_by_exp, "counts_from_one", first=1): ALL,
        },
        gradients=True,
    ),
    Family(
        gelu,
        {"x": "rows width"},
        [gelu, gelu_by_erf],
        {gelu_by_tanh: ALL, variant(gelu_by_erf, "with_a_short_constant", root=0.7071): [F32]},
        gradients=True,
    ),
    Family(
        tanh_gelu,
        {"x": "rows width"},
        [gelu_by_tanh, tanh_gelu_by_sigmoid],
        {gelu: ALL, tanh_gelu_overflows: ALL},
        gradients=True,
    ),
    Family(
        cumsum,
        {"x": "rows width"},
        [cumsum, cumsum_in_blocks, cumsum_by_doubling],
        {
            variant(cumsum_in_blocks, "carries_in_bf16", carried=BF16): ALL,
            variant(cumsum_in_blocks, "carries_one_block", memory=0): ALL,
        },
    ),
    Family(
        total,
        {"x": "rows width"},
        [total, total_backwards],
        {variant(total_backwards, "stops_at_4096", most=4096): ALL, total_truncates: ALL},
    ),
    Family(
        variance,
        {"x": "rows width"},
        [variance, variance_in_blocks],
        {variance_from_squares: [F32], variance_averages_its_blocks: ALL},
    ),
    Family(
        log_sum_exp,
        {"x": "rows width"},
        [log_sum_exp, log_sum_exp_online],
        {variant(log_sum_exp_online, "starts_from_zero", start=0.0): ALL},
        gradients=True,
    ),
    Family(
        smoothed_loss,
        {"logits": "rows classes", "labels": indices("rows", below="classes")},
        [smoothed_loss, smoothed_loss_fused],
        {variant(smoothed_loss_fused, "spreads_over_the_other_classes", less=1): ALL},
        gradients=True,
    ),
    Family(
        causal_conv,
        {"x": "2 channels length", "w": "filters channels 4", "b": "filters"},
        [causal_conv, causal_conv_by_taps],
        {
            variant(causal_conv_by_taps, "rounds_after_each", kept=None): NARROW,
            variant(causal_conv_by_taps, "repeats_the_edge", mode="replicate"): ALL,
            variant(causal_conv_by_taps, "has_no_halo", tile=1024): ALL,
        },
        sizes={"channels": range(1, 34), "filters": range(1, 18)},
    ),
    Family(
        embedding,
        {"table": "words depth", "ids": indices("tokens", below="words")},
        [embedding, embedding_by_a_product],
        {embedding_gradient_overwrites: ALL, embedding_gradient_adds_in_the_storage_type: NARROW},
        gradients=True,
    ),
    Family(
        top_k,
        {"x": "rows width"},
        [top_k, top_k_of_blocks],
        {
            variant(top_k_of_blocks, "keeps_one_of_each", each=1): ALL,
            variant(top_k_of_blocks, "pads_with_zeros", fill=0.0): ALL,
        },
        sizes={"width": range(3, 3000)},
    ),
    Family(
        quantised_product,
        {
            "x": "m k",
            "w": integers("k n", low=-128, high=127, dtype=torch.int8),
            "scale": floats("n", data=["positive", "small"]),
        },
        [quantised_product, quantised_product_scales_last],
        {
            variant(quantised_product_scales_last, "unsigned", held=torch.uint8): ALL,
            variant(quantised_product_scales_last, "after_rounding", narrow=True): NARROW,
        },
    ),
    Family(
        quantise,
        {"x": "rows width"},
        [quantise, quantise_by_a_reciprocal],
        {variant(quantise_by_a_reciprocal, "truncates", rounding=torch.trunc): ALL},
    ),
    Family(
        windowed_attention,
        {"q": "heads steps depth", "k": "heads steps depth", "v": "heads steps depth"},
        [windowed_attention, windowed_attention_of_pytorch],
        {
            variant(windowed_attention_of_pytorch, "one_too_wide", window=33): ALL,
            variant(windowed_attention_of_pytorch, "scales_by_the_padded_depth", padded=8): ALL,
        },
        sizes=ATTENTION_SIZES,
    ),
    Family(
        windowed_attention_of_pytorch,
        {"q": "heads steps depth", "k": "heads steps depth", "v": "heads steps depth"},
        [windowed_attention_of_pytorch, windowed_attention_in_f32],
        {variant(windowed_attention_in_f32, "with_no_gradient_through_the_sum", fixed_sum=True): ALL},
        gradients=True,
        sizes=ATTENTION_SIZES,
        # Past one block of 32 queries, PyTorch's kernel rounds the keys' gradient once for each block.
        shortcuts={(windowed_attention_of_pytorch, F16): Accuracy(intermediates=F16)},
    ),
]

"""PyTorch's own CPU kernels against plain references. With TILEWRIGHT_COMPILE set, torch.compile's too."""

import math
import os

import pytest
import tilewright

torch = pytest.importorskip("torch")
F = torch.nn.functional
F32, F16, BF16 = torch.float32, torch.float16, torch.bfloat16


def widened(formula):
    """The strictest reference: all in f32, and rounded once."""

    def reference(*inputs):
        return formula(*(x.float() if x.is_floating_point() else x for x in inputs)).to(inputs[0].dtype)

    return reference


def standardised(x, axes):
    centred = x - x.mean(axes, keepdim=True)
    return centred / (centred.square().mean(axes, keepdim=True) + 1e-5).sqrt()


def shifted(x):
    return x - x.detach().amax(-1, keepdim=True)


def log_softmax(x):
    return shifted(x) - shifted(x).exp().sum(-1, keepdim=True).log()


def attention(q, k, v):
    return (q @ k.mT / math.sqrt(q.shape[-1])).softmax(-1) @ v


def windows(x, size):
    return x.unfold(2, size, 1).unfold(3, size, 1)


X, XW = {"x": "rows width"}, {"x": "rows width", "w": "width"}
IMAGE = {"x": "2 4 height length"}
FUNCTIONS = {
    "softmax": (lambda x: x.softmax(-1), widened(lambda x: shifted(x).exp() / shifted(x).exp().sum(-1, True)), X),
    "log_softmax": (lambda x: x.log_softmax(-1), widened(log_softmax), X),
    "logsumexp": (lambda x: x.logsumexp(-1), lambda x: shifted(x).exp().sum(-1).log() + x.detach().amax(-1), X),
    "sigmoid": (torch.sigmoid, widened(lambda x: 1 / (1 + (-x).exp())), X),
    "tanh": (torch.tanh, widened(lambda x: 2 * torch.sigmoid(2 * x) - 1), X),
    "silu": (F.silu, widened(lambda x: x / (1 + (-x).exp())), X),
    "gelu": (F.gelu, widened(lambda x: 0.5 * x * (1 + (x / math.sqrt(2)).erf())), X),
    "softplus": (F.softplus, widened(lambda x: x.exp().log1p()), X),
    "mish": (F.mish, widened(lambda x: x * x.exp().log1p().tanh()), X),
    "elu": (F.elu, widened(lambda x: torch.where(x > 0, x, x.clamp(max=0).exp() - 1)), X),
    "variance": (lambda x: x.var(-1, correction=0), widened(lambda x: (x - x.mean(-1, True)).square().mean(-1)), X),
    "norm": (lambda x: torch.linalg.vector_norm(x, dim=-1), widened(lambda x: (x * x).sum(-1).sqrt()), X),
    "cumsum": (lambda x: x.cumsum(-1), widened(lambda x: x @ torch.ones(x.shape[1], x.shape[1]).triu()), X),
    "layer_norm": (lambda x, w: F.layer_norm(x, w.shape, w), widened(lambda x, w: standardised(x, -1) * w), XW),
    "rms_norm": (
        lambda x, w: F.rms_norm(x, w.shape, w, 1e-5),
        widened(lambda x, w: x * (x.square().mean(-1, True) + 1e-5).rsqrt() * w),
        XW,
    ),
    "group_norm": (
        lambda x: F.group_norm(x, 2),
        widened(lambda x: standardised(x.reshape(2, 2, -1), -1).reshape(x.shape)),
        IMAGE,
    ),
    "linear": (
        F.linear,
        widened(lambda x, w, b: (x[:, None] * w).sum(-1) + b),
        {"x": "rows width", "w": "5 width", "b": "5"},
    ),
    "conv2d": (
        F.conv2d,
        widened(lambda x, w: torch.einsum("nchwij,fcij->nfhw", windows(x, 3), w)),
        {**IMAGE, "w": "3 4 3 3"},
    ),
    "avg_pool2d": (lambda x: F.avg_pool2d(x, 3, 1), widened(lambda x: windows(x, 3).mean((-1, -2))), IMAGE),
    "cross_entropy": (
        lambda x, labels: F.cross_entropy(x.float(), labels),
        lambda x, labels: -log_softmax(x.float()).gather(1, labels[:, None]).mean(),
        {**X, "labels": tilewright.indices("rows", below="width")},
    ),
    "attention": (F.scaled_dot_product_attention, attention, dict.fromkeys("qkv", "1 2 height length")),
}


def check(kernel, reference, inputs, **options):
    sizes = {"rows": range(1, 20), "width": range(1, 600), "height": range(4, 40), "length": range(4, 40)}
    used = {word for shape in inputs.values() for word in getattr(shape, "shape", shape).split()}
    sizes = {dimension: values for dimension, values in sizes.items() if dimension in used}
    return tilewright.check(kernel, reference, inputs, sizes=sizes, cases=40, **options)


@pytest.mark.parametrize("dtype", [F32, F16, BF16], ids=str)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_forward(name, dtype):
    if name == "log_softmax" and dtype != F32:
        # It stores the sum of the exponentials, and then its logarithm, in the narrow type.
        with pytest.raises(tilewright.Mismatch, match="within bounds if"):
            check(*FUNCTIONS[name], dtype=dtype)
    else:
        check(*FUNCTIONS[name], dtype=dtype)


# These work from a saved result, in which the digits that they need have been rounded away.
FROM_THE_RESULT = ["sigmoid", "tanh", "silu", "logsumexp", "attention"]


@pytest.mark.parametrize("name", [name for name in FUNCTIONS if name not in FROM_THE_RESULT])
def test_backward(name):
    check(*FUNCTIONS[name], gradients=True)


@pytest.mark.parametrize("name", FROM_THE_RESULT)
def test_a_backward_pass_that_cancels_holds_on_small_data(name):
    check(*FUNCTIONS[name], gradients=True, data="small")


def test_the_sigmoids_gradient_is_lost_where_its_result_rounds_to_one():
    with pytest.raises(tilewright.Mismatch, match="the gradient of x differs"):
        check(*FUNCTIONS["sigmoid"], gradients=True, data="large")


def test_a_layer_norm_adds_up_its_bias_gradient_in_the_narrow_type():
    def layer_norm(x, b):
        return F.layer_norm(x, b.shape, None, b)

    with pytest.raises(tilewright.Mismatch, match="(?s)the gradient of b.*the sums are kept in bfloat16"):
        check(layer_norm, layer_norm, {"x": "rows 16", "b": "16"}, dtype=BF16, gradients=True, data="normal")


@pytest.mark.skipif("TILEWRIGHT_COMPILE" not in os.environ, reason="takes a minute and a C++ compiler")
def test_compiled():
    """All the functions are one graph, which the compiler builds far sooner than each alone."""
    inputs = {f"{name}_{own}": shape for name, (*_, shapes) in FUNCTIONS.items() for own, shape in shapes.items()}

    def together(part):
        def every(*tensors):
            results, start = [], 0
            for function in FUNCTIONS.values():
                results.append(function[part](*tensors[start : start + len(function[2])]))
                start += len(function[2])
            return results

        return every

    kernel = torch.compile(together(0), dynamic=True, fullgraph=True)
    # Sizes of 1, and sizes that happen to be equal, would each be compiled again.
    sizes = {"rows": [7, 11], "width": range(41, 600), "height": range(12, 20), "length": range(20, 40)}
    tilewright.check(kernel, together(1), inputs, sizes=sizes, cases=40)

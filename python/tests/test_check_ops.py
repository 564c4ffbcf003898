"""Each op's bound holds PyTorch's own kernel, forward and backward, and refuses a result that is a little off."""

import math
import warnings

import pytest
import tilewright
from tilewright import floats, indices, integers, mask

torch = pytest.importorskip("torch")
F = torch.nn.functional
TYPES = [torch.float32, torch.float16, torch.bfloat16]

X, XY, XYZ = ({name: "a b" for name in names} for names in ("x", "xy", "xyz"))
POSITIVE = {"x": floats("a b", data="positive")}
CUBE, IMAGE, VOLUME = {"x": "a b c"}, {"x": "a 4 h w"}, {"x": "2 2 5 h w"}
PICKS = {"x": "a b", "at": indices("a c", below="b")}
ROWS = {"x": "a b", "at": indices("c", below="a")}
SENT = {"x": "a b", "at": indices("a c", below="b"), "y": "a c"}
LABELS = {"x": "a b", "labels": indices("a", below="b")}
HEADS = {"q": "2 2 c a", "k": "2 2 b a", "v": "2 2 b a"}
BY_CHANNEL = {"x": "a 4 h w", "scale": "4", "bias": "4"}
SIZES = {"a": range(1, 12), "b": range(2, 70), "c": range(1, 9), "h": range(5, 12), "w": range(5, 20)}


def written_in_place(x, y):
    z = x.clone()
    z[:, ::2] = y[:, ::2] * 3
    z.t()[0].mul_(z[:, 1].clone())
    z += y
    z[y > 1] = 0.1
    return z


def written_through_out(x, y):
    z = torch.empty_like(x)
    torch.mul(x.detach(), y.detach(), out=z)
    return z + x


def recurrence(x, y):
    state, states = torch.zeros_like(x[0]), torch.empty_like(x)
    for step in range(len(x)):
        state = state * y[step].sigmoid() + x[step]
        states[step] = state
    return states


def softmax_by_hand(x, y):
    scores = x.float() * y.float().tanh()
    powers = (scores - scores.amax(-1, keepdim=True)).exp()
    return powers / powers.sum(-1, keepdim=True)


def quantised(x):
    scale = x.float().abs().amax(-1, keepdim=True).clamp(min=1e-6) / 127
    return (x.float() / scale).round().clamp(-127, 127).to(torch.int8).float() * scale


def routed(x):
    top, at = (x.float() * 1.1).topk(2)
    return torch.zeros(x.shape).scatter(1, at, top.softmax(-1))


def attention_module(x):
    weights = torch.linspace(-1, 1, 48).reshape(12, 4).to(x.dtype)
    options = {"training": False, "need_weights": False}
    arguments = (4, 2, weights, None, None, None, False, 0.0, weights[:4], None)
    return F.multi_head_attention_forward(x, x, x, *arguments, **options)[0]


def of_x(names, inputs=X, module=torch):
    return {name: (getattr(module, name), inputs) for name in names.split()}


OPS = {
    **of_x("neg abs sign floor ceil round trunc frac square reciprocal exp exp2 expm1 sigmoid tanh erf erfc"),
    **of_x("sin cos tan atan sinh cosh asinh relu sum mean amax amin max min var std norm t clone nan_to_num"),
    **of_x("sqrt rsqrt log log2 log10 log1p", POSITIVE),
    **of_x("add sub mul div maximum minimum atan2 hypot logaddexp remainder fmod fmax", XY),
    **of_x("silu gelu elu selu celu softplus softsign mish relu6 leaky_relu hardtanh hardswish", module=F),
    **of_x("hardsigmoid logsigmoid tanhshrink softshrink hardshrink normalize", module=F),
    **of_x("mse_loss l1_loss smooth_l1_loss huber_loss cosine_similarity pairwise_distance", XY, F),
    "inverse trigonometry": (lambda x: (x.sin() * 0.9).asin() + (x.cos() * 0.9).acos() + (x.sin() / 2).atanh(), X),
    "gelu by tanh": (lambda x: F.gelu(x, approximate="tanh"), X),
    "glu": (F.glu, {"x": "a 6"}),
    "prelu": (F.prelu, {"x": "a 4 b", "slope": "4"}),
    "numbers": (lambda x: (0.3 - x * 0.1 + 1e-3) / 0.7 + 2 / (x * x + 1), X),
    "alpha": (lambda x, y: torch.add(x, y, alpha=0.3), XY),
    "powers": (lambda x: x**3 + x**-2 + x**0.5 + x**-0.5 + x**1.7 + 0.9**x, POSITIVE),
    "power of tensors": (lambda x, y: (x.abs() + 0.5) ** y.tanh(), XY),
    "lerp": (lambda x, y, z: torch.lerp(x, y, z.sigmoid()) + torch.lerp(x, y, 0.3), XYZ),
    "addcmul": (lambda x, y, z: torch.addcmul(x, y, z, value=0.3), XYZ),
    "clamp": (lambda x, y: (x * y).clamp(-0.3, 0.7) + x.clamp(min=y), XY),
    "floor division": (lambda x: x.detach() // 3 + (x * 1.1) % 3 + torch.div(x, 3, rounding_mode="trunc"), X),
    "broadcast": (lambda x, y, z: x * y[:, None] + z, {"x": "a b c", "y": "a c", "z": ""}),
    "casts": (lambda x: (x.double() * 1.1).half().float().bfloat16(), X),
    "fp8": (lambda x: x.clamp(-400, 400).to(torch.float8_e4m3fn).float(), X),
    "where": (lambda x, y: torch.where((x * y > 0.1) & ~(y <= -1) | (x == 2), x * 3, -y), XY),
    "mask": (lambda x, keep: (x * 1.1).masked_fill(keep, -0.1) * keep.any(0) + keep.sum(), {**X, "keep": mask("a b")}),
    "selected by a mask": (lambda x, keep: (x * 1.1)[keep], {**X, "keep": mask("a b")}),
    "views": (lambda x: (x * 1.1).permute(2, 0, 1).flatten(1)[:, 1::2].unsqueeze(0).expand(2, -1, -1) * 3, CUBE),
    "joined": (lambda x, y: torch.cat([x * y, torch.stack([x, -y]).sum(0).flip(1).roll(1, 0)], 1).chunk(2), XY),
    "triangles": (lambda x: (x * 1.1).tril() - (x * 0.7).triu(1) + torch.diag_embed(x[0] * 3).diagonal(), X),
    "repeats": (lambda x: (x * 1.1).repeat(2, 1).repeat_interleave(3, 1).unfold(1, 3, 2), X),
    "padding": (lambda x: [F.pad(x * 1.1, (2, 1, 0, 2), mode) for mode in ("reflect", "replicate", "circular")], IMAGE),
    "constant padding": (lambda x: F.pad(x * 1.1, (2, -1), value=0.1), X),
    "unfold and fold": (lambda x: F.fold(F.unfold(x * 1.1, 3), x.shape[2:], 3), IMAGE),
    "nearest": (lambda x: F.pixel_shuffle(F.interpolate(x * 1.1, scale_factor=2), 2), IMAGE),
    "in place": (written_in_place, XY),
    "out": (written_through_out, XY),
    "recurrence": (recurrence, XY),
    "gather": (lambda x, at: (x * 1.1).gather(1, at), PICKS),
    "index": (lambda x, at: ((x * 1.1)[at], x.index_select(0, at), F.embedding(at, x * 3)), ROWS),
    "one hot": (lambda x, labels: x * F.one_hot(labels, x.shape[1]), LABELS),
    "scatter add": (lambda x, at, y: x.scatter_add(1, at, y * 1.1), SENT),
    "scatter mean": (lambda x, at, y: x.scatter_reduce(1, at, y, "mean"), SENT),
    "scatter max": (lambda x, at, y: x.scatter_reduce(1, at, y, "amax", include_self=False), SENT),
    "index add": (lambda x, at, y: x.index_add(0, at, y) + x.index_put((at,), y, True), {**ROWS, "y": "c b"}),
    "reductions": (lambda x: (x.sum((0, 2)), x.mean(1, keepdim=True), (x * 1.1).amax(0), x.min(-1)), CUBE),
    "moments": (lambda x: (*torch.var_mean(x, -1, correction=0), x.norm(p=1, dim=1), x.norm(p=3, dim=1)), X),
    "product": (lambda x: ((1 + x.sin() / 4).prod(0), (1 + x.sin() / 4).cumprod(0)), X),
    "positions": (lambda x: (x.sum(), x.argmax(1), (x * 1.1).argmin(0), (x > 0).all(1), (x * 1.1 > 1).sum(0)), X),
    "cumsum": (lambda x: x.cumsum(0) + x.cumsum(1), X),
    "cummax": (lambda x: (x * 1.1).cummax(1), X),
    "logsumexp": (lambda x: x.logsumexp(-1), X),
    "logcumsumexp": (lambda x: x.float().logcumsumexp(-1), X),
    "sorting": (lambda x: (*x.sort(stable=True), *(x * 1.1).sort(0, descending=True), *x.topk(2), *x.median(1)), X),
    "routing": (routed, X),
    "quantised": (quantised, X),
    "softmax": (lambda x: (x.softmax(-1), x.softmax(0)), X),
    "log_softmax": (lambda x: (x.log_softmax(-1), x.log_softmax(0)), X),
    "softmax by hand": (softmax_by_hand, XY),
    "additive mask": (lambda x: (x + torch.full_like(x, torch.finfo(x.dtype).min).triu(1)).softmax(-1), X),
    "products": (lambda x, y: (x @ y.T, x[0] @ y[0], x @ y[0], torch.outer(x[0], y[0])), XY),
    "einsum": (lambda x, y: torch.einsum("abc,adc->abd", x, y), {"x": "a b c", "y": "a 3 c"}),
    "linear": (F.linear, {"x": "a b", "weights": "c b", "bias": "c"}),
    "baddbmm": (lambda x, y, z: z.baddbmm(x, y, beta=0.3, alpha=0.7), {"x": "2 a b", "y": "2 b c", "z": "c"}),
    "integer product": (
        lambda x, w: x * (w.int() @ w.int().T).sum(1),
        {"x": "a", "w": integers("a 2", low=-3, high=3)},
    ),
    "conv1d": (lambda x, w, b: F.conv1d(x, w, b, 2, 1), {"x": "a c w", "weights": "3 c 3", "bias": "3"}),
    "conv2d": (lambda x, w: F.conv2d(x, w, None, 1, 2, 2, 2), {**IMAGE, "weights": "6 2 3 2"}),
    "conv3d": (F.conv3d, {**VOLUME, "weights": "3 2 2 2 3"}),
    "transposed": (lambda x, w, b: F.conv_transpose2d(x, w, b, 2, 1), {**IMAGE, "weights": "4 3 3 3", "bias": "3"}),
    "max pool": (lambda x: F.max_pool2d(x * 1.1, 3, 2, 1, (1, 2), ceil_mode=True, return_indices=True), IMAGE),
    "max pools": (lambda x: (F.max_pool3d(x * 1.1, 2), F.max_pool1d(x[0, 0] * 1.1, 2)), VOLUME),
    "average pool": (lambda x: F.avg_pool2d(x, 3, 2, 1, True, False), IMAGE),
    "adaptive pool": (lambda x: F.adaptive_avg_pool2d(x, (2, 3)), IMAGE),
    "layer norm": (lambda x, w, b: F.layer_norm(x, w.shape, w, b), {**X, "scale": "b", "bias": "b"}),
    "rms norm": (lambda x, w: F.rms_norm(x, w.shape, w, 1e-6), {**X, "scale": "b"}),
    "group norm": (lambda x, w, b: F.group_norm(x, 2, w, b), BY_CHANNEL),
    "instance norm": (F.instance_norm, IMAGE),
    "batch norm": (lambda x, w, b: F.batch_norm(x, None, None, w, b, True), BY_CHANNEL),
    "fixed batch norm": (lambda x, w, b: F.batch_norm(x, b.detach(), w.detach().abs() + 1, w, b), BY_CHANNEL),
    "cross entropy": (F.cross_entropy, LABELS),
    "smoothed": (lambda x, labels: F.cross_entropy(x, labels, ignore_index=0, label_smoothing=0.1), LABELS),
    "by class": (lambda x, at, w: F.cross_entropy(x, at, w.detach().abs(), reduction="none"), {**LABELS, "w": "b"}),
    "binary cross entropy": (lambda x, y: F.binary_cross_entropy_with_logits(x, y.sigmoid().detach()), XY),
    "divergence": (lambda x, y: F.kl_div(x.log_softmax(1), y.softmax(1).detach(), reduction="batchmean"), XY),
    "attention": (F.scaled_dot_product_attention, HEADS),
    "causal attention": (lambda q, k, v: F.scaled_dot_product_attention(q[0], k[0], v[0], is_causal=True), HEADS),
    "masked attention": (F.scaled_dot_product_attention, {**HEADS, "keep": mask("c b")}),
    "shared heads": (lambda q, k, v: F.scaled_dot_product_attention(q, k[:, :1], v[:, :1], enable_gqa=True), HEADS),
    "attention module": (attention_module, {"x": "a 2 4"}),
    "tables": (lambda x: x * torch.arange(0.1, 0.1 + 0.3 * (x.shape[1] - 0.5), 0.3, dtype=x.dtype).cos(), X),
    "literals": (lambda x: x * torch.tensor([0.1], dtype=x.dtype) + x.new_full((1,), math.pi), X),
}


def checked(kernel, name, dtype, **options):
    reference, inputs = OPS[name]
    words = " ".join(getattr(shape, "shape", shape) for shape in inputs.values()).split()
    sizes = {dimension: values for dimension, values in SIZES.items() if dimension in words}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return tilewright.check(kernel, reference, inputs, dtype=dtype, sizes=sizes, **options)


@pytest.mark.parametrize("dtype", TYPES, ids=str)
@pytest.mark.parametrize("name", OPS)
def test_pytorch_keeps_the_bound_of_its_own_op(name, dtype):
    # PyTorch adds up a layer norm's parameter gradients in their own type, as test_check_pytorch.py shows.
    gradients = name != "layer norm" or dtype == torch.float32
    # On a processor without f16 arithmetic, it adds a convolution's patches into an f16 tensor one by one.
    sums_are_narrow = dtype == torch.float16 and name in ("conv1d", "conv2d", "conv3d", "transposed")
    accuracy = tilewright.Accuracy(sums=dtype) if sums_are_narrow else None
    checked(OPS[name][0], name, dtype, gradients=gradients, cases=10, accuracy=accuracy)


@pytest.mark.parametrize("name", OPS)
def test_the_bound_refuses_a_thousandth_more_in_the_result_or_in_its_gradient(name):
    def scaled(result, forward, backward):
        if not isinstance(result, torch.Tensor):
            return [scaled(part, forward, backward) for part in result]
        if not result.is_floating_point():
            return result
        result = result.clone()
        result.register_hook(lambda gradient: gradient * backward)
        return result + (result.detach() * (forward - 1)).nan_to_num(0, 0, 0)

    more = {"casts": 1.02, "fp8": 1.2}.get(name, 1.001)
    reference, options = OPS[name][0], {"gradients": True, "cases": 4, "data": "normal"}
    assert checked(reference, name, torch.float32, **options).unchecked < 0.2
    with pytest.raises(tilewright.Mismatch, match="output.* differs"):
        checked(lambda *x: scaled(reference(*x), more, 1), name, torch.float32, **options)
    if name not in ("sign", "floor", "ceil", "round", "trunc"):
        with pytest.raises(tilewright.Mismatch, match="gradient of .* differs"):
            checked(lambda *x: scaled(reference(*x), 1, more), name, torch.float32, **options)

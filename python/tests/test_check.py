"""`check` and `assert_close` as their user meets them: arguments, reports, warnings and refusals."""

import math
import re
import subprocess
import sys

import pytest
import tilewright
from tilewright import Accuracy, Approximation, InvalidInput, Mismatch, Notice, Unsupported, assert_close, check

torch = pytest.importorskip("torch")
X, AB = {"x": "rows width"}, {"a": "m k", "b": "k n"}
pytestmark = pytest.mark.filterwarnings("error::tilewright.Notice")


def softmax(x):
    return x.softmax(-1)


def double(x):
    return x * 2


def report(kernel, reference, inputs=X, **options):
    with pytest.raises(Mismatch) as caught:
        check(kernel, reference, inputs, **options)
    return caught.value


def seen_by_the_kernel(inputs, **options):
    seen = []

    def first(*tensors):
        return tensors[0] * 2

    check(lambda *tensors: seen.append(tensors) or first(*tensors), first, inputs, **options)
    return seen


def forgets_the_tail(x):
    return torch.cat([x[:, :48] * 2, x[:, 48:]], 1) if len(x) > 2 else x * 2


def test_a_failure_is_shrunk_and_its_last_line_replays_it():
    failure = report(forgets_the_tail, double, dtype=torch.bfloat16, gradients=True)
    assert isinstance(failure, AssertionError) and failure.sizes == {"rows": 3, "width": 49}
    heading, *body, line = str(failure).splitlines()
    assert heading == "the output differs from the reference, at sizes rows=3, width=49 in torch.bfloat16"
    assert "Wrong in 3 of 147 elements" in body[1] and re.match(r" +\[\d, 48\] ", body[3])
    with pytest.raises(Mismatch) as again:
        eval(line.strip())
    assert str(again.value).splitlines()[:7] == str(failure).splitlines()[:7]
    assert check(double, double, X, replay=failure.replay).worst < 1


def test_a_replayed_line_gives_the_same_data_for_ever():
    [(x, at)] = seen_by_the_kernel({"x": "n", "at": tilewright.indices("n", below=9)}, replay="n=3 | x=far | seed=7")
    assert (x.tolist(), at.tolist()) == ([255.57012939453125, 256.64263916015625, 257.6521911621094], [8, 1, 7])


def test_cases_follow_the_seed_and_reach_every_kind_and_both_sides_of_each_power():
    first, again, other = (seen_by_the_kernel(X, seed=seed) for seed in (1, 1, 2))
    assert len(first) == 100 and all(torch.equal(a, b) for (a,), (b,) in zip(first, again, strict=True))
    assert [x.shape for (x,) in first] != [x.shape for (x,) in other]
    for axis in (0, 1):
        sizes = {x.shape[axis] for (x,) in first}
        assert 1 in sizes and max(sizes) > 4096 and {size.bit_length() for size in sizes} >= set(range(1, 14))
    assert all(min(x.shape) < 200 for (x,) in first)
    long = [x for (x,) in first if x.shape[1] > 200]
    for is_kind in (
        lambda x: x.min() > 200,
        lambda x: x.abs().max() < 0.01,
        lambda x: x.std() > 100,
        lambda x: torch.equal(x, x.round()),
        lambda x: 0 <= x.min() and x.max() < 9,
    ):
        assert any(map(is_kind, long))


def test_sizes_and_kinds_of_input_are_honoured():
    inputs = {
        "x": tilewright.floats("rows 3 width", data="positive"),
        "scale": tilewright.floats("", dtype=torch.float32),
        "at": tilewright.indices("rows", below="classes", dtype=torch.int32),
        "w": tilewright.integers("width", low=-8, high=7, dtype=torch.int8),
        "keep": tilewright.mask("rows"),
    }
    sizes = {"width": [8, 70_000], "rows": range(40, 0, -4), "classes": [5]}
    seen = seen_by_the_kernel(inputs, dtype=torch.float16, sizes=sizes, cases=20)
    assert {x.shape[2] for x, *_ in seen} == {8, 70_000} and all(len(x) % 4 == 0 and x.min() >= 0 for x, *_ in seen)
    assert [x.dtype for x in seen[0]] == [torch.float16, torch.float32, torch.int32, torch.int8, torch.bool]
    assert {value for _, _, at, *_ in seen for value in at.tolist()} == set(range(5))
    assert {value for *_, w, _ in seen for value in w[:99].tolist()} == set(range(-8, 8))


def test_a_reference_that_is_quadratic_or_loops_gets_lower_sizes(monkeypatch):
    from tilewright.checking import campaign

    monkeypatch.setattr(campaign, "MOST_WORK", 100_000)
    lengths = []
    check(lambda x: lengths.append(len(x)) or x[:, None] * x, lambda x: x[:, None] * x, {"x": "n"}, cases=30)
    assert len(lengths) == 30 and 200 < max(lengths) < 320


class Impatient(torch.autograd.Function):
    forward = staticmethod(lambda _, x: x * 2)
    backward = staticmethod(lambda _, dy: dy.view(3))


@pytest.mark.parametrize(
    ("kernel", "heading"),
    [
        (lambda x: (x * 2).squeeze(), "the output has the wrong shape"),
        (lambda x: (x * 2).double(), "the output has the wrong type"),
        (lambda x: (x * 2, x), "the number of outputs is wrong"),
        (lambda x: None, "the number of outputs is wrong"),
        (lambda x: (x * 2).tolist()[0][0], "the output is not a tensor"),
        (lambda x: (x * 2, x.data.neg_())[0].detach() + (x - x.detach()) * 2, "the kernel changed its input x"),
        (lambda x: x * 2 + 0 * x[:, 1:2].reshape(len(x), 1), "the kernel raised RuntimeError"),
        (lambda x: x.detach() * 2, "the kernel has no backward pass"),
        (Impatient.apply, "the kernel's backward pass raised RuntimeError"),
        (lambda x: x + x.detach(), "the gradient of x differs from the reference"),
        (lambda x: x * math.nan, "the output differs from the reference"),
    ],
)
def test_each_way_to_fail_is_named(kernel, heading):
    failure = report(kernel, double, gradients=True)
    assert str(failure).startswith(f"{heading}, at sizes rows=1, width=1 ")
    assert isinstance(failure.__cause__, RuntimeError) == ("raised" in heading)


def cut(x, bits):
    return (x.view(torch.int32) & -(1 << 24 - bits)).view(torch.float32)


def summed_in_halves(x):
    total = x[:, 0]
    for column in x.T[1:]:
        total = total + column
    return total


@pytest.mark.parametrize(
    ("kernel", "reference", "inputs", "dtype", "claim"),
    [
        (lambda a, b: cut(a, 11) @ cut(b, 11), torch.matmul, AB, torch.float32, "the products are TF32"),
        (lambda x: cut(x.exp(), 15), torch.exp, X, torch.float32, "exp has a relative error of 2**-14"),
        (lambda x: cut(x.abs().log(), 17), lambda x: x.abs().log(), X, torch.float32, "log has a relative error"),
        (lambda x: x.erf() + 1e-5, torch.erf, X, torch.float32, "erf has an absolute error of 2**-16"),
        (lambda x: 2 * torch.sigmoid(2 * x) - 1, torch.tanh, X, torch.float32, "tanh has an absolute error of 2**-20"),
        (lambda x: x * cut(torch.tensor(1 / 3), 16), lambda x: x / 3, X, torch.float32, "division and square roots"),
        (summed_in_halves, lambda x: x.sum(1), {"x": "rows 40"}, torch.float16, "the sums are kept in float16"),
        (
            lambda x: x.sin() * x - x,
            lambda x: (x.float().sin() * x - x).to(x.dtype),
            X,
            torch.bfloat16,
            "the intermediates are bfloat16",
        ),
        (lambda x: x * 0.1 - 1, lambda x: (x.double() * 0.1 - 1).float(), X, torch.float32, "what the reference has"),
    ],
)
def test_a_near_miss_is_explained_and_its_advice_works(kernel, reference, inputs, dtype, claim):
    text = str(report(kernel, reference, inputs, dtype=dtype))
    [(told, declaration)] = re.findall(r"within bounds if (.*)\. To declare that, pass accuracy=(.*)", text)
    assert told.startswith(claim)
    check(kernel, reference, inputs, dtype=dtype, accuracy=eval(declaration), cases=30, seed=1)


def test_one_accuracy_loosens_nothing_else_and_a_gross_fault_has_no_explanation():
    others = Accuracy(log=1e-3, erf=1e-3, tanh=Approximation(absolute=1e-3), division=1e-3, products="tf32")
    assert "accuracy=tilewright.Accuracy(log=0.001" in str(
        report(lambda x: cut(x.exp(), 15), torch.exp, accuracy=others)
    )
    assert "within bounds if" not in str(report(lambda a, b: a[:, :64] @ b[:64], torch.matmul, AB, dtype=torch.float16))


def test_whole_numbers_show_one_lost_term_in_a_sum_too_long_for_any_bound():
    x = torch.randint(1, 4, (1, 300_000)).float()
    assert_close(x.flip(1).sum(1), lambda x: x.sum(1), x)
    with pytest.raises(Mismatch, match="exact"):
        assert_close(x[:, 1:].sum(1), lambda x: x.sum(1), x)
    # A factor may be moved across the sum, so then nothing is exact.
    check(lambda x: (x * 0.1).sum(1), lambda x: x.sum(1) * 0.1, X, data="whole", cases=20)


@pytest.mark.parametrize(
    ("special", "kernel"),
    [
        ("nan", lambda x: torch.where(x > 0, x, 0)),
        ("inf", lambda x: (x + x.abs()) / 2),
        ("empty", lambda x: x.relu() + 0 * x[0, 0].isnan()),
        ("strided", lambda x: x.as_strided(x.shape, (x.shape[1], 1)).relu()),
    ],
)
def test_special_data_comes_on_request(special, kernel):
    check(kernel, torch.relu, X, cases=30)
    assert special in str(failure := report(kernel, torch.relu, special=special)) or 0 in failure.sizes.values()


@pytest.mark.parametrize(
    "reference",
    [
        softmax,
        lambda x: x.log_softmax(-1),
        lambda x: x @ x.T[:, :3].tanh(),
        lambda x: (x * x).cumsum(1).amax(1),
        lambda x: torch.nn.functional.layer_norm(x, x.shape[1:]),
        lambda x: (x.sigmoid() * x.exp() / x.mean()).sort(stable=True),
    ],
)
def test_pytorch_keeps_its_bounds_on_special_data(reference):
    sizes = {"rows": range(1, 9), "width": range(1, 40)}
    check(reference, reference, X, sizes=sizes, gradients=True, special=["nan", "inf", "empty", "strided"], cases=40)


@pytest.mark.parametrize(
    ("reference", "words"),
    [
        (lambda x: (x + 1e8) - 1e8, "zeros would pass"),
        (lambda x: (-1 - x.abs()).clamp(max=-1).floor().log() * math.nan, "NaN"),
        (lambda x: x[:0], "no output has any elements"),
        (lambda x: x if (x * 3 - x * 3).sum() > 0 else -x, "may go either way"),
    ],
)
def test_a_pass_that_says_almost_nothing_warns(reference, words):
    with pytest.warns(Notice, match=words) as caught:
        check(reference, reference, X, cases=12)
    assert caught[0].filename == __file__


def swallows(x):
    try:
        return x.lgamma()
    except NotImplementedError:
        return x


@pytest.mark.parametrize(
    ("reference", "name"),
    [
        (torch.lgamma, "aten.lgamma"),
        (swallows, "aten.lgamma"),
        (lambda x: torch.fft.rfft(x).abs(), "fft"),
        (lambda x: torch.special.i0(x), "i0"),
        (lambda x: x * torch.rand_like(x), "rand"),
        (lambda x: torch.nn.functional.dropout(x), "bernoulli"),
        (lambda x: x / (x * 0.3).sum().item(), r"item\(\)"),
        (lambda x: torch.from_numpy(x.numpy() * 0.3), r"numpy\(\)"),
        (lambda x: torch.tensor([x.sum(), x.mean()]), r"tensor\(\)"),
        (lambda x: (x * 0.3).view(torch.int32), "view"),
    ],
)
def test_an_op_without_a_bound_is_an_error_that_names_it(reference, name):
    with pytest.raises(Unsupported, match=name):
        check(reference, reference, X)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"inputs": {}}, "a name and a shape"),
        ({"inputs": {"x": (3, 4)}}, "a shape is a string"),
        ({"inputs": {"x": "rows, width"}}, "'rows,' is neither"),
        ({"inputs": {"x": "99999 99999"}}, "more than 268435456 elements"),
        ({"inputs": {"x": tilewright.integers("n", low=0, high=300, dtype=torch.uint8)}}, "cannot be of type"),
        ({"inputs": {"x": tilewright.mask("n")}, "gradients": True}, "no input is floating"),
        ({"sizes": {"depth": [1]}}, "the dimensions are rows, width"),
        ({"sizes": {"rows": []}}, "at least one size"),
        ({"sizes": {"rows": 4}}, "a sequence of whole numbers"),
        ({"dtype": torch.int32}, "dtype is one of"),
        ({"cases": 0}, "positive whole number"),
        ({"data": "tiny"}, "choose from normal"),
        ({"special": True}, "takes names from nan"),
        ({"device": "abacus"}, "cannot be used"),
        ({"accuracy": {"exp": 1e-3}}, "tilewright.Accuracy"),
        ({"replay": "rows=1"}, "replay takes a line"),
        ({"replay": "n=1 | x=normal | seed=1"}, "is not a case of"),
        ({"kernel": torch.ones(3)}, "must be callable"),
        ({"reference": lambda x: x.topk(99)}, "the reference raised RuntimeError on the case 'rows="),
        ({"reference": lambda x: 3}, "must return a tensor"),
    ],
)
def test_bad_arguments_are_named(options, words):
    with pytest.raises(InvalidInput, match=words):
        check(**{"kernel": double, "reference": double, "inputs": X} | options)


@pytest.mark.parametrize("options", [{"exp": -1}, {"erf": math.inf}, {"products": "fp4"}, {"sums": torch.int8}])
def test_a_bad_accuracy_is_refused(options):
    with pytest.raises(InvalidInput):
        Accuracy(**options)


def test_assert_close_catches_zeros_for_a_long_softmax():
    x = torch.randn(2, 400_000)
    worst, unchecked = assert_close(softmax(x), softmax, x)
    assert 0 < worst < 1 and unchecked == 0
    with pytest.raises(Mismatch, match="Wrong in 800000 of 800000 elements"):
        assert_close(torch.zeros_like(x), softmax, x)


def test_assert_close_takes_modules_numbers_views_and_gradients_and_changes_nothing():
    torch.manual_seed(0)
    layer, x = torch.nn.Linear(8, 5), torch.randn(8, 6).T
    assert_close(layer(x), layer, x)
    before = x.clone()
    assert_close(x * 0.3, lambda x, factor: x.mul_(factor), x, 0.3)
    assert torch.equal(x, before)
    with torch.inference_mode():
        assert_close(layer(x).softmax(1), lambda x: layer(x).softmax(1), x * 1)

    def gradient(x):
        return torch.autograd.grad(layer(x).tanh().sum(), x)

    assert_close(gradient(x.requires_grad_()), gradient, x)
    with pytest.raises(Mismatch, match="the products are TF32"):
        assert_close(cut(before.contiguous(), 11) @ layer.weight.T + layer.bias, layer, before)


def test_the_package_describes_a_check_without_importing_pytorch():
    program = (
        "import sys, tilewright as t; t.indices('n', below=3); t.Accuracy(exp=0.1); assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_kernel_on_a_gpu():
    def on_the_gpu(x):
        assert x.is_cuda
        return softmax(x)

    for dtype in (torch.float32, torch.float16, torch.bfloat16):
        check(on_the_gpu, softmax, X, dtype=dtype, gradients=True, device="cuda", special="strided")
    assert report(forgets_the_tail, double, device="cuda").sizes == {"rows": 3, "width": 49}
    assert "wrong device" in str(report(lambda x: double(x).cpu(), double, device="cuda"))
    layer, x = torch.nn.Linear(8, 5).cuda(), torch.randn(6, 8, device="cuda")
    assert_close(layer(x), layer, x)

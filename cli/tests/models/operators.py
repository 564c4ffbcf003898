"""Random inputs and attributes for each supported ONNX operator."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from onnx import helper, numpy_helper

Array = NDArray[Any]
T = TypeVar("T")
NEWEST_OPSET = 22
FLOATS = ["float32", "float32", "float16"]
SIGNED = [*FLOATS, "int32", "int64"]
NUMBERS = [*SIGNED, "uint8", "uint32"]
ALL = [*NUMBERS, "bool"]


@dataclass
class Node:
    """A node's operands, of which None is a skipped one, and its attributes."""

    inputs: Sequence[Array | None]
    attributes: dict[str, Any] = field(default_factory=dict)
    outputs: int = 1
    # ONNX's evaluator ignores some of this operator's attributes or opsets.
    runtime_only: bool = False

    def needs_both(self) -> bool:
        """Under automatic padding, ONNX Runtime departs from the specification's output shapes."""
        return self.attributes.get("auto_pad") not in (None, "NOTSET")


class Draw:
    """The random choices of one case."""

    def __init__(self, seed: list[int], oldest_opset: int) -> None:
        self.rng = np.random.default_rng(seed)
        self.opset = self.whole(oldest_opset, NEWEST_OPSET)

    def whole(self, low: int, high: int) -> int:
        return int(self.rng.integers(low, high + 1))

    def chance(self, share: float = 0.5) -> bool:
        return bool(self.rng.random() < share)

    def pick(self, options: Sequence[T]) -> T:
        return options[self.whole(0, len(options) - 1)]

    def maybe(self, value: T, since: int = 0) -> T | None:
        return value if self.opset >= since and self.chance() else None

    def flag(self, since: int = 0) -> int | None:
        return self.maybe(self.pick([0, 1, 1]), since)

    def shape(self, low: int = 0, high: int = 4, empty: bool = True) -> list[int]:
        rank = self.whole(low, 8 if high == 4 and self.chance(0.1) else high)
        lengths = [1, 2] if rank > 4 else [1, 1, 2, 3, 4, 5, 9]
        return [0 if empty and self.chance(0.04) else self.pick(lengths) for _ in range(rank)]

    def broadcastable(self, shape: list[int]) -> list[int]:
        return [1 if self.chance(0.3) else n for n in shape[self.whole(0, len(shape)) * self.whole(0, 1) :]]

    def axis(self, rank: int) -> int:
        return self.whole(-rank if self.opset >= 11 else 0, rank - 1)

    def axes(self, rank: int) -> list[int]:
        chosen = self.rng.permutation(rank)[: self.whole(min(1, rank), rank)]
        return [int(axis) - rank * (self.opset >= 11 and self.chance()) for axis in chosen]

    def array(self, shape: Sequence[int], dtype: str = "float32", special: bool = False) -> Array:
        """Eighths or small integers, so that short sums are exact and ties are common."""
        values = np.asarray(self.rng.integers(0 if dtype[0] in "ub" else -9, 2 if dtype == "bool" else 10, shape))
        if dtype[0] != "f":
            return values.astype(dtype)
        odd = self.rng.choice([np.nan, np.inf, -np.inf], shape)
        return np.where(self.rng.random(shape) < 0.1 * special, odd, values / 8).astype(dtype)

    def listed(self, x: Array, name: str, values: list[int] | None, input_since: int, **attributes: Any) -> Node:
        """A node with a list that is an attribute in older opsets and an input in newer ones."""
        if self.opset < input_since:
            return Node([x], {name: values, **attributes})
        return Node([x, None if values is None else np.array(values, np.int64)], attributes)


def unary(types: list[str], d: Draw, **choices: list[Any]) -> Node:
    x = d.array(d.shape(), d.pick(types), special=d.chance(0.3))
    return Node([x], {name: d.maybe(d.pick(values)) for name, values in choices.items()})


def broadcast(types: list[str], low: int, high: int, d: Draw) -> Node:
    shape, dtype, special = d.shape(), d.pick(types), d.chance(0.3)
    return Node([d.array(d.broadcastable(shape), dtype, special) for _ in range(d.whole(low, high))])


def quotient(modulo: bool, d: Draw) -> Node:
    shape, dtype = d.shape(), d.pick(NUMBERS)
    a, b = (d.array(d.broadcastable(shape), dtype) for _ in range(2))
    fmod = 1 if dtype[0] == "f" else d.flag()
    return Node([a, np.where(b == 0, 3, b).astype(dtype)], {"fmod": fmod} if modulo else {})


def power(d: Draw) -> Node:
    shape, dtype = d.shape(), d.pick(SIGNED)
    exponent = np.asarray(abs(d.array(d.broadcastable(shape), d.pick(NUMBERS) if d.opset >= 12 else dtype)))
    base = d.array(d.broadcastable(shape), dtype)
    return Node([base if dtype[0] == "f" else np.asarray(abs(base) % 5), exponent])


def clip(d: Draw) -> Node:
    if d.opset < 11:
        return Node([d.array(d.shape())], {"min": d.maybe(-0.5), "max": d.maybe(d.pick([0.25, -1.0]))})
    dtype = d.pick(NUMBERS)
    return Node([d.array(d.shape(), dtype), d.maybe(d.array([], dtype)), d.maybe(d.array([], dtype))])


def where(d: Draw) -> Node:
    shape, dtype = d.shape(), d.pick(ALL)
    return Node([d.array(d.broadcastable(shape), kind, True) for kind in ("bool", dtype, dtype)])


def cast(like: bool, d: Draw) -> Node:
    x, to = d.array(d.shape(), d.pick(ALL)), d.pick(ALL)
    # A negative float has no defined unsigned value.
    x = np.asarray(abs(x)) if x.dtype.kind == "f" and to[0] == "u" else x
    return Node([x, d.array([1], to)]) if like else Node([x], {"to": helper.np_dtype_to_tensor_dtype(np.dtype(to))})


def argmax(d: Draw) -> Node:
    x = d.array(d.shape(1, empty=False), d.pick(NUMBERS))
    return Node([x], {"axis": d.maybe(d.axis(x.ndim)), "keepdims": d.flag(), "select_last_index": d.flag(12)})


def softmax(d: Draw) -> Node:
    x = d.array(d.shape(2)) * np.float32(d.pick([1, 1000]))
    return Node([x], {"axis": d.maybe(d.axis(x.ndim))}, runtime_only=True)


def matmul(d: Draw) -> Node:
    (m, k, n), batch, dtype = d.shape(3, 3), d.shape(0, 3), d.pick([*SIGNED, "uint32"])
    a = [k] if d.chance(0.2) else [*d.broadcastable(batch), m, k]
    b = [k] if d.chance(0.2) else [*d.broadcastable(batch), k, n]
    return Node([d.array(a, dtype), d.array(b, dtype)])


def gemm(d: Draw) -> Node:
    (m, k, n), trans_a, trans_b, dtype = d.shape(3, 3), d.flag(), d.flag(), d.pick(FLOATS)
    a, b = d.array([k, m] if trans_a else [m, k], dtype), d.array([n, k] if trans_b else [k, n], dtype)
    c = d.array(d.broadcastable([m, n]), dtype)
    factors = {name: d.maybe(d.pick([0.0, 0.5, -2.0])) for name in ("alpha", "beta")}
    return Node([a, b, c if d.opset < 11 else d.maybe(c)], {"transA": trans_a, "transB": trans_b, **factors})


def windows(d: Draw, dilations_since: int) -> tuple[list[int], dict[str, Any]]:
    """Spatial lengths, and attributes whose window fits them."""
    kernel = [d.whole(1, 3) for _ in range(d.whole(1, 3))]
    auto_pad = d.maybe(d.pick(["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]))
    dilations = d.maybe([d.whole(1, 2) for _ in kernel], dilations_since)
    pads = d.maybe([d.whole(0, size - 1) for size in kernel * 2]) if auto_pad in (None, "NOTSET") else None
    reach = [(size - 1) * step + 1 for size, step in zip(kernel, dilations or [1] * 3)]
    strides = d.maybe([d.whole(1, 3) for _ in kernel])
    attributes = {"auto_pad": auto_pad, "dilations": dilations, "pads": pads, "strides": strides}
    return [size + d.whole(0, 5) for size in reach], {"kernel_shape": kernel, **attributes}


def conv(d: Draw) -> Node:
    (spatial, attributes), groups, dtype = windows(d, 0), d.whole(1, 3), d.pick(FLOATS)
    inputs, filters, kernel = d.whole(1, 3), groups * d.whole(1, 3), attributes.pop("kernel_shape")
    x, weights = d.array([d.whole(1, 2), groups * inputs, *spatial], dtype), d.array([filters, inputs, *kernel], dtype)
    bias = d.maybe(d.array([filters], dtype)) if dtype == "float32" else None
    return Node([x, weights, bias], {"group": groups, "kernel_shape": d.maybe(kernel), **attributes})


def pool(is_max: bool, d: Draw) -> Node:
    spatial, attributes = windows(d, 10 if is_max else 19)
    x = d.array([d.whole(1, 2), d.whole(1, 3), *spatial], d.pick([*FLOATS, "uint8"] if is_max else FLOATS))
    attributes |= {"ceil_mode": d.flag(10), "storage_order" if is_max else "count_include_pad": d.flag()}
    return Node([x], attributes, d.whole(1, 2) if is_max else 1)


def batch_norm(d: Draw) -> Node:
    x = d.array(d.shape(2, empty=False))
    scale, bias, mean, variance = (d.array(x.shape[1:2]) for _ in range(4))
    return Node([x, scale, bias, mean, abs(variance) + 1], {"epsilon": d.maybe(0.1)}, runtime_only=True)


def layer_norm(d: Draw) -> Node:
    x = d.array(d.shape(1, empty=False))
    axis = d.maybe(d.axis(x.ndim))
    scale, bias = (d.array(d.broadcastable(list(x.shape[-1 if axis is None else axis :]))) for _ in range(2))
    return Node([x, scale, d.maybe(bias)], {"axis": axis, "epsilon": d.pick([0.1, 0.01])}, d.whole(1, 3))


def lstm(d: Draw) -> Node:
    steps, batch, width, hidden = (d.whole(1, 4) for _ in range(4))
    direction = d.maybe(d.pick(["forward", "reverse", "bidirectional"]))
    n = 2 if direction == "bidirectional" else 1
    weights = [d.array([n, 4 * hidden, inputs]) for inputs in (width, hidden)]
    lengths = d.rng.integers(1, steps + 1, batch).astype(np.int32)
    optional = [d.array([n, 8 * hidden]), lengths, *d.array([2, n, batch, hidden]), d.array([n, 3 * hidden])]
    functions = [d.pick(["Sigmoid", "Tanh", "Softsign", "HardSigmoid"]) for _ in range(3 * n)]
    hard = functions.count("HardSigmoid")
    chosen = {"activations": functions, "activation_alpha": [0.25] * hard, "activation_beta": [0.4] * hard}
    attributes = {"hidden_size": hidden, "direction": direction, "clip": d.maybe(0.75), "input_forget": d.flag()}
    inputs = [d.array([steps, batch, width]), *weights, *map(d.maybe, optional)]
    return Node(inputs, attributes | (d.maybe(chosen) or {}), d.whole(1, 3), runtime_only=True)


def reduce(types: list[str], input_since: int, d: Draw) -> Node:
    x = d.array(d.shape(), d.pick(types))
    flags = {"keepdims": d.flag(), "noop_with_empty_axes": d.flag(input_since)}
    return d.listed(x, "axes", d.maybe(d.axes(x.ndim)), input_since, **flags)


def reshape(d: Draw) -> Node:
    x = d.array(d.shape(1), d.pick(ALL))
    shape = [int(n) for n in d.rng.permutation(x.shape)]
    shape = [0 if n == old and d.chance(0.3) else n for n, old in zip(shape, x.shape)] + [1] * d.whole(0, 1)
    if x.size and d.chance():
        shape[d.whole(0, len(shape) - 1)] = -1
    return d.listed(x, "shape", shape, 0, allowzero=None if x.size else d.flag(14))


def along_axis(d: Draw) -> tuple[Array, int]:
    x = d.array(d.shape(1), d.pick(ALL), special=True)
    return x, d.axis(x.ndim)


def flatten(d: Draw) -> Node:
    x, axis = along_axis(d)
    return Node([x], {"axis": d.maybe(d.pick([axis, x.ndim]))})


def transpose(d: Draw) -> Node:
    x, _ = along_axis(d)
    return Node([x], {"perm": d.maybe(d.rng.permutation(x.ndim).tolist())})


def concat(d: Draw) -> Node:
    x, axis = along_axis(d)
    return Node([x, *np.array_split(d.array(x.shape, x.dtype.name), d.whole(1, 3), axis)], {"axis": axis})


def split(d: Draw) -> Node:
    (x, axis), parts = along_axis(d), d.whole(1, 3)
    is_even = x.shape[axis] % parts == 0
    lengths = d.rng.multinomial(x.shape[axis], [1 / parts] * parts).tolist()
    given = d.maybe(lengths) if is_even or d.opset >= 18 else lengths
    node = d.listed(x, "split", given, 13, axis=axis, num_outputs=parts if d.opset >= 18 and not given else None)
    return Node(node.inputs, node.attributes, parts)


def slice_(d: Draw) -> Node:
    x, _ = along_axis(d)
    axes = d.axes(x.ndim)
    starts, ends = ([d.pick([d.whole(-6, 6), d.whole(-2, 2), 2**31 - 1, -(2**31)]) for _ in axes] for _ in range(2))
    if d.opset < 10:
        return Node([x], {"starts": starts, "ends": ends, "axes": d.maybe(axes)})
    dtype, steps = d.pick(["int32", "int64"]), [d.pick([1, 2, 7, -1, -3]) for _ in axes]
    lists = [np.array(values, dtype) for values in (starts, ends, axes, steps)]
    return Node([x, *lists[:2], *map(d.maybe, lists[2:])])


def squeeze(d: Draw) -> Node:
    x, _ = along_axis(d)
    return d.listed(x, "axes", [axis for axis in d.axes(x.ndim) if x.shape[axis] == 1] or None, 13)


def unsqueeze(d: Draw) -> Node:
    x, added = d.array(d.shape(0, 3), d.pick(ALL)), d.whole(1, 3)
    return d.listed(x, "axes", d.rng.permutation(x.ndim + added)[:added].tolist(), 13)


def expand(d: Draw) -> Node:
    shape = d.shape()
    return d.listed(d.array(d.broadcastable(shape), d.pick(ALL)), "shape", d.broadcastable(shape), 0)


def pad(d: Draw) -> Node:
    x = d.array(d.shape(1, empty=False), d.pick(ALL))
    mode = d.maybe(d.pick(["constant", "edge", "reflect", "wrap"][: 3 + (d.opset >= 19)]))
    axes = d.maybe(d.axes(x.ndim), 18)
    lengths = [x.shape[axis] for axis in axes or range(x.ndim)]
    pads = [d.whole(-(n > 4), 1 if x.ndim > 3 else 7) for n in lengths * 2]
    if d.opset < 11:
        return Node([x], {"mode": mode, "pads": pads, "value": d.maybe(1.5)})
    value = d.maybe(d.array([], x.dtype.name))
    return Node([x, np.array(pads), value, np.array(axes) if axes else None], {"mode": mode})


def gather(d: Draw) -> Node:
    x = d.array(d.shape(1, empty=False), d.pick(ALL))
    axis = d.axis(x.ndim)
    indices = d.rng.integers(-x.shape[axis], x.shape[axis], d.shape(0, 2))
    return Node([x, np.asarray(indices, d.pick(["int32", "int64"]))], {"axis": axis})


def dropout(d: Draw) -> Node:
    x = d.array(d.shape(), d.pick(FLOATS))
    if d.opset < 12:
        return Node([x], {"ratio": d.maybe(0.25)})
    return Node([x, d.maybe(np.array(0.25, np.float32)), d.maybe(np.array(False))], outputs=d.whole(1, 2))


def constant_of_shape(d: Draw) -> Node:
    value = numpy_helper.from_array(d.array([1], d.pick(ALL)))
    return Node([np.array(d.shape(), np.int64)], {"value": d.maybe(value)})


def shape_(d: Draw) -> Node:
    return Node([along_axis(d)[0]], {name: d.maybe(d.whole(-5, 5), 15) for name in ("start", "end")})


def range_(d: Draw) -> Node:
    dtype = d.pick(["float32", "int32", "int64"])
    return Node([d.array([], dtype), d.array([], dtype), np.array(d.pick([1, 3, -2]), dtype)])


def class_loss(outputs: int, d: Draw) -> Node:
    x = d.array(d.shape(2, empty=False))
    labels = d.rng.integers(0, x.shape[1], x.shape[:1] + x.shape[2:]).astype(d.pick(["int32", "int64"]))
    ignored = d.maybe(d.pick([0, -1, -100, 50]))
    if ignored is not None:
        labels[d.rng.random(labels.shape) < 0.3] = ignored
    attributes = {"ignore_index": ignored, "reduction": d.maybe(d.pick(["mean", "sum", "none"]))}
    return Node([x, labels, d.maybe(abs(d.array(x.shape[1:2])) + 1)], attributes, d.whole(1, outputs))


# Each operator's oldest opset here, and its generator.
OPERATORS: dict[str, tuple[int, Callable[[Draw], Node]]] = {
    **dict.fromkeys(["Add", "Sub", "Mul", "Less", "Greater"], (9, partial(broadcast, NUMBERS, 2, 2))),
    **dict.fromkeys(["LessOrEqual", "GreaterOrEqual"], (12, partial(broadcast, NUMBERS, 2, 2))),
    **dict.fromkeys(["Min", "Max", "Sum"], (9, partial(broadcast, NUMBERS, 1, 3))),
    **dict.fromkeys(["And", "Or"], (9, partial(broadcast, ["bool"], 2, 2))),
    **dict.fromkeys(["Neg", "Abs", "Relu"], (9, partial(unary, NUMBERS))),
    **dict.fromkeys(["Sqrt", "Reciprocal", "Exp", "Log", "Erf", "Tanh", "Sigmoid"], (9, partial(unary, FLOATS))),
    **dict.fromkeys(["Softmax", "LogSoftmax"], (9, softmax)),
    **dict.fromkeys(["ReduceMax", "ReduceMin"], (9, partial(reduce, ALL, 18))),
    **dict.fromkeys(["ReduceMean", "ReduceL2"], (9, partial(reduce, SIGNED, 18))),
    "ReduceSum": (9, partial(reduce, [*SIGNED, "uint32"], 13)),
    "Equal": (9, partial(broadcast, ALL, 2, 2)),
    "Not": (9, partial(unary, ["bool"])),
    "Identity": (9, partial(unary, ALL)),
    "HardSwish": (14, partial(unary, FLOATS)),
    "HardSigmoid": (9, partial(unary, FLOATS, alpha=[0.5, -1.0], beta=[0.25])),
    "LeakyRelu": (9, partial(unary, FLOATS, alpha=[0.5, -1.0, 2.0])),
    "Gelu": (20, partial(unary, FLOATS, approximate=["none", "tanh"])),
    "Div": (9, partial(quotient, False)),
    "Mod": (10, partial(quotient, True)),
    "Pow": (9, power),
    "Clip": (9, clip),
    "Where": (9, where),
    "Cast": (9, partial(cast, False)),
    "CastLike": (15, partial(cast, True)),
    "ArgMax": (9, argmax),
    "MatMul": (9, matmul),
    "Gemm": (9, gemm),
    "Conv": (9, conv),
    "MaxPool": (9, partial(pool, True)),
    "AveragePool": (9, partial(pool, False)),
    "GlobalAveragePool": (9, lambda d: Node([d.array(d.shape(3, empty=False), d.pick(FLOATS))])),
    "BatchNormalization": (9, batch_norm),
    "LayerNormalization": (17, layer_norm),
    "LSTM": (9, lstm),
    "Reshape": (9, reshape),
    "Flatten": (9, flatten),
    "Transpose": (9, transpose),
    "Concat": (9, concat),
    "Split": (9, split),
    "Slice": (9, slice_),
    "Squeeze": (9, squeeze),
    "Unsqueeze": (9, unsqueeze),
    "Expand": (9, expand),
    "Pad": (9, pad),
    "Gather": (9, gather),
    "Dropout": (9, dropout),
    "Constant": (9, lambda d: Node([], {"value": numpy_helper.from_array(along_axis(d)[0])})),
    "ConstantOfShape": (9, constant_of_shape),
    "Shape": (9, shape_),
    "Range": (11, range_),
    "SoftmaxCrossEntropyLoss": (12, partial(class_loss, 2)),
    "NegativeLogLikelihoodLoss": (12, partial(class_loss, 1)),
}

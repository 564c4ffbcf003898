"""Small models, in ONNX's text format."""

import numpy
import onnx
import onnx.parser
from onnx import numpy_helper


def model(graph, opset=21, **initializers):
    made = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}]> graph {graph}')
    made.graph.initializer.extend(numpy_helper.from_array(values, name) for name, values in initializers.items())
    return made


def normal(*shape, seed=0):
    return numpy.random.default_rng(seed).normal(size=shape).astype(numpy.float32)


WEIGHTS = normal(4, 3, seed=1)


def layer():
    return model("(float[batch, 4] x) => (float[batch, 3] y) { p = MatMul(x, w) y = Relu(p) }", w=WEIGHTS)


def regression():
    text = """(float[batch, 4] x, float[batch, 3] t) => (float loss) {
        p = MatMul(x, w)  d = Sub(p, t)  s = Mul(d, d)  loss = ReduceMean <keepdims = 0> (s)
    }"""
    return model(text, w=numpy.zeros((4, 3), numpy.float32))


def network():
    text = """(float[1, 2, 6, 6] x) => (float[1, 5] y) {
        c = Conv(x, k)  n = BatchNormalization(c, scale, shift, mean, variance)  r = Gelu(n)
        m = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (r)
        f = Flatten(m)  g = Gemm(f, w, b)  y = Softmax(g)
    }"""
    statistics = {"scale": normal(3), "shift": normal(3, seed=2), "mean": normal(3, seed=3), "variance": normal(3) ** 2}
    return model(text, k=normal(3, 2, 3, 3), w=normal(12, 5) / 8, b=normal(5), **statistics)

"""Runtimes with one fault each, made from ONNX Runtime."""

import os
import time

import onnx
from tilewright.runtimes import onnxruntime


def edited(model, edit):
    proto = onnx.load_from_string(model)
    for node in proto.graph.node:
        edit(node)
    return proto.SerializeToString()


def has(model, operator):
    return any(node.op_type == operator for node in onnx.load_from_string(model).graph.node)


def loses_the_bias(model, inputs):
    def edit(node):
        if node.op_type == "Gemm" and node.input[2:] not in ([], [""]):
            kept = [attribute for attribute in node.attribute if attribute.name != "beta"]
            del node.attribute[:]
            node.attribute.extend([*kept, onnx.helper.make_attribute("beta", 0.0)])

    return onnxruntime(edited(model, edit), inputs)


def dies_on_neg(model, inputs):
    print("a runtime may print")
    if has(model, "Neg"):
        os.abort()
    return onnxruntime(model, inputs)


def hangs_on_neg(model, inputs):
    if has(model, "Neg"):
        time.sleep(600)
    return onnxruntime(model, inputs)


def fuses_badly(model, inputs):
    outputs = onnxruntime(model, inputs)
    return [outputs[0] * 2] if len(outputs) == 1 else outputs


def lacks_everything(model, inputs):
    raise NotImplementedError("no kernels yet")

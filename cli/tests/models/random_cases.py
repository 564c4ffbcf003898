"""Write random one-operator ONNX test cases, with the outputs that two references agree on.

Usage: random_cases.py OUT_DIR COUNT SEED

A case is kept if ONNX Runtime and ONNX's own evaluator give the same outputs, or if only one of them can run it.
So these cases show only that tilewright is right where the references are. The `onnx_` properties also draw the
combinations that are dropped here, such as automatic padding with dilations, and judge them by the specification.
"""

import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from operators import OPERATORS, Array, Draw, Node

Outputs = list[Array]


def build(draw: Draw, op: str, node: Node) -> tuple[onnx.ModelProto, dict[str, Array]]:
    """Return a model of the node and its inputs. Some operands become initializers."""
    names = ["" if value is None else f"in/{slot}" for slot, value in enumerate(node.inputs)]
    while names and not names[-1]:
        names.pop()
    operands = {name: value for name, value in zip(names, node.inputs) if value is not None}
    fed = {name: value for name, value in operands.items() if draw.chance(0.6)}
    outputs = [f"out/{slot}" for slot in range(node.outputs)]
    attributes: dict[str, Any] = {key: value for key, value in node.attributes.items() if value not in (None, [])}
    graph = helper.make_graph(
        [helper.make_node(op, names, outputs, **attributes)],
        op,
        [helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(v.dtype), v.shape) for n, v in fed.items()],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        [numpy_helper.from_array(value, name) for name, value in operands.items() if name not in fed],
    )
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", draw.opset)]), fed


def attempt(run: Callable[[], Any]) -> Outputs | None:
    """Return the outputs, or None if the reference refuses the case."""
    try:
        return [np.asarray(output) for output in run()]
    except Exception:  # noqa: BLE001 - the references share no exception type
        return None


def agree(first: Outputs, second: Outputs) -> bool:
    """Whether the outputs are the same, to well within what the conformance test allows."""
    return all(
        a.shape == b.shape and a.dtype == b.dtype and np.allclose(a, b, rtol=1e-4, atol=1e-6, equal_nan=True)
        for a, b in zip(first, second)
    )


def expected(model: onnx.ModelProto, fed: dict[str, Array], node: Node) -> Outputs | None:
    """Return the references' outputs, unless they disagree or the model is invalid."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    if attempt(lambda: [len(onnx.shape_inference.infer_shapes(model, True, True).graph.output)]) is None:
        return None
    runtime = attempt(lambda: onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, fed))
    if node.runtime_only:
        return runtime
    evaluator = attempt(lambda: ReferenceEvaluator(model).run(None, fed))
    if runtime is None or evaluator is None:
        return None if node.needs_both() else runtime or evaluator
    return runtime if agree(runtime, evaluator) else None


def main() -> None:
    """Write the cases."""
    folder, count, seed = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
    warnings.simplefilter("ignore")
    onnxruntime.set_default_logger_severity(4)
    names = sorted(OPERATORS)
    for index in range(count):
        op = names[index % len(names)]
        since, generate = OPERATORS[op]
        draw = Draw([seed, index], since)
        node = generate(draw)
        model, fed = build(draw, op, node)
        outputs = expected(model, fed, node)
        if outputs is None:
            continue
        data = folder / f"{op}_{index}" / "test_data_set_0"
        data.mkdir(parents=True)
        onnx.save(model, data.parent / "model.onnx")
        for kind, arrays in (("input", list(fed.values())), ("output", outputs)):
            for number, array in enumerate(arrays):
                onnx.save_tensor(numpy_helper.from_array(array), data / f"{kind}_{number}.pb")


if __name__ == "__main__":
    main()

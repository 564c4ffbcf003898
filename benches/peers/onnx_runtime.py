"""ONNX Runtime as a peer, on folders that hold a model and its inputs.

onnx_runtime.py write DIR        writes the cases DIR/matmul and DIR/lstm
onnx_runtime.py time CASE        prints the seconds of the quickest run on one thread, and on two
onnx_runtime.py tolerance CASE   prints the relative error by which two right runtimes may differ
"""

import sys
import time
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

ROUNDS = 5
Arrays = dict[str, NDArray[np.float32]]


def session(case: Path, threads: int = 1) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
    return onnxruntime.InferenceSession(case / "model.onnx", options, providers=["CPUExecutionProvider"])


def write_case(case: Path, node: onnx.NodeProto, inputs: Arrays, weights: Arrays) -> None:
    graph = helper.make_graph(
        [node],
        case.name,
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, x.shape) for name, x in inputs.items()],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(x, name) for name, x in weights.items()],
    )
    data = case / "test_data_set_0"
    data.mkdir(parents=True)
    onnx.save(helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]), case / "model.onnx")
    for index, (name, x) in enumerate(inputs.items()):
        onnx.save_tensor(numpy_helper.from_array(x, name), data / f"input_{index}.pb")
    onnx.save_tensor(numpy_helper.from_array(session(case).run(None, inputs)[0], "y"), data / "output_0.pb")


def write(folder: Path) -> None:
    generator = np.random.default_rng(0)

    def noise(*shape: int) -> NDArray[np.float32]:
        return generator.standard_normal(shape, dtype=np.float32) / np.float32(16)

    matmul = helper.make_node("MatMul", ["a", "b"], ["y"])
    write_case(folder / "matmul", matmul, {"a": noise(1024, 1024), "b": noise(1024, 1024)}, {})
    lstm = helper.make_node("LSTM", ["x", "w", "r", "b"], ["y"], hidden_size=256)
    weights = {"w": noise(1, 1024, 256), "r": noise(1, 1024, 256), "b": noise(1, 2048)}
    write_case(folder / "lstm", lstm, {"x": noise(100, 16, 256)}, weights)


def read_inputs(case: Path) -> Arrays:
    if (case / "in.npz").exists():
        return dict(np.load(case / "in.npz"))
    files = sorted((case / "test_data_set_0").glob("input_*.pb"))
    return {tensor.name: numpy_helper.to_array(tensor) for tensor in map(onnx.load_tensor, files)}


def tolerance(case: Path) -> float:
    """A model that quantises its activations turns a last bit of difference into a whole level."""
    nodes = onnx.load(case / "model.onnx", load_external_data=False).graph.node
    return 0.1 if any(node.op_type.endswith("QuantizeLinear") for node in nodes) else 1e-3


def quickest(case: Path, threads: int) -> float:
    runner, inputs = session(case, threads), read_inputs(case)
    best = float("inf")
    for _ in range(ROUNDS):
        start = time.perf_counter()
        runner.run(None, inputs)
        best = min(best, time.perf_counter() - start)
    return best


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["write", folder]:
            write(Path(folder))
        case ["time", folder]:
            print(quickest(Path(folder), 1), quickest(Path(folder), 2))
        case ["tolerance", folder]:
            print(tolerance(Path(folder)))
        case _:
            sys.exit(__doc__)

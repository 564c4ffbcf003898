"""Passes ONNX test folders through onnx.checker and runs them in ONNX Runtime.

Usage: check_folders.py PARENT

Every folder in PARENT must pass the checker. Its outputs must also be the expected ones, unless its name ends in
"-unrun", its opset is too new for the runtime, or it casts the bits of bools, which the runtime cannot. Prints the error
and the graph of each that fails, and exits with 1 if any does.
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray

# These tell one formula from another. They are no statement of either side's precision.
TOLERANCES = {"float32": 1e-4, "float16": 4e-3}
# ONNX Runtime 1.32 loads no later one.
NEWEST_OPSET_RUN = 28


def read(folder: Path, kind: str, count: int) -> list[NDArray[Any]]:
    paths = (folder / "test_data_set_0" / f"{kind}_{index}.pb" for index in range(count))
    return [onnx.numpy_helper.to_array(onnx.load_tensor(path)) for path in paths]


def compare(got: NDArray[Any], expected: NDArray[Any]) -> None:
    if got.dtype.name not in TOLERANCES:
        np.testing.assert_array_equal(got, expected, strict=True)
        return
    tolerance = TOLERANCES[got.dtype.name]
    scale = float(np.abs(expected[np.isfinite(expected)]).max(initial=1))
    np.testing.assert_allclose(got, expected, rtol=0, atol=tolerance * scale, strict=True)


def check(folder: Path) -> None:
    model = onnx.load(folder / "model.onnx")
    onnx.checker.check_model(model, full_check=True)
    inputs = read(folder, "input", len(model.graph.input))
    expected = read(folder, "output", len(model.graph.output))
    if folder.name.endswith("-unrun") or model.opset_import[0].version > NEWEST_OPSET_RUN:
        return
    has_bools = any(array.dtype == bool for array in inputs + expected)
    if has_bools and any(node.op_type == "BitCast" for node in model.graph.node):
        return
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    feed = {port.name: values for port, values in zip(model.graph.input, inputs, strict=True)}
    for got, wanted in zip(session.run(None, feed), expected, strict=True):
        compare(got, wanted)


def main() -> int:
    onnxruntime.set_default_logger_severity(4)
    folders = sorted(Path(sys.argv[1]).iterdir())
    failures = 0
    for folder in folders:
        try:
            check(folder)
        except Exception as error:  # noqa: BLE001 - the checker, the runtime and NumPy share no narrower type.
            failures += 1
            graph = onnx.printer.to_text(onnx.load(folder / "model.onnx").graph)
            print(f"{folder.name}: {' '.join(str(error).split())[:400]}\n    {' '.join(graph.split())[:600]}")
    print(f"{len(folders) - failures} of {len(folders)} folders pass")
    return 1 if failures or not folders else 0


if __name__ == "__main__":
    sys.exit(main())

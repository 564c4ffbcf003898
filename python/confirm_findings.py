"""Gets a second opinion on each `wrong` and `crash` that `tilewright runtime --json` has reported.

Usage: confirm_findings.py RUNTIME SUMMARY.json

Each model is built again by the `onnx` package from its text, put to ONNX's checker, and run on all three built-in
runtimes, each in a fresh process. Results are compared with `numpy.allclose`, so neither our writer nor our judge has a
part in it. A finding is confirmed if its runtime fails again and another gives the expected outputs. For the rest, read
the specification.
"""

import importlib
import json
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

import numpy
import onnx
from tilewright import runtimes

NAMES = ["onnxruntime", "reference", "openvino"]


def rebuilt(folder: Path) -> onnx.ModelProto:
    saved = onnx.load(folder / "model.onnx")
    model = onnx.parser.parse_model(onnx.printer.to_text(saved))
    # The text has too few digits for the constants.
    for tensor, exact in zip(model.graph.initializer, saved.graph.initializer):
        tensor.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(exact), exact.name))
    return model


def opinion(name: str, folder: Path) -> str:
    inputs, outputs = [
        {it.name: onnx.numpy_helper.to_array(it) for it in map(onnx.load_tensor, sorted(folder.glob(f"*/{kind}_*.pb")))}
        for kind in ["input", "output"]
    ]
    try:
        model = rebuilt(folder)
        results = runtimes.load(name)[0](
            model.SerializeToString(), {it.name: inputs[it.name] for it in model.graph.input}
        )
    except Exception:  # noqa: BLE001 - the runtimes share no exception type
        return "raises"
    for result, expected in zip(map(numpy.asarray, results), outputs.values()):
        tolerance = 1e-4 if expected.itemsize >= 4 else 2e-2 if expected.dtype.kind not in "iub" else 0
        alike = result.shape == expected.shape and result.dtype == expected.dtype
        if not alike or not numpy.allclose(result.astype(float), expected.astype(float), tolerance, tolerance, True):
            return "differs"
    return "agrees"


def in_a_fresh_process(name: str, folder: Path) -> str:
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        try:
            return pool.submit(opinion, name, folder).result()
        except BrokenProcessPool:
            return "dies"


def main(accused: str, summary: str) -> None:
    # Loaded once here, and not in each child.
    importlib.import_module("onnx.reference.ops")
    for name in NAMES:
        runtimes.load(name)
    for finding in json.loads(Path(summary).read_text())["findings"]:
        if finding["severity"] in ("wrong", "crash"):
            folder = Path(finding["folder"])
            opinions = {name: in_a_fresh_process(name, folder) for name in NAMES}
            try:
                onnx.checker.check_model(rebuilt(folder), full_check=True)
            except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
                opinions["checker"] = "objects"
            verdict = "confirmed" if "agrees" in opinions.values() and "checker" not in opinions else "to be read"
            verdict = "NOT REPEATED" if opinions[accused] == "agrees" else verdict
            print(f"{verdict:12} {finding['severity']} {finding['id']}:", *(f"{k} {v};" for k, v in opinions.items()))


if __name__ == "__main__":
    main(*sys.argv[1:])

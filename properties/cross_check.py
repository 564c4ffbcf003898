"""Compare the ONNX oracle with ONNX Runtime and ONNX's reference evaluator, on the importer's own cases.

Usage: cross_check.py FOLDER [OPERATOR]

An empty or missing FOLDER is first filled by the test `export_cases`. The table counts, for each operator, the cases
in which the oracle agrees with both references, with one, or with neither of those that can run it. With OPERATOR,
each of its cases that a reference contradicts is printed. The references are no judges: where they differ from the
oracle, read the specification.
"""

import json
import os
import subprocess
import sys
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator

VERDICTS = {
    (True, True): "both",
    (True, None): "one runs",
    (None, True): "one runs",
    (True, False): "runtime only",
    (False, True): "evaluator only",
    (None, None): "none runs",
}
COLUMNS = [*dict.fromkeys(VERDICTS.values()), "neither"]


def matches(got: Any, oracle: dict[str, Any]) -> bool:
    """Whether a reference's output is the oracle's. Floats may be off by the bound and by 8 units of their type."""
    got = np.asarray(got)
    if list(got.shape) != oracle["shape"]:
        return False
    if got.dtype.kind in "iub":
        return all(want in ("open", str(int(value))) for value, want in zip(got.flat, oracle["values"]))
    bounds = np.array(oracle["bounds"] or 0, dtype=float)
    is_open = np.array([want == "open" for want in oracle["values"]], dtype=bool) | np.isinf(bounds)
    wanted = np.array([want.replace("open", "nan") for want in oracle["values"]], dtype=float)
    unit = {"float32": 2.0**-24, "float16": 2.0**-11}.get(got.dtype.name, 2.0**-8)
    close = np.isclose(got.astype(float).ravel(), wanted, rtol=8 * unit, atol=bounds + unit, equal_nan=True)
    return bool(np.all(close | is_open))


def agrees(run: Callable[[], Any], outputs: list[dict[str, Any]]) -> bool | None:
    """Whether a reference gives the oracle's outputs, or None if it cannot run the case."""
    try:
        results = run()
    except Exception:  # noqa: BLE001 - the references share no exception type
        return None
    return all(map(matches, results, outputs))


def compare(folder: Path, outputs: list[dict[str, Any]]) -> tuple[bool | None, bool | None]:
    """Return whether the runtime and the evaluator agree with the oracle."""
    model = onnx.load(folder / "model.onnx")
    fed = {path.stem: numpy_helper.to_array(onnx.load_tensor(path)) for path in folder.glob("*.pb")}
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    runtime = agrees(lambda: onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, fed), outputs)
    return runtime, agrees(lambda: ReferenceEvaluator(model).run(None, fed), outputs)


def main() -> None:
    """Print the table."""
    root, only = Path(sys.argv[1]).resolve(), "".join(sys.argv[2:])
    if not any(root.glob("*")):
        command = ["cargo", "test", "-q", "--test", "unit_properties", "export_cases", "--", "--ignored"]
        subprocess.run(command, env=os.environ | {"TILEWRIGHT_EXPORT": str(root)}, check=True)
    warnings.simplefilter("ignore")
    onnxruntime.set_default_logger_severity(4)
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for folder in sorted(root.glob(f"{only or '*'}_*")):
        saved = json.loads((folder / "oracle.json").read_text())
        agreement = compare(folder, saved["outputs"])
        verdict = VERDICTS.get(agreement, "neither")
        counts[saved["case"]["operator"]][verdict] += 1
        if only and False in agreement:
            print(folder.name, verdict, json.dumps(saved["case"]))
    counts["all"] = sum(counts.values(), Counter())
    print(f"{'':26}" + "".join(f"{column:>15}" for column in COLUMNS))
    for operator, count in counts.items():
        print(f"{operator:26}" + "".join(f"{count[column]:15}" for column in COLUMNS))


if __name__ == "__main__":
    main()

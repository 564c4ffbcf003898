"""Writes models with If, Loop, Scan and local functions, in ONNX's test layout, with ONNX Runtime's outputs.

Usage: control_flow.py DIR
Needs: numpy, onnx and onnxruntime

The folder `runs` gets those cases, and `other` gets bare models for tests that know what to expect of them.
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

HEAD = '<ir_version: 10, opset_import: ["" : 21, "own" : 1]>'
FUNCTION = '<domain: "own", opset_import: ["" : 21, "own" : 1]>'
RANDOM = np.random.default_rng(0)
YES, NO = np.array(True), np.array(False)


def normal(*shape: int) -> Any:
    return RANDOM.standard_normal(shape).astype(np.float32)


# Each is a model's text, and the inputs of one or more runs.
RUNS: dict[str, tuple[str, list[list[Any]]]] = {
    "nested_ifs_with_equal_names": (
        """m (bool c, float[3] x) => (float[3] y) <float zero = {0}> {
            y = If (c) <
                then_branch = a () => (float[3] r) <float[3] w = {1, 2, 3}> {
                    s = ReduceSum <keepdims = 0> (x)
                    d = Greater (s, zero)
                    r = If (d) <then_branch = p () => (float[3] t) { t = Mul (x, w) },
                                else_branch = q () => (float[3] t) { t = Sub (x, s) }>
                },
                else_branch = b () => (float[3] r) <float[3] w = {4, 5, 6}> { r = Add (x, w) }>
        }""",
        [[YES, abs(normal(3))], [YES, -abs(normal(3))], [NO, normal(3)]],
    ),
    "if_on_a_shape": (
        """m (float[2, N] x) => (float[] y) <int64[1] one = {1}> {
            n = Shape <start = 1> (x)
            c = Equal (n, one)
            y = If (c) <then_branch = a () => (float[] r) { r = Squeeze (x, one) },
                        else_branch = b () => (float[] r) { r = Identity (x) }>
        }""",
        [[normal(2, 1)], [normal(2, 3)]],
    ),
    "if_on_a_switch_between_shapes": (
        """m (bool c, float[2] x) => (float[N] y) {
            y = If (c) <then_branch = a () => (float[4] r) { r = Concat <axis = 0> (x, x) },
                        else_branch = b () => (float[2] r) { r = Neg (x) }>
        }""",
        [[YES, normal(2)], [NO, normal(2)]],
    ),
    "loop_until_large": (
        """m (int64 most, bool c, float[2] x) => (float[2] y, int64 n) <float big = {50}, int64 z = {0}> {
            y, n = Loop (most, c, x, z) <body = b (int64 i, bool k, float[2] h, int64 j) => (bool go, float[2] g, int64 l) {
                g = Add (h, h)
                s = ReduceL1 <keepdims = 0> (g)
                go = Less (s, big)
                l = Add (j, i)
            }>
        }""",
        [[np.array(most), c, normal(2)] for most, c in [(2**63 - 1, YES), (2, YES), (0, YES), (-1, YES), (9, NO)]],
    ),
    "loop_that_gathers_and_stacks": (
        """m (int64 most, float[5, 3] x, float[3] h0) => (float[3] y, float[N, 3] ys) <bool yes = {1}> {
            y, ys = Loop (most, yes, h0) <body = b (int64 i, bool k, float[3] h) => (bool go, float[3] g, float[3] o) {
                go = Identity (k)
                row = Gather (x, i)
                s = Add (h, row)
                g = Tanh (s)
                o = Identity (h)
            }>
        }""",
        [[np.array(most), normal(5, 3), normal(3)] for most in (5, 1)],
    ),
    "loop_whose_state_grows": (
        """m (float[2] x) => (float[N] y, float[M] sums) <bool yes = {1}, int64 two = {2}> {
            y, sums = Loop ("", yes, x) <body = b (int64 i, bool k, float[K] h) => (bool go, float[L] g, float s) {
                go = Less (i, two)
                g = Concat <axis = 0> (h, x)
                s = ReduceSum <keepdims = 0> (g)
            }>
        }""",
        [[normal(2)]],
    ),
    "scan_along_other_axes_and_backwards": (
        """m (float[2] h0, float[2, 4] a, float[4, 2] b) => (float[2] h, float[2, 4] p, float[4, 2] q) {
            h, p, q = Scan (h0, a, b) <num_scan_inputs = 2, scan_input_axes = [-1, 0], scan_input_directions = [0, 1],
                scan_output_axes = [1, 0], scan_output_directions = [1, 0],
                body = s (float[2] k, float[2] u, float[2] v) => (float[2] n, float[2] o, float[2] r) {
                    t = Mul (k, u)
                    n = Add (t, v)
                    o = Neg (n)
                    r = Identity (t)
                }>
        }""",
        [[normal(2), normal(2, 4), normal(4, 2)]],
    ),
    "loop_in_a_scan": (
        """m (float[2] h0, int64[3] counts) => (float[2] h) <bool yes = {1}> {
            h = Scan (h0, counts) <num_scan_inputs = 1, body = s (float[2] k, int64 count) => (float[2] n) {
                n = Loop (count, yes, k) <body = b (int64 i, bool c, float[2] g) => (bool go, float[2] f) {
                    go = Identity (c)
                    f = Add (g, h0)
                }>
            }>
        }""",
        [[normal(2), np.array([3, 0, 2])]],
    ),
    "functions_with_attributes_and_graphs": (
        f"""m (bool c, float[4] x) => (float[4] y, float[4] z) {{
            t = own.Leak <slope = 0.5> (x)
            y = own.Leak (t)
            z = own.Maybe (c, y)
        }}
        {FUNCTION} Leak <slope: float = 0.25> (v, low) => (out) {{
            t = LeakyRelu <alpha: float = @slope> (v)
            out = Clip (t, low)
        }}
        {FUNCTION} Maybe (c, x) => (t) {{
            t = If (c) <then_branch = a () => (float[4] y) {{ y = own.Leak <slope = 2.0> (x) }},
                        else_branch = b () => (float[4] y) {{ y = Abs (x) }}>
        }}""",
        [[c, normal(4)] for c in (YES, NO)],
    ),
    "initializer_replaced_by_a_longer_array": (
        "m (float[N] x, float[N] w) => (float[N] y) <float[1] w = {2}> { y = Mul (x, w) }",
        [[normal(3), normal(3)]],
    ),
}


def nested_ifs(depth: int) -> str:
    inner = "r0 = Neg (x)"
    for level in range(1, depth + 1):
        then = f"a () => (float r{level - 1}) {{ {inner} }}"
        inner = f"r{level} = If (c) <then_branch = {then}, else_branch = b () => (float e) {{ e = Abs (x) }}>"
    return f"m (bool c, float x) => (float r{depth}) {{ {inner} }}"


def calling(count: int, calls: int) -> str:
    """Functions of which each calls the one before it so many times."""
    text = f"m (float x) => (float y) {{ y = own.F{count} (x) }} {FUNCTION} F0 (v0) => (v1) {{ v1 = Neg (v0) }}"
    for level in range(1, count + 1):
        body = " ".join(f"v{at + 1} = own.F{level - 1} (v{at})" for at in range(calls))
        text += f" {FUNCTION} F{level} (v0) => (v{calls}) {{ {body} }}"
    return text


OTHER = {
    "deepest": nested_ifs(30),
    "too_deep": nested_ifs(31),
    "too_many_calls": calling(40, 2),
    "calls_too_deep": calling(70, 1),
    "recursive": f"""m (float x) => (float y) {{ y = own.A (x) }}
        {FUNCTION} A (v) => (w) {{ w = own.B (v) }} {FUNCTION} B (v) => (w) {{ w = own.A (v) }}""",
    "rows_by_value": """m (float x) => (float[N] ys) <bool yes = {1}, float big = {9}> {
        y, ys = Loop ("", yes, x) <body = b (int64 i, bool k, float h) => (bool go, float g, float o) {
            g = Add (h, h)
            go = Less (g, big)
            o = Identity (g)
        }>
    }""",
    "unsupported_inside": """m (bool c, float x) => (float y) {
        y = If (c) <then_branch = a () => (float r) { r = own.Missing (x) }, else_branch = b () => (float r) { r = Abs (x) }>
    }""",
    "name_from_inside": """m (bool c, float x) => (float z) {
        y = If (c) <then_branch = a () => (float r) { r = Neg (x) }, else_branch = b () => (float s) { s = Abs (x) }>
        z = Add (y, r)
    }""",
    "spare_string": 'm (float x) => (float y) <string[1] note = {"unused"}> { y = Neg (x) }',
    "cubes": """m (float[1] x) => (float[1] loss) <bool yes = {1}, int64 three = {3}> {
        loss = Loop (three, yes, x) <body = b (int64 i, bool k, float[1] h) => (bool go, float[1] g) <float[1] w = {2}> {
            go = Identity (k)
            [times_w] g = Mul (h, w)
        }>
    }""",
}


def main(folder: Path) -> None:
    for name, (text, runs) in RUNS.items():
        model = onnx.parser.parse_model(HEAD + text)
        session = onnxruntime.InferenceSession(model.SerializeToString())
        for number, inputs in enumerate(runs):
            data = folder / "runs" / name / f"test_data_set_{number}"
            data.mkdir(parents=True)
            named = {port.name: array for port, array in zip(model.graph.input, inputs, strict=True)}
            outputs = dict(zip([port.name for port in model.graph.output], session.run(None, named), strict=True))
            for role, arrays in (("input", named), ("output", outputs)):
                for at, (port, array) in enumerate(arrays.items()):
                    onnx.save_tensor(onnx.numpy_helper.from_array(array, port), data / f"{role}_{at}.pb")
        onnx.save(model, folder / "runs" / name / "model.onnx")
    (folder / "other").mkdir()
    for name, text in OTHER.items():
        onnx.save(onnx.parser.parse_model(HEAD + text), folder / "other" / f"{name}.onnx")


if __name__ == "__main__":
    main(Path(sys.argv[1]))

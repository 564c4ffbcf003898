import importlib.util
import json
import subprocess
import sys
from pathlib import Path

import faulty
import ml_dtypes
import numpy
import onnx
import pytest
import tilewright
from models import model, network, normal
from test_jobs import command
from tilewright import runtimes

needs_openvino = pytest.mark.skipif(not importlib.util.find_spec("openvino"), reason="OpenVINO is not installed")
SMALL = {"seed": 0, "types": ["f32"], "no_models": True}


def serious(report):
    return [f"{it.severity} {it.id}" for it in report.findings if it.severity in ("wrong", "crash")]


def test_the_command_finds_a_fault_saves_it_and_replays_it():
    words = ["runtime", "faulty:loses_the_bias", "--operators", "Gemm,Relu", "--cases", "20", "--seed", "5", "--json"]
    done = command(*words, "--reports", "found")
    [finding] = [it for it in json.loads(done.stdout)["findings"] if it["severity"] == "wrong"]
    assert done.returncode == 1 and finding["operators"] == ["Gemm"] and "C: float" in finding["summary"]
    folder = Path(finding["folder"])
    onnx.checker.check_model(folder / "model.onnx", full_check=True)
    assert folder.parent == Path("found") and tilewright.conform(folder, tiles=2)

    case = folder / "case.json"
    assert not tilewright.replay(case, runtime="faulty:loses_the_bias")
    assert tilewright.replay(case, runtime=runtimes.onnxruntime)
    refused = command("replay", case)
    assert refused.returncode == 2 and "failed on faulty:loses_the_bias" in refused.stderr

    Path("known.txt").write_text(f"# reported\n{finding['id']}  # the bias\n")
    assert command(*words, "--known-in", "known.txt").returncode == 0


def test_a_death_and_a_hang_are_findings_and_the_survey_goes_on():
    report = tilewright.check_runtime("faulty:dies_on_neg", operators=["Abs", "Neg"], cases=2, shrink=8, **SMALL)
    assert serious(report) == ["crash Neg"] and "SIGABRT" in report.findings[0].summary
    assert report.operators.Abs.passed == 2
    assert "dies_on_neg" in Path(report.findings[0].folder, "report.md").read_text()
    report = tilewright.check_runtime("faulty:hangs_on_neg", operators=["Neg"], cases=1, shrink=0, patience=2, **SMALL)
    assert serious(report) == ["crash Neg"] and "has not ended" in report.findings[0].summary


@pytest.mark.parametrize(
    "runtime, message",
    [
        ("tensorflow", "name onnxruntime, reference, openvino or module:function"),
        ("absent:run", "No module named 'absent'"),
        ("faulty:absent", "has no attribute 'absent'"),
        (faulty.lacks_everything, "ran none of 2 cases.*no kernels yet"),
        (lambda model, inputs: inputs, "must return a list of arrays, not dict"),
    ],
)
def test_a_runtime_that_runs_nothing_is_an_error_and_no_pass(runtime, message):
    with pytest.raises(tilewright.InvalidInput, match=message):
        tilewright.check_runtime(runtime, operators=["Abs"], cases=2, **SMALL)


@pytest.mark.parametrize("name", ["onnxruntime", "reference", pytest.param("openvino", marks=needs_openvino)])
def test_the_built_in_runtimes_are_right_on_plain_operators(name):
    report = tilewright.check_runtime(
        name, operators=["Add", "MatMul", "Sigmoid"], types=["f32", "f16"], cases=10, seed=0
    )
    assert report and report.total.passed > 20, report
    x = normal(2, 3).astype(ml_dtypes.bfloat16)
    transpose = model("(bfloat16[2, 3] x) => (bfloat16[3, 2] y) { y = Transpose(x) }").SerializeToString()
    [y] = runtimes.load(name)[0](transpose, {"x": x})
    assert y.dtype == x.dtype and y.tobytes() == x.T.tobytes()


@pytest.mark.skipif(not onnx.__version__.startswith("1.24."), reason="a later evaluator may be mended")
def test_it_finds_the_evaluators_max_pool_with_pads():
    report = tilewright.check_runtime("reference", operators=["MaxPool"], cases=100, **SMALL)
    assert sum(it.endswith(" MaxPool:pads") for it in serious(report)) == 1, report


@needs_openvino
def test_openvino_is_loaded_without_its_telemetry():
    script = """
import sys
from importlib.abc import MetaPathFinder

class Guard(MetaPathFinder):
    def find_spec(self, name, *_):
        if "telemetry" in name or name.startswith("openvino.tools.ovc"):
            sys.exit(f"{name} is imported")

sys.meta_path.insert(0, Guard())
from tilewright import runtimes
print(runtimes.load("openvino")[1])
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).startswith("OpenVINO 20")


INPUTS = {"x": normal(1, 2, 6, 6)}


@pytest.mark.parametrize("name", ["onnxruntime", "reference", pytest.param("openvino", marks=needs_openvino)])
def test_compare_passes_a_sound_runtime(name):
    report = tilewright.compare(network(), INPUTS, runtime=name)
    assert report and report.folder is None and len(report.nodes) == 7, report
    assert all(node.verdict in ("ok", "precision") and node.unchecked == 0 for node in report.nodes)


def test_compare_blames_the_wrong_node_alone_and_saves_it():
    report = tilewright.compare(network(), INPUTS, runtime=faulty.loses_the_bias, reports="found")
    assert not report and [node.operator for node in report.nodes if node.verdict == "wrong"] == ["Gemm"]
    assert report.first_wrong == "g" and "WRONG: 'g' (Gemm)" in str(report)
    alone = onnx.load(Path(report.folder, "model.onnx"))
    onnx.checker.check_model(alone, full_check=True)
    assert [node.op_type for node in alone.graph.node] == ["Gemm"]
    data = Path(report.folder, "test_data_set_0")
    given, expected = [onnx.numpy_helper.to_array(onnx.load_tensor(data / f"{it}_0.pb")) for it in ["input", "output"]]
    for runtime, agrees in [(runtimes.reference, True), (faulty.loses_the_bias, False)]:
        assert numpy.allclose(runtime(alone.SerializeToString(), {"f": given})[0], expected, atol=1e-5) == agrees


def test_compare_notices_a_fault_that_hides_when_it_is_watched():
    report = tilewright.compare(network(), INPUTS, runtime=faulty.fuses_badly)
    assert not report and report.first_wrong is None and report.outputs[0].unobserved_error == pytest.approx(1)


def test_compare_goes_past_a_node_that_tilewright_lacks():
    foreign = model("(float[4] x) => (float[4] y) { q = com.microsoft.QuickGelu(x) y = Neg(q) }")
    foreign.opset_import.add(domain="com.microsoft", version=1)
    report = tilewright.compare(foreign, {"x": normal(4)}, runtime="onnxruntime")
    assert report and [node.verdict for node in report.nodes] == ["unchecked", "ok"]
    with pytest.raises(tilewright.InvalidInput, match="does not run the model.*no kernels yet"):
        tilewright.compare(foreign, {"x": normal(4)}, runtime=faulty.lacks_everything)
    with pytest.raises(tilewright.InvalidInput, match="half"):
        tilewright.compare(network(), INPUTS, runtime="onnxruntime", half=True)

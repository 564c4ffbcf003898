import importlib.util
import json
import signal
import subprocess
import sys
from pathlib import Path

import numpy
import onnx
import pytest
import tilewright
from models import WEIGHTS, layer, model, network, normal, regression


def command(*words):
    return subprocess.run([sys.executable, "-m", "tilewright", *words], capture_output=True, text=True, check=False)


def test_compare_names_the_node_that_overflows():
    square = model("(float[2] x) => (float[2] y) { square = Mul(x, x) y = Sqrt(square) }")
    inputs = {"x": numpy.float32([3, 300])}
    assert tilewright.compare(square, inputs, tiles=2)
    report = tilewright.compare(square, inputs, tiles=2, half=True)
    assert not report and not report.passed and report.first_overflow == "square"
    assert {node.name: node.verdict for node in report.nodes}["square"] == "overflow" and "OVERFLOW" in str(report)
    with pytest.warns(tilewright.Notice, match="made up from seed 7"):
        tilewright.compare(square, tiles=2, seed=7)


def test_a_report_is_the_commands_json_and_text():
    onnx.save(layer(), "layer.onnx")
    numpy.savez("in.npz", x=normal(8, 4))
    report = tilewright.profile(layer(), dim={"batch": 8}, tiles=4, html="page.html")
    assert report == json.loads(command("profile", "layer.onnx", "--dim", "batch=8", "--tiles", "4", "--json").stdout)
    assert report.text == command("profile", "layer.onnx", "--inputs", "in.npz", "--tiles", "4").stdout
    assert report == tilewright.profile("layer.onnx", "in.npz", tiles=4)
    assert report == tilewright.job("profile", "layer.onnx", inputs="in.npz", tiles=4)
    assert report.fits and report.target.tiles == 4 and "<html" in Path("page.html").read_text()
    assert command("profile", "absent.onnx").returncode == 2


def test_train_fits_a_regression():
    x = normal(32, 4)
    data, options = {"x": x, "t": x @ WEIGHTS}, {"loss": "loss", "batch_size": 8, "tiles": 2}
    report = tilewright.train(regression(), data, learning_rate=0.5, epochs=20, **options)
    assert report and report.trained == ["w"] and report.updates == 80 and not any(Path().iterdir())
    weights = onnx.numpy_helper.to_array(onnx.load_from_string(report.model).graph.initializer[0])
    numpy.testing.assert_allclose(weights, WEIGHTS, atol=1e-3)
    assert tilewright.train(regression(), data, save="out.onnx", **options).model == Path("out.onnx").read_bytes()
    with pytest.warns(tilewright.Notice) as caught:
        report = tilewright.train(regression(), data, learning_rate=1e20, epochs=5, **options)
    assert not report and report.model is None and "diverged" in str(caught[-1].message)


@pytest.mark.parametrize("precision", ["f16", "bf16", "f8e4m3", "f8e5m2"])
def test_narrow_gives_a_valid_model_with_the_bits_of_the_precision(precision):
    samples = [{"x": normal(1, 2, 6, 6, seed=seed)} for seed in range(2)]
    report = tilewright.narrow(network(), samples, precision=precision, tolerance=0.5, tiles=4)
    assert report and not report.kept and report.narrow_multiply_adds == 1
    onnx.checker.check_model(report.model, full_check=True)
    saved, wide = (tilewright.Session(it, tiles=4).run(samples[0])["y"] for it in [report.model, network()])
    assert (saved == tilewright.Session(network(), precision=precision, tiles=4).run(samples[0])["y"]).all()
    assert saved.dtype == numpy.float32 and (saved != wide).any()
    assert tilewright.narrow(network(), samples, precision=precision, tolerance=1e-12, tiles=4).model is None


def test_training_on_several_chips_saves_the_same_model():
    data = {"x": normal(32, 4), "t": normal(32, 3)}
    options = {"loss": "loss", "batch_size": 4, "tiles": 2, "optimizer": "adamw", "accumulate": 4, "clip_norm": 0.5}
    options |= {"schedule": "cosine", "warmup": 1, "shuffle": True, "epochs": 3, "loss_scale": "auto"}
    plain = tilewright.train(regression(), data, **options)
    spread = tilewright.train(regression(), data, chips=2, pipeline=True, recompute=True, **options)
    assert plain.model == spread.model and plain.model != regression().SerializeToString() and len(spread.chips) == 2


def test_the_other_jobs():
    verified = tilewright.verify("bounds", cases=3, seed=1, threads=1)
    assert verified and verified.properties[0].cases == 3
    assert tilewright.outline(layer(), dim={"batch": 1}, keep_together=[range(2)]).ops > 0
    with pytest.raises(tilewright.InvalidInput, match="no property's name contains"):
        tilewright.verify("--nothing")
    with pytest.raises(tilewright.InvalidInput, match="there is no job 'dance'"):
        tilewright.job("dance")


def test_the_docstrings_and_the_types_have_every_option():
    assert "tile_bytes: Bytes per tile" in tilewright.Session.__doc__
    assert "learning_rate: The learning rate [default: 0.001]" in tilewright.train.__doc__
    spec = importlib.util.spec_from_file_location("writer", Path(__file__).parents[1] / "write_keywords.py")
    writer = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(writer)
    written, wanted = ["".join(text.split()) for text in [writer.PATH.read_text(), writer.text()]]
    assert written == wanted, "run python/write_keywords.py"


@pytest.mark.parametrize(
    "call",
    [
        "train(regression(), data, loss='loss', batch_size=8, epochs=10**9, tiles=2, save='m.onnx')",
        "verify('bounds', time='1h', threads=1)",
        "check_runtime('faulty:hangs_on_neg', operators=['Neg'], patience=600)",
    ],
)
def test_ctrl_c_interrupts_and_the_work_then_ends(call):
    script = f"""
import os, signal, threading, time
from models import *
from tilewright import check_runtime, train, verify
data = dict(x=normal(8, 4), t=normal(8, 3))
signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Timer(1, os.kill, [os.getpid(), {signal.SIGINT:d}]).start()
try:
    {call}
except KeyboardInterrupt:
    while True:
        before = time.process_time()
        time.sleep(0.5)
        if time.process_time() - before < 0.005:
            break
    print("idle")
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True, timeout=120) == "idle\n"
    assert not Path("m.onnx").exists()

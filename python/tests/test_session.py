import subprocess
import sys
import threading
import time

import ml_dtypes
import numpy
import pytest
import tilewright
from models import WEIGHTS, layer, model, normal
from numpy.testing import assert_allclose, assert_array_equal
from tilewright import Session


def test_a_model_is_a_path_bytes_or_a_proto(tmp_path):
    path, x = tmp_path / "layer.onnx", normal(2, 4)
    path.write_bytes(layer().SerializeToString())
    for source in [path, str(path), path.read_bytes(), layer()]:
        session = Session(source, tiles=4)
        assert_allclose(session.run({"x": x})["y"], numpy.maximum(x @ WEIGHTS, 0), atol=1e-6)
    assert session.inputs == [("x", "float32", ("batch", 4))]
    assert session.outputs == ["y"] and session.cycles > 0
    assert session.profile({"x": x}).cycles.total == session.cycles


def test_it_compiles_once_for_each_set_of_shapes():
    session = Session(layer(), tiles=4)
    for seed, rows in enumerate([2, 5, 2, 5, 2]):
        x = normal(rows, 4, seed=seed)
        assert_allclose(session.run({"x": x})["y"], numpy.maximum(x @ WEIGHTS, 0), atol=1e-6)
    assert session.compilations == 2
    session.clear()
    session.run({"x": x})
    assert session.compilations == 3


def test_an_input_that_settles_a_shape_may_change():
    session = Session(model("(float[6] x, int64[2] shape) => (float[?, ?] y) { y = Reshape(x, shape) }"), tiles=2)
    for shape in [(2, 3), (3, 2), (2, 3)]:
        assert session.run({"x": normal(6), "shape": numpy.array(shape)})["y"].shape == shape
    assert session.compilations == 2


def test_an_initializer_that_is_an_input_may_be_given_or_not():
    text = "(float[2] x, float[2] b) => (float[2] y) { y = Add(x, b) }"
    session, x = Session(model(text, b=numpy.ones(2, numpy.float32)), tiles=2), numpy.zeros(2, numpy.float32)
    for given, expected in [({}, 1), ({"b": x + 5}, 5), ({}, 1), ({"b": x + 7}, 7)]:
        assert_array_equal(session.run({"x": x, **given})["y"], [expected] * 2)


@pytest.mark.parametrize(
    "name, dtype",
    [
        ("bfloat16", ml_dtypes.bfloat16),
        ("float8e4m3fn", ml_dtypes.float8_e4m3fn),
        ("float8e5m2fnuz", ml_dtypes.float8_e5m2fnuz),
        ("float16", numpy.float16),
        ("uint64", numpy.uint64),
        ("bool", numpy.bool_),
    ],
)
def test_every_type_comes_back_as_it_went(name, dtype):
    x = (abs(normal(2, 3)) * 2).astype(dtype)
    y = Session(model(f"({name}[2, 3] x) => ({name}[3, 2] y) {{ y = Transpose(x) }}"), tiles=2).run({"x": x})["y"]
    assert y.dtype == x.dtype and y.tobytes() == x.T.tobytes() and y.flags.writeable


@pytest.mark.parametrize(
    "x", [normal(3, 4)[::-1, ::2], normal(2, 3).T, normal(3).astype(">f4"), normal(0, 2), normal()]
)
def test_any_layout_of_an_array_will_do(x):
    shape = str(list(x.shape)) if x.shape else ""
    y = Session(model(f"(float{shape} x) => (float{shape} y) {{ y = Neg(x) }}"), tiles=2).run({"x": x})["y"]
    assert y.shape == x.shape
    assert_array_equal(y, -x)


def test_a_conversion_is_a_notice_at_the_callers_line():
    with pytest.warns(tilewright.Notice, match="'x' is converted from .*64") as caught:
        Session(layer(), tiles=4).run({"x": [[1.0, 2.0, 3.0, 4.0]]})
    assert caught[0].filename == __file__


def test_the_device_options_are_the_command_lines():
    square, x = model("(float[1] x) => (float[1] y) { y = Mul(x, x) }"), {"x": numpy.float32([300])}
    assert Session(square, tiles=1).run(x)["y"] == 90000
    assert Session(square, tiles=1, half=True).run(x)["y"] == numpy.inf
    assert Session(square, tiles=1, half=True, overflow="saturate").run(x)["y"] == 65504
    with pytest.raises(TypeError, match="did you mean 'tiles'"):
        Session(square, tils=4)
    with pytest.raises(TypeError, match="half must be True or False"):
        Session(square, half="no")
    with pytest.raises(tilewright.InvalidInput, match="possible values: mk1, mk2, bow"):
        Session(square, target="gpu")
    with pytest.raises(tilewright.InvalidInput, match="tiles"):
        Session(square, tiles=0)


def test_errors_have_a_kind_and_the_librarys_message():
    session = Session(layer(), tiles=4)
    with pytest.raises(tilewright.InvalidInput, match="missing input 'x'"):
        session.run({})
    with pytest.raises(ValueError, match="there is no input 'z'"):
        session.run({"z": normal(1, 4)})
    with pytest.raises(tilewright.InvalidInput, match=r"\[1, 5\]"):
        session.run({"x": normal(1, 5)})
    with pytest.raises(tilewright.Unsupported, match="input 'x'.*complex64"):
        session.run({"x": normal(1, 4).astype(numpy.complex64)})
    with pytest.raises(TypeError, match="a mapping"):
        session.run([normal(1, 4)])
    with pytest.raises(tilewright.DoesNotFit, match="it does not fit"):
        Session(layer(), tiles=1, tile_bytes=4096).run({"x": normal(4096, 4)})
    with pytest.raises(tilewright.FileError, match="absent.onnx"):
        Session("absent.onnx")
    with pytest.raises(tilewright.InvalidInput, match="not an ONNX model"):
        Session(b"nonsense")
    with pytest.raises(tilewright.Unsupported, match="Unheard"):
        Session(model("(float[1] x) => (float[1] y) { y = Unheard(x) }"))
    gather = Session(model("(float[3] x, int64[1] i) => (float[1] y) { y = Gather(x, i) }"), tiles=2)
    with pytest.raises(tilewright.DeviceError):
        gather.run({"x": normal(3), "i": numpy.array([3])})
    assert gather.run({"x": normal(3), "i": numpy.array([2])})["y"] == normal(3)[2]


def test_other_threads_run_meanwhile():
    session, inputs = Session(layer(), tiles=256), {"x": normal(100, 4)}
    seen_running = threading.Event()

    def work():
        # One run may end before the system wakes the other thread, so that gets many chances.
        for _ in range(100_000):
            if not seen_running.is_set():
                session.run(inputs)

    # With so long an interval, this thread gets a turn only if the other lets go of the GIL by itself.
    interval, worker = sys.getswitchinterval(), threading.Thread(target=work)
    sys.setswitchinterval(1000)
    try:
        worker.start()
        while frame := sys._current_frames().get(worker.ident):
            if frame.f_code is Session.run.__code__:
                seen_running.set()
            time.sleep(0.0001)
    finally:
        sys.setswitchinterval(interval)
    assert seen_running.is_set() and session.compilations == 1


def test_it_needs_neither_pytorch_nor_onnx(tmp_path):
    (tmp_path / "layer.onnx").write_bytes(layer().SerializeToString())
    script = """
import sys
sys.modules.update(torch=None, onnx=None, onnxruntime=None, typing_extensions=None)
import numpy
from tilewright import *
print(Session("layer.onnx", tiles=2).run({"x": numpy.ones((1, 4), "f4")})["y"].shape)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "(1, 3)\n"

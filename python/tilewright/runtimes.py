"""The ONNX runtimes that are built in, each as a function from a model's bytes and its inputs to its outputs.

A runtime of your own has the same signature. It raises `NotImplementedError` for what it does not support.
"""

import ctypes
import functools
import importlib
import os
import re
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy
from numpy.typing import ArrayLike, NDArray

from ._arrays import put_together, take_apart
from .errors import InvalidInput

Runtime: TypeAlias = Callable[[bytes, dict[str, NDArray[Any]]], Sequence[ArrayLike]]

# The types that NumPy lacks: the name in ml_dtypes, and the code in ONNX.
_FOREIGN = {"bfloat16": 16, "float8_e4m3fn": 17, "float8_e4m3fnuz": 18, "float8_e5m2": 19, "float8_e5m2fnuz": 20}
_OPENVINO_TYPES = {"bf16": "bfloat16", "f8e4m3": "float8_e4m3fn", "f8e5m2": "float8_e5m2"}


@functools.cache
def _onnxruntime() -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    module = importlib.import_module("onnxruntime")
    module.disable_telemetry_events()
    return module


def onnxruntime(model: bytes, inputs: Mapping[str, NDArray[Any]]) -> list[NDArray[Any]]:
    """ONNX Runtime on one thread of the CPU, with its default optimisations."""
    ort = _onnxruntime()
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    session = ort.InferenceSession(model, options, providers=["CPUExecutionProvider"], enable_fallback=False)

    def given(array: NDArray[Any]) -> Any:
        if code := _FOREIGN.get(array.dtype.name):
            return ort.OrtValue.ortvalue_from_numpy_with_onnx_type(array.view(f"u{array.itemsize}"), code)
        return ort.OrtValue.ortvalue_from_numpy(array)

    def taken(value: Any) -> NDArray[Any]:
        for name, code in _FOREIGN.items():
            if value.is_tensor() and value.element_type() == code:
                data = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
                return put_together(name, value.shape(), numpy.frombuffer(data, numpy.uint8))
        return numpy.array(value.numpy())

    return [taken(value) for value in session.run_with_ort_values(None, {k: given(v) for k, v in inputs.items()})]


def reference(model: bytes, inputs: Mapping[str, NDArray[Any]]) -> list[NDArray[Any]]:
    """The reference evaluator in the `onnx` package."""
    evaluator = importlib.import_module("onnx.reference").ReferenceEvaluator
    with warnings.catch_warnings(), numpy.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        return list(evaluator(model).run(None, dict(inputs)))


@functools.cache
def _openvino() -> tuple[Any, Any]:
    # Importing its model converter, as `import openvino` does, sends a usage event. It copes without either module.
    blocked = [name for name in ("openvino_telemetry", "openvino.tools.ovc") if name not in sys.modules]
    sys.modules.update(dict.fromkeys(blocked))  # type: ignore[arg-type]
    try:
        module = importlib.import_module("openvino")
    finally:
        for name in blocked:
            del sys.modules[name]
    return module, module.Core()


def openvino(model: bytes, inputs: Mapping[str, NDArray[Any]]) -> list[NDArray[Any]]:
    """OpenVINO on one thread of the CPU, computing in f32, with its telemetry off."""
    ov, core = _openvino()
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1, "ENABLE_CPU_PINNING": False}
    settings |= {"EXECUTION_MODE_HINT": "ACCURACY", "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0}
    compiled = core.compile_model(core.read_model(model), "CPU", settings)
    request = compiled.create_infer_request()
    # It drops an input that it has no use for, and may rename one that is also an output.
    in_order = len(compiled.inputs) == len(inputs) and not any(
        port.get_names() & (inputs.keys() - {name}) for port, name in zip(compiled.inputs, inputs)
    )
    for index, port in enumerate(compiled.inputs):
        name = list(inputs)[index] if in_order else next(name for name in inputs if name in port.get_names())
        tensor = ov.Tensor(port.get_element_type(), list(inputs[name].shape))
        if inputs[name].size:
            tensor.data.reshape(-1).view(numpy.uint8)[:] = take_apart(inputs[name])[2]
        request.set_input_tensor(index, tensor)
    request.infer(share_outputs=True)

    def taken(tensor: Any) -> NDArray[Any]:
        array = numpy.array(tensor.data)
        name = _OPENVINO_TYPES.get(tensor.element_type.to_string(), array.dtype.name)
        return put_together(name, list(tensor.shape), array.reshape(-1).view(numpy.uint8))

    return [taken(request.get_output_tensor(index)) for index in range(len(compiled.outputs))]


def load(name: str) -> tuple[Runtime, str]:
    """The runtime of this name, which is a built-in one or `module:function`, and its title with its version."""
    if name == "onnxruntime":
        return onnxruntime, f"ONNX Runtime {_onnxruntime().__version__}"
    if name == "reference":
        return reference, f"the reference evaluator of ONNX {importlib.import_module('onnx').__version__}"
    if name == "openvino":
        return openvino, f"OpenVINO {re.split('[-+]', _openvino()[0].__version__)[0]}"
    module, _, path = name.partition(":")
    if not module or not path:
        raise InvalidInput(f"there is no runtime {name!r}: name onnxruntime, reference, openvino or module:function")
    function: Any = functools.reduce(getattr, path.split("."), importlib.import_module(module))
    if not callable(function):
        raise InvalidInput(f"{name} is not a function")
    return function, name

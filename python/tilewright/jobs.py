"""The command line's jobs as functions. An option is a keyword: `--tile-bytes 4096` is `tile_bytes=4096`.

A check that fails is no exception: the report is then false. What the command would refuse raises a
`tilewright.Error`, and what it would mention on the way is a `tilewright.Notice`.
"""

from __future__ import annotations

import functools
import json
import os
import pathlib
import tempfile
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from . import _models, _native, _options
from ._models import Arrays, Model, Path
from .errors import InvalidInput
from .reports import Comparison, Narrowing, Profile, Record, Report, Survey, Training
from .runtimes import Runtime

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from . import _keywords

Result = TypeVar("Result", bound=Report)
Saved = TypeVar("Saved", Training, Narrowing)


def _title(runtime: str | Runtime) -> str:
    return runtime if isinstance(runtime, str) else getattr(runtime, "__qualname__", type(runtime).__name__)


def _run(
    result: type[Result],
    command: str,
    arguments: Sequence[Path],
    options: Mapping[str, Any],
    model: Model | None = None,
    inputs: Arrays | Path | None = None,
    runtime: str | Runtime | None = None,
) -> Result:
    source = None if model is None else _models.source(model)
    places = [] if source is None else [source if isinstance(source, str) else "model.onnx"]
    if isinstance(inputs, str | os.PathLike):
        options, inputs = {**options, "inputs": inputs}, None
    function = None
    if callable(runtime):
        from ._worker import answer

        function = _title(runtime), functools.partial(answer, runtime)
    words = [command, *_options.words(command, options), "--", *places, *map(os.fsdecode, arguments)]
    arrays = {} if inputs is None else _models.named(inputs)
    text = _native.job(words, source if isinstance(source, bytes) else None, arrays, function)
    outcome = json.loads(text, object_hook=Record)
    _models.notify(outcome.notices, 2)
    report = result(outcome.json)
    report.text, report.status = outcome.text, outcome.status
    return report


def _saving(
    result: type[Saved],
    command: str,
    options: Mapping[str, Any],
    model: Model,
    inputs: Arrays | Path | None,
    save: Path | None,
) -> Saved:
    """Runs a job that makes a model, and puts that model's bytes in its report."""
    with tempfile.TemporaryDirectory() as folder:
        path = pathlib.Path(folder, "result.onnx") if save is None else pathlib.Path(save)
        report = _run(result, command, [], {**options, "save": path}, model, inputs)
        report.model = path.read_bytes() if report["saved"] else None
    if save is None:
        report["saved"], report.text = False, report.text.replace(f"saved {path}\n", "")
    return report


def _archive(sample: Arrays | Path, path: pathlib.Path) -> Path:
    """A file that holds the sample: itself, or one written at `path`."""
    if isinstance(sample, str | os.PathLike):
        return sample
    _native.write_arrays(path, _models.named(sample))
    return path


def job(command: str, *arguments: Path, **options: Any) -> Report:
    """Any job of the command line, by its name: `job("outline", "model.onnx", threshold=10)`."""
    commands = [name for name in _options.definitions() if name != "device"]
    if command not in commands:
        raise InvalidInput(f"there is no job {command!r}; there are {', '.join(commands)}")
    return _run(Report, command, arguments, options)


@_options.with_options_of("compare")
def compare(
    model: Model,
    inputs: Arrays | Path | None = None,
    *,
    runtime: str | Runtime | None = None,
    **options: Unpack[_keywords.CompareOptions],
) -> Comparison:
    """Judges each node of a model on its own inputs, against f64 and under a derived bound.

    Without `runtime` the nodes run on the simulated device, and the report tells whether the model survives there,
    in mixed precision with `precision="f16"`, and where it loses its accuracy. With one they run on that runtime, and the first that is
    wrong is saved as a test folder of one node, whose path is the report's `folder`.

    Args:
        model: A path, bytes or an `onnx.ModelProto`.
        inputs: Arrays by name, or the path of a `.npz` file. Without them, some are made up from `seed`.
        runtime: As for `check_runtime`.
    """
    named = {**options, "runtime": None if runtime is None else _title(runtime)}
    return _run(Comparison, "compare", [], named, model, inputs, runtime)


@_options.with_options_of("narrow")
def narrow(
    model: Model,
    inputs: Arrays | Path | Sequence[Arrays | Path],
    *,
    save: Path | None = None,
    **options: Unpack[_keywords.NarrowOptions],
) -> Narrowing:
    """Finds the nodes that must stay in f32 for a model to meet a tolerance in a `precision`, such as `"f16"`.

    The report is false if no such model is found.

    Args:
        model: A path, bytes or an `onnx.ModelProto`. It is left as it is.
        inputs: One sample, as arrays by name or the path of a `.npz` file, or a list of samples.
        save: Where to save the narrow model. The report's `model` has its bytes either way.
    """
    with tempfile.TemporaryDirectory() as folder:
        if isinstance(inputs, Mapping | str | os.PathLike):
            return _saving(Narrowing, "narrow", options, model, inputs, save)
        samples = [_archive(sample, pathlib.Path(folder, f"sample{at}.npz")) for at, sample in enumerate(inputs)]
        return _saving(Narrowing, "narrow", {**options, "inputs": samples}, model, None, save)


@_options.with_options_of("profile")
def profile(model: Model, inputs: Arrays | Path | None = None, **options: Unpack[_keywords.ProfileOptions]) -> Profile:
    """A model's memory per tile and estimated cycles, without running it, and whether or not it fits.

    The `inputs` only settle the shapes, as `dim={"batch": 8}` does too.
    """
    return _run(Profile, "profile", [], options, model, inputs)


@_options.with_options_of("train")
def train(
    model: Model,
    inputs: Arrays | Path,
    *,
    loss: str,
    save: Path | None = None,
    **options: Unpack[_keywords.TrainOptions],
) -> Training:
    """Trains the initializers of a model that computes its own loss.

    Args:
        model: A path, bytes or an `onnx.ModelProto`. It is left as it is.
        inputs: All samples, along the first axis of each input.
        loss: The name of the tensor to minimise.
        save: Where to save the trained model. The report's `model` has its bytes either way.
    """
    return _saving(Training, "train", {**options, "loss": loss}, model, inputs, save)


@_options.with_options_of("runtime")
def check_runtime(runtime: str | Runtime, **options: Unpack[_keywords.RuntimeOptions]) -> Survey:
    """Gives an ONNX runtime single operators and random models, and reports each of its faults once, shrunk.

    Args:
        runtime: `"onnxruntime"`, `"reference"`, `"openvino"` or `"module:function"`, which run in a child process, so
            that a crash or a hang is a finding. Or a function itself, which runs in this process. It takes a model's
            bytes and a dict of arrays, returns the outputs in order, and raises `NotImplementedError` to decline.
    """
    return _run(Survey, "runtime", [_title(runtime)], options, runtime=runtime)


@_options.with_options_of("conform")
def conform(*folders: Path, **options: Unpack[_keywords.ConformOptions]) -> Report:
    """Runs folders in ONNX's test layout on the device, and compares with their expected outputs."""
    return _run(Report, "conform", folders, options)


@_options.with_options_of("outline")
def outline(model: Model, inputs: Arrays | Path | None = None, **options: Unpack[_keywords.OutlineOptions]) -> Report:
    """The repeated stretches of a model, or of the schedule in a JSON file."""
    return _run(Report, "outline", [], options, model, inputs)


@_options.with_options_of("verify")
def verify(filter: str = "", **options: Unpack[_keywords.VerifyOptions]) -> Report:
    """Checks tilewright's own kernels against their oracles: those properties whose names contain `filter`."""
    return _run(Report, "verify", [filter], options)


@_options.with_options_of("replay")
def replay(*cases: Path, runtime: str | Runtime | None = None, **options: Unpack[_keywords.ReplayOptions]) -> Report:
    """Runs saved cases again, on the device or on a `runtime` as for `check_runtime`."""
    named = {**options, "runtime": None if runtime is None else _title(runtime)}
    return _run(Report, "replay", cases, named, runtime=runtime)

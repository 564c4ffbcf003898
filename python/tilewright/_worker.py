"""Runs models on one runtime for the process that started it. `runtime::Process` in Rust describes the messages."""

import faulthandler
import json
import math
import os
import re
import signal
import sys
from collections.abc import Mapping
from typing import Any, BinaryIO

import ml_dtypes
import numpy
from numpy.typing import NDArray

from . import runtimes
from ._arrays import put_together, take_apart

_DECLINES = re.compile(
    r"not[ _]?(yet |currently )?(been )?(implemented|supported)|unsupported(?! operand)|unimplemented|n[o']t support"
    r"|supports? only|only support|only\b.*\bsupported|supported only|no (registered )?implementation|no conversion rule"
    r"|unknown activation",
    re.IGNORECASE,
)
_WRAPPING = re.compile(
    r"(Exception from|failed at) \S+:\d+:|\S*/\S+\.(cc|cpp|h|hpp):\d+( \S+::[^(]*\([^)]*\))?"
    r"|Check 'false'.*? with a message:|While validating ONNX node '.*?>':"
    r"|\[ONNXRuntimeError\] : \d+ :|Non-zero status code returned while running .*? Status Message:"
)
_MESSAGE_CHARACTERS = 1000


def _message(error: BaseException) -> str:
    """One line, without the stock phrases and the places in C++ sources in which the runtimes wrap the cause."""
    causes = [error, error.__cause__] if error.__cause__ else [error]
    text = " ".join(f"{type(cause).__name__}: {cause}" for cause in causes)
    text = _WRAPPING.sub("", " ".join(text.split()))
    return " ".join(text.split())[:_MESSAGE_CHARACTERS]


def answer(run: runtimes.Runtime, model: bytes, inputs: dict[str, NDArray[Any]]) -> tuple[str, Any]:
    """`"outputs"` and a list of arrays, or `"unsupported"` or `"error"` and a message."""
    try:
        results = run(model, inputs)
        if isinstance(results, numpy.ndarray | Mapping):
            return "error", f"TypeError: a runtime must return a list of arrays, not {type(results).__name__}"
        outputs = [numpy.asarray(result) for result in results]
    except Exception as error:  # noqa: BLE001 - whatever the runtime raises is its answer
        declines = isinstance(error, NotImplementedError) or _DECLINES.search(f"{error} {error.__cause__}")
        return "unsupported" if declines else "error", _message(error)
    if odd := [output.dtype for output in outputs if output.dtype.kind in "OUS"]:
        return "error", f"TypeError: an output is no array of numbers, but of {odd[0]}"
    return "outputs", outputs


def _send(replies: BinaryIO, kind: str, content: Any) -> None:
    parts = [take_apart(output) for output in content] if kind == "outputs" else []
    header = [{"dtype": name, "shape": shape} for name, shape, _ in parts] if kind == "outputs" else content
    replies.write(json.dumps({kind: header}).encode() + b"\n")
    replies.writelines(data.data for _, _, data in parts if data is not None)
    replies.flush()


def _receive(requests: BinaryIO, dtype: str, shape: list[int]) -> NDArray[Any]:
    length = math.prod(shape) * numpy.dtype(getattr(ml_dtypes, dtype, dtype)).itemsize
    return put_together(dtype, shape, numpy.frombuffer(requests.read(length), numpy.uint8).copy())


def main(name: str) -> None:
    # Ctrl-C is the parent's to act on, and what the runtime prints or reads must not touch the messages.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    faulthandler.enable()
    try:
        run, title = runtimes.load(name)
    except Exception as error:  # noqa: BLE001 - importing a user's module may raise anything
        return _send(replies, "error", _message(error))
    _send(replies, "ready", title)
    for line in requests:
        header = json.loads(line)
        model = requests.read(header["model"])
        inputs = {it["name"]: _receive(requests, it["dtype"], it["shape"]) for it in header["inputs"]}
        _send(replies, *answer(run, model, inputs))


if __name__ == "__main__":
    main(sys.argv[1])

"""Runs ONNX models on the simulated device."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from numpy.typing import NDArray

from . import _models, _native, _options, jobs
from ._models import Arrays, Model
from .reports import Profile

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from ._keywords import DeviceOptions


class Input(NamedTuple):
    """An input as the model declares it. An axis is a length, a name, or `None` for any length."""

    name: str
    dtype: str
    shape: tuple[int | str | None, ...] | None


@_options.with_options_of("device")
class Session:
    """An ONNX model on the simulated device, which gives the same bits on every host.

    `model` is a path, bytes or an `onnx.ModelProto`. It is compiled at the first run with each set of input shapes,
    and again for other values of an input that settles a shape. Threads may share a session, and take turns.

    >>> session = tilewright.Session("model.onnx", half=True, tiles=64)
    >>> logits = session.run({"images": images})["logits"]

    Attributes:
        compilations: How often the model has been compiled.
        cycles: The estimated cycles of the last run on the device.
    """

    def __init__(self, model: Model, **options: Unpack[DeviceOptions]) -> None:
        self._model, self._options = _models.source(model), options
        self._session = _native.Session(self._model, _options.words("device", options))
        self.compilations = 0
        self.cycles: int | None = None

    @property
    def inputs(self) -> list[Input]:
        """The inputs that must be given, in order."""
        ports = self._session.inputs()
        return [Input(name, dtype, None if shape is None else tuple(shape)) for name, dtype, shape in ports]

    @property
    def outputs(self) -> list[str]:
        """The names of the outputs, in order."""
        return self._session.outputs()

    def run(self, inputs: Arrays) -> dict[str, NDArray[Any]]:
        """The outputs by name, in the model's order and types. bf16 and FP8 are arrays of `ml_dtypes`.

        One floating type is converted to another with a `Notice`, and so is one integer type to another.

        Raises:
            InvalidInput: An input is missing or unknown, or has the wrong shape or type.
            Unsupported: The model needs an attribute or a type that tilewright lacks.
            DoesNotFit: The tiles cannot hold it.
            DeviceError: The program stopped, as it does on an index that is out of range.
        """
        outputs, self.cycles, has_compiled, notices = self._session.run(_models.named(inputs))
        self.compilations += has_compiled
        _models.notify(notices, 1)
        return outputs

    def profile(self, inputs: Arrays | None = None, *, html: _models.Path | None = None) -> Profile:
        """`tilewright.profile`, with this session's model and options."""
        return jobs.profile(self._model, inputs, html=html, **self._options)

    def clear(self) -> None:
        """Frees what has been compiled."""
        self._session.clear()

    def __repr__(self) -> str:
        return f"<tilewright.Session from {[it.name for it in self.inputs]} to {self.outputs}>"

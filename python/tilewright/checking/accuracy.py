"""The shortcuts that a kernel declares."""

from __future__ import annotations

import math
from dataclasses import dataclass, fields
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from .. import _native
from ..errors import InvalidInput

if TYPE_CHECKING:
    import torch

FUNCTIONS = ("exp", "log", "erf", "tanh", "division", "trigonometry")
_TYPES = {
    "products": ("tf32", "float16", "bfloat16"),
    "sums": ("float16", "bfloat16"),
    "intermediates": ("float32", "float16", "bfloat16"),
}


def _written(value: Any) -> str:
    if isinstance(value, float) and 0 < value < 1 and math.log2(value).is_integer():
        return f"2**{math.log2(value):.0f}"
    return repr(value)


def _as_a_call(settings: Any) -> str:
    given = ((field.name, getattr(settings, field.name)) for field in fields(settings))
    listed = ", ".join(f"{name}={_written(value)}" for name, value in given if value)
    return f"tilewright.{type(settings).__name__}({listed})"


@dataclass(frozen=True, repr=False, kw_only=True)
class Approximation:
    """A function's result `y` may be off by `relative * abs(y) + absolute`, on top of the default."""

    relative: float = 0.0
    absolute: float = 0.0

    def __post_init__(self) -> None:
        for error in (self.relative, self.absolute):
            if not (isinstance(error, int | float) and 0 <= error <= 1):
                raise InvalidInput(f"a function's error is a number from 0 to 1, not {error!r}")

    __repr__ = _as_a_call


@dataclass(frozen=True, repr=False, kw_only=True)
class Accuracy:
    """What a kernel does beyond what its reference states. Each field loosens one thing.

    For a function, give a further relative error or an `Approximation`.

    Attributes:
        exp: The exponentials, also inside a sigmoid, a softmax or a power.
        log: The logarithms.
        erf: erf and erfc, also inside GELU.
        tanh: tanh.
        division: Quotients, reciprocals and square roots.
        trigonometry: sin, cos, tan and their inverses.
        products: "tf32", or a narrow type, to which matrix products and convolutions cut their operands.
        sums: A narrow type in which running sums are kept.
        intermediates: A type to which everything wider in the reference is rounded after each op.
    """

    exp: float | Approximation = 0.0
    log: float | Approximation = 0.0
    erf: float | Approximation = 0.0
    tanh: float | Approximation = 0.0
    division: float | Approximation = 0.0
    trigonometry: float | Approximation = 0.0
    products: str | torch.dtype | None = None
    sums: str | torch.dtype | None = None
    intermediates: str | torch.dtype | None = None

    def __post_init__(self) -> None:
        leeway_of(self)

    __repr__ = _as_a_call


def approximation_of(accuracy: Accuracy, function: str) -> Approximation:
    given = getattr(accuracy, function)
    return given if isinstance(given, Approximation) else Approximation(relative=given)


def leeway_of(accuracy: Accuracy) -> _native.Leeway:
    """The same, for Rust."""
    types = []
    for field, known in _TYPES.items():
        given = getattr(accuracy, field)
        types.append(None if given is None else str(given).removeprefix("torch."))
        if types[-1] not in (None, *known):
            raise InvalidInput(f"{field} is one of {', '.join(known)}, not {given!r}")
    errors = ((name, approximation_of(accuracy, name)) for name in FUNCTIONS)
    return _leeway(tuple((name, error.relative, error.absolute) for name, error in errors), *types)


# Rules and constants are cached by this object's identity.
_leeway = lru_cache(maxsize=64)(_native.Leeway)

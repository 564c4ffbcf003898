"""How the inputs of a check are described."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from ..errors import InvalidInput

if TYPE_CHECKING:
    import torch

KINDS = ("normal", "positive", "whole", "small", "large", "far")
SPECIALS = ("nan", "inf", "empty", "strided")


@dataclass(frozen=True, repr=False)
class Input:
    """An input that needs more than a shape. `floats`, `indices`, `integers` and `mask` make one."""

    maker: str
    shape: str
    options: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not isinstance(self.shape, str):
            raise InvalidInput(f'a shape is a string such as "rows width", not {self.shape!r}')
        for word in self.shape.split():
            if not (word.isidentifier() or word.isascii() and word.isdigit()):
                raise InvalidInput(f"in the shape {self.shape!r}, {word!r} is neither a name nor a whole number")

    def __repr__(self) -> str:
        if self.maker == "floats" and not self.options:
            return repr(self.shape)
        options = "".join(f", {name}={value!r}" for name, value in self.options.items())
        return f"tilewright.{self.maker}({self.shape!r}{options})"

    def dimensions(self) -> list[str]:
        below = self.options.get("below")
        return [word for word in self.shape.split() if not word.isdigit()] + ([below] if isinstance(below, str) else [])

    def lengths(self, sizes: Mapping[str, int]) -> list[int]:
        return [int(word) if word.isdigit() else sizes[word] for word in self.shape.split()]


def chosen(what: str, names: str | Sequence[str], known: Sequence[str]) -> tuple[str, ...]:
    """One name or several, in the order of the `known` ones."""
    if not isinstance(names, str | Sequence | set | frozenset):
        raise InvalidInput(f"{what} takes names from {', '.join(known)}, not {names!r}")
    listed = names.split() if isinstance(names, str) else list(names)
    for name in listed:
        if name not in known:
            raise InvalidInput(f"{what} has no {name!r}: choose from {', '.join(known)}")
    return tuple(name for name in known if name in listed)


def floats(
    shape: str, *, dtype: torch.dtype | None = None, data: str | Sequence[str] | None = None, gradient: bool = True
) -> Input:
    """A floating input with a type of its own, with only some kinds of `data`, or whose gradient is not compared."""
    options: dict[str, Any] = {} if dtype is None else {"dtype": dtype}
    if data is not None:
        options["data"] = chosen("data", data, KINDS)
        if not options["data"]:
            raise InvalidInput("data needs at least one kind")
    return Input("floats", shape, options if gradient else options | {"gradient": False})


def indices(shape: str, *, below: str | int, dtype: torch.dtype | None = None) -> Input:
    """An int64 input, with values from 0 up to `below`: a number, or the name of a dimension."""
    if not (below.isidentifier() if isinstance(below, str) else isinstance(below, int) and 0 < below < 2**63):
        raise InvalidInput(f"below is the name of a dimension or a positive whole number, not {below!r}")
    return Input("indices", shape, {"below": below} | ({} if dtype is None else {"dtype": dtype}))


def integers(shape: str, *, low: int, high: int, dtype: torch.dtype | None = None) -> Input:
    """An input of whole numbers from `low` to `high` inclusive, such as quantised weights. It is int64 unless told."""
    if not (isinstance(low, int) and isinstance(high, int) and -(2**63) <= low <= high < 2**63):
        raise InvalidInput(f"low and high are whole numbers in order, not {low!r} and {high!r}")
    return Input("integers", shape, {"low": low, "high": high} | ({} if dtype is None else {"dtype": dtype}))


def mask(shape: str) -> Input:
    """An input of bools, about half of them true."""
    return Input("mask", shape)


def described(inputs: Mapping[str, str | Input]) -> dict[str, Input]:
    if not isinstance(inputs, Mapping) or not inputs:
        raise InvalidInput(f'inputs gives a name and a shape for each, as in {{"x": "rows width"}}, not {inputs!r}')
    for name in inputs:
        if not (isinstance(name, str) and name.isidentifier()):
            raise InvalidInput(f"an input's name is one word, not {name!r}")
    return {name: given if isinstance(given, Input) else floats(given) for name, given in inputs.items()}

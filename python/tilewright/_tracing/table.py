"""How each ATen op is bounded, by its name without the overload. The other modules fill this in."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])


class Rule(NamedTuple):
    """`bound` gets a `Step` and the op's arguments. For each result it gives a `Tracked`, or None if that is exact."""

    bound: Callable[..., Any]
    # Whether exact tensors of the result's type give an exact result, so that PyTorch's own will do.
    keeps_exact: bool


RULES: dict[str, Rule] = {}
# Plain PyTorch that is traced in the op's place. Its results are then rounded to the op's types.
FORMULAS: dict[str, Callable[..., Any]] = {}
# Python-level functions that are replaced before autograd sees them. Each gets the tracer and the function first.
REPLACEMENTS: dict[Any, Callable[..., Any]] = {}


def rule(names: str, keeps_exact: bool = False) -> Callable[[Function], Function]:
    def register(bound: Function) -> Function:
        RULES.update(dict.fromkeys(names.split(), Rule(bound, keeps_exact)))
        return bound

    return register


def formula(names: str) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        FORMULAS.update(dict.fromkeys(names.split(), function))
        return function

    return register


def replaces(*originals: Any) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        REPLACEMENTS.update(dict.fromkeys(originals, function))
        return function

    return register

"""Which looser arithmetic would account for a failure."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from typing import Any

import torch

from .._tracing.step import type_name
from .accuracy import FUNCTIONS, Accuracy, approximation_of
from .verdict import Verdict

# A fast approximation is good to at least 12 bits. Anything coarser is a different function.
BITS = (20, 18, 16, 14, 12)
_NAMES = {"trigonometry": "sin and cos have", "division": "division and square roots have"}
_NARROW = [torch.float16, torch.bfloat16]
Ladder = list[tuple[str, Accuracy]]


def _of_libraries(declared: Accuracy) -> Iterator[Ladder]:
    """For each thing that a library may approximate, the ways to loosen it, from the mildest on."""
    yield [("the products are TF32", replace(declared, products="tf32"))]
    for function in FUNCTIONS:
        subject, ladder = _NAMES.get(function, f"{function} has"), []
        for article, part in (("a", "relative"), ("an", "absolute")):
            for bits in BITS:
                error = replace(approximation_of(declared, function), **{part: 2.0**-bits})
                change: dict[str, Any] = {function: error if error.absolute else error.relative}
                ladder.append((f"{subject} {article} {part} error of 2**-{bits}", replace(declared, **change)))
        yield ladder


def _of_types(declared: Accuracy, used: Collection[torch.dtype]) -> Ladder:
    """A kernel that is given one narrow type is not suspected of using the other."""
    narrow = [dtype for dtype in _NARROW if dtype in used] or _NARROW
    return [
        ("what the reference has in float64 is float32", replace(declared, intermediates=torch.float32)),
        *((f"the products' operands are {type_name(t)}", replace(declared, products=t)) for t in narrow),
        *((f"the intermediates are {type_name(t)}", replace(declared, intermediates=t)) for t in narrow),
        *((f"the sums are kept in {type_name(t)}", replace(declared, sums=t)) for t in narrow),
    ]


def says_something(verdict: Verdict) -> bool:
    return all(2 * tally.vague <= tally.elements for tally in verdict.tallies.values())


def explain(
    declared: Accuracy,
    used: Collection[torch.dtype],
    accounts: Callable[[Accuracy], bool],
    holds: Callable[[Accuracy], bool],
) -> list[str]:
    """`accounts` tries the failing case alone, and is cheap. `holds` tries others too, lest one case fit by chance.

    A narrow type covers nearly any approximation, so it is named only if nothing else will do.
    """

    def first(ladder: Ladder) -> list[str]:
        for claim, looser in ladder:
            if accounts(looser) and holds(looser):
                return [f"It is within bounds if {claim}. To declare that, pass accuracy={looser!r}"]
        return []

    def may_help(ladder: Ladder) -> bool:
        return any(accounts(looser) for _, looser in ladder[:: -len(BITS)])

    lines = [line for ladder in _of_libraries(declared) if may_help(ladder) for line in first(ladder)]
    return lines or first(_of_types(declared, used))

"""A kernel's results against what is expected of them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy
import torch
from torch import Tensor

from .. import _native
from .expectation import Expected

# An error within this many bounds may be a matter of precision. Shrinking never trades a greater one for it.
NEAR = 10


@dataclass(frozen=True)
class Failure:
    """Two failures are the same if their headings are."""

    heading: str
    detail: str = ""
    # The worst error over its bound, if it is values that are wrong.
    share: float | None = None
    cause: BaseException | None = None

    def shows(self, other: "Failure") -> bool:
        """Whether this is the other failure, and no fainter."""
        return self.heading == other.heading and not (self.share or math.inf) <= NEAR < (other.share or 0)


@dataclass
class Tally:
    """Of the elements of one output, over any number of cases."""

    elements: int = 0
    vague: int = 0
    nan: int = 0
    worst: float = 0.0

    def add(self, other: "Tally") -> None:
        self.elements += other.elements
        self.vague += other.vague
        self.nan += other.nan
        self.worst = max(self.worst, other.worst)


@dataclass
class Verdict:
    failure: Failure | None = None
    tallies: dict[str, Tally] = field(default_factory=dict)


def judge(got: Sequence[Any], expected: Sequence[Expected]) -> Verdict:
    """Stops at the first result that is wrong."""
    if len(got) != len(expected):
        return Verdict(Failure("the number of outputs is wrong", f"It is {len(got)}, not {len(expected)}."))
    tallies = {}
    for y, wanted in zip(got, expected, strict=True):
        outcome = _form(y, wanted) or _values(y.detach().cpu(), wanted)
        if isinstance(outcome, Failure):
            return Verdict(outcome)
        tallies[wanted.name] = outcome
    return Verdict(None, tallies)


def _form(y: Any, wanted: Expected) -> Failure | None:
    if not isinstance(y, Tensor):
        return Failure(f"{wanted.name} is not a tensor", f"It is a {type(y).__name__}.")
    if y.shape != wanted.like.shape:
        return Failure(f"{wanted.name} has the wrong shape", f"It is {list(y.shape)}, not {list(wanted.like.shape)}.")
    if y.dtype != wanted.like.dtype:
        return Failure(f"{wanted.name} has the wrong type", f"It is {y.dtype}, not {wanted.like.dtype}.")
    return None


def _values(y: Tensor, wanted: Expected) -> Failure | Tally:
    y, ideal = y.to_dense(), wanted.tracked.values
    if wanted.tracked.errors is None and not y.is_floating_point():
        # f64 does not hold every int64.
        ideal = wanted.like.cpu()
        differing = (y != ideal).flatten().nonzero().flatten()
        wrong, strays, worst, vague, nan = (
            len(differing),
            [(at, math.inf, 0.0) for at in differing[:8].tolist()],
            0.0,
            0,
            0,
        )
    else:
        got = y.to(torch.float64).contiguous().numpy()
        wrong, strays, worst, vague, nan = _native.judge(got, wanted.tracked.arrays())
    if not wrong:
        return Tally(y.numel(), vague, nan, worst)
    rows = [["element", "kernel", "reference", "error", "bound"]]
    for at, _, limit in strays:
        index = tuple(map(int, numpy.unravel_index(at, y.shape)))
        value, right = y[index].item(), ideal[index].item()
        bound = f"{limit:.2e}" if limit else "exact"
        rows.append([str(list(index)), _number(value), _number(right), f"{abs(value - right):.2e}", bound])
    share = strays[0][1]
    times = f", by up to {share:.3g} times the bound" if math.isfinite(share) else ""
    detail = f"Wrong in {wrong} of {y.numel()} elements{times}. The worst:\n{_table(rows)}"
    return Failure(f"{wanted.name} differs from the reference", detail, share)


def _number(value: float) -> str:
    return f"{value:.9g}" if isinstance(value, float) else str(value)


def _table(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("    " + "  ".join(map(str.rjust, row, widths)) for row in rows)

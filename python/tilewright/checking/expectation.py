"""What a reference says that a kernel must give."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .._tracing import NotWhole, Tracer, Tracked, Undecided
from .._tracing.tracer import map_tensors, tensors_in
from ..errors import InvalidInput
from .accuracy import Accuracy, leeway_of


@dataclass(frozen=True)
class Expected:
    name: str
    # PyTorch's own result. It is kept alive, or a kernel's uninitialised output might find it in the same memory.
    like: Tensor
    tracked: Tracked


@dataclass(frozen=True)
class Expectation:
    outputs: list[Expected]
    gradients: list[Expected]
    # The gradient that is fed in at each output that takes one, by the output's position.
    fed: Mapping[int, Tensor]
    work: int


def outputs_of(returned: Any) -> list[Any]:
    """The tensors in a result, and anything else that should not be there. None stands for an absent output."""
    if isinstance(returned, Mapping):
        returned = list(returned.values())
    if isinstance(returned, list | tuple):
        return [output for part in returned for output in outputs_of(part)]
    return [] if returned is None else [returned]


def expect(
    reference: Callable[..., Any],
    inputs: Sequence[Any],
    accuracy: Accuracy,
    differentiated: Mapping[int, str] | None = None,
    feed: Callable[[int, Tensor], Tensor] | None = None,
    allowance: float = math.inf,
) -> Expectation | None:
    """Traces the reference, and its backward pass to the `differentiated` inputs, which are named by position.

    There is no expectation if the reference's own control flow turns on a value that is within its bound of a tie.
    """

    def trace(whole: bool) -> Expectation:
        tracer, wanted = Tracer(leeway_of(accuracy), whole, allowance), differentiated or {}
        copies = map_tensors(lambda x: x.detach().to("cpu", copy=True).requires_grad_(x.requires_grad), list(inputs))
        for x in tensors_in(copies):
            if x.is_floating_point():
                tracer.memory.mark_varying(x)
        leaves = [copies[position].requires_grad_() for position in wanted]
        with tracer.running():
            outputs = outputs_of(tracer.call(reference, copies))
        if not outputs or not all(isinstance(y, Tensor) for y in outputs):
            returned = next((type(y).__name__ for y in outputs if not isinstance(y, Tensor)), "nothing")
            raise InvalidInput(f"the reference must return a tensor or a tuple of them, not {returned}")

        def expected(name: str, y: Tensor) -> Expected:
            return Expected(name, y.detach(), tracer.memory.read(y.cpu()))

        named = [expected(f"output {at}" if len(outputs) > 1 else "the output", y) for at, y in enumerate(outputs)]
        if not leaves or feed is None:
            return Expectation(named, [], {}, tracer.work)
        fed = {at: feed(at, y) for at, y in enumerate(outputs) if y.requires_grad}
        if not fed:
            raise InvalidInput("gradients=True, but none of the reference's outputs has a gradient")
        for dy in fed.values():
            tracer.memory.mark_varying(dy)
        with tracer.running():
            found = torch.autograd.grad([outputs[at] for at in fed], leaves, list(fed.values()), materialize_grads=True)
        gradients = [expected(f"the gradient of {name}", dx) for name, dx in zip(wanted.values(), found, strict=True)]
        return Expectation(named, gradients, fed, tracer.work)

    try:
        if all(_begins_whole(x) for x in tensors_in(inputs) if x.is_floating_point()):
            try:
                return trace(whole=True)
            except NotWhole:
                pass
        return trace(whole=False)
    except Undecided:
        return None


def _begins_whole(x: Tensor) -> bool:
    """A cheap guess. The trace looks at every element."""
    return not x.numel() or all(x[(at,) * x.ndim].item() % 1 == 0 for at in (0, -1))

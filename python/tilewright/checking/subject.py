"""A kernel beside its reference, and what happens when both are given one case."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .._tracing import TooMuchWork
from ..errors import Error, InvalidInput
from .accuracy import Accuracy
from .cases import Case
from .data import make_inputs, output_gradient, placed
from .expectation import Expectation, expect, outputs_of
from .inputs import Input
from .verdict import Failure, Verdict, judge


class ReferenceFailed(InvalidInput):
    """The reference itself raised an exception."""


@dataclass(frozen=True)
class Subject:
    kernel: Callable[..., Any]
    reference: Callable[..., Any]
    inputs: Mapping[str, Input]
    dtype: torch.dtype
    gradients: bool
    device: torch.device
    accuracy: Accuracy

    def differentiated(self) -> dict[int, str]:
        return {
            position: name
            for position, (name, described) in enumerate(self.inputs.items())
            if self.gradients and described.maker == "floats" and described.options.get("gradient", True)
        }

    def tensors(self, case: Case) -> list[Tensor]:
        return make_inputs(self.inputs, case, self.dtype)

    def run(self, case: Case, allowance: float = math.inf) -> tuple[Verdict | None, int]:
        """The verdict, unless the reference leaves the case open, and the work of tracing it."""
        inputs = self.tensors(case)
        with torch.inference_mode(False) if self.gradients else torch.set_grad_enabled(torch.is_grad_enabled()):
            expectation = self._expect(case, inputs, allowance)
            return (self._try_kernel(case, inputs, expectation), expectation.work) if expectation else (None, 0)

    def _expect(self, case: Case, inputs: list[Tensor], allowance: float) -> Expectation | None:
        def feed(index: int, output: Tensor) -> Tensor:
            return output_gradient(case, index, output)

        try:
            return expect(self.reference, inputs, self.accuracy, self.differentiated(), feed, allowance)
        except (Error, TooMuchWork):
            raise
        except Exception as error:
            raise ReferenceFailed(
                f"the reference raised {type(error).__name__} on the case {str(case)!r}: {error}\n"
                "If it is not meant for such sizes, list those that it takes in sizes="
            ) from error

    def _try_kernel(self, case: Case, inputs: list[Tensor], expectation: Expectation) -> Verdict:
        strided, wanted = "strided" in case.specials, self.differentiated()
        pairs = [placed(x, self.device, case.seed + at if strided else None) for at, x in enumerate(inputs)]
        given = [view.detach().requires_grad_(at in wanted) for at, (view, _) in enumerate(pairs)]
        before = [buffer.clone() for _, buffer in pairs]
        stage = "the kernel"
        try:
            outputs = outputs_of(self.kernel(*given))
            # A device reports its errors when results are fetched.
            got = [y.detach().to("cpu", copy=True) if isinstance(y, Tensor) else y for y in outputs]
            verdict = self._misplaced(outputs) or judge(got, expectation.outputs)
            if expectation.gradients and not verdict.failure:
                stage = "the kernel's backward pass"
                backward = self._backward(outputs, [given[at] for at in wanted], expectation)
                verdict = Verdict(backward.failure, verdict.tallies | backward.tallies)
        except Exception as error:  # noqa: BLE001
            return Verdict(Failure(f"{stage} raised {type(error).__name__}", str(error), cause=error))
        for name, (_, buffer), original in zip(self.inputs, pairs, before, strict=True):
            if not torch.equal(_bytes(buffer), _bytes(original)):
                return Verdict(Failure(f"the kernel changed its input {name}", "A kernel must leave its inputs alone."))
        return verdict

    def _misplaced(self, outputs: list[Any]) -> Verdict | None:
        for y in outputs:
            if isinstance(y, Tensor) and y.device.type != self.device.type:
                return Verdict(Failure("an output is on the wrong device", f"It is on {y.device}, not {self.device}."))
        return None

    def _backward(self, outputs: list[Tensor], leaves: list[Tensor], expectation: Expectation) -> Verdict:
        # An output that autograd does not know of adds nothing, which the comparison then shows.
        fed = {at: dy.to(self.device, copy=True) for at, dy in expectation.fed.items() if outputs[at].requires_grad}
        if not fed:
            advice = "Wrap it in a torch.autograd.Function, or leave out gradients=True."
            return Verdict(Failure("the kernel has no backward pass", advice))
        found = torch.autograd.grad([outputs[at] for at in fed], leaves, list(fed.values()), materialize_grads=True)
        return judge(found, expectation.gradients)


def _bytes(x: Tensor) -> Tensor:
    return x.detach().contiguous().reshape(-1).view(torch.uint8) if x.numel() else x.new_empty(0, dtype=torch.uint8)

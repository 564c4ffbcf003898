"""Runs the cases of a check, or the one comparison of `assert_close`."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import torch

from .._tracing import TooMuchWork
from .._tracing.tracer import tensors_in
from ..errors import InvalidInput, Mismatch
from . import near_miss, report
from .accuracy import Accuracy
from .cases import Case, Space
from .expectation import expect, outputs_of
from .inputs import KINDS, Input
from .passed import Passed
from .shrink import shrink
from .subject import ReferenceFailed, Subject
from .verdict import Failure, Tally, Verdict, judge

# In elements traced. Any case may take the usual amount, and a few may take more, out of a common reserve.
USUAL_WORK, MOST_WORK, RESERVE = 4_000_000, 40_000_000, 100_000_000
# An explanation of a near miss must hold on so many further cases.
CONFIRMING_CASES = 24
_ORDINARY = {"normal", "positive", "whole"}
_FLOATS = (torch.float32, torch.float16, torch.bfloat16)


def subject_of(
    kernel: Any, reference: Any, inputs: dict[str, Input], dtype: Any, gradients: bool, device: Any, accuracy: Accuracy
) -> Subject:
    for role, function in (("kernel", kernel), ("reference", reference)):
        if not callable(function):
            raise InvalidInput(f"the {role} must be callable, not a {type(function).__name__}")
    dtype = torch.float32 if dtype is None else dtype
    if dtype not in _FLOATS:
        raise InvalidInput(f"dtype is one of {', '.join(map(str, _FLOATS))}, not {dtype!r}")
    for name, described in inputs.items():
        _validate_type(name, described)
    try:
        device = torch.empty(0, device=device).device
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        raise InvalidInput(f"the device {device!r} cannot be used: {error}") from error
    subject = Subject(kernel, reference, inputs, dtype, gradients, device, accuracy)
    if gradients and not subject.differentiated():
        raise InvalidInput("gradients=True, but no input is floating and takes a gradient")
    return subject


def _validate_type(name: str, described: Input) -> None:
    options = described.options
    if (dtype := options.get("dtype")) is None:
        return
    if described.maker == "floats":
        fits = dtype in (*_FLOATS, torch.float8_e4m3fn, torch.float8_e5m2)
    else:
        fits = isinstance(dtype, torch.dtype) and not (
            dtype.is_floating_point or dtype.is_complex or dtype == torch.bool
        )
        below = options.get("below")
        high = below - 1 if isinstance(below, int) else options.get("high", 2**31 - 1)
        fits = fits and torch.iinfo(dtype).min <= options.get("low", 0) and high <= torch.iinfo(dtype).max
    if not fits:
        raise InvalidInput(f"the input {name}, {described!r}, cannot be of type {dtype!r}")


class _Rationed:
    """Runs cases, at lower sizes where a reference is quadratic in one, or loops over it."""

    def __init__(self, subject: Subject, space: Space) -> None:
        self._subject, self._space, self._reserve = subject, space, RESERVE
        self._too_large: list[Case] = []

    def run(self, case: Case) -> tuple[Case, Verdict | None]:
        while (cheaper := self._space.cheaper(case.sizes)) is not None:
            if not any(all(case.sizes[name] >= size for name, size in big.sizes.items()) for big in self._too_large):
                allowance = min(max(self._reserve, USUAL_WORK), MOST_WORK)
                try:
                    verdict, work = self._subject.run(case, allowance)
                    self._reserve -= work if work > USUAL_WORK else 0
                    return case, verdict
                except TooMuchWork:
                    self._too_large.append(case)
            case = replace(case, sizes=cheaper)
        return case, self._subject.run(case)[0]


def run(subject: Subject, space: Space, cases: Iterable[Case], seed: int | None) -> Passed:
    """Without a seed, the cases are being replayed, and are run just as they are."""
    __tracebackhide__ = True
    everything: dict[str, Tally] = defaultdict(Tally)
    ordinary: dict[str, list[Tally]] = defaultdict(list)
    rationed, judged, left_open = _Rationed(subject, space), 0, 0
    for index, case in enumerate(cases):
        try:
            case, verdict = (case, subject.run(case)[0]) if seed is None else rationed.run(case)
        except ReferenceFailed:
            # Many ops refuse an empty tensor, and then nothing is asked of the kernel.
            if seed is not None and "empty" in space.specials and 0 in case.sizes.values():
                continue
            raise
        if verdict is None:
            left_open += 1
            continue
        if verdict.failure:
            mismatch, cause = _investigate(subject, space, case, verdict.failure, seed, index)
            raise mismatch from cause
        judged += 1
        for name, tally in verdict.tallies.items():
            everything[name].add(tally)
            if set(case.kinds.values()) <= _ORDINARY and not case.specials:
                ordinary[name].append(tally)
    return report.of_a_pass(everything, ordinary, left_open / max(judged + left_open, 1))


def _verdict_on(subject: Subject, case: Case, allowance: float = math.inf) -> Verdict | None:
    """None if the case cannot be run: the reference refuses it, or an earlier fault has left the device unusable."""
    try:
        return subject.run(case, allowance)[0]
    except Exception:  # noqa: BLE001
        return None


def _investigate(
    subject: Subject, space: Space, found: Case, failure: Failure, seed: int | None, index: int
) -> tuple[Mismatch, BaseException | None]:
    case, origin = found, ""
    if seed is not None:
        case, failure = shrink(space, found, failure, lambda case: (_verdict_on(subject, case) or Verdict()).failure)
        origin = f"Case {index} of seed {seed} failed, and was shrunk to this. "
    variants = [replace(base, kinds=space.with_kind(kind)) for base in (case, found) for kind in KINDS]
    others = [found, *variants, *islice(space.cases(seed or 0), CONFIRMING_CASES)]

    def accounts(accuracy: Accuracy) -> bool:
        verdict = _verdict_on(replace(subject, accuracy=accuracy), case)
        return verdict is not None and not verdict.failure and near_miss.says_something(verdict)

    def holds(accuracy: Accuracy) -> bool:
        verdicts = (_verdict_on(replace(subject, accuracy=accuracy), other, USUAL_WORK) for other in others)
        return not any(verdict and verdict.failure for verdict in verdicts)

    notes = near_miss.explain(subject.accuracy, [subject.dtype], accounts, holds) if failure.share is not None else []
    if failure.share is not None and subject.kernel is not subject.reference:
        itself = _verdict_on(replace(subject, kernel=subject.reference, device=torch.device("cpu")), case)
        if itself and itself.failure and itself.failure.share is not None:
            notes.append("PyTorch's own run of the reference is outside the bound here too.")
    return report.of_a_case(subject, case, failure, origin, notes), failure.cause


def compare(actual: Any, reference: Callable[..., Any], inputs: Sequence[Any], accuracy: Accuracy) -> Passed:
    __tracebackhide__ = True
    if not callable(reference):
        raise InvalidInput(f"the reference must be the function itself, not a {type(reference).__name__}")
    got = outputs_of(actual)

    def verdict_under(accuracy: Accuracy) -> Verdict | None:
        expectation = expect(reference, inputs, accuracy)
        return judge(got, expectation.outputs) if expectation else None

    verdict = verdict_under(accuracy)
    if verdict is None:
        return report.of_a_pass({}, {}, left_open=1.0)
    if not (failure := verdict.failure):
        return report.of_a_pass(verdict.tallies, {name: [tally] for name, tally in verdict.tallies.items()})

    def accounts(looser: Accuracy) -> bool:
        verdict = verdict_under(looser)
        return verdict is not None and not verdict.failure and near_miss.says_something(verdict)

    used = {x.dtype for x in tensors_in(inputs)}
    notes = near_miss.explain(accuracy, used, accounts, lambda _: True) if failure.share is not None else []
    raise Mismatch("\n".join([failure.heading, "", failure.detail, *[""] * bool(notes), *notes]))

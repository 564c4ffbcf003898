"""What the user is told: of a failure, of a pass, and of a pass that means little."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from ..errors import Mismatch, Notice
from .accuracy import Accuracy
from .cases import Case
from .passed import Passed
from .subject import Subject
from .verdict import Failure, Tally

PRINTED_ELEMENTS = 16
_DATA = {
    "whole": "whole numbers",
    "small": "small (normal / 1024)",
    "large": "large (normal * 128)",
    "far": "far from zero (normal + 256)",
}
_SPECIALS = {"nan": "with NaN", "inf": "with infinities", "strided": "in strided views"}


def _name(function: Any, otherwise: str) -> str:
    name = getattr(function, "__name__", "")
    return name if isinstance(name, str) and name.isidentifier() else otherwise


def replay_line(subject: Subject, case: Case) -> str:
    arguments = [_name(subject.kernel, "kernel"), _name(subject.reference, "reference"), repr(dict(subject.inputs))]
    if subject.dtype != torch.float32:
        arguments.append(f"dtype={subject.dtype}")
    if subject.gradients:
        arguments.append("gradients=True")
    if subject.device.type != "cpu":
        arguments.append(f"device={str(subject.device)!r}")
    if subject.accuracy != Accuracy():
        arguments.append(f"accuracy={subject.accuracy!r}")
    return f"tilewright.check({', '.join(arguments)}, replay={str(case)!r})"


def _sizes(case: Case) -> str:
    return ", ".join(f"{name}={size}" for name, size in case.sizes.items()) or "fixed"


def of_a_case(subject: Subject, case: Case, failure: Failure, origin: str, notes: Sequence[str]) -> Mismatch:
    lines = [f"{failure.heading}, at sizes {_sizes(case)} in {subject.dtype}", "", failure.detail, "", "The inputs:"]
    for name, x in zip(subject.inputs, subject.tensors(case), strict=True):
        kind = case.kinds.get(name)
        traits = [_DATA.get(kind, kind), *map(_SPECIALS.get, case.specials)] if kind else [str(x.dtype)]
        values = ", ".join(f"{value:.9g}" for value in x.flatten()[:PRINTED_ELEMENTS].tolist())
        shown = f": {values}" if 0 < x.numel() <= PRINTED_ELEMENTS else ""
        lines.append(f"    {name} {list(x.shape)}, {', '.join(map(str, traits))}{shown}")
    lines += ["", *notes, *[""] * bool(notes), f"{origin}To run it again:", f"    {replay_line(subject, case)}"]
    mismatch = Mismatch("\n".join(lines))
    mismatch.sizes, mismatch.replay = dict(case.sizes), str(case)
    return mismatch


def of_a_pass(everything: Mapping[str, Tally], ordinary: Mapping[str, list[Tally]], left_open: float = 0.0) -> Passed:
    """`ordinary` covers the cases on whose data a bound should bite. A share of the cases may be `left_open`."""
    total = Tally()
    for tally in everything.values():
        total.add(tally)
    unchecked = left_open + (1 - left_open) * (total.vague / total.elements if total.elements else 1.0)
    complaints = []
    if left_open > 0.5:
        complaints.append(f"in {left_open:.0%} of the cases the reference branches on a value that may go either way")
    elif not total.elements:
        complaints.append("no output has any elements")
    for name, tally in everything.items():
        # Each case counts once here, so that a few long ones in which all is 0 do not decide.
        shares = [plain.vague / plain.elements for plain in ordinary.get(name, []) if plain.elements]
        usual = sum(shares) / max(len(shares), 1)
        if usual > 0.5 or tally.vague > 0.9 * tally.elements:
            share = max(usual, tally.vague / tally.elements)
            complaints.append(f"on {share:.0%} of {name} the bound exceeds the values, so that zeros would pass")
        elif tally.nan + tally.vague > 0.9 * tally.elements:
            complaints.append(f"{tally.nan / tally.elements:.0%} of {name} is NaN, in the reference too")
    if complaints:
        advice = "A reference that widens to f32 first, and does not cancel or overflow, has a tighter bound"
        warnings.warn(f"this pass says almost nothing: {'; '.join(complaints)}. {advice}", Notice, stacklevel=4)
    return Passed(total.worst, unchecked)

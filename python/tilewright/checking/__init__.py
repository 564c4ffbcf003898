"""Any kernel against a plain PyTorch reference, under a bound that is derived from that reference.

PyTorch is imported by the first check, so the rest of the package works without it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any

from ..errors import InvalidInput
from .accuracy import Accuracy, Approximation
from .cases import Space
from .inputs import KINDS, SPECIALS, Input, chosen, described, floats, indices, integers, mask
from .passed import Passed

if TYPE_CHECKING:
    import torch

__all__ = [
    "Accuracy",
    "Approximation",
    "Input",
    "Passed",
    "assert_close",
    "check",
    "floats",
    "indices",
    "integers",
    "mask",
]


def check(
    kernel: Callable[..., Any],
    reference: Callable[..., Any],
    inputs: Mapping[str, str | Input],
    *,
    dtype: torch.dtype | None = None,
    gradients: bool = False,
    sizes: Mapping[str, Iterable[int]] | None = None,
    cases: int = 100,
    seed: int = 0,
    device: str | torch.device = "cpu",
    accuracy: Accuracy | None = None,
    data: str | Sequence[str] = KINDS,
    special: str | Sequence[str] = (),
    replay: str | None = None,
) -> Passed:
    """Compares a kernel with its reference on many shapes and kinds of data. There is no tolerance to pick.

    >>> check(my_softmax, lambda x: x.softmax(-1), {"x": "rows width"}, dtype=torch.bfloat16)  # doctest: +SKIP

    Args:
        kernel: Any callable from tensors to a tensor or a tuple of them. It is never traced.
        reference: The same in plain PyTorch. Its types state the precision. Both get the inputs by position.
        inputs: A name and a shape for each. A shape has words for dimensions and numbers for fixed ones, as in
            "steps pairs 2". `indices`, `integers`, `mask` and `floats` describe other inputs.
        dtype: The type of the floating inputs: float32, which is the default, float16 or bfloat16.
        gradients: Also compares the gradient at each floating input, under a random gradient at the outputs.
        sizes: For a dimension, the values that the kernel supports. Others run from 1 to a few thousand.
        cases: How many cases to run.
        seed: Decides the cases.
        device: Where the kernel gets its inputs. The reference always runs on the CPU.
        accuracy: The shortcuts that the kernel takes, such as TF32 products or a fast exp.
        data: The kinds of data to use, of "normal", "positive", "whole", "small", "large" and "far".
        special: What half of the cases should also have, of "nan", "inf", "empty" and "strided".
        replay: A case from a report, to run in place of all others.

    Returns:
        The worst error as a share of its bound, and the share of elements on which the bound says nothing.

    Raises:
        Mismatch: The kernel is outside a bound, gives a wrong shape or type, raises, or changes an input.
        Unsupported: The reference uses an op that has no bound.
        InvalidInput: An argument makes no sense, or the reference itself raises.

    Warns:
        Notice: The kernel passes, but the bound says almost nothing.
    """
    __tracebackhide__ = True
    from . import campaign

    if not (isinstance(cases, int) and cases > 0):
        raise InvalidInput(f"cases is a positive whole number, not {cases!r}")
    if not hasattr(seed, "__index__"):
        raise InvalidInput(f"seed is a whole number, not {seed!r}")
    if not (kinds := chosen("data", data, KINDS)):
        raise InvalidInput("data needs at least one kind")
    named = described(inputs)
    space = Space(named, sizes, kinds, chosen("special", special, SPECIALS))
    subject = campaign.subject_of(kernel, reference, named, dtype, gradients, device, _declared(accuracy))
    if replay is not None:
        return campaign.run(subject, space, [space.parse(replay)], None)
    return campaign.run(subject, space, islice(space.cases(int(seed)), cases), int(seed))


def assert_close(actual: Any, reference: Callable[..., Any], *inputs: Any, accuracy: Accuracy | None = None) -> Passed:
    """Compares what a kernel gave with its reference on the same inputs, of any size and on any device.

    >>> assert_close(my_kernel(x, w), rms_norm, x, w)  # doctest: +SKIP

    Args:
        actual: The kernel's result: a tensor, or a tuple of them.
        reference: The function that says what it means, in plain PyTorch.
        inputs: Its arguments. They are not changed, and need not all be tensors.
        accuracy: The shortcuts that the kernel takes.

    It returns, raises and warns as `check` does.
    """
    __tracebackhide__ = True
    from . import campaign

    return campaign.compare(actual, reference, inputs, _declared(accuracy))


def _declared(accuracy: Accuracy | None) -> Accuracy:
    if not isinstance(accuracy, Accuracy | None):
        raise InvalidInput(f"accuracy is a tilewright.Accuracy, not {accuracy!r}")
    return accuracy or Accuracy()

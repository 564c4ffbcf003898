"""What a check returns."""

from typing import NamedTuple


class Passed(NamedTuple):
    """How close a kernel came to its bounds, and how much they left unchecked.

    Attributes:
        worst: The greatest error, as a share of its bound.
        unchecked: The share of elements on which the bound says nothing: there is none, or it exceeds both the
            element's magnitude and the mean magnitude of its tensor.
    """

    worst: float
    unchecked: float

"""Runs a reference in PyTorch, and keeps beside each tensor its ideal values and their error bounds.

The arithmetic of the bounds is in Rust. This package only says which of its steps each ATen op is made of.
"""

from . import activations, attention, losses, moves, norms, pointwise, products, reductions, scatters
from .memory import Tracked
from .tracer import NotWhole, TooMuchWork, Tracer, Undecided

__all__ = [
    "NotWhole",
    "TooMuchWork",
    "Tracer",
    "Tracked",
    "Undecided",
    "activations",
    "attention",
    "losses",
    "moves",
    "norms",
    "pointwise",
    "products",
    "reductions",
    "scatters",
]

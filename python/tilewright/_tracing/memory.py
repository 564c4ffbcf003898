"""Ideal values and errors, kept for each storage, so that views and writes in place need no rules of their own."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary, WeakSet

import torch
from torch import Tensor

from ..errors import Unsupported


class Tracked(NamedTuple):
    """Values in f64. Without errors they are exact. What an error's sign means is Rust's business."""

    values: Tensor
    errors: Tensor | None

    @classmethod
    def of(cls, arrays: tuple[Any, Any]) -> "Tracked":
        values, errors = arrays
        return cls(torch.from_numpy(values), None if errors is None else torch.from_numpy(errors))

    def arrays(self) -> tuple[Any, Any]:
        return self.values.contiguous().numpy(), None if self.errors is None else self.errors.contiguous().numpy()

    def map(self, move: Callable[[Tensor], Tensor]) -> "Tracked":
        """Moves the values and the errors alike."""
        return Tracked(move(self.values), None if self.errors is None else move(self.errors))

    def all_errors(self) -> Tensor:
        return torch.zeros_like(self.values) if self.errors is None else self.errors

    def unbounded_where(self, lost: Tensor | bool) -> "Tracked":
        return Tracked(self.values, torch.where(torch.as_tensor(lost), torch.inf, self.all_errors()))

    def is_whole(self) -> bool:
        return self.errors is None and torch.equal(self.values, self.values.round())


@dataclass
class _Shadow:
    dtype: torch.dtype
    values: Tensor
    errors: Tensor
    # Until it is first written to, it may share its planes with other shadows.
    private: bool


def _part(plane: Tensor, tensor: Tensor) -> Tensor:
    return plane.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


class Memory:
    """A storage without a shadow holds exact values. A shadow goes when its storage does."""

    def __init__(self) -> None:
        self._shadows: WeakKeyDictionary[torch.UntypedStorage, _Shadow] = WeakKeyDictionary()
        self._varying: WeakSet[torch.UntypedStorage] = WeakSet()

    def is_exact(self, tensor: Tensor) -> bool:
        return tensor.untyped_storage() not in self._shadows

    def varies(self, tensor: Tensor) -> bool:
        """Whether it depends on an input of floats, as a table of angles does not."""
        return tensor.untyped_storage() in self._varying

    def mark_varying(self, tensor: Tensor) -> None:
        self._varying.add(tensor.untyped_storage())

    def read(self, tensor: Tensor) -> Tracked:
        shadow = self._shadows.get(tensor.untyped_storage())
        if shadow is None:
            return Tracked(tensor.detach().to(torch.float64, copy=True), None)
        if shadow.dtype != tensor.dtype:
            raise Unsupported(f"view({tensor.dtype}) of rounded {shadow.dtype} values has no bound")
        tracked = Tracked(_part(shadow.values, tensor), _part(shadow.errors, tensor))
        return tracked.map(Tensor.clone) if shadow.private else tracked

    def doubt(self, tensor: Tensor) -> Tensor | None:
        """Which elements have an error, if any does."""
        errors = None if self.is_exact(tensor) else self.read(tensor).errors
        return errors != 0 if errors is not None and errors.any() else None

    def write(self, tensor: Tensor, tracked: Tracked) -> None:
        """`tracked` has the tensor's shape."""
        storage, (values, errors) = tensor.untyped_storage(), tracked
        shadow, length = self._shadows.get(storage), storage.nbytes() // tensor.element_size()
        # Indices and masks steer the reference, so they take their ideal values.
        if errors is None:
            tensor.copy_(values)
        elif not tensor.is_floating_point():
            tensor.copy_(torch.where(errors.isinf(), tensor, values.to(tensor.dtype)))
        if tensor.numel() == length and tensor.is_contiguous():
            if errors is None:
                self._shadows.pop(storage, None)
            else:
                self._shadows[storage] = _Shadow(tensor.dtype, _flat(values), _flat(errors), private=False)
            return
        if shadow is None:
            if errors is None:
                return
            whole = tensor.as_strided((length,), (1,), 0).to(torch.float64, copy=True)
            shadow = self._shadows[storage] = _Shadow(tensor.dtype, whole, torch.zeros_like(whole), private=True)
        elif not shadow.private:
            shadow.values, shadow.errors, shadow.private = shadow.values.clone(), shadow.errors.clone(), True
        _part(shadow.values, tensor).copy_(values)
        _part(shadow.errors, tensor).copy_(tracked.all_errors())


def _flat(plane: Tensor) -> Tensor:
    """Contiguous, and from the start of its storage."""
    return (
        plane
        if plane.is_contiguous() and not plane.storage_offset()
        else plane.clone(memory_format=torch.contiguous_format)
    )

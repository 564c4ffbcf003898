"""Sees each ATen op of a reference and of its backward pass, and finds the way to bound it."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from enum import Enum, auto
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from .. import _native
from ..errors import Unsupported
from .memory import Memory, Tracked
from .step import NotWhole, Step, Undecided, is_narrow
from .table import FORMULAS, REPLACEMENTS, RULES

__all__ = ["NotWhole", "TooMuchWork", "Tracer", "Undecided"]

aten = torch.ops.aten
# Tracing an op takes about as long as bounding this many elements.
WORK_OF_AN_OP = 5000
# Their results are exact whatever the arguments hold, or share the arguments' storage.
_HARMLESS = """empty empty_like empty_strided empty_permuted new_empty new_empty_strided zeros zeros_like new_zeros
    ones ones_like new_ones eye _unsafe_view _efficientzerotensor is_same_size unsafe_split unsafe_split_with_sizes
    sym_size sym_numel sym_stride"""
# They only compare or copy, and their results steer the reference. Nothing is known of them on rounded values.
_STEERING = """nonzero equal _unique2 unique_dim unique_consecutive searchsorted bucketize isin _local_scalar_dense
    is_nonzero _assert_async"""
# A processor without instructions for a narrow type can take a hundred times as long over these.
_HEAVY = {"mm", "bmm", "addmm", "baddbmm", "convolution", "convolution_backward"}
_ESCAPES = {Tensor.numpy, Tensor.tolist, Tensor.__array__, Tensor.__dlpack__, Tensor.data_ptr}


class TooMuchWork(Exception):
    """The trace has used up what it was allowed."""


class _Way(Enum):
    AS_IT_IS = auto()
    STEERS = auto()
    DRAWS = auto()
    COMPOSITE = auto()
    PRIMITIVE = auto()
    IN_PLACE = auto()
    COMPUTED = auto()


@cache
def _classify(op: Any) -> tuple[_Way, str]:
    name = op.overloadpacket.__name__ if op.namespace == "aten" else str(op)
    if name in FORMULAS or name in RULES:
        writes = op._schema.is_mutable and any(argument.is_out for argument in op._schema.arguments)
        return _Way.IN_PLACE if writes else _Way.COMPUTED, name
    if op.namespace == "prims":
        return _Way.PRIMITIVE, name
    if op.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd):
        return _Way.COMPOSITE, name
    if torch.Tag.nondeterministic_seeded in op.tags:
        return _Way.DRAWS, name
    is_view = op.namespace == "aten" and (op.is_view or torch.Tag.inplace_view in op.tags)
    if is_view or name in _HARMLESS.split() or op.namespace == "profiler":
        return _Way.AS_IT_IS, name
    if name in _STEERING.split():
        return _Way.STEERS, name
    has_out = any(argument.is_out for argument in op._schema.arguments)
    in_place = op.namespace == "aten" and (has_out or name.endswith("_") and hasattr(aten, name[:-1]))
    return _Way.IN_PLACE if in_place else _Way.COMPUTED, name


def tensors_in(items: Iterable[Any]) -> Iterator[Tensor]:
    for item in items:
        if isinstance(item, Tensor):
            yield item
        elif isinstance(item, list | tuple):
            yield from tensors_in(item)


def map_tensors(change: Callable[[Tensor], Tensor], item: Any) -> Any:
    if isinstance(item, Tensor):
        return change(item)
    return type(item)(map_tensors(change, part) for part in item) if type(item) in (list, tuple) else item


class Tracer(TorchDispatchMode):
    """While `running`, everything that PyTorch computes on this thread is tracked in `memory`.

    A `whole` trace holds sums and products of whole numbers to their exact values, and raises `NotWhole` at any other
    arithmetic on the inputs.
    """

    def __init__(self, leeway: _native.Leeway, whole: bool, allowance: float = math.inf) -> None:
        super().__init__()
        self.memory, self.work = Memory(), 0
        self._leeway, self._whole, self._allowance = leeway, whole, allowance
        self._enclosing: list[Any] = []
        self._stopped: Exception | None = None

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        # Otherwise the first op imports the whole compiler, which takes seconds.
        return False

    @contextmanager
    def running(self) -> Iterator[None]:
        try:
            with self:
                yield
        finally:
            # The reference may have caught it, or PyTorch have wrapped it.
            if self._stopped is not None:
                raise self._stopped from None

    def call(self, reference: Callable[..., Any], inputs: Sequence[Any]) -> Any:
        with _Replacing(self):
            return reference(*inputs)

    def stop(self, cause: Exception) -> Exception:
        self._stopped = self._stopped or cause
        return cause

    def doubt(self, tensor: Tensor) -> Tensor:
        """For use while running: which elements have an error, as exact truths."""
        with _disable_current_modes():
            doubt = self.memory.doubt(tensor)
            return torch.zeros(tensor.shape, dtype=torch.bool) if doubt is None else doubt

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        try:
            return self._dispatch(op, args, kwargs or {})
        except (Unsupported, NotWhole, Undecided, TooMuchWork) as cause:
            raise self.stop(cause) from None

    def _dispatch(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        way, name = _classify(op)
        if kwargs.get("device") is not None:
            kwargs = kwargs | {"device": torch.device("cpu")}
        tensors = list(tensors_in([*args, *kwargs.values()]))
        if not all(tensor.is_cpu for tensor in tensors):
            # The reference has closed over a tensor on the kernel's device, such as a module's weight.
            args, kwargs = map_tensors(Tensor.cpu, args), {k: map_tensors(Tensor.cpu, v) for k, v in kwargs.items()}
            tensors = list(tensors_in([*args, *kwargs.values()]))
        match way:
            case _Way.AS_IT_IS:
                return op(*args, **kwargs)
            case _Way.COMPUTED:
                return self._compute(op, name, tensors, args, kwargs)
            case _Way.COMPOSITE:
                with self:
                    return op.decompose(*args, **kwargs)
            case _Way.PRIMITIVE:
                with self:
                    return op.impl_aten(*args, **kwargs)
            case _Way.IN_PLACE:
                return self._in_place(op, name, args, kwargs)
            case _Way.STEERS:
                self._require_exact(name, tensors)
                return op(*args, **kwargs)
            case _Way.DRAWS:
                raise Unsupported(f"{op} draws random numbers, so it has no bound: pass the draws in as an input")

    def _require_exact(self, name: str, tensors: list[Tensor]) -> None:
        for tensor in tensors:
            if self.memory.doubt(tensor) is None:
                if not self.memory.is_exact(tensor):
                    tensor.copy_(self.memory.read(tensor).values)
            elif not tensor.is_floating_point():
                raise Undecided
            elif name == "_local_scalar_dense":
                raise Unsupported("item() of a rounded value has no bound, as its error is lost: keep it a tensor")
            else:
                raise Unsupported(f"aten.{name} of rounded values has no bound")

    def _in_place(self, op: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        outs = [argument.name for argument in op._schema.arguments if argument.is_out]
        targets = [kwargs[out] for out in outs] or [args[0]]
        if not all(isinstance(target, Tensor) for target in targets):
            raise self._no_bound(op)
        with self:
            plain = getattr(aten, name if outs else name[:-1])
            results = plain(*args, **{key: value for key, value in kwargs.items() if key not in outs})
            for target, result in zip(targets, tensors_in([results]), strict=True):
                (target.resize_(result.shape) if outs else target).copy_(result)
        return targets[0] if len(targets) == 1 else tuple(targets)

    def _compute(self, op: Any, name: str, tensors: list[Tensor], args: Any, kwargs: dict[str, Any]) -> Any:
        memory, rule = self.memory, RULES.get(name)
        varies, exact = any(map(memory.varies, tensors)), all(map(memory.is_exact, tensors))
        if name in _HEAVY and is_narrow(dtype := tensors[0].dtype) and all(x.dtype == dtype for x in tensors):
            returned = map_tensors(lambda y: y.to(dtype), op(*map_tensors(Tensor.float, args), **kwargs))
        else:
            returned = op(*args, **kwargs)
        slots = list(returned) if isinstance(returned, list | tuple) else [returned]
        outs = list(tensors_in(slots))
        self.work += WORK_OF_AN_OP + sum(out.numel() for out in outs)
        if self.work > self._allowance:
            raise TooMuchWork
        for out in outs:
            if out.is_complex() or out.layout != torch.strided or out.is_quantized:
                raise Unsupported(f"{op} has no bound: it gives a complex, sparse or quantised tensor")
            if varies:
                memory.mark_varying(out)

        floats = [x for x in (*tensors, *outs) if x.is_floating_point()]
        has_float_number = any(isinstance(argument, float) for argument in args)
        if exact and not has_float_number:
            if not floats and (op.namespace == "aten"):
                return returned
            if rule and rule.keeps_exact and all(x.dtype == outs[0].dtype for x in floats):
                return returned
        if not outs:
            raise self._no_bound(op)
        step = Step(op, outs[0], memory, self._leeway, varies, self._whole)
        if rule:
            bounded = rule.bound(step, *args, **kwargs)
            results = [bounded] if bounded is None or isinstance(bounded, Tracked) else bounded
        elif not floats and op.namespace == "aten" and name not in FORMULAS:
            results = [self._in_doubt(op, tensors, out) for out in outs]
        else:
            traced = self._expand(op, name, args, kwargs)
            results = [
                None if out is None or result is None or not out.numel() else step.operand(result, out.dtype)
                for out, result in zip(slots, traced if isinstance(traced, list | tuple) else [traced], strict=True)
            ]
        for out, result in zip(slots, results, strict=False):
            if out is not None and result is not None:
                memory.write(out, _fitted(result, out.shape))
        return returned

    def _in_doubt(self, op: Any, tensors: list[Tensor], out: Tensor) -> Tracked | None:
        """The result of any op on integers, which is exact unless an operand may be another integer."""
        doubts = [doubt for doubt in map(self.memory.doubt, tensors) if doubt is not None]
        if not doubts:
            return None
        lost = sum(doubts, torch.tensor(0)) > 0 if torch.Tag.pointwise in op.tags else True
        return self.memory.read(out).unbounded_where(lost)

    def _expand(self, op: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        """Traces our formula for the op, or else PyTorch's own decomposition of it."""
        expansion = FORMULAS.get(name) or decomposition_table.get(op)
        if expansion is None or op in self._enclosing and name not in FORMULAS:
            raise self._no_bound(op)
        self._enclosing.append(op)
        try:
            with self:
                results = expansion(*args, **kwargs)
        finally:
            self._enclosing.pop()
        if results is NotImplemented:
            raise self._no_bound(op)
        return results

    def _no_bound(self, op: Any) -> Unsupported:
        outermost = self._enclosing[0] if self._enclosing else op
        through = "" if outermost == op else f", because {op} has none"
        return Unsupported(f"the reference uses {outermost}, which has no bound{through}: write it in simpler ops")


def _fitted(result: Tracked, shape: torch.Size) -> Tracked:
    """A rule may leave axes of length 1 in or out, or leave its result to be broadcast."""
    if result.values.shape == shape:
        return result
    same_size = result.values.numel() == shape.numel()
    return result.map(lambda plane: plane.reshape(shape) if same_size else plane.expand(shape))


class _Replacing(TorchFunctionMode):
    """Sees what never becomes an ATen op, or does only once autograd has chosen a backward pass."""

    def __init__(self, tracer: Tracer) -> None:
        super().__init__()
        self._tracer = tracer

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function in REPLACEMENTS:
            return REPLACEMENTS[function](self._tracer, function, *args, **kwargs or {})
        if function in _ESCAPES:
            memory, tensor = self._tracer.memory, args[0]
            if tensor.is_floating_point() and (memory.varies(tensor) or not memory.is_exact(tensor)):
                cause = f"{function.__name__}() has no bound: it takes values out of PyTorch, where no op is traced"
                raise self._tracer.stop(Unsupported(cause))
            if not memory.is_exact(tensor) and self._tracer.doubt(tensor).any():
                raise self._tracer.stop(Undecided())
        return function(*args, **kwargs or {})

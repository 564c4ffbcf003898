"""Ops that only move elements. Run on the values and again on the errors, they bound themselves."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .memory import Tracked
from .step import Step, Undecided
from .table import rule
from .tracer import tensors_in


def moved(step: Step, places: Sequence[int], args: Sequence[Any], kwargs: dict[str, Any]) -> list[Tracked]:
    """The op's results, if the arguments at these `places` are its data: tensors, lists of them, or numbers."""

    def read(data: Any) -> Any:
        return [step.operand(part) for part in data] if isinstance(data, list | tuple) else step.operand(data)

    data = {place: read(args[place]) for place in places if place < len(args)}

    def run(plane_of: Callable[[Tracked], Tensor]) -> list[Tensor]:
        given = list(args)
        for place, tracked in data.items():
            if isinstance(tracked, list):
                given[place] = [plane_of(part) for part in tracked]
            else:
                given[place] = plane_of(tracked) if isinstance(args[place], Tensor) else plane_of(tracked).item()
        return list(tensors_in([step.op(*given, **kwargs)]))

    planes = zip(run(lambda x: x.values), run(Tracked.all_errors), strict=True)
    return [Tracked(values, errors if errors.any() else None) for values, errors in planes]


def _register(names: str, *places: int) -> None:
    @rule(names, keeps_exact=True)
    def bound(step: Step, *args: Any, **kwargs: Any) -> list[Tracked]:
        indices = tensors_in(argument for place, argument in enumerate(args) if place not in places)
        lost = any(step.memory.doubt(index) is not None for index in indices)
        return [y.unbounded_where(True) if lost else y for y in moved(step, places, args, kwargs)]


_register(
    """cat stack flip roll rot90 repeat tril triu diag_embed block_diag im2col pixel_shuffle pixel_unshuffle
    channel_shuffle reflection_pad1d reflection_pad2d reflection_pad3d replication_pad1d replication_pad2d
    replication_pad3d upsample_nearest1d upsample_nearest2d upsample_nearest3d _upsample_nearest_exact1d
    _upsample_nearest_exact2d _upsample_nearest_exact3d slice_backward select_backward diagonal_backward
    view_copy permute_copy expand_copy slice_copy select_copy diagonal_copy narrow_copy unfold_copy alias_copy
    transpose_copy t_copy squeeze_copy unsqueeze_copy unbind_copy split_with_sizes_copy lift_fresh_copy""",
    0,
)
_register("slice_scatter select_scatter diagonal_scatter", 0, 1)
_register("constant_pad_nd masked_scatter", 0, 2)
_register("index_copy index_fill", 0, 3)


def _looked_up(step: Step, args: Sequence[Any], index: Tensor, spread: Callable[[Tensor], Tensor]) -> Tracked:
    """`spread` takes a plane of the index's shape to one that broadcasts to the result."""
    (y,), doubt = moved(step, [0], args, {}), step.memory.doubt(index)
    return y if doubt is None else y.unbounded_where(spread(doubt))


@rule("gather", keeps_exact=True)
def _gather(step: Step, x: Tensor, dim: int, index: Tensor, **_: Any) -> Tracked:
    return _looked_up(step, (x, dim, index), index, lambda doubt: doubt)


@rule("take", keeps_exact=True)
def _take(step: Step, x: Tensor, index: Tensor) -> Tracked:
    return _looked_up(step, (x, index), index, lambda doubt: doubt)


@rule("index_select", keeps_exact=True)
def _index_select(step: Step, x: Tensor, dim: int, index: Tensor) -> Tracked:
    shape = [-1 if axis == dim % x.ndim else 1 for axis in range(x.ndim)]
    return _looked_up(step, (x, dim, index), index, lambda doubt: doubt.reshape(shape))


@rule("embedding", keeps_exact=True)
def _embedding(step: Step, table: Tensor, index: Tensor, *_: Any) -> Tracked:
    return _looked_up(step, (table, index), index, lambda doubt: doubt[..., None])


@rule("masked_select", keeps_exact=True)
def _masked_select(step: Step, x: Tensor, mask: Tensor) -> list[Tracked]:
    if step.memory.doubt(mask) is not None:
        raise Undecided
    return moved(step, [0], (x, mask), {})


@rule("index _unsafe_index", keeps_exact=True)
def _index(step: Step, x: Tensor, indices: Sequence[Tensor | None]) -> Tracked:
    (y,) = moved(step, [0], (x, indices), {})
    doubts = [None if index is None else step.memory.doubt(index) for index in indices]
    if all(doubt is None for doubt in doubts):
        return y
    pairs = list(zip(indices, doubts, strict=True))
    if any(index is not None and doubt is not None and index.dtype == torch.bool for index, doubt in pairs):
        raise Undecided

    def sources(stand_in: int) -> Tensor:
        chosen = [i if i is None or doubt is None else i.masked_fill(doubt, stand_in) for i, doubt in pairs]
        return step.op(torch.arange(x.numel()).view(x.shape), chosen)  # type: ignore[no-any-return]

    # An element depends on a doubtful index if it comes from elsewhere when all such indices change.
    return y.unbounded_where(sources(0) != sources(-1))

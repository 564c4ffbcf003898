"""Functions of elements, casts, and the tensors that a reference makes for itself."""

import math
from typing import Any

import torch
from torch import Tensor

from ..errors import Unsupported
from .memory import Tracked
from .step import Number, Step, holds, is_narrow, wide, working_type
from .table import formula, replaces, rule
from .tracer import Tracer, tensors_in

Operand = Tensor | Number


def _name(step: Step) -> str:
    return str(step.op.overloadpacket.__name__)


@rule("""sqrt exp exp2 expm1 log log2 log10 log1p sigmoid tanh erf erfc sin cos tan asin acos atan sinh cosh
    asinh acosh atanh atan2""")
def _library(step: Step, *operands: Operand) -> Tracked:
    return step.apply(_name(step), *map(step.operand, operands))


@rule("rsqrt")
def _inverse_root(step: Step, x: Tensor) -> Tracked:
    """PyTorch may round a narrow root before it divides."""
    if is_narrow(step.out.dtype):
        return step.apply("div", step.operand(1), step.apply("sqrt", step.operand(x)))
    return step.apply("rsqrt", step.operand(x))


@formula("hypot")
def _hypotenuse(a: Tensor, b: Tensor) -> Tensor:
    return (wide(a).square() + wide(b).square()).sqrt()


@formula("fmax")
def _greater_number(a: Tensor, b: Tensor) -> Tensor:
    return torch.where(a.isnan(), b, torch.where(b.isnan(), a, torch.maximum(a, b)))


@formula("fmin")
def _lesser_number(a: Tensor, b: Tensor) -> Tensor:
    return -_greater_number(-a, -b)


@rule("neg abs sign sgn floor ceil trunc", keeps_exact=True)
def _unrounded(step: Step, x: Tensor) -> Tracked:
    return step.apply(_name(step).replace("sgn", "sign"), step.operand(x))


@rule("round")
def _round(step: Step, x: Tensor, decimals: int = 0) -> Tracked:
    if not decimals:
        return step.apply("round", step.operand(x))
    working = working_type(x.dtype)
    scale = step.operand(10.0**decimals, working)
    return step.apply("div", step.apply("round", step.apply("mul", step.operand(x), scale, dtype=working)), scale)


def _factor(step: Step, x: Operand) -> Tracked:
    """A number by which a narrow tensor is scaled stays in f32."""
    return step.operand(x, None if isinstance(x, Tensor) else working_type(step.out.dtype))


@rule("add sub rsub")
def _add(step: Step, a: Operand, b: Operand, alpha: Number = 1) -> Tracked:
    name = _name(step)
    first, second = map(step.operand, (b, a) if name == "rsub" else (a, b))
    if step.out.dtype == torch.bool:
        return step.apply("max", first, second)
    if alpha != 1:
        second = step.apply("mul", second, step.operand(alpha))
    return step.apply(name.removeprefix("r"), first, second)


@rule("mul")
def _mul(step: Step, a: Operand, b: Operand) -> Tracked:
    return step.apply("mul", _factor(step, a), _factor(step, b))


@rule("div")
def _div(step: Step, a: Operand, b: Operand, rounding_mode: str | None = None) -> Tracked:
    if rounding_mode is None:
        return step.apply("div", step.operand(a), _factor(step, b))
    # A quotient of exact numbers has one whole part, which a tolerance on the division would put in doubt.
    dividend, divisor = step.operand(a), step.operand(b)
    dtype = step.out.dtype if step.out.is_floating_point() else torch.float64
    if dividend.is_whole() and divisor.is_whole():
        return step.operand(torch.div(dividend.values, divisor.values, rounding_mode=rounding_mode))
    return step.apply(rounding_mode, step.apply("div", dividend, divisor, dtype=dtype))


@rule("floor_divide")
def _floor_divide(step: Step, a: Operand, b: Operand) -> Tracked:
    return _div(step, a, b, "floor")


@rule("remainder fmod")
def _remainder(step: Step, a: Operand, b: Operand) -> Tracked:
    dividend, divisor = step.operand(a), step.operand(b)
    if dividend.errors is None and divisor.errors is None:
        return step.operand(getattr(torch, _name(step))(dividend.values, divisor.values))
    quotient = _div(step, a, b, "floor" if _name(step) == "remainder" else "trunc")
    return step.apply("sub", dividend, step.apply("mul", quotient, divisor))


@rule("reciprocal")
def _reciprocal(step: Step, x: Tensor) -> Tracked:
    return step.apply("div", step.operand(1), step.operand(x))


@rule("pow")
def _pow(step: Step, base: Operand, exponent: Operand) -> Tracked:
    x = step.operand(base)
    if not isinstance(exponent, Tensor) and exponent == 2:
        return step.apply("mul", x, x)
    if not isinstance(exponent, Tensor) and exponent == -0.5 and isinstance(base, Tensor):
        return _inverse_root(step, base)
    return step.apply("pow", x, step.operand(exponent))


@rule("maximum minimum")
def _extreme(step: Step, a: Operand, b: Operand) -> Tracked:
    return step.apply(_name(step)[:3], step.operand(a), step.operand(b))


@rule("clamp")
def _clamp(step: Step, x: Tensor, min: Operand | None = None, max: Operand | None = None) -> Tracked:
    y = step.operand(x)
    y = y if min is None else step.apply("max", y, step.operand(min))
    return y if max is None else step.apply("min", y, step.operand(max))


@rule("clamp_min relu")
def _clamp_min(step: Step, x: Tensor, min: Operand = 0) -> Tracked:
    return _clamp(step, x, min)


@rule("clamp_max")
def _clamp_max(step: Step, x: Tensor, max: Operand) -> Tracked:
    return _clamp(step, x, None, max)


_COMPARISONS = {"eq": "equal", "ne": "unequal", "gt": "greater", "ge": "greater_or_equal"}


@rule("eq ne gt ge lt le")
def _compare(step: Step, a: Tensor, b: Operand) -> Tracked:
    name, dtype = _name(step), torch.result_type(a, b)
    operands = step.operand(a, dtype), step.operand(b, dtype)
    return step.apply(_COMPARISONS[name.replace("l", "g")], *(operands[::-1] if "l" in name else operands))


@rule("isnan")
def _is_nan(step: Step, x: Tensor) -> Tracked:
    return step.apply("is_nan", step.memory.read(x))


@formula("isinf")
def _is_infinite(x: Tensor) -> Tensor:
    return x.abs() == math.inf


@formula("signbit")
def _sign_bit(x: Tensor) -> Tensor:
    # The sign of a zero is not tracked, and the division leaves it in doubt.
    return (x < 0) | (1 / x < 0)


@rule("logical_and logical_or logical_xor logical_not bitwise_and bitwise_or bitwise_xor bitwise_not")
def _logical(step: Step, a: Operand, b: Operand = False) -> Tracked:
    if step.out.dtype != torch.bool:
        errors = step.operand(a).all_errors() + step.operand(b).all_errors()
        return step.memory.read(step.out).unbounded_where(errors != 0)
    function = {"and": "min", "or": "max", "xor": "unequal", "not": "equal"}[_name(step).split("_")[1]]
    return step.apply(function, step.operand(a), step.operand(b))


@rule("where")
def _where(step: Step, condition: Tensor, a: Operand, b: Operand) -> Tracked:
    return step.apply("select", step.operand(condition, torch.bool), step.operand(a), step.operand(b))


@rule("masked_fill")
def _masked_fill(step: Step, x: Tensor, mask: Tensor, value: Operand) -> Tracked:
    return _where(step, mask, value, x)


@rule("_to_copy clone")
def _cast(step: Step, x: Tensor, **_: Any) -> Tracked | None:
    return None if step.memory.is_exact(x) and holds(step.out.dtype, x.dtype) else step.operand(x)


@rule("copy copy_ fill fill_ full_like")
def _copy(step: Step, _target: Any, source: Operand, *_: Any, **__: Any) -> Tracked:
    return step.operand(source)


@rule("zero_ zero")
def _zero(step: Step, _target: Tensor) -> Tracked:
    return step.operand(0)


@rule("full new_full scalar_tensor")
def _full(step: Step, *arguments: Any, **_: Any) -> Tracked:
    return step.operand(arguments[-1])


@replaces(torch.tensor, torch.as_tensor, torch.asarray, Tensor.new_tensor)
def _literal(tracer: Tracer, make: Any, *arguments: Any, **options: Any) -> Any:
    """PyTorch rounds a literal before any op sees it, so it is made again in f64, and then cast."""
    data = arguments[-1] if arguments else None
    if isinstance(data, Tensor):
        return make(*arguments, **options)
    if any(tracer.memory.varies(x) and x.is_floating_point() for x in tensors_in([data])):
        raise tracer.stop(Unsupported(f"{make.__name__}() of a list of traced tensors has no bound: use torch.stack"))
    made = make(*arguments, **options)
    if not made.is_floating_point() or made.requires_grad:
        return made
    return make(*arguments, **options | {"dtype": torch.float64}).to(made.dtype)


def _counting(count: int, dtype: torch.dtype | None) -> Tensor:
    return torch.arange(count).to(working_type(dtype or torch.get_default_dtype()))


@formula("arange")
def _arange(*limits: Number, dtype: torch.dtype | None = None, **_: Any) -> Tensor:
    start, end, stride = (0, limits[0], 1) if len(limits) == 1 else (*limits, 1)[:3]
    distances = _counting(math.ceil((end - start) / stride), dtype) * stride
    # In a narrow type, PyTorch counts on from values that it has already rounded.
    return (distances.to(dtype) if dtype and is_narrow(dtype) else distances) + start


@formula("linspace")
def _linspace(start: Operand, end: Operand, steps: int, dtype: torch.dtype | None = None, **_: Any) -> Tensor:
    share = _counting(steps, dtype if dtype and dtype.is_floating_point else None) / max(steps - 1, 1)
    return (1 - share) * start + share * end

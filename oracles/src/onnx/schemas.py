"""Write schemas.txt, the signatures of ONNX's operators, from the installed `onnx` package."""

from pathlib import Path
from typing import Any

import onnx
from onnx import defs, helper

FIRST_OPSET = 7
TYPES = (
    "float float16 bfloat16 float8e4m3fn float8e4m3fnuz float8e5m2 float8e5m2fnuz "
    "int8 int16 int32 int64 uint8 uint16 uint32 uint64 bool"
)
HEADER = f"""\
# Written by schemas.py from onnx {onnx.__version__} (Apache-2.0). A line holds until the operator's next.
# operator opset | inputs | outputs | attributes | types
# `?` marks an optional operand and `*` a repeated one; `=` gives a default. `any` is all of: {TYPES}
"""


def operands(formals: Any) -> str:
    """Return each operand as its name and its type variable."""
    marks = {"Single": "", "Optional": "?", "Variadic": "*"}
    return " ".join(f"{each.name}{marks[each.option.name]}:{element(each.type_str)}" for each in formals)


def element(type_str: str) -> str:
    """Return the name of a tensor's element type."""
    return type_str.removeprefix("tensor(").removesuffix(")") if type_str.startswith("tensor(") else type_str


def attribute(name: str, schema: Any) -> str:
    """Return an attribute's name, with its default if that is one value."""
    value = helper.get_attribute_value(schema.default_value) if schema.default_value.name else None
    value = value.decode() if isinstance(value, bytes) else value
    return name if value in (None, "") or isinstance(value, list) else f"{name}={value}"


def constraint(variable: Any) -> str:
    """Return a type variable with the types that it may stand for."""
    allowed = [name for name in TYPES.split() if f"tensor({name})" in variable.allowed_type_strs]
    return f"{variable.type_param_str}={'any' if allowed == TYPES.split() else ','.join(allowed)}"


def main() -> None:
    """Write the file."""
    standard = [each for each in defs.get_all_schemas_with_history() if not each.domain]
    # Files hold GroupNormalization's first form, which was withdrawn later. The others mark where an operator ends.
    schemas = [each for each in standard if not each.deprecated or each.name == "GroupNormalization"]
    lines: dict[tuple[str, int], str] = {}
    for schema in sorted(schemas, key=lambda each: (each.name, each.since_version)):
        attributes = " ".join(attribute(*item) for item in sorted(schema.attributes.items()))
        types = " ".join(map(constraint, schema.type_constraints))
        signature = f"{operands(schema.inputs)} | {operands(schema.outputs)} | {attributes} | {types}"
        lines[schema.name, max(schema.since_version, FIRST_OPSET)] = signature
    text, last = HEADER, ("", "")
    for (name, opset), signature in lines.items():
        if (name, signature) != last:
            text += f"{name} {opset} | {signature}".rstrip() + "\n"
        last = (name, signature)
    Path(__file__).with_suffix(".txt").write_text(text)


if __name__ == "__main__":
    main()

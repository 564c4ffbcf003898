"""Writes `tilewright/_keywords.pyi`, the types of the options, from the command line's definition of them."""

from pathlib import Path
from typing import Any

from tilewright import _options

PATH = Path(__file__).with_name("tilewright") / "_keywords.pyi"
HEAD = """# Written by python/write_keywords.py.

from collections.abc import Iterable, Mapping
from datetime import timedelta
from os import PathLike
from typing import Literal, TypedDict
"""
TYPES = {
    "switch": "bool",
    "integer": "int",
    "real": "float",
    "scale": 'float | Literal["auto"]',
    "duration": "str | float | timedelta",
    "path": "str | PathLike[str]",
    "range": "range",
    "text": "str",
}


def annotation(keyword: str, option: dict[str, Any]) -> str:
    if option["kind"] == "lengths":
        return "Mapping[str, int] | None"
    if keyword == "input":
        return f"Mapping[str, {TYPES['path']}] | None"
    if option["repeats"]:
        return f"Iterable[{TYPES[option['kind']]}] | None"
    if option["kind"] == "text" and option["choices"]:
        return "Literal[" + ", ".join(f'"{choice}"' for choice in option["choices"]) + "] | None"
    return f"{TYPES[option['kind']]} | None"


def text() -> str:
    device, classes = _options.keywords("device"), [HEAD]
    for command in sorted(_options.definitions(), key=lambda name: (name != "device", name)):
        options = _options.keywords(command)
        inherits = command != "device" and device.keys() <= options.keys()
        fields = [f"    {k}: {annotation(k, it)}\n" for k, it in options.items() if not (inherits and k in device)]
        base = "DeviceOptions" if inherits else "TypedDict"
        classes.append(f"class {command.title()}Options({base}, total=False):\n{''.join(fields)}")
    return "\n".join(classes)


if __name__ == "__main__":
    PATH.write_text(text())

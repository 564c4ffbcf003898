"""Keyword arguments as the words of a command. The command line's own definition says what there is."""

import difflib
import functools
import json
import os
import sys
import textwrap
from collections.abc import Callable, Iterable, Mapping
from datetime import timedelta
from typing import Any, TypeVar

from . import _native

Function = TypeVar("Function", bound=Callable[..., Any])


@functools.cache
def definitions() -> dict[str, dict[str, dict[str, Any]]]:
    """For each command, and for `device`, its options by their keywords."""
    commands = json.loads(_native.options())
    return {name: {it["flag"].replace("-", "_"): it for it in options} for name, options in commands.items()}


def _spelt(value: Any, kind: str) -> str:
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if kind == "duration" and not isinstance(value, str):
        return f"{round(1000 * (value.total_seconds() if isinstance(value, timedelta) else value))}ms"
    if isinstance(value, range):
        return f"{value.start}..{value.stop}"
    return str(value)


def words(command: str, options: Mapping[str, Any]) -> list[str]:
    """An option that is `None` is left at its default."""
    known = definitions()[command]
    by_alias = {alias.replace("-", "_"): option for option in known.values() for alias in option["aliases"]} | known
    result = []
    interpreter = {"python": sys.executable} if "python" in known else {}
    for keyword, value in {**interpreter, **options}.items():
        if keyword not in by_alias:
            near = difflib.get_close_matches(keyword, known, 1)
            hint = f"did you mean {near[0]!r}?" if near else f"there are {', '.join(known)}"
            raise TypeError(f"there is no option {keyword!r}; {hint}")
        option = by_alias[keyword]
        if value is None:
            continue
        if option["kind"] == "switch":
            if value not in (True, False):
                raise TypeError(f"{keyword} must be True or False, not {value!r}")
            result += [f"--{option['flag']}"] if value else []
            continue
        if option["repeats"] and isinstance(value, Mapping):
            values = [f"{name}={_spelt(item, '')}" for name, item in value.items()]
        elif option["repeats"] and isinstance(value, Iterable) and not isinstance(value, str | range):
            values = list(value)
        else:
            values = [value]
        result += [f"--{option['flag']}={_spelt(item, option['kind'])}" for item in values]
    return result


def described(option: Mapping[str, Any]) -> str:
    """An option's help, with its choices and its default."""
    if option["kind"] == "switch":
        return str(option["help"])
    choices = f" [one of: {', '.join(option['choices'])}]" if option["choices"] else ""
    return option["help"] + choices + (f" [default: {option['default']}]" if option["default"] else "")


def keywords(command: str) -> dict[str, dict[str, Any]]:
    """The options of a command that its function takes as `**options`, since it has no parameter for them."""
    own = {"inputs", "loss", "save", "runtime", "list", "python"}
    return {keyword: option for keyword, option in definitions()[command].items() if keyword not in own}


def with_options_of(command: str) -> Callable[[Function], Function]:
    """Ends a docstring with the options of a command."""

    def document(function: Function) -> Function:
        lines = [f"{keyword}: {described(option)}" for keyword, option in keywords(command).items()]
        listed = "\n".join(
            textwrap.fill(line, 116, initial_indent=" " * 4, subsequent_indent=" " * 8) for line in lines
        )
        first, _, rest = (function.__doc__ or "").partition("\n")
        function.__doc__ = f"{first}\n{textwrap.dedent(rest).rstrip()}\n\nOptions:\n{listed}\n"
        return function

    return document

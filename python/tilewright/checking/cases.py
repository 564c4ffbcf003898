"""Cases: sizes, kinds of data and a seed. How they are chosen, and how one is written on a line."""

import math
import operator
import random
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import Generic, TypeVar

from ..errors import InvalidInput
from .inputs import KINDS, SPECIALS, Input

LONGEST = 4099
# The other dimensions are lowered until no input has more elements than this, nor all the sizes a greater product.
USUAL_ELEMENTS, USUAL_VOLUME = 1 << 15, 1 << 20
MOST_ELEMENTS = 1 << 28
# So few sizes are a list of cases to try, and not a range to choose from.
FEW = 8
Item = TypeVar("Item")


@dataclass(frozen=True)
class Case:
    sizes: Mapping[str, int]
    kinds: Mapping[str, str]
    seed: int
    specials: tuple[str, ...] = ()

    def __str__(self) -> str:
        parts = [" ".join(f"{name}={value}" for name, value in part.items()) for part in (self.sizes, self.kinds)]
        return " | ".join([*parts, " ".join([f"seed={self.seed}", *self.specials])])

    def resized(self, dimension: str, size: int) -> "Case":
        return replace(self, sizes={**self.sizes, dimension: size})


class _Deck(Generic[Item]):
    """Draws each item once before any again, so that a hundred cases leave nothing out by bad luck."""

    def __init__(self, rng: random.Random, items: Iterable[Item]) -> None:
        self._rng, self._items = rng, list(items)
        self._left: list[Item] = []

    def draw(self) -> Item:
        if not self._left:
            self._left = sorted(self._items, key=lambda _: self._rng.random())
        return self._left.pop()


def _allowed(dimension: str, given: Iterable[int]) -> Sequence[int]:
    """In rising order."""
    if isinstance(given, range):
        values: Sequence[int] = given if given.step > 0 else given[::-1]
    else:
        try:
            values = sorted(set(map(operator.index, given)))
        except TypeError:
            raise InvalidInput(f"the sizes of {dimension} are a sequence of whole numbers, not {given!r}") from None
    if not values or values[0] < 0:
        raise InvalidInput(f"{dimension} needs at least one size, and none below 0, not {given!r}")
    if values[0] > MOST_ELEMENTS:
        raise InvalidInput(f"{dimension} cannot be {values[0]}: an input has at most {MOST_ELEMENTS} elements")
    return values[: bisect_left(values[: MOST_ELEMENTS + 1], MOST_ELEMENTS + 1)]


class Space:
    """All the cases that a check may try."""

    def __init__(
        self,
        inputs: Mapping[str, Input],
        sizes: Mapping[str, Iterable[int]] | None,
        kinds: Sequence[str],
        specials: Sequence[str],
    ) -> None:
        dimensions = dict.fromkeys(name for described in inputs.values() for name in described.dimensions())
        if not isinstance(sizes := {} if sizes is None else sizes, Mapping):
            raise InvalidInput(f'sizes maps dimensions to their values, as in {{"width": [64, 128]}}, not {sizes!r}')
        if unknown := [name for name in sizes if name not in dimensions]:
            raise InvalidInput(f"sizes names {unknown[0]!r}, but the dimensions are {', '.join(dimensions) or 'none'}")
        self.inputs, self.specials = inputs, tuple(specials)
        self.sizes = {name: _allowed(name, sizes.get(name, range(1, LONGEST + 1))) for name in dimensions}
        floating = {name: described for name, described in inputs.items() if described.maker == "floats"}
        self.kinds = {name: tuple(described.options.get("data", kinds)) for name, described in floating.items()}
        self._listed = {name for name in sizes if len(self.sizes[name]) <= FEW}
        self._limits = {described.options.get("below") for described in inputs.values()}
        self.validate({name: values[0] for name, values in self.sizes.items()})

    def elements(self, sizes: Mapping[str, int]) -> int:
        return max(math.prod(described.lengths(sizes)) for described in self.inputs.values())

    def validate(self, sizes: Mapping[str, int]) -> None:
        if self.elements(sizes) > MOST_ELEMENTS:
            raise InvalidInput(f"at {dict(sizes)} an input has more than {MOST_ELEMENTS} elements")
        if empty := [name for name in self._limits if isinstance(name, str) and not sizes[name]]:
            raise InvalidInput(f"{empty[0]} cannot be 0, since indices must be below it")

    def parse(self, line: str) -> Case:
        try:
            sizes, kinds, rest = (dict(word.partition("=")[::2] for word in part.split()) for part in line.split("|"))
            seed = int(rest.pop("seed"))
            case = Case({name: int(size) for name, size in sizes.items()}, kinds, seed, tuple(rest))
        except (ValueError, KeyError, AttributeError):
            raise InvalidInput(f'replay takes a line such as "rows=2 | x=normal | seed=7", not {line!r}') from None
        if set(case.sizes) != set(self.sizes) or set(case.kinds) != set(self.kinds):
            raise InvalidInput(f"{line!r} is not a case of the dimensions {[*self.sizes]} and inputs {[*self.kinds]}")
        known = set(case.kinds.values()) <= set(KINDS) and set(case.specials) <= set(SPECIALS)
        if not known or not 0 <= seed < 2**32 or min(case.sizes.values(), default=0) < 0:
            raise InvalidInput(f"{line!r} has an unknown kind of data, or a number out of range")
        self.validate(case.sizes)
        return case

    def with_kind(self, kind: str, only: str | None = None) -> dict[str, str]:
        """That kind in each input that takes it, or in `only` one, and the plainest kind in the others."""
        return {
            name: kind if kind in allowed and only in (None, name) else allowed[0]
            for name, allowed in self.kinds.items()
        }

    def nearest(self, dimension: str, size: float) -> int:
        """The least allowed size that is at least this, or else the greatest."""
        values = self.sizes[dimension]
        return values[min(bisect_left(values, size), len(values) - 1)]

    def halved(self, dimension: str, size: int) -> int:
        """About half, and on the same side of a power of two. The least size stays."""
        values = self.sizes[dimension]
        return values[max(min(bisect_left(values, (size + 1) // 2), bisect_left(values, size) - 1), 0)]

    def lighter(self, sizes: Mapping[str, int], keep: str | None = None) -> dict[str, int] | None:
        """Halves the largest dimension that can fall, but not the one to `keep`."""
        can_fall = [name for name, size in sizes.items() if name != keep and size > self.nearest(name, 1)]
        if not can_fall:
            return None
        largest = max(can_fall, key=lambda name: sizes[name])
        return {**sizes, largest: self.halved(largest, sizes[largest])}

    def cheaper(self, sizes: Mapping[str, int]) -> dict[str, int] | None:
        """For a case that takes too long. The longest dimension gives way last, and never if its sizes are listed."""
        longest = max(sizes, key=lambda name: sizes[name], default=None)
        return self.lighter(sizes, longest) or (None if longest in self._listed else self.lighter(sizes))

    def cases(self, seed: int) -> Iterator[Case]:
        rng = random.Random(f"tilewright {seed}")

        def pick(items: Sequence[Item]) -> Item:
            return items[int(rng.random() * len(items))]

        kinds = [kind for kind in KINDS if any(kind in allowed for allowed in self.kinds.values())] or ["normal"]
        free = [name for name, values in self.sizes.items() if len(values) > 1]
        styles, longs = _Deck(rng, ["short", "medium", "medium", *["long"] * 5]), _Deck(rng, free or [None])
        # Each long dimension meets each kind of data.
        kind_decks = {name: _Deck(rng, [*kinds, kinds[0]]) for name in [*free, "short ", "medium "]}
        long_sizes = {name: self._long_sizes(name, rng) for name in free}
        alone = _Deck(rng, [False, False, False, True, True])
        specials = _Deck(rng, [*((name,) for name in self.specials), *[()] * len(self.specials)] or [()])
        for index in count():
            # The first cases are small, with each kind of data in turn, so that a gross fault is found at once.
            opening = index < len(kinds)
            style = "short" if opening or not free else styles.draw()
            long = longs.draw() if style == "long" else None
            sizes = {name: self._ordinary(name, style, pick) for name in self.sizes}
            if long:
                sizes[long] = next(long_sizes[long])
            sizes = self._within_budget(sizes, long)
            kind = kinds[index] if opening else kind_decks[long or f"{style} "].draw()
            only = pick(list(self.kinds)) if self.kinds and not opening and kind != "whole" and alone.draw() else None
            special = specials.draw()
            if "empty" in special and (emptied := [name for name in sizes if name not in self._limits]):
                sizes[pick(emptied)] = 0
            special = tuple(name for name in special if name != "empty")
            yield Case(sizes, self.with_kind(kind, only), int(rng.random() * 2**32), special)

    def _ordinary(self, dimension: str, style: str, pick: Callable[[Sequence[int]], int]) -> int:
        values = self.sizes[dimension]
        if dimension in self._listed:
            return pick(values)
        if style == "medium":
            return self.nearest(dimension, pick([pick(range(9, 140)), pick([16, 32, 64, 128]) + pick([-1, 0, 1])]))
        return values[min(pick([0, 0, 1, 1, 2, 2, 3, 4, 5, 6, 7, 8, 12, 16]), len(values) - 1)]

    def _long_sizes(self, dimension: str, rng: random.Random) -> Iterator[int]:
        """The greatest size, and then each power of two in turn: just below it, at it, just above it, or beyond it."""
        values = self.sizes[dimension]
        yield values[-1]
        listed = _Deck(rng, values[:FEW])
        while dimension in self._listed:
            yield listed.draw()
        exponents = range(max(values[0].bit_length(), min(4, values[-1].bit_length() - 1)), values[-1].bit_length())
        powers = _Deck(rng, [1 << exponent for exponent in exponents] or [values[0]])
        sides = _Deck(rng, ["below", "at", "above", "above", "beyond", "beyond"])
        while True:
            power = powers.draw()
            match sides.draw():
                case "below":
                    yield values[max(bisect_left(values, power) - 1, 0)]
                case "beyond":
                    yield self.nearest(dimension, power * (1 + rng.random()))
                case side:
                    yield self.nearest(dimension, power + (side == "above"))

    def _within_budget(self, sizes: dict[str, int], long: str | None) -> dict[str, int]:
        while self.elements(sizes) > USUAL_ELEMENTS or math.prod(sizes.values()) > USUAL_VOLUME:
            is_vast = self.elements(sizes) > (MOST_ELEMENTS if long in self._listed else USUAL_VOLUME * 4)
            lighter = self.lighter(sizes, long) or (self.lighter(sizes) if is_vast else None)
            if lighter is None:
                break
            sizes = lighter
        return sizes

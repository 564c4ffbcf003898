"""The simplest case that shows the same failure: plain data first, then small sizes."""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import replace

from .cases import Case, Space
from .verdict import Failure

MOST_RUNS = 400
# A smaller case that passes is tried with so many seeds in all, since fewer elements give fewer chances to fail.
SEEDS = 3


class _Exhausted(Exception):
    pass


class _Shrinker:
    def __init__(self, space: Space, case: Case, failure: Failure, fails: Callable[[Case], Failure | None]) -> None:
        self.case, self.failure = case, failure
        self._space, self._fails = space, fails
        self._tried = {str(case)}

    def _accepts(self, candidate: Case, seeds: int = SEEDS) -> bool:
        for case in [candidate, *(replace(candidate, seed=seed) for seed in range(seeds - 1))]:
            if str(case) in self._tried:
                continue
            if len(self._tried) > MOST_RUNS:
                raise _Exhausted
            self._tried.add(str(case))
            failure = self._fails(case)
            if failure and failure.shows(self.failure):
                self.case, self.failure = case, failure
                return True
        return False

    def _plainer(self) -> Iterator[Case]:
        case = self.case
        if case.specials:
            yield replace(case, specials=())
        plainest = {name: kinds[0] for name, kinds in self._space.kinds.items()}
        if case.kinds != plainest:
            yield replace(case, kinds=plainest)
        for name, kind in plainest.items():
            if case.kinds[name] != kind:
                yield replace(case, kinds={**case.kinds, name: kind})

    def _lower(self, dimension: str) -> bool:
        """Failures are not monotone in a size, so this comes up from below, by the edges, and then bisects."""
        values, size = self._space.sizes[dimension], self.case.sizes[dimension]
        around_powers = ((1 << power) + side for power in range(2, size.bit_length() + 1) for side in (-1, 0, 1))
        edges = {*values[:3], *(self._space.nearest(dimension, edge) for edge in around_powers)}
        passing = -1
        for edge in sorted(edge for edge in edges if edge < size):
            if self._accepts(self.case.resized(dimension, edge), SEEDS if edge <= values[:3][-1] else 1):
                break
            passing = bisect_left(values, edge)
        while (failing := bisect_left(values, self.case.sizes[dimension])) - passing > 1:
            middle = (passing + failing) // 2
            if not self._accepts(self.case.resized(dimension, values[middle])):
                passing = middle
        return self.case.sizes[dimension] < size

    def _lower_together(self) -> bool:
        """For a failure that needs two sizes to be equal, or in order."""
        halved = {name: min(size, self._space.halved(name, size)) for name, size in self.case.sizes.items()}
        return self._accepts(replace(self.case, sizes=halved), 1)

    def run(self) -> None:
        moved = True
        while moved:
            moved = any(map(self._accepts, self._plainer()))
            for dimension in sorted(self.case.sizes, key=lambda name: self.case.sizes[name]):
                moved |= self._lower(dimension)
            moved = moved or self._lower_together()


def shrink(space: Space, case: Case, failure: Failure, fails: Callable[[Case], Failure | None]) -> tuple[Case, Failure]:
    shrinker = _Shrinker(space, case, failure, fails)
    try:
        shrinker.run()
    except _Exhausted:
        pass
    return shrinker.case, shrinker.failure

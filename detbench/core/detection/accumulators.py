"""Running sums over a class's ranked entries, which may come a chunk at a time.

An accumulator goes down the ranking to learn what lies above each chunk, and up again, because
precision is raised to the best that follows. It adds in the kernels' order, so the bits are theirs.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from detbench.base.arrays import Array, Columns, Flags, Floats, Ints
from detbench.base.parallel import cached_property


@dataclass(frozen=True, eq=False)
class Chunk:
    """Consecutive entries of one class, at least one. `next_score` is NaN at the class's end."""

    entries: Columns
    next_score: float

    @cached_property
    def tie_ends(self) -> Ints:
        """The rows after which the score falls."""
        score = self.entries["score"]
        return np.flatnonzero(score != np.append(score[1:], self.next_score))

    @cached_property
    def outcome_bits(self) -> Array:
        """[variant, entry]."""
        return np.ascontiguousarray(self.entries["outcome_bits"].T)

    def has(self, variant: int, bit: int) -> Flags:
        flags: Flags = (self.outcome_bits[variant] & bit) != 0
        return flags


class Accumulator:
    """A sum that is given each chunk from the best down, and then each from the worst up.

    It keeps only a few numbers of each.
    """

    def descend(self, chunk: Chunk) -> None:
        raise NotImplementedError

    def ascend(self, chunk: Chunk) -> None:
        """Take a chunk on the way up. Only what depends on the lower entries needs this."""

    def result(self) -> Any:
        raise NotImplementedError


def accumulated(accumulator: Accumulator, entries: Columns) -> Any:
    """The result for a class that is at hand whole."""
    if len(entries["score"]):
        accumulator.descend(chunk := Chunk(entries, np.nan))
        accumulator.ascend(chunk)
    return accumulator.result()


def running_sums(start: Any, values: Array) -> Array:
    """`start`, and its sum with each value in turn. `np.sum` would add in pairs."""
    sums = np.empty((len(values) + 1, *values.shape[1:]), np.result_type(start, values))
    sums[0], sums[1:] = start, values
    return np.cumsum(sums, axis=0, out=sums)


class Sum:
    """The running sum of a column down the ranking, which can be retraced on the way up."""

    def __init__(self) -> None:
        self.total: Any = np.int64(0)
        self._above: list[Any] = []

    def descend(self, values: Array) -> None:
        self._above.append(self.total)
        if values.dtype == bool and values.ndim == 1:
            self.total = self.total + np.count_nonzero(values)
        else:
            self.total = running_sums(self.total, values)[-1].copy()

    def ascend(self, values: Array) -> Array:
        """The sum above the chunk, and then at each of its rows."""
        return running_sums(self._above.pop(), values)


class Area:
    """The area under precision over recall, each value raised to the best after it."""

    def __init__(self) -> None:
        # The width of the highest point so far is known only once the next has come.
        self._sum, self._best, self._tp = 0.0, 0.0, 0

    def ascend(self, precision: Floats, tp: Ints) -> None:
        best = np.maximum.accumulate(np.append(self._best, precision[::-1]))
        hits = np.append(self._tp, tp[::-1])
        self._sum = running_sums(self._sum, best[:-1] * (hits[:-1] - hits[1:]))[-1]
        self._best, self._tp = best[-1], hits[-1]

    def over(self, labels: int) -> float:
        return float((self._sum + self._best * self._tp) / labels) if labels else 0.0

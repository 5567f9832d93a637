"""Results in order of score, and the inner loops of Kendall's tau and the log loss."""

from __future__ import annotations

import math

import numpy as np

from detbench.base.arrays import Floats, Ints
from detbench.kernels.boundary import kernel

_DIGIT_BITS, _DIGITS = 11, 6
_VALUES = 1 << _DIGIT_BITS


@kernel(group="N", score="N")
def ranking(group: Ints, score: Floats, groups: int) -> Ints:
    """The rows of the groups from 0 to below `groups`, by group and falling score.

    Ties keep their order, and NaN comes last. It is a radix sort, for fewer than 2^32 rows.
    """
    keys, rows, size = np.empty((2, len(score)), np.int64), np.empty((2, len(score)), np.uint32), 0
    counts, places = np.zeros((_DIGITS, _VALUES), np.int64), np.zeros(groups + 1, np.int64)
    for row in range(len(score)):
        if 0 <= group[row] < groups:
            bits = np.float64(0.0 - score[row]).view(np.int64)
            # Taken as unsigned, the key rises as the score falls.
            key = -1 if np.isnan(score[row]) else ~bits if bits < 0 else bits ^ -(2**63)
            for digit in range(_DIGITS):
                counts[
                    digit, np.uint64(key) >> np.uint64(digit * _DIGIT_BITS) & np.uint64(_VALUES - 1)
                ] += 1
            keys[0, size], rows[0, size], size = key, row, size + 1
            places[group[row] + 1] += 1
    source, target = np.uint64(0), np.uint64(1)
    for digit in range(_DIGITS):
        if counts[digit].max() < size:
            starts = np.cumsum(counts[digit]) - counts[digit]
            for at in range(np.uint64(size)):
                key = keys[source, at]
                value = np.uint64(key) >> np.uint64(digit * _DIGIT_BITS) & np.uint64(_VALUES - 1)
                place = np.uint64(starts[value])
                keys[target, place], rows[target, place] = key, rows[source, at]
                starts[value] += 1
            source, target = target, source
    order, places = np.empty(size, np.int64), np.cumsum(places)
    for at in range(np.uint64(size)):
        own = np.uint64(group[rows[source, at]])
        order[np.uint64(places[own])] = rows[source, at]
        places[own] += 1
    return order


@kernel()
def count_inversions(ranks: Ints, distinct: int) -> int:
    """The pairs in which the earlier rank is the greater. Ranks are from 0 to below `distinct`."""
    tree, total = np.zeros(distinct + 1, np.int64), 0
    for seen in range(len(ranks)):
        total, node = total + seen, ranks[seen] + 1
        while node > 0:
            total, node = total - tree[node], node - (node & -node)
        node = ranks[seen] + 1
        while node <= distinct:
            tree[node] += 1
            node += node & -node
    return total


@kernel()
def logarithms(values: Floats) -> Floats:
    """The C library's. NumPy's own vary in the last bit with its version and the processor."""
    found = np.empty(len(values))
    for row in range(len(values)):
        found[row] = math.log(values[row])
    return found

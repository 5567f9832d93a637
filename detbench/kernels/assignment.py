"""One-to-one pairings of the largest total weight, on sparse matrices with positive weights.

`assign` is the shortest augmenting path method of Crouse (2016), visiting rows and columns in the
order that SciPy's `linear_sum_assignment` does, so that ties fall the same way.
"""

from __future__ import annotations

import heapq

import numpy as np

from detbench.base.arrays import Flags, Floats, Ints
from detbench.kernels.boundary import helper, kernel

# Far above the solver's rounding at the weights in use, which stay below a few thousand.
CLEAR_MARGIN = 1e-9


@helper
def _take_clear_winners(
    row: Ints, column: Ints, weight: Floats, rows: int, columns: int, chosen: Flags
) -> bool:
    """If every row has a clear favourite and no two share one, that is the only optimum."""
    favourite, lead = np.full(rows, -1, np.int64), np.zeros(rows)
    for pair in range(len(weight)):
        if weight[pair] > 0:
            i = row[pair]
            best = weight[favourite[i]] if favourite[i] >= 0 else 0.0
            if weight[pair] > best:
                favourite[i], lead[i] = pair, weight[pair] - best
            else:
                lead[i] = min(lead[i], best - weight[pair])
    wanted = np.zeros(columns, np.bool_)
    for i in range(rows):
        if favourite[i] >= 0:
            if lead[i] < CLEAR_MARGIN or wanted[column[favourite[i]]]:
                return False
            wanted[column[favourite[i]]] = True
    for winner in favourite:
        if winner >= 0:
            chosen[winner] = True
    return True


@helper
def _solve(row: Ints, column: Ints, weight: Floats, rows: int, columns: int, chosen: Flags) -> None:
    """SciPy's search on the whole matrix, zeros included, built one row at a time."""
    first_pair, next_pair = np.full(rows, -1, np.int64), np.empty(len(weight), np.int64)
    for pair in range(len(weight)):
        next_pair[pair], first_pair[row[pair]] = first_pair[row[pair]], pair
    cost, distance = np.zeros(columns), np.empty(columns)
    row_potential, column_potential = np.zeros(rows), np.zeros(columns)
    column_of, row_of = np.full(rows, -1, np.int64), np.full(columns, -1, np.int64)
    came_from, remaining = np.empty(columns, np.int64), np.empty(columns, np.int64)
    for new_row in range(rows):
        for j in range(columns):
            remaining[j], distance[j] = columns - 1 - j, np.inf
        i, left, reached, pick = new_row, columns, 0.0, -1
        while i >= 0:
            pair = first_pair[i]
            while pair >= 0:
                cost[column[pair]], pair = -weight[pair], next_pair[pair]
            lowest, place = np.inf, 0
            for index in range(left):
                j = remaining[index]
                through = reached + cost[j] - row_potential[i] - column_potential[j]
                cost[j] = 0.0
                if through < distance[j]:
                    distance[j], came_from[j] = through, i
                if distance[j] < lowest or (distance[j] == lowest and row_of[j] < 0):
                    lowest, place = distance[j], index
            reached, pick, left = lowest, remaining[place], left - 1
            remaining[place], remaining[left] = remaining[left], pick
            i = row_of[pick]
        row_potential[new_row] += reached
        for index in range(left, columns):
            j = remaining[index]
            cost[j] = 0.0
            column_potential[j] -= reached - distance[j]
            if row_of[j] >= 0:
                row_potential[row_of[j]] += reached - distance[j]
        while pick >= 0:
            i = came_from[pick]
            row_of[pick] = i
            column_of[i], pick = pick, column_of[i]
    for pair in range(len(weight)):
        chosen[pair] = weight[pair] > 0 and column_of[row[pair]] == column[pair]


@helper
def assign(row: Ints, column: Ints, weight: Floats, rows: int, columns: int, chosen: Flags) -> None:
    """Set `chosen`, which starts all false, for the pairs of one frame's best assignment."""
    if _take_clear_winners(column, row, weight, columns, rows, chosen):
        return
    if rows > columns:
        _solve(column, row, weight, columns, rows, chosen)
    else:
        _solve(row, column, weight, rows, columns, chosen)


@kernel(pair_offsets="F+1 -> P", row="P", column="P", rows="F", columns="F", weight="P")
def assign_frames(
    pair_offsets: Ints, row: Ints, column: Ints, weight: Floats, rows: Ints, columns: Ints
) -> Flags:
    """The best assignment of each frame. Rows and columns count from 0 within their frame."""
    chosen = np.zeros(len(weight), np.bool_)
    for frame in range(len(rows)):
        here = slice(pair_offsets[frame], pair_offsets[frame + 1])
        if here.stop > here.start:
            assign(row[here], column[here], weight[here], rows[frame], columns[frame], chosen[here])
    return chosen


@kernel(row_offsets="R+1 -> P", column="P", weight="P")
def largest_total(row_offsets: Ints, column: Ints, weight: Ints, columns: int) -> tuple[int, Ints]:
    """A best assignment's total and each row's column, for matrices too large to scan.

    Each search follows stored entries only, so it stays within one connected group. Row `i` may
    stay unpaired by taking the spare column `columns + i`.
    """
    rows = len(row_offsets) - 1
    row_potential, column_potential = np.zeros(rows, np.int64), np.zeros(columns + rows, np.int64)
    column_of, row_of = np.full(rows, -1, np.int64), np.full(columns + rows, -1, np.int64)
    distance, came_from = np.zeros(columns + rows, np.int64), np.zeros(columns + rows, np.int64)
    seen_by, settled_by = np.full(columns + rows, -1), np.full(columns + rows, -1)
    settled = np.empty(rows + 1, np.int64)
    total = 0
    for new_row in range(rows):
        queue = [(0, 0, 0)]
        queue.pop()
        i, reached, pick, steps = new_row, 0, -1, 0
        while i >= 0:
            for pair in range(row_offsets[i], row_offsets[i + 1] + 1):
                spare = pair == row_offsets[i + 1]
                j = columns + i if spare else column[pair]
                cost = 0 if spare else -weight[pair]
                through = reached + cost - row_potential[i] - column_potential[j]
                if seen_by[j] != new_row or through < distance[j]:
                    seen_by[j], distance[j], came_from[j] = new_row, through, i
                    # Among equals a free column comes first, which ends the search.
                    heapq.heappush(queue, (through, 0 if row_of[j] < 0 else 1, j))
            reached, _, pick = heapq.heappop(queue)
            while settled_by[pick] == new_row:
                reached, _, pick = heapq.heappop(queue)
            settled_by[pick], settled[steps] = new_row, pick
            i, steps = row_of[pick], steps + 1
        total -= reached
        row_potential[new_row] += reached
        for j in settled[:steps]:
            column_potential[j] -= reached - distance[j]
            if row_of[j] >= 0:
                row_potential[row_of[j]] += reached - distance[j]
        while pick >= 0:
            i = came_from[pick]
            row_of[pick] = i
            column_of[i], pick = pick, column_of[i]
    return total, column_of

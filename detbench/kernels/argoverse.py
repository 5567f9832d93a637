"""Argoverse 2's kernels: the nearest label, the cells near a road, and the mean precision."""

from __future__ import annotations

import math

import numpy as np

from detbench.base.arrays import ByteTable, Flags, Floats, FloatTable, Ints, IntTable
from detbench.kernels.boundary import kernel
from detbench.kernels.matching import FALSE, TRUE


@kernel(offsets_a="F+1 -> A", a="A 3", group_a="A", offsets_b="F+1 -> B", b="B 3", group_b="B")
def nearest_points(
    offsets_a: Ints, a: FloatTable, group_a: Ints, offsets_b: Ints, b: FloatTable, group_b: Ints
) -> tuple[Ints, Floats]:
    """For each point of `a`, the first nearest of `b` in its frame and group, and how far it is."""
    nearest, distance = np.full(len(a), -1, np.int64), np.full(len(a), np.inf)
    for frame in range(len(offsets_a) - 1):
        for i in range(offsets_a[frame], offsets_a[frame + 1]):
            for j in range(offsets_b[frame], offsets_b[frame + 1]):
                if group_a[i] == group_b[j] and group_a[i] >= 0:
                    x, y, z = a[i, 0] - b[j, 0], a[i, 1] - b[j, 1], a[i, 2] - b[j, 2]
                    apart = math.sqrt(x * x + y * y + z * z)
                    if apart < distance[i]:
                        nearest[i], distance[i] = j, apart
    return nearest, distance


@kernel(x="N K", y="N K")
def near_filled(filled: ByteTable, x: FloatTable, y: FloatTable, reach: int) -> Flags:
    """Whether any of each row's points lies in a cell within `reach` (below 254) of a filled one.

    A point's cell is its coordinates cut towards zero.
    """
    height, width = filled.shape
    # How far up or down its column each cell is from a filled one.
    gap, far = np.empty((height, width), np.uint8), np.uint8(reach + 1)
    for row in range(height):
        for column in range(width):
            above = np.uint8(gap[row - 1, column] + 1) if row else far
            gap[row, column] = np.uint8(0) if filled[row, column] else min(above, far)
    for row in range(height - 2, -1, -1):
        for column in range(width):
            gap[row, column] = min(gap[row, column], np.uint8(gap[row + 1, column] + 1))
    near = np.zeros(len(x), np.bool_)
    for box in range(len(x)):
        for point in range(x.shape[1]):
            if not near[box] and -1 < x[box, point] < width and -1 < y[box, point] < height:
                row, middle, least = int(y[box, point]), int(x[box, point]), reach * reach + 1
                for column in range(max(middle - reach, 0), min(middle + reach + 1, width)):
                    across, along = column - middle, int(np.int64(gap[row, np.uint64(column)]))
                    least = min(least, across * across + along * along)
                near[box] = least <= reach * reach
    return near


@kernel(frame="E", steps="E", weights="R F", labels="R")
def enveloped_means(
    frame: Ints, steps: Ints, weights: IntTable, labels: Ints, grid: Floats, epsilon: float
) -> Floats:
    """For each resample, the mean over the recalls of `grid` of Argoverse's precision.

    That is the best precision from each entry on, joined by straight lines, and 0 past the end.
    """
    means = np.zeros(len(weights))
    for row in range(len(weights)):
        # By the number of hits so far: the false results before the next hit.
        wrong, total, hits, false = np.empty(labels[row] + 1, np.int64), labels[row], 0, 0
        for entry in range(len(frame)):
            weight = weights[row, frame[entry]]
            false += weight * (steps[entry] == FALSE)
            for _ in range(min(weight * (steps[entry] & TRUE), total - hits)):
                wrong[hits], hits = false, hits + 1
        wrong[hits], done, later = false, hits, 0.0
        for point in range(len(grid) - 1 if hits else -1, -1, -1):
            while done / total > grid[point]:
                later, done = max(later, done / (done + wrong[done - 1] + epsilon)), done - 1
            here, low = max(later, done / (done + wrong[done] + epsilon)), done / total
            if done < hits or grid[point] == low:
                slope = (later - here) / ((done + 1) / total - low)
                means[row] += (slope * (grid[point] - low) + here) / len(grid)
    return means

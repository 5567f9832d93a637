"""The outlines of objects in images, as rows of x and y, and their records in a table."""

import math
from typing import TypeAlias

import numpy as np

from detbench.base.arrays import Array
from detbench.data.columns import COLUMNS, QUAD

Points: TypeAlias = Array


def rectangle(left: float, top: float, right: float, bottom: float) -> Points:
    return np.array([[left, top], [right, top], [right, bottom], [left, bottom]], float)


def turned(points: Points, pivot: Array, degrees: float) -> Points:
    """The points turned clockwise as one sees the image, whose y runs down."""
    if not degrees % 360:
        return points
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    moved: Points = (points - pivot) @ np.array([[cos, sin], [-sin, cos]]) + pivot
    return moved


def bounds(points: Points) -> list[float]:
    return [*points.min(axis=0).tolist(), *points.max(axis=0).tolist()]


def record(points: Points) -> dict[str, float]:
    """The bounding box of an outline, and its corners if it has four."""
    box = dict(zip(COLUMNS["box2d"].parts, bounds(points), strict=True))
    if len(points) != 4:
        return box
    return box | dict(zip(QUAD.parts, points.ravel().tolist(), strict=True))

"""Frames that are named by their drive (a segment or a log) and their time."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from detbench.base.arrays import Array, Ints
from detbench.data.boxes import Boxes
from detbench.data.ego import scene_codes

# It sorts before digits, letters, dots and hyphens, so frames sort as their drives do.
SEPARATOR = "+"


def drive_of(frame: str | int) -> str:
    """The drive of a frame. A name without a time is a drive of its own."""
    drive, separator, _ = str(frame).rpartition(SEPARATOR)
    return drive if separator else str(frame)


def drives_of(frames: Array) -> list[str]:
    return [drive_of(name) for name in frames.tolist()]


def first_rows(columns: Sequence[Array]) -> tuple[Ints, Ints]:
    """One row for each distinct combination of the columns, and each row's index among those.

    Files list a frame's rows together, so only the rows at which a value changes are sorted.
    """
    changes = np.zeros(len(columns[0]), bool)
    changes[:1] = True
    for values in columns:
        changes[1:] |= values[1:] != values[:-1]
    heads = np.flatnonzero(changes)
    keys = np.array([values[heads] for values in columns])
    order = np.lexsort(keys)
    is_new = np.diff(keys[:, order], prepend=keys[:, order[:1]] - 1).any(axis=0)
    index = np.empty(len(heads), np.int64)
    index[order] = np.cumsum(is_new) - 1
    return heads[order[is_new]], np.repeat(index, np.diff(heads, append=len(changes)))


def with_scenes(gt: Boxes) -> Boxes:
    """The labels with the column by which intervals and tags know their drives."""
    return gt.with_columns(scene=scene_codes(drives_of(gt.frames))[gt.frame])


def centres(box3d: Array) -> Array:
    """The centres of boxes in the vehicle's own axes: x ahead, y left and z up."""
    return np.array([box3d[:, 2], -box3d[:, 0], box3d[:, 3] / 2 - box3d[:, 1]]).T


def lengths(points: Array) -> Array:
    """The vectors' lengths as the official evaluators reckon them; the last bit can decide."""
    x, y, z = points.T
    with np.errstate(over="ignore"):
        length: Array = np.sqrt(x * x + y * y + z * z)
    return length

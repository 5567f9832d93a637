"""Argoverse's Feather tables of labels and results, as boxes."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from detbench.base.arrays import Array, Columns
from detbench.base.errors import DetbenchError
from detbench.data import ego
from detbench.data.boxes import Boxes
from detbench.data.drives import SEPARATOR, first_rows
from detbench.formats.arrow_columns import Table
from detbench.formats.folders import folder_name

POSITION, _QUATERNION = ("tx_m", "ty_m", "tz_m"), ("qw", "qx", "qy", "qz")
_SIZES = ("length_m", "width_m", "height_m")
_POINTS, _SCORE = "num_interior_pts", "score"


def _frame_name(log: str, time: int) -> str:
    """A frame's name. Times are padded to the real ones' 18 digits, as ties are ranked by time."""
    return f"{log}{SEPARATOR}{time:018}"


def time_of(frame: str) -> int:
    """The timestamp in a frame's name, or -1 if it has none."""
    time = frame.rpartition(SEPARATOR)[2]
    return int(time) if time.isdecimal() else -1


def log_of(path: str) -> str:
    """The log of a file. Its table has no column for it, so it is their folder's name."""
    return folder_name(os.path.dirname(path))


def quaternions(table: Table) -> Array:
    """The table's rotations as w, x, y, z. One that cannot be normalised is refused."""
    values = table.numbers(_QUATERNION)
    largest = np.maximum.reduce(np.abs(values.T.copy()))
    if not ((largest > 1e-100) & (largest < 1e100)).all():
        row = np.flatnonzero((largest <= 1e-100) | (largest >= 1e100))[0]
        raise DetbenchError(f"{table.where}, row {row}: the quaternion is not a rotation")
    return values


def _columns(table: Table, is_results: bool) -> Columns:
    due, other = (_SCORE, _POINTS) if is_results else (_POINTS, _SCORE)
    if not table.has(due) and table.has(other):
        side = "labels" if is_results else "results"
        raise DetbenchError(
            f"{table.where} has {other} and no {due}, as {side} do. Give the labels first and the "
            "results second"
        )
    turn = quaternions(table)
    columns = {"box3d": np.c_[table.numbers([*POSITION, *_SIZES]), ego.heading(turn)]}
    tilted, columns["tilt"] = (turn[:, 1] != 0) | (turn[:, 2] != 0), np.zeros((table.size, 2))
    columns["tilt"][tilted] = ego.tilt(turn[tilted])
    if is_results:
        return columns | {"score": table.numbers([_SCORE])[:, 0]}
    return columns | {"points": table.whole(_POINTS)}


def to_boxes(tables: Mapping[str, Table], is_results: bool) -> Boxes:
    """The boxes of some tables. Each is under the name of its log, unless it has `log_id`."""
    frames: dict[str, int] = {}
    classes: dict[str, int] = {}
    parts = []
    for name, table in tables.items():
        columns = _columns(table, is_results)
        has_logs = table.has("log_id") or not name
        logs, log = table.names("log_id") if has_logs else ([name], np.zeros(table.size, np.int64))
        time, (categories, category) = table.whole("timestamp_ns"), table.names("category")
        rows, index = first_rows([log, time])
        keys = map(_frame_name, [logs[row_of] for row_of in log[rows]], time[rows].tolist())
        places = {
            "frame": ([frames.setdefault(key, len(frames)) for key in keys], index),
            "label": ([classes.setdefault(kind, len(classes)) for kind in categories], category),
        }
        columns |= {
            key: np.array(codes, np.int64)[row_of] for key, (codes, row_of) in places.items()
        }
        parts.append(columns | {"row": np.arange(table.size)})
    whole = {name: np.concatenate([part.pop(name) for part in parts]) for name in [*parts[0]]}
    frame, label, row = (whole.pop(name) for name in ("frame", "label", "row"))
    boxes = Boxes.build(np.array(list(frames), str), frame, classes, label, row, whole)
    return replace(boxes, lists_empty_frames=False)

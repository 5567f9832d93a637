"""A data frame with the columns of a Parquet data set, as the arguments of `Boxes.from_arrays`."""

from typing import Any

import numpy as np
import pyarrow as pa

from detbench.base.arrays import Ints
from detbench.base.errors import DetbenchError
from detbench.data.columns import COLUMNS


def box_rows(table: Any, where: str) -> Ints:
    """The rows of an Arrow table that have a class. Any other marks a frame, and has no box."""
    is_mark = table["class"].is_null(nan_is_null=True).to_numpy()
    marks = np.flatnonzero(is_mark)
    for declared in COLUMNS.values() if len(marks) else ():
        parts = declared.parts or (declared.name,)
        if not (declared.places and set(parts).issubset(table.column_names)):
            continue
        cells = [table[part].take(marks) for part in parts]
        if declared.text:
            has_box = np.array(list(map(bool, cells[0].to_pylist())))
        else:
            box = np.column_stack([part.cast(pa.float64()).to_numpy() for part in cells])
            # A writer without nulls fills such a row with one number.
            has_box = np.isfinite(box).all(axis=1) & (box != box[:, :1]).any(axis=1)
        if has_box.any():
            frame = table["frame"][marks[has_box.argmax()]]
            raise DetbenchError(
                f"{where}, frame {frame}: a box has an empty or NaN class. Give it one, or remove "
                "the row; a row that marks a frame without boxes has no box either"
            )
    return np.flatnonzero(~is_mark)


def column_names(table: Any) -> list[str]:
    names = next(
        (getattr(table, n) for n in ("column_names", "columns") if hasattr(table, n)), None
    )
    if names is None and not isinstance(table, dict):
        raise DetbenchError(f"table must be a data frame or a dict, not {type(table).__name__}")
    return list(table if names is None else names)


def arguments_of(table: Any) -> tuple[dict[str, Any], Ints]:
    """The arguments, and the rows that are boxes. A row with no class marks a frame without any."""
    names = column_names(table)
    present = set(names)
    parts = {
        column.name: column.parts or (column.name,) for column in COLUMNS.values() if column.given
    }
    if len(present) < len(names):
        raise DetbenchError("table has two columns of the same name")
    if "iscrowd" in present and "crowd" not in present:
        parts["crowd"] = ("iscrowd",)
    # Beside an image box, w and h alone are its sides, and no part of a 3D box.
    spare = {"w", "h"} if "x1" in present else set()
    parts = {
        name: fields for name, fields in parts.items() if (present - spare).intersection(fields)
    }
    if not any(COLUMNS[name].places for name in parts):
        parts["box2d"] = COLUMNS["box2d"].parts
    needed = ["frame", "class", *(part for fields in parts.values() for part in fields)]
    if missing := [name for name in needed if name not in present]:
        raise DetbenchError(f"table has no column {missing[0]!r}")
    if "sequence" in present and len(set(np.asarray(table["sequence"]).tolist())) > 1:
        raise DetbenchError("table holds several sequences; make one Boxes for each")
    try:
        whole = pa.table({name: table[name] for name in needed})
        rows = box_rows(whole, "table")
    except (pa.ArrowException, TypeError) as error:
        raise DetbenchError(f"table cannot be read: {error}") from error
    if whole["frame"].null_count:
        raise DetbenchError("table has empty cells in the column 'frame'")
    boxes = whole.take(rows)
    arguments = {"frame": boxes["frame"].to_pylist(), "label": boxes["class"].to_pylist()}
    for name, fields in parts.items():
        values = np.column_stack([boxes[part].to_numpy() for part in fields])
        arguments[name] = values if COLUMNS[name].parts else values[:, 0]
    frames = whole["frame"].to_pylist() if len(rows) < len(whole) else None
    return arguments | {"frames": frames}, rows

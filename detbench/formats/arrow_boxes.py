"""Boxes from and to an Arrow table in the schema that docs/scale.md gives."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from typing import Any, NamedTuple

import numpy as np

from detbench.base.arrays import Array, Columns, Ints
from detbench.base.errors import DetbenchError
from detbench.data.boxes import Boxes, check_classes, text_array, whole_numbers
from detbench.data.columns import COLUMNS
from detbench.data.drives import scene_codes
from detbench.formats.arrow_columns import Table, encoded, plain, reading

_USUAL = ("box2d", "box3d", "score", "id", "alpha", "truncation", "occlusion", "flag")


class Wanted(NamedTuple):
    """The columns of boxes to read: the usual ones, and the `further` ones of a benchmark.

    used: those that a metric uses. Any other is read only if it is sound, for the labels' hash.
    """

    further: Sequence[str]
    used: frozenset[str]

    @property
    def parts(self) -> dict[str, tuple[str, ...]]:
        """Each with its columns in a file."""
        return {name: COLUMNS[name].parts or (name,) for name in (*_USUAL, *self.further)}


def to_boxes(table: Any, where: str, wanted: Wanted) -> Boxes:
    """The boxes of an Arrow table. A row with no class marks a frame without boxes."""
    from detbench.data.data_frames import box_rows

    if table is None:
        empty = np.zeros(0, np.int64)
        return Boxes.build(empty, empty, (), empty, empty, {"id": empty, "score": np.zeros(0)})
    names = set(table.column_names)
    parts = wanted.parts
    # Beside an image box, w and h alone are its sides, and no part of a 3D box.
    spare = {"w", "h"} if "x1" in names else set()
    present = [
        name
        for name in parts
        if names.issuperset(parts[name])
        or (name in wanted.used and (names - spare) & set(parts[name]))
    ]
    if not any(COLUMNS[name].places for name in present):
        present.append("box2d")
    needed = ["frame", "class", *(part for name in present for part in parts[name])]
    if missing := [name for name in needed if name not in names]:
        raise DetbenchError(f"{where}: there is no column {missing[0]!r}")
    with reading(where):
        frames, frame = encoded(table["frame"])
        rows = box_rows(table, where)
        classes, label = encoded(plain(table["class"]).take(rows).cast("string"))
    if (frame < 0).any() or {type(value) for value in frames} not in (set(), {str}, {int}):
        raise DetbenchError(f"{where}: column 'frame' must be all text or all whole numbers")
    check_classes(np.array(classes, str), label, rows + 1, where)

    def numbers(name: str, may_be_nan: bool) -> Array:
        values: Array = Table(table, where).floats(name)[rows]
        if (bad := np.isinf(values) if may_be_nan else ~np.isfinite(values)).any():
            name_of_frame = frames[frame[rows[bad.argmax()]]]
            raise DetbenchError(
                f"{where}, frame {name_of_frame}: {name} is empty or not a finite number"
            )
        return values

    def checked(name: str) -> Array:
        declared = COLUMNS[name]
        if declared.text:
            return text_array(plain(table[name]).to_numpy()[rows], f"{where}: {name}")
        by_part = [numbers(part, declared.may_be_nan) for part in parts[name]]
        values = np.column_stack(by_part) if declared.parts else by_part[0]
        return whole_numbers(values, f"{where}: {name}") if declared.whole else values

    columns = {}
    for name in present:
        with nullcontext() if name in wanted.used else suppress(DetbenchError):
            columns[name] = checked(name)
    listed = np.array(frames) if frames else np.zeros(0, np.int64)
    return Boxes.build(listed, frame[rows], classes, label, rows + 1, columns)


def scenes(table: Any) -> Ints | None:
    """Each row's scene, from a column `scene` or `sequence` of names or numbers; -1 if empty."""
    import pyarrow as pa

    for name in ("scene", "sequence"):
        if table is not None and name in table.column_names:
            if pa.types.is_nested(table[name].type):
                continue
            values, index = encoded(table[name])
            codes = scene_codes(map(str, values))
            # A whole number stands for itself, as it does in arrays.
            for place, value in enumerate(values):
                if isinstance(value, (int, float)) and value % 1 == 0 and abs(value) < 2**53:
                    codes[place] = value
            return np.asarray(np.append(codes, -1)[index])
    return None


def from_boxes(boxes: Boxes, constants: Mapping[str, object] = {}) -> Any:
    """A table in the data set's schema, with `constants` as further columns."""
    import pyarrow as pa

    empty = np.flatnonzero(np.diff(boxes.offsets) == 0)
    frame = np.concatenate([boxes.frame, empty])
    order = np.argsort(frame, kind="stable")
    rows = pa.array(order, mask=order >= len(boxes))
    columns: Columns = {}
    for name, values in boxes.columns.items():
        parts = COLUMNS[name].parts
        columns |= dict(zip(parts, values.T, strict=True)) if parts else {name: values}
    table = {name: pa.repeat(value, len(frame)) for name, value in constants.items()}
    table["frame"] = pa.array(boxes.frames).take(frame[order])
    table["class"] = pa.array(boxes.classes, pa.string()).take(boxes.label).take(rows)
    for name, values in columns.items():
        table[name] = pa.array(values, pa.string() if values.dtype == object else None).take(rows)
    return pa.table(table)

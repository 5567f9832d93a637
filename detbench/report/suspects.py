"""Suspected errors in the labels, as a sheet."""

from __future__ import annotations

from detbench.analysis.identities import as_records
from detbench.base.arrays import Columns
from detbench.core.sheets import Cell, Number, Sheet

_MEANINGS = (
    "missing: a confident detection lies where there is no label.\n"
    "misplaced: confident detections fit the label badly.\n"
    "misnamed: a confident detection of another class lies on the label.\n"
    "Suspicion, from 0 to 1, is not a probability. Look at a label before you change it."
)


def suspect_sheet(table: Columns, most: int, shown: int | None = None) -> Sheet:
    rows: list[list[Cell]] = []
    corner = ("x1", "y1") if "x1" in table else ("x", "z")
    several = bool(table["runs"].max(initial=0) > 1)
    for each in as_records(table, most):
        label = f"{each['label_class']}, row {each['label_row']}" if each["label_class"] else ""
        place = ", ".join(f"{axis} {each[axis]:.0f}" for axis in corner if axis in each)
        box = f"{each['class']}, score {each['score']:.3g}, at {place}"
        agreeing = [each["runs"]] * several
        rows.append(
            [each["kind"], Number(each["suspicion"], 2), *agreeing, str(each["frame"]), label, box]
        )
    header = ["kind", "suspicion", *["runs"] * several, "frame", "label", "the model's box"]
    title = f"Labels that may be wrong: the likeliest {len(rows):,} of {len(table['kind']):,}"
    axes = "\nPositions are in KITTI's axes, where x points right and z points ahead." * (
        "x1" not in table
    )
    return Sheet(title, header, rows, _MEANINGS + axes, shown=shown)

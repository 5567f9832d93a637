"""Suspected errors in the labels, as a sheet."""

from __future__ import annotations

from detbench.analysis.identities import as_records
from detbench.base.arrays import Columns
from detbench.results.sheets import Cell, Number, Sheet

_MEANINGS = (
    "missing: a sure box where there is no label. misplaced: a label that sure boxes fit badly.\n"
    "misnamed: a label on which a sure box of another class lies. Suspicion ranks them from 0 to "
    "1;\nit is no probability, so look before you change a label."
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
    axes = "\nPositions are in KITTI's axes, where z is a LiDAR's x, and x its -y." * (
        "x1" not in table
    )
    return Sheet(title, header, rows, _MEANINGS + axes, shown=shown)

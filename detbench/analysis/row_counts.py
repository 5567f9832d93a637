"""The account of every row: rows read = rows scored + rows left out, by named reason."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from detbench.base.errors import pluralise
from detbench.base.notes import Finding, Note
from detbench.core.rules import ExclusionWarnings
from detbench.core.sheets import Cell, Sheet

READ, SCORED = "read", "scored"
SIDES = {"gt": "label", "results": "result"}
# A share of so few rows says nothing.
_LEAST_ROWS, _ROWS_TO_REFUSE = 2, 20


def row_counts(counts: Mapping[str, int], units_not_read: int = 0) -> dict[str, Any]:
    """One side of the JSON's "rows", from counts of the rows read, scored, and by reason."""
    reasons = {name: size for name, size in counts.items() if size and name not in (READ, SCORED)}
    ordered = dict(sorted(reasons.items(), key=lambda item: (-item[1], item[0])))
    rows = {READ: counts.get(READ, 0), SCORED: counts.get(SCORED, 0), "left_out": ordered}
    return rows | ({"units_not_read": units_not_read} if units_not_read else {})


def row_count_notes(rows: Mapping[str, Any], warnings: ExclusionWarnings) -> list[Note]:
    """A note for each reason that removed more than its usual share."""
    notes: list[Note] = []
    for (side, reason), (share, advice, cures, refused_share) in warnings.items():
        size, total = rows[side]["left_out"].get(reason, 0), rows[side][READ]
        if size < _LEAST_ROWS or size <= share * total:
            continue
        message = f"{size:,} of {pluralise(total, SIDES[side])} are not scored ({reason}). {advice}"
        is_enough = size >= _ROWS_TO_REFUSE or not rows[side][SCORED]
        if cures is not None and size > refused_share * total and is_enough:
            notes.append(Finding("most-left-out", message, cures))
        else:
            notes.append(Note("many-left-out", message))
    return notes


def row_count_sheet(rows: Mapping[str, Any]) -> Sheet:
    reasons = dict.fromkeys(reason for side in SIDES for reason in rows[side]["left_out"])
    table: list[list[Cell]] = [[name, *(rows[s][name] for s in SIDES)] for name in (READ, SCORED)]
    table += [
        [f"left out: {reason}", *(rows[side]["left_out"].get(reason, 0) for side in SIDES)]
        for reason in reasons
    ]
    caption = ""
    if unread := rows["gt"].get("units_not_read"):
        caption = f"The labels of {unread:,} frames or sequences outside the split were not read."
    return Sheet("Where every row went", ["rows", "labels", "results"], table, caption)

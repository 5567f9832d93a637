"""Counts over all boxes of what looks wrong. They add up across shards, and change no score."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

import numpy as np

from detbench.base.errors import count, some
from detbench.data.boxes import Boxes
from detbench.data.columns import COLUMNS, column
from detbench.results.result import Note
from detbench.scoring.rules import Uses

_LEAST_BOXES = 5
_IGNORING = [name for name, each in COLUMNS.items() if each.marks_ignored]


def _range(name: str, uses: Uses) -> tuple[float, float] | None:
    return uses.ranges.get(name) or column(name).usual


def column_census(gt: Boxes, results: Boxes, uses: Uses) -> Counter[str]:
    found = Counter({"labels": len(gt), "results": len(results)})
    for side, boxes in (("label", gt), ("result", results)):
        for name in uses.columns:
            if name in boxes and (usual := _range(name, uses)):
                values = boxes[name]
                odd = (values < usual[0]) | (values > usual[1])
                odd &= ~np.isin(values, [column(name).missing, *column(name).unknown])
                found[f"odd/{side}/{name}"] = int(np.count_nonzero(odd))
    for name in _IGNORING:
        if name in gt and name not in uses.columns:
            found[f"unheeded/{name}"] = int(np.count_nonzero(gt[name]))
    if uses.ranks_by_score and "score" in results:
        score = results["score"]
        # Real scores nearly always show a fraction within the first few rows.
        if not (score[:50] % 1).any() and not (score % 1).any():
            found["whole_scores"] = len(score)
            found["scores_above_1"] = int(np.count_nonzero(score > 1))
    return found


def column_notes(found: Mapping[str, int], uses: Uses) -> list[Note]:
    notes = []
    for key, size in found.items():
        kind, *_, name = key.split("/") if "/" in key else ("", "")
        if size and kind == "odd" and (usual := _range(name, uses)):
            side = key.split("/")[1]
            message = (
                f"{size:,} of {count(found[f'{side}s'], side)} have their {name} outside "
                f"{usual[0]:.3g} to {usual[1]:.3g}. {uses.columns[name]}"
            )
            notes.append(Note("odd-values", message.strip()))
        if size and kind == "unheeded":
            message = (
                f"{count(size, 'label')} marked {name} count like any other, since these rules "
                "have no such mark. Remove them from the labels if they should not."
            )
            notes.append(Note("mark-ignored", message))
    all_whole = found.get("whole_scores", 0) == found["results"] >= _LEAST_BOXES
    if all_whole and found["scores_above_1"] > found["results"] / 2:
        message = (
            "Every score is a whole number, most of them above 1. If the score column holds track "
            "ids or classes, the ranking means nothing: write each box's confidence there."
        )
        notes.append(Note("scores-like-ids", message))
    return notes


def rename_notes(seen: Mapping[str, int], rename: Mapping[str, str], flag: str) -> list[Note]:
    """`seen` holds the classes as written. One that was renamed in `convert` shows its new name."""
    known = {name.casefold() for name in seen}
    unused = [old for old, new in rename.items() if not {old.casefold(), new.casefold()} & known]
    message = f"{flag} matches no class: there is no {some(unused)}, only {some(seen, 10)}."
    return [Note("rename-unused", message)] if unused and seen else []

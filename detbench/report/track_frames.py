"""The frames in which a tracker errs most, drawn with the outline of each box or mask."""

from __future__ import annotations

from collections import Counter

import numpy as np

from detbench.base.arrays import Columns
from detbench.core.run import Run
from detbench.data.outlines import canvas, outlines
from detbench.data.paired import Paired
from detbench.pipeline.replay import batches_of
from detbench.report.drawings import Drawing, Panel, Shape

# For the labels and the results: their columns among the outcomes, and how each outcome is drawn.
_SIDES = (
    ("label_row", "object", {"match": "label", "switch": "label", "miss": "miss"}),
    ("result_row", "track", {"match": "hit", "switch": "hit", "false_positive": "false"}),
)


def _drawing(paired: Paired, frame: int, outcomes: Columns, caption: str) -> Drawing:
    sides, found = (paired.gt, paired.results), []
    for boxes, (column, word, kinds) in zip(sides, _SIDES, strict=True):
        fates = dict(zip(outcomes[column].tolist(), outcomes["outcome"], strict=True))
        for row in range(*boxes.offsets[frame : frame + 2]):
            fate = fates.get(boxes.row[row], "not counted")
            name = f"{boxes.classes[boxes.label[row]]}, {word} {boxes['id'][row]}"
            title = f"{name}: {fate.replace('_', ' ')}"
            found.append((kinds.get(fate, "ignored"), fate, title, outlines(boxes, row)))
    shapes = [
        Shape(kind, corners, title, key)
        for key, (kind, _, title, lines) in enumerate(found)
        for corners in lines
    ]
    errors = [
        (key, kind, title)
        for key, (kind, fate, title, _) in enumerate(found)
        if kind in ("miss", "false") or (kind, fate) == ("hit", "switch")
    ]
    extent = paired.gt["box2d"][:, 2:].max(axis=0, initial=0).tolist()
    size, seen = canvas(sides, frame, extent, None)[0], Counter(outcomes["outcome"])
    tally = (
        f"misses {seen['miss']}, false positives {seen['false_positive']}, "
        f"switches {seen['switch']}"
    )
    panels = [Panel(shapes, [0, 0, *size], False)] if shapes and min(size) > 0 else []
    return Drawing(f"{caption}: {tally}", panels, errors)


def worst_tracked_frames(result: Run, most: int) -> list[Drawing]:
    """There are none unless the result has kept its sequences, with image boxes or masks."""
    table, kept = result.outcomes, batches_of(result)
    if table is None or "label_row" not in table or not kept:
        return []
    wrong, sequences = table["outcome"] != "match", {each.name: each for each in kept}
    errors = Counter(zip(table["sequence"][wrong], table["frame"][wrong].tolist(), strict=True))
    drawings = []
    for (name, number), _ in errors.most_common(most):
        here = (table["sequence"] == name) & (table["frame"] == number)
        paired, outcomes = sequences[name].paired(), {k: v[here] for k, v in table.items()}
        for frame in np.flatnonzero(paired.frames == number).tolist():
            drawings.append(_drawing(paired, frame, outcomes, f"{name}, frame {number}"))
    return [each for each in drawings if each.panels]

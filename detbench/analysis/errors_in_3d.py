"""The errors of 3D boxes by their part, such as depth or heading, and the causes by distance."""

from dataclasses import replace
from typing import TypeAlias

import numpy as np

from detbench.analysis import breakdown
from detbench.analysis.breakdown import Breakdown
from detbench.analysis.causes import NEAR, Outcomes, nearest
from detbench.base.arrays import Array, Floats, Ints
from detbench.base.parallel import in_threads
from detbench.core.detection.ledger import DetectionLedger
from detbench.core.slices import Slice, parse_slices
from detbench.core.text import Cell, Number, Sheet
from detbench.data import drives, overlaps

# Each part's unit, and the direction in which its offset counts.
PARTS = {
    "depth": ("m", "too far"),
    "side": ("m", "too far right"),
    "height": ("m", "too high"),
    "size": ("m", "too large"),
    "heading": ("deg", "turned clockwise"),
}
# By class and part: "ap_gain", and the medians "error" and "offset".
PartErrors: TypeAlias = dict[str, dict[str, dict[str, float]]]
_LEAST_GAIN, _ROWS_SHOWN = 5e-5, 10


def _aims(outcomes: Outcomes) -> tuple[Ints, Ints]:
    """The results that aim at a label of their class, and those labels.

    They are paired from above, where a box that is too high or too low still meets its label.
    """
    gt, dt, reach = outcomes.paired.gt, outcomes.paired.results, outcomes.view.reach
    pairs = overlaps.nearness(dt, gt, reach) if reach else overlaps.ious(dt, gt, "bev")
    dt_class = outcomes.result_class[pairs.first]
    same = (dt_class >= 0) & (dt_class == outcomes.label_class[pairs.second])
    label = nearest(pairs.where(same & (pairs.value >= NEAR)), len(dt))[0]
    label = np.where(outcomes.true, outcomes.target, label)
    return np.flatnonzero(label >= 0), label[label >= 0]


def _steps(dt: Array, gt: Array, sensor: Array) -> dict[str, tuple[Array, Floats]]:
    """For each part, what to take off the results' boxes to mend it, and its signed error."""
    error = dt - gt
    ray = gt[:, [0, 2]] - sensor[:, [0, 2]]
    bearing = np.arctan2(ray[:, 0], ray[:, 1])
    steps = {name: np.zeros_like(dt) for name in PARTS}
    signed = {}
    for name, angle in (("depth", bearing), ("side", bearing + np.pi / 2)):
        signed[name] = error[:, 0] * np.sin(angle) + error[:, 2] * np.cos(angle)
        steps[name][:, 0] = signed[name] * np.sin(angle)
        steps[name][:, 2] = signed[name] * np.cos(angle)
    # y is that of the bottom face, and points down. Height and size both go by the centre.
    steps["height"][:, 1] = error[:, 1] - error[:, 3] / 2
    steps["size"][:, 3:6], steps["size"][:, 1] = error[:, 3:6], error[:, 3] / 2
    steps["heading"][:, 6] = error[:, 6]
    signed["height"] = -steps["height"][:, 1]
    signed["size"] = error[np.arange(len(error)), 3 + np.abs(error[:, 3:6]).argmax(axis=1)]
    # A half turn changes no overlap.
    signed["heading"] = np.degrees((error[:, 6] + np.pi / 2) % np.pi - np.pi / 2)
    return {name: (steps[name], signed[name]) for name in PARTS}


def _area(ledger: DetectionLedger, index: int, variant: int) -> float:
    """The area under the envelope of a class's whole precision-recall curve."""
    curve = ledger.points(index, variant)
    envelope = np.maximum.accumulate(np.nan_to_num(curve["precision"])[::-1])[::-1]
    return float(np.dot(np.diff(np.nan_to_num(curve["recall"]), prepend=0), envelope))


def by_part(outcomes: Outcomes) -> PartErrors:
    """Each part's errors, and the AP that the rules give once only that part is mended."""
    paired, ledger, view = outcomes.paired, outcomes.ledger, outcomes.view
    rows, labels = _aims(outcomes)
    box3d, sensor = paired.results["box3d"], drives.poses(paired.gt)[paired.results.frame[rows]]
    steps = _steps(box3d[rows], paired.gt["box3d"][labels], sensor)
    dt_class, counts = outcomes.result_class[rows], outcomes.counted[labels]
    classes = {
        index: name
        for index, name in ledger.view_cells(view)
        if (counts & (dt_class == index)).any()
    }
    before = {index: _area(ledger, index, view.variant) for index in classes}

    def gains(part: str) -> dict[int, float]:
        is_seen = part in ("depth", "side", "height") or not view.reach
        if not is_seen or not classes:
            return dict.fromkeys(classes, 0.0)
        mended = box3d.copy()
        mended[rows] -= steps[part][0]
        boxes = replace(paired, results=paired.results.with_columns(box3d=mended))
        after = ledger.rules.match(boxes, boxes.everything())
        return {index: _area(after, index, view.variant) - before[index] for index in classes}

    errors: PartErrors = {name: {} for name in classes.values()}
    for part, gain in zip(PARTS, in_threads(gains, list(PARTS)), strict=True):
        for index, name in classes.items():
            signed = steps[part][1][counts & (dt_class == index)]
            medians = {"error": float(np.median(abs(signed))), "offset": float(np.median(signed))}
            errors[name][part] = {"ap_gain": gain[index], **medians}
    return errors


def part_sheet(errors: PartErrors, where: str) -> Sheet:
    figures = [(name, part, row) for name in errors for part, row in errors[name].items()]
    rows: list[list[Cell]] = []
    for name, part, row in sorted(figures, key=lambda figure: -figure[2]["ap_gain"]):
        medians = Number(row["error"], 2), Number(row["offset"], 2)
        rows.append([name, part, row["ap_gain"], *medians, PARTS[part][0]])
    directions = ", ".join(direction for _, direction in PARTS.values())
    caption = (
        "AP gain is the rise in points if only that part of every box were right.\n"
        "A box that is far off in two parts gains from neither alone.\n"
        "Depth is along the line of sight, side is across it, and height is that of the centre.\n"
        f"A positive offset means {directions}."
    )
    header = ["class", "part", "AP gain", "median error", "median offset", "unit"]
    return Sheet(f"Localisation by part, {where}", header, rows, caption, shown=_ROWS_SHOWN)


def by_distance(outcomes: Outcomes, slices: list[Slice]) -> dict[str, Breakdown]:
    """The breakdown within each of these slices by distance, or else within the usual ones."""
    rules, paired, view = outcomes.ledger.rules, outcomes.paired, outcomes.view
    slices = [part for part in slices if part.kind == "distance"]

    def within(part: Slice) -> Breakdown:
        ledger = rules.match(paired, part.inside(paired))
        of_slice = Outcomes.in_view(ledger, paired, view)
        return breakdown.by_cause(breakdown.with_causes(ledger, of_slice), view)

    slices = slices or parse_slices("distance", rules.slice_edges)
    return dict(zip((part.name for part in slices), in_threads(within, slices), strict=True))


def distance_sheet(errors: dict[str, Breakdown], classes: list[str], where: str) -> Sheet:
    """A row for each of these classes and each distance, with a column for each cause."""
    found = [(n, band, errors[band][n]) for n in classes for band in errors if n in errors[band]]
    gains: dict[str, float] = {}
    for _, _, of_class in found:
        for cause, row in of_class.items():
            gains[cause] = gains.get(cause, 0) + row["ap_gain"]
    causes = [c for c in sorted(gains, key=lambda c: -gains[c]) if gains[c] >= _LEAST_GAIN]
    rows: list[list[Cell]] = [
        [
            name,
            band.partition("=")[2],
            int(sum(row["misses"] for row in of_class.values())),
            *(float(of_class.get(cause, {}).get("ap_gain", 0)) for cause in causes),
        ]
        for name, band, of_class in (found if causes else ())
    ]
    caption = (
        "Each cause has the points of AP at that distance that fixing it would gain.\n"
        "The misses are those with all detections, however low their confidence score."
    )
    header = ["class", "metres", "misses", *causes]
    return Sheet(f"Causes by distance, {where}", header, rows, caption, shown=_ROWS_SHOWN)

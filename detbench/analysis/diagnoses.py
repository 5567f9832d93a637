"""Notes on likely mistakes in the input. They never change a score."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from detbench.analysis.layout_search import Rescore, reread
from detbench.base.arrays import Flags
from detbench.base.errors import count, some
from detbench.data import overlaps
from detbench.data.boxes import Boxes
from detbench.data.columns import NO_ANGLE, NO_BOX3D
from detbench.data.layout import BoxFormat, Layout, convert
from detbench.data.paired import Paired
from detbench.results.result import Note
from detbench.scoring.rules import Uses

_LEAST_BOXES = 5


class Reading(NamedTuple):
    """How the results are read, and what the rules make of them.

    implied: what their format itself says of the layout.
    """

    layout: Layout
    native: BoxFormat
    uses: Uses
    implied: Layout = Layout()


def _has_solid(boxes: Boxes) -> Flags:
    """Rows whose 3D fields are more than a placeholder."""
    box = boxes["box3d"]
    filled: Flags = (box[:, 0] != NO_BOX3D[0]) & ((box[:, 0] != box[:, 3]) | (box[:, 3] > 0))
    return filled


def census(results: Boxes, reading: Reading) -> Counter[str]:
    """Counts over all results, which add up across shards and sequences."""
    found = Counter({"results": len(results), "unscored": len(results) * ("score" not in results)})
    if "bbox" in reading.uses.geometries and "box2d" in results:
        box = results["box2d"]
        found["invalid_2d"] = int(
            np.count_nonzero((box[:, 2] < box[:, 0]) | (box[:, 3] < box[:, 1]))
        )
    if "3d" in reading.uses.geometries:
        box, solid = results["box3d"], _has_solid(results)
        flat = (box[:, 3] <= 0) | (box[:, 4] <= 0) | (box[:, 5] <= 0)
        found["invalid_3d"] = int(np.count_nonzero(solid & flat))
        found["no_yaw"] = int(np.count_nonzero(solid & (box[:, 6] == NO_ANGLE)))
        found["solid"] = int(np.count_nonzero(solid))
    if reading.uses.classes is not None:
        sizes = np.bincount(results.label, minlength=len(results.classes)).tolist()
        scored = {name.casefold() for name in reading.uses.classes}
        for name, size in zip(results.classes, sizes, strict=True):
            if size and name.casefold() not in scored:
                found[f"class:{name}"] += size
    return found


def census_notes(found: Mapping[str, int], reading: Reading) -> list[Note]:
    """What was scored as it stands, though it looks wrong."""
    messages = {}
    invalid = [
        f"{count(found[name], what)} with {fault}"
        for name, what, fault in (
            ("invalid_2d", "image box", "a negative width or height"),
            ("invalid_3d", "3D box", "a size of 0 or less"),
        )
        if found.get(name)
    ]
    if invalid:
        effect = "matches by its centre alone" if reading.uses.by_centres else "overlaps nothing"
        messages["invalid-boxes"] = f"{' and '.join(invalid)}: such a box {effect}."
    if found.get("no_yaw"):
        messages["unknown-yaw"] = (
            f"{count(found['no_yaw'], '3D box')} with yaw -10, KITTI's 'unknown', which is scored "
            "as an angle."
        )
    needs_solids = reading.uses.geometries == ("3d",) and not reading.uses.by_centres
    if needs_solids and found["results"] and not found.get("solid"):
        messages["no-3d-boxes"] = "The results hold no 3D boxes; try --protocol official."
    if reading.uses.ranks_by_score and found.get("unscored"):
        messages["no-scores"] = (
            "The results have no scores, so their ranking is undefined; all get the same one."
        )
    if not found["results"]:
        messages["empty-results"] = "The results hold no boxes."
    others = {name[6:]: size for name, size in sorted(found.items()) if name.startswith("class:")}
    if others:
        messages["class-not-scored"] = (
            f"{count(sum(others.values()), 'result')} of an unscored class: {some(others)}."
        )
    return [Note(code, message) for code, message in messages.items()]


def _classes_below(paired: Paired, geometry: str) -> dict[str, Counter[str]]:
    """For each result class, the classes of the labels on which it is the surest result."""
    found = overlaps.ious(paired.results, paired.gt, geometry)
    found = found.where(found.value > 0.5)
    order = np.argsort(paired.results["score"][found.first], kind="stable")
    surest = dict(zip(found.second[order].tolist(), found.first[order].tolist(), strict=True))
    below: dict[str, Counter[str]] = defaultdict(Counter)
    found_class, label_class = paired.results.label.tolist(), paired.gt.label.tolist()
    for label, result in surest.items():
        below[paired.results.classes[found_class[result]]][
            paired.gt.classes[label_class[label]]
        ] += 1
    return below


def _wrong_classes(paired: Paired, reading: Reading, geometry: str) -> list[Note]:
    gt, results = paired.gt, paired.results
    if reading.uses.classes is None or not len(results) or not len(gt):
        return []
    if not results.is_class(reading.uses.classes).any() and results.is_class(gt.classes).all():
        message = (
            f"No result is of a scored class ({some(reading.uses.classes)}). To score "
            f"{some(results.classes)}, name them in {reading.uses.classes_flag}."
        )
        return [Note("unknown-class", message)]
    known = {name.casefold() for name in (*gt.classes, *reading.uses.classes)}
    below, sizes = _classes_below(paired, geometry), np.bincount(results.label).tolist()
    # A few stray results of a class that happens to have no label are ordinary false positives.
    strange = [
        name
        for name, size in zip(results.classes, sizes, strict=False)
        if name.casefold() not in known
        and (
            size > max(len(results) / 5, min(_LEAST_BOXES, len(results)) - 1)
            or below.get(name, Counter()).total() >= _LEAST_BOXES
        )
    ]
    renames = {}
    for name, labels in sorted(below.items()):
        (other, size), total = labels.most_common(1)[0], labels.total()
        nearly_all = size >= max(_LEAST_BOXES, 0.8 * total) and other.casefold() != name.casefold()
        if nearly_all or name in strange:
            renames[name] = other
    options = " ".join(f"--rename '{old}={new}'" for old, new in list(renames.items())[:12])
    advice = f"Going by the labels under them, try {options}" if renames else "--rename maps them"
    if strange:
        message = f"These result classes match no label's: {some(strange)}. {advice}."
        return [Note("unknown-class", message)]
    message = f"Results of {some(renames)} lie on labels of another class. Are the classes "
    return [Note("swapped-classes", f"{message}numbered differently? {advice}.")] if renames else []


def _is_dummy(boxes: Boxes) -> bool:
    return len(boxes) >= _LEAST_BOXES and bool((boxes["box2d"] == boxes["box2d"][0]).all())


def _image_boxes(paired: Paired, uses: Uses) -> list[Note]:
    """Image boxes that are dummies, or that the height filter removes one and all."""
    lowest = uses.min_height
    for side, boxes in (("labels", paired.gt), ("results", paired.results)):
        heights = np.abs(boxes["box2d"][:, 3] - boxes["box2d"][:, 1])
        all_low = lowest is not None and len(boxes) and (heights < lowest).all()
        if all_low and uses.small_is_excused and side == "results":
            message = (
                f"No result's image box is {lowest:g} pixels high, so every unmatched box is "
                "excused and false positives go uncounted. Write real image boxes, or use "
                "--protocol 3d."
            )
            return [Note("placeholder-2d-boxes", message)]
        if uses.small_is_excused:
            continue
        if all_low:
            message = (
                f"No image box of the {side} is {lowest:g} pixels high, so the height filter "
                "removes them all, in 3D too. --no-levels scores without it."
            )
            return [Note("no-2d-boxes", message)]
        # Only beside 3D boxes is an image box a field that people fill with anything.
        if set(uses.geometries) == {"bbox", "3d"} and _is_dummy(boxes) and heights[0] > 0:
            message = f"All {side} have the same image box, so the 2D metrics mean nothing"
            levels = ", and the levels cannot go by height; --no-levels drops them"
            return [Note("no-2d-boxes", message + levels * (lowest is not None) + ".")]
    return []


def _fractions(paired: Paired) -> list[Note]:
    found, truth = paired.results["box2d"], paired.gt["box2d"]
    if (
        not np.abs(found).max(initial=0) <= 2 < 10 < truth.max(initial=0)
        or len(np.unique(found)) < 4
    ):
        return []
    message = (
        "No result's image box passes 2 pixels: they look like fractions of the image. "
        "Pass --image-size WIDTH HEIGHT, or --yolo for YOLO files."
    )
    return [Note("fractional-boxes", message)]


def _lidar_labels(gt: Boxes) -> list[Note]:
    """Things on a road spread out along the camera's z, and hardly at all along its y."""
    box = gt["box3d"][_has_solid(gt)]
    if len(box) < 4 * _LEAST_BOXES or not box[:, 1].std() > max(3 * box[:, 2].std(), 2):
        return []
    message = (
        f"The labels spread {box[:, 1].std():.0f} m along y, the camera's vertical, and only "
        f"{box[:, 2].std():.1f} m along z. If z is up, pass --gt-axes lidar --axes lidar."
    )
    return [Note("lidar-frame", message)]


def _copied_labels(paired: Paired, column: str) -> list[Note]:
    def rows(boxes: Boxes) -> set[bytes]:
        return {row.tobytes() for row in np.column_stack([boxes.frame, boxes[column]])}

    found = paired.results.take(np.arange(min(len(paired.results), 200)))
    near = paired.gt.take(paired.gt.frame <= found.frame.max(initial=0))
    if len(found) < _LEAST_BOXES or not rows(found) <= rows(near):
        return []
    message = "The results' boxes equal the labels' to the last digit. Is this the ground truth?"
    return [Note("ground-truth-as-results", message)]


def _constant_scores(results: Boxes, reading: Reading) -> list[Note]:
    if not reading.uses.ranks_by_score or "score" not in results or len(results) < _LEAST_BOXES:
        return []
    if np.ptp(results["score"]):
        return []
    message = (
        f"Every score is {results['score'][0]:g}, so nothing ranks true above false detections. "
        "Write each box's confidence."
    )
    return [Note("constant-scores", message)]


def diagnose(gt: Boxes, written: Boxes, reading: Reading, rescore: Rescore | None) -> list[Note]:
    """Look at a sample of frames: the labels, and the results as their files have them."""
    gt = gt.take(~gt.is_class(reading.uses.regions))
    paired = Paired(gt, convert(written, reading.layout, reading.native))
    # Placeholders on either side leave the metric out, and then there is nothing to diagnose.
    boxed = all(np.ptp(side["box2d"], axis=1).any() for side in (gt, written))
    flat = "bbox" in reading.uses.geometries and boxed
    solid = "3d" in reading.uses.geometries and bool(
        _has_solid(gt).any() and _has_solid(written).any()
    )
    how = reading.layout, reading.native, reading.implied
    notes = _fractions(paired) if flat else []
    notes = notes or _image_boxes(paired, reading.uses)
    if flat and not notes:
        notes += reread(gt, written, *how, "bbox", rescore)
    if solid:
        # While the labels are read wrongly, a better fit of the results means nothing.
        turned = _lidar_labels(gt)
        notes += turned or reread(gt, written, *how, "3d", rescore)
    notes += _wrong_classes(paired, reading, "bev" if solid else "bbox")
    notes += _constant_scores(written, reading)
    if solid or flat:
        notes += _copied_labels(paired, "box3d" if solid else "box2d")
    return notes

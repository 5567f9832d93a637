"""Diagnoses of likely mistakes in the input, from a sample of its frames."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from detbench.analysis.layout_search import mirrored_yaw, search_layouts
from detbench.analysis.plausibility import has_3d_box
from detbench.base.arrays import Ints, distinct
from detbench.base.errors import first_few
from detbench.base.notes import Cure, Finding, Note
from detbench.core.rules import InputRequirements
from detbench.data import overlaps
from detbench.data.batch import Paired
from detbench.data.boxes import Boxes
from detbench.data.layout import BoxFormat, Layout, convert

_LEAST_BOXES, _NEARLY_ALL, _MOST_RENAMES = 5, 0.8, 20
# Whole numbers are taken for confidences if they rank this share of true above false results.
_LEAST_AUC, _LEAST_WHOLE_SCORES = 0.65, 20


def _confusion(paired: Paired, geometry: str) -> Counter[tuple[str, str]]:
    """The labels of each class, by the class of the surest result on them: (dt, gt), casefolded."""
    gt, dt = paired.gt, paired.results
    pairs = overlaps.ious(dt, gt, geometry)
    pairs = pairs.where(pairs.value > 0.5)
    order = np.argsort(dt["score"][pairs.first], kind="stable")
    surest = dict(zip(pairs.second[order].tolist(), pairs.first[order].tolist(), strict=True))
    dt_classes, gt_classes = ([name.casefold() for name in side.classes] for side in (dt, gt))
    dt_label, gt_label = dt.label.tolist(), gt.label.tolist()
    return Counter((dt_classes[dt_label[d]], gt_classes[gt_label[g]]) for g, d in surest.items())


def _partners(confusion: Counter[tuple[str, str]]) -> dict[str, tuple[str, int]]:
    """The labels' class that each result class stands for, and on how many labels that rests.

    Most results of the one lie on the other, and most labels of the other have such a result.
    """
    by_dt, by_gt = Counter[str](), Counter[str]()
    for (dt, gt), size in confusion.items():
        by_dt[dt] += size
        by_gt[gt] += size
    return {
        dt: (gt, size)
        for (dt, gt), size in sorted(confusion.items())
        if size >= _NEARLY_ALL * by_dt[dt] and size > by_gt[gt] / 2
    }


def _in_use(classes: Sequence[str], label: Ints) -> dict[str, str]:
    return {classes[index].casefold(): classes[index] for index in distinct(label).tolist()}


def wrong_classes(
    paired: Paired, written: Sequence[str], requirements: InputRequirements, geometry: str
) -> list[Note]:
    """The finding that results have the wrong classes. `written` has the names before renaming."""
    gt, dt = paired.gt, paired.results
    if requirements.classes is None or not len(dt) or not len(gt):
        return []
    labelled, detected = _in_use(gt.classes, gt.label), _in_use(dt.classes, dt.label)
    scored = {name.casefold() for name in requirements.classes} or set(labelled)
    known = scored | {name.casefold() for name in gt.classes}
    partners = _partners(_confusion(paired, geometry))
    renames = {old: new for old, (new, _) in partners.items() if old != new}
    # Results that lie on an unscored class, as a car on a van, are the model's own errors.
    evident = [
        old
        for old, new in renames.items()
        if new in scored and partners[old][1] >= (_LEAST_BOXES if old in known else 2)
    ]
    has_none = scored.isdisjoint(detected) and known.isdisjoint(detected)
    if not evident and not (has_none and (renames or len(dt) >= _LEAST_BOXES)):
        return []
    strange = [name for key, name in detected.items() if key not in known]
    if strange and (has_none or not known.issuperset(evident)):
        code = "unknown-class"
        message = f"These result classes match no label's: {first_few(strange)}."
    else:
        names = first_few(detected[key] for key in evident)
        code, message = "swapped-classes", f"Results of {names} lie on labels of another class."
    # Where numbers are shifted, a class that the sample cannot place would end up on another.
    targets = [renames.get(key, key) for key in detected if key in renames or key in known]
    unplaced = known.intersection(detected) - partners.keys()
    is_shifted = not known.isdisjoint(renames)
    is_whole = not (is_shifted and (unplaced or len(set(targets)) < len(targets)))
    if not renames or len(renames) > _MOST_RENAMES or not is_whole:
        way = "map each with --rename"
        if requirements.takes_class_list:
            way = "give the model's class list with --names"
        return [Note(code, f"{message} Write the labels' own classes, or {way}.")]
    rename = {
        before: labelled[renames[after.casefold()]]
        for before, after in zip(written, dt.classes, strict=True)
        if after.casefold() in renames
    }
    cure = Cure("name them after the labels that they lie on", {"rename": rename})
    return [Finding(code, message, (cure,))]


class DiagnosisContext(NamedTuple):
    """The layout in which the results are read, and the rules' requirements of them."""

    layout: Layout
    native: BoxFormat
    requirements: InputRequirements
    has_named_sizes: bool = False


def _is_dummy(boxes: Boxes) -> bool:
    return len(boxes) >= _LEAST_BOXES and bool((boxes["box2d"] == boxes["box2d"][0]).all())


def _image_boxes(paired: Paired, requirements: InputRequirements) -> list[Note]:
    """Findings on image boxes that are dummies, or that the height filter removes one and all."""
    lowest, cures = requirements.min_height, requirements.cures_for_3d
    for side, boxes in (("labels", paired.gt), ("results", paired.results)):
        heights = np.abs(boxes["box2d"][:, 3] - boxes["box2d"][:, 1])
        all_low = lowest is not None and len(boxes) and (heights < lowest).all()
        # A few small boxes are no placeholders, unless they have no height at all.
        all_low = all_low and (len(boxes) >= _LEAST_BOXES or not heights.any())
        only_3d = side == "labels" and not heights.any() and has_3d_box(boxes).any()
        low = f"No image box of the {side} is {lowest or 0:g} pixels high"
        if all_low and requirements.small_is_excused:
            if only_3d and requirements.geometries == ("bbox",):
                return [Finding("only-3d", "The labels have only 3D boxes.", cures)]
            message = f"{low}, so every unmatched box is excused and false positives go uncounted."
            if side == "results":
                return [Finding("placeholder-2d-boxes", message, cures)]
        elif all_low and only_3d:
            return [Finding("no-levels", "The labels have only 3D boxes.", cures)]
        elif all_low:
            message = f"{low}, so the height filter removes them all, in 3D too."
            return [Finding("no-2d-boxes", message, cures)]
        # Only beside 3D boxes is an image box a field that people fill with anything.
        elif set(requirements.geometries) == {"bbox", "3d"} and _is_dummy(boxes) and heights[0] > 0:
            message = f"All {side} have the same image box, so the 2D metrics mean nothing"
            if lowest is None or side == "results":
                return [Note("same-2d-boxes", f"{message}.")]
            message += ", and the levels cannot go by height. --no-levels drops them."
            return [Note("same-2d-boxes", message)]
    return []


def _fractions(paired: Paired) -> list[Note]:
    dt, gt = paired.results["box2d"], paired.gt["box2d"]
    if not np.abs(dt).max(initial=0) <= 2 < 10 < gt.max(initial=0) or len(np.unique(dt)) < 4:
        return []
    message = (
        "No result's image box passes 2 pixels: they look like fractions of the image. "
        "Write pixels, or if all images have one size, give it with --image-size WIDTH HEIGHT."
    )
    return [Note("fractional-boxes", message)]


def _lidar_labels(gt: Boxes, layout: Layout) -> list[Note]:
    """The finding that z is up. Things on a road spread along a camera's z, and hardly its y."""
    box = gt["box3d"][has_3d_box(gt)]
    if len(box) < 4 * _LEAST_BOXES or not box[:, 1].std() > max(3 * box[:, 2].std(), 2):
        return []
    message = (
        f"The labels spread {box[:, 1].std():.0f} m along y, the camera's vertical, and only "
        f"{box[:, 2].std():.1f} m along z, so z seems to be up."
    )
    if layout.axes == "lidar":
        origin = {"gt_origin": layout.origin} if layout.origin else {}
        cure = Cure("read the labels as the results are", {"gt_axes": "lidar", **origin})
        return [Finding("lidar-frame", message, (cure,))]
    effect, axes = "read both sides in LiDAR axes, with z at", {"gt_axes": "lidar", "axes": "lidar"}
    centred = Cure(f"{effect} the centre", {**axes, "gt_origin": "center", "origin": "center"})
    return [Finding("lidar-frame", message, (centred, Cure(f"{effect} the bottom", axes)))]


def _copied_labels(paired: Paired, column: str) -> list[Note]:
    def rows(boxes: Boxes) -> set[bytes]:
        return {row.tobytes() for row in np.column_stack([boxes.frame, boxes[column]])}

    dt = paired.results.take(np.arange(min(len(paired.results), 200)))
    near = paired.gt.take(paired.gt.frame <= dt.frame.max(initial=0))
    if len(dt) < _LEAST_BOXES or not rows(dt) <= rows(near):
        return []
    message = "The results' boxes equal the labels' to the last digit. Is this the ground truth?"
    return [Note("ground-truth-as-results", message)]


def _constant_scores(results: Boxes) -> list[Note]:
    if len(results) < _LEAST_BOXES or np.ptp(results["score"]):
        return []
    message = (
        f"Every score is {results['score'][0]:g}, so nothing ranks true above false detections. "
        "Write each box's confidence."
    )
    return [Note("constant-scores", message)]


def _scores_like_ids(paired: Paired, geometry: str) -> list[Note]:
    """The finding that scores are ids. Confidences in per cent repeat in a frame and rank well."""
    results, score = paired.results, paired.results["score"]
    if len(results) < _LEAST_WHOLE_SCORES:
        return []
    if (score % 1).any() or np.mean(score > 1) <= 0.5 or not np.ptp(score):
        return []
    in_frames, in_classes = (
        len(np.unique(np.column_stack([key, score]), axis=0))
        for key in (results.frame, results.label)
    )
    if in_frames < len(score) and in_classes > len(np.unique(results.label)):
        return []
    pairs = overlaps.ious(results, paired.gt, geometry)
    is_true = np.isin(np.arange(len(score)), pairs.first[pairs.value >= 0.5])
    false = np.sort(score[~is_true])
    if is_true.any() and len(false):
        below = [np.searchsorted(false, score[is_true], side) for side in ("left", "right")]
        if np.mean(below) / len(false) >= _LEAST_AUC and in_frames == len(score):
            return []
    message = (
        "Every score is a whole number, as ids or classes are, so the ranking means nothing. "
        "Write each box's confidence there."
    )
    return [Note("scores-like-ids", message)]


def diagnose(gt: Boxes, written: Boxes, context: DiagnosisContext) -> list[Note]:
    """Look at a sample of frames: the labels, and the results as their files have them."""
    layout, native, requirements, has_named_sizes = context
    gt = gt.take(~gt.is_class(requirements.regions))
    paired, sides = Paired(gt, convert(written, layout, native)), (gt, written)
    # Placeholders on either side leave the metric out, and then there is nothing to diagnose.
    boxed = all(np.ptp(side["box2d"], axis=1).any() for side in sides)
    has_2d = "bbox" in requirements.geometries and boxed
    has_3d = "3d" in requirements.geometries and all(has_3d_box(side).any() for side in sides)
    notes = _fractions(paired) if has_2d else []
    notes = notes or _image_boxes(paired, requirements)
    if has_2d and not notes:
        notes += search_layouts(gt, written, layout, native, "bbox")
    if has_3d:
        # While the labels are read wrongly, a better fit of the results means nothing.
        turned = _lidar_labels(gt, layout) or mirrored_yaw(gt, paired.results)
        notes += turned or search_layouts(gt, written, layout, native, "3d", has_named_sizes)
    geometry = "bev" if has_3d else "bbox"
    notes += wrong_classes(paired, written.classes, requirements, geometry)
    if requirements.ranks_by_score and "score" in written:
        notes += _scores_like_ids(paired, geometry) + _constant_scores(written)
    if has_3d or has_2d:
        notes += _copied_labels(paired, "box3d" if has_3d else "box2d")
    return notes

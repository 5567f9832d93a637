"""Diagnoses of class names, by the labels on which the results of each class lie."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import numpy as np

from detbench.base.arrays import Ints, distinct
from detbench.base.errors import first_few
from detbench.base.notes import Cure, Finding, Note
from detbench.core.rules import InputRequirements
from detbench.data import overlaps
from detbench.data.paired import Paired

_LEAST_BOXES, _NEARLY_ALL, _MOST_RENAMES = 5, 0.8, 20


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
    """For a result class, the labels' class that it stands for, and on how many labels that rests.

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
    """`written` holds the results' class names before any renaming."""
    gt, dt = paired.gt, paired.results
    if requirements.classes is None or not len(dt) or not len(gt):
        return []
    labelled, answered = _in_use(gt.classes, gt.label), _in_use(dt.classes, dt.label)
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
    has_none = scored.isdisjoint(answered) and known.isdisjoint(answered)
    if not evident and not (has_none and (renames or len(dt) >= _LEAST_BOXES)):
        return []
    strange = [name for key, name in answered.items() if key not in known]
    if strange and (has_none or not known.issuperset(evident)):
        code, message = (
            "unknown-class",
            f"These result classes match no label's: {first_few(strange)}.",
        )
    else:
        names = first_few(answered[key] for key in evident)
        code, message = "swapped-classes", f"Results of {names} lie on labels of another class."
    # Where numbers are shifted, a class that the sample cannot place would end up on another.
    targets = [renames.get(key, key) for key in answered if key in renames or key in known]
    unplaced = known.intersection(answered) - partners.keys()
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

"""Which results take part under LVIS's rules, and whether their category ids look right."""

from __future__ import annotations

import numpy as np

from detbench.base.arrays import Flags, Floats, Ints, distinct, group_offsets, mask_of
from detbench.data import overlaps
from detbench.data.boxes import Boxes, locate
from detbench.data.paired import Paired
from detbench.formats.lvis import ABSENT, OBJECT
from detbench.kernels.ranks import ranking

_SAMPLED_IMAGES, _CLOSE_IOU = 200, 0.7


def past_cap(group: Ints, score: Floats, cap: int) -> Flags:
    """The rows that are not among the best of their group. Ties keep their order."""
    sizes = np.bincount(group)
    rows = np.flatnonzero((sizes > cap)[group])
    rows = rows[ranking(group[rows], score[rows], len(sizes))]
    rank = np.arange(len(rows)) - group_offsets(group[rows], len(sizes))[group[rows]]
    return mask_of(len(group), rows[rank >= cap])


def objects(gt: Boxes) -> Flags:
    flags: Flags = (gt["listing"] == OBJECT) & (gt["area"] > 0)
    return flags


def has_label(paired: Paired, classes: tuple[Ints, Ints], labels: Flags) -> Flags:
    """The results whose image and class are those of one of these labels."""
    result_class, label_class = classes
    width = max(result_class.max(initial=0), label_class.max(initial=0)) + 2
    known = distinct((paired.gt.frame * width + label_class)[labels & (label_class >= 0)])
    return locate(known, paired.results.frame * width + result_class) >= 0


def verified(paired: Paired, classes: tuple[Ints, Ints]) -> Flags:
    """The results of a class that is known to be in their image, or known not to be."""
    return has_label(paired, classes, objects(paired.gt) | (paired.gt["listing"] == ABSENT))


def agreement(paired: Paired, names: list[str]) -> dict[str, int]:
    """In the first images, the labels with a result close on them, and with one of their class."""
    gt, results = (
        side.take(np.arange(side.offsets[: _SAMPLED_IMAGES + 1][-1]))
        for side in (paired.gt, paired.results)
    )
    close = overlaps.ious(results, gt, "bbox")
    close = close.where(close.value >= _CLOSE_IOU)
    same = results.class_index(names)[close.first] == gt.class_index(names)[close.second]
    return {"covered": len(distinct(close.second)), "agreed": len(distinct(close.second[same]))}

"""Counts of KITTI's boxes that add up across shards, and the findings that follow from them."""

import numpy as np

from detbench.base.arrays import Flags
from detbench.base.notes import Cure, Finding, Note
from detbench.core.detection.ledger import DetectionLedger
from detbench.data import overlaps
from detbench.data.boxes import Boxes
from detbench.data.columns import NO_ANGLE, NO_BOX3D

_LEAST_ALIKE = 10  # fewer boxes may share an alpha by chance
NO_LEVELS = Cure("count every label, without levels", {"no_levels": True}, "no levels")
_LEAST_LABELS = 20  # a few may all be hard by chance


def _is_blank(boxes: Boxes) -> Flags:
    """The boxes of 2D annotation tools, which fill alpha and every 3D field with 0, or with -1."""
    alpha = boxes["alpha"]
    blank: Flags = (alpha == 0) | (alpha == -1)
    if blank.any():
        blank &= (boxes["box3d"] == alpha[:, None]).all(axis=1)
    return blank


def _usable(boxes: Boxes) -> dict[str, Flags]:
    """The devkit's test of whether a box has each geometry."""
    x, y, z, height, width, length, _ = boxes["box3d"].T
    unknown = NO_BOX3D[0]
    bev = (x != unknown) & (z != unknown) & (width > 0) & (length > 0)
    bbox = (boxes["box2d"][:, 0] >= 0) & ("box2d" in boxes)
    return {"bbox": bbox, "bev": bev, "3d": bev & (y != unknown) & (height > 0)}


def counters_of(labels: Boxes, dt: Boxes, names: list[str], region: Flags) -> dict[str, int]:
    """The counts for one batch. `region` marks the labels that are DontCare regions."""
    gt, dt_class = labels.take(~region), dt.class_index(names)
    flags = {
        "labels/3d": _usable(gt)["bev"],
        "labels/bbox": overlaps.rectangle_area(gt["box2d"]) > 0,
        "labels/alpha": (gt["alpha"] != NO_ANGLE) & ~_is_blank(gt),
        "results/no_alpha": dt["alpha"] == NO_ANGLE,
        "results/blank": _is_blank(dt),
    }
    for geometry, usable in _usable(dt).items():
        for index in range(len(names)):
            flags[f"usable/{index}/{geometry}"] = usable & (dt_class == index)
    counters = {name: int(np.count_nonzero(flag)) for name, flag in flags.items()}
    for side, alpha in (("labels", gt["alpha"]), ("results", dt["alpha"])):
        counters[side] = len(alpha)
        if len(alpha) and (alpha == alpha[0]).all():
            # With the value in its name, the count reaches the total only if all shards agree.
            counters[f"{side}/alpha={alpha[0] + 0.0:g}"] = len(alpha)
    sizes = np.bincount(labels.class_index(names) + 1, None, len(names) + 1)[1:].tolist()
    return counters | {f"labels/{index}": size for index, size in enumerate(sizes)}


def constant_alphas(counters: dict[str, int]) -> dict[str, str]:
    """The one alpha of each side whose boxes all have the same."""
    alphas = {}
    for name, size in counters.items():
        side, _, alpha = name.partition("/alpha=")
        if alpha and size == counters[side] >= _LEAST_ALIKE:
            alphas[side] = alpha
    return alphas


def all_usable(counters: dict[str, int]) -> dict[str, int]:
    """The counts with the devkit's test of the results waived, as its Python ports have none."""
    return counters | {name: 1 for name in counters if name.startswith("usable/")}


def filtered_out_notes(ledger: DetectionLedger, has_official_levels: bool) -> list[Note]:
    """Notes on labels of scored classes that count at no level."""
    classes, counted = ledger.rules.class_names, ledger.class_sizes()[1].tolist()
    labels = [ledger.counters[f"labels/{index}"] for index in range(len(classes))]
    cause = "Their image boxes are below the minimum height, or they are hidden or cut off"
    if has_official_levels and sum(labels) >= _LEAST_LABELS and sum(counted) < sum(labels) / 2:
        message = f"Only {sum(counted):,} of {sum(labels):,} labels count at any level. {cause}."
        return [Finding("most-left-out", message, (NO_LEVELS,))]
    sizes = zip(classes, labels, counted, strict=True)
    names = [name for name, size, left in sizes if size and not left]
    message = f"No label of {', '.join(names)} counts. {cause}; --no-levels counts them."
    return [Note("class-filtered-out", message)] if names else []

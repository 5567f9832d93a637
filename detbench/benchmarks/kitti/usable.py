"""Which geometries the labels and results have, which decides the metrics that KITTI reports."""

from __future__ import annotations

import numpy as np

from detbench.base.arrays import Array, Flags
from detbench.data import overlaps
from detbench.data.boxes import Boxes
from detbench.data.columns import NO_ANGLE, NO_BOX3D

_LEAST_ALIKE = 10  # fewer boxes may share an alpha by chance


def _is_blank(boxes: Boxes) -> Flags:
    """2D annotation tools fill alpha and every 3D field with 0, or with -1."""
    alpha = boxes["alpha"]
    blank: Flags = (alpha == 0) | (alpha == -1)
    if blank.any():
        blank &= (boxes["box3d"] == alpha[:, None]).all(axis=1)
    return blank


def _usable(boxes: Boxes) -> dict[str, Flags]:
    """The devkit's test of whether a box has each geometry."""
    x, y, z, height, width, length, _ = boxes["box3d"].T
    unknown = NO_BOX3D[0]
    above = (x != unknown) & (z != unknown) & (width > 0) & (length > 0)
    flat = (boxes["box2d"][:, 0] >= 0) & ("box2d" in boxes)
    return {"bbox": flat, "bev": above, "3d": above & (y != unknown) & (height > 0)}


def counters_of(gt: Boxes, results: Boxes, result_class: Array, classes: int) -> dict[str, int]:
    """Counts that add up across shards. `gt` is without its regions."""
    flags = {
        "labels/3d": _usable(gt)["bev"],
        "labels/bbox": overlaps.rectangle_area(gt["box2d"]) > 0,
        "labels/alpha": (gt["alpha"] != NO_ANGLE) & ~_is_blank(gt),
        "results/no_alpha": results["alpha"] == NO_ANGLE,
        "results/blank": _is_blank(results),
    }
    for geometry, usable in _usable(results).items():
        for index in range(classes):
            flags[f"usable/{index}/{geometry}"] = usable & (result_class == index)
    counters = {name: int(np.count_nonzero(flag)) for name, flag in flags.items()}
    for side, alpha in (("labels", gt["alpha"]), ("results", results["alpha"])):
        counters[side] = len(alpha)
        if len(alpha) and (alpha == alpha[0]).all():
            # With the value in its name, the count reaches the total only if all shards agree.
            counters[f"{side}/alpha={alpha[0] + 0.0:g}"] = len(alpha)
    return counters


def constant_alphas(counters: dict[str, int]) -> dict[str, str]:
    """The one alpha of each side whose boxes all have the same."""
    alphas = {}
    for name, size in counters.items():
        side, _, alpha = name.partition("/alpha=")
        if alpha and size == counters[side] >= _LEAST_ALIKE:
            alphas[side] = alpha
    return alphas


def all_usable(counters: dict[str, int]) -> dict[str, int]:
    """The tallies with the devkit's test of the results waived, as its Python ports have none."""
    return counters | {name: 1 for name in counters if name.startswith("usable/")}

"""The boxes that both protocols remove before matching, on either side."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from detbench.base.arrays import Flags, Ints
from detbench.base.errors import pluralise
from detbench.base.notes import Note
from detbench.benchmarks.driving import require_3d_boxes
from detbench.benchmarks.nuscenes.config import RACK, ClassRule
from detbench.core.rules import ExclusionWarning, InputRequirements, Reasons
from detbench.data import drives, overlaps
from detbench.data.batch import Paired
from detbench.data.boxes import Boxes

_PARKED_IN_RACKS = ("bicycle", "motorcycle")
# A face belongs to the rack, and the change of axes must not round a centre off it.
_FACE = 1e-9
_SENSOR_REACH = 150.0
SLICE_EDGES = {"distance": "0,15,30"}
EXCLUSION_WARNINGS = {
    ("gt", "beyond range"): ExclusionWarning(
        0.8,
        f"Ranges are measured from each frame's label of class {drives.EGO}, or else from the "
        "origin. A config sets them.",
        (),
    )
}


def requirements(
    classes: Mapping[str, ClassRule], official: Mapping[str, ClassRule]
) -> InputRequirements:
    regions = (drives.EGO, RACK)
    return InputRequirements(
        ("3d",), list(classes), regions=regions, official_classes=list(official), by_centres=True
    )


class Filtered(NamedTuple):
    """One side's class indices, which are -1 for a box that takes no part, and the reasons."""

    class_index: Ints
    reasons: Reasons
    # Of scored classes: how many there are, and how many lie by the origin and not the vehicle.
    counters: dict[str, int]


def _in_racks(boxes: Boxes, racks: Boxes) -> Flags:
    inside, rows = np.zeros(len(boxes), bool), np.flatnonzero(boxes.is_class(_PARKED_IN_RACKS))
    if len(racks) and len(rows):
        reach = np.linalg.norm(racks["box3d"][:, 3:6], axis=1).max() / 2 + 1
        near = overlaps.centre_distances(boxes.take(rows), racks, reach)
        box, rack = boxes["box3d"][rows[near.first]], racks["box3d"][near.second]
        right, down, ahead = (box[:, :3] - rack[:, :3]).T
        offset = np.column_stack([ahead, -right, (box[:, 3] - rack[:, 3]) / 2 - down])
        local = drives.in_own_axes(offset, -rack[:, 6] - np.pi / 2, racks["tilt"][near.second])
        within = (np.abs(local) <= rack[:, [5, 4, 3]] / 2 + _FACE).all(axis=1)
        inside[rows[near.first[within]]] = True
    return inside


def filtered(paired: Paired, classes: Mapping[str, ClassRule]) -> tuple[Filtered, Filtered]:
    """The labels and the results that are in range, have points and are in no bicycle rack."""
    require_3d_boxes(paired, "nuScenes'")
    pose, racks = drives.poses(paired.gt), paired.gt.take(paired.gt.is_class([RACK]))
    ranges = np.array([*(rule.range or np.inf for rule in classes.values()), np.inf])
    sides = []
    for boxes in (paired.gt, paired.results):
        index, x, z = boxes.class_index(list(classes)), boxes["box3d"][:, 0], boxes["box3d"][:, 2]
        distance = overlaps.ground_length(x - pose[boxes.frame, 0], z - pose[boxes.frame, 2])
        far, empty = distance >= ranges[index], boxes["points"] == 0
        racked = _in_racks(boxes, racks)
        astray = (distance > _SENSOR_REACH) & (np.maximum(np.abs(x), np.abs(z)) < _SENSOR_REACH)
        counters = {"scored classes": index >= 0, "by the origin": (index >= 0) & far & astray}
        sizes = {name: int(np.count_nonzero(flags)) for name, flags in counters.items()}
        reasons: Reasons = {"beyond range": far, "no points": empty, "in a bicycle rack": racked}
        sides.append(Filtered(np.where(far | empty | racked, -1, index), reasons, sizes))
    return sides[0], sides[1]


def frame_notes(counters: Mapping[str, int]) -> list[Note]:
    """A note on results in the sensor's frame, from the results' `Filtered.counters`."""
    astray, total = counters["by the origin"], counters["scored classes"]
    message = (
        f"{astray:,} of {pluralise(total, 'result')} lie around the origin, far from the ego "
        "vehicle, and are removed as out of range. They look like boxes in the sensor's frame: "
        "move them to the map's frame with each sample's calibration and ego pose."
    )
    return [Note("sensor-frame", message)] if astray > total / 2 else []

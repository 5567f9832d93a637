"""Export bugs that show without labels, from what road users look like. The counts add up."""

from collections import Counter
from itertools import permutations

import numpy as np
from numpy.typing import ArrayLike

from detbench.base.notes import Note
from detbench.data.boxes import Boxes
from detbench.data.layout import LARGEST_FRACTION, BoxFormat

_LEAST_BOXES = 5
# In metres, near the medians of KITTI's labels.
_SIZES = {
    "car": {"h": 1.5, "w": 1.6, "l": 3.9},
    "pedestrian": {"h": 1.75, "w": 0.65, "l": 0.85},
    "cyclist": {"h": 1.75, "w": 0.6, "l": 1.75},
}
_SIDES = {"h": "height", "w": "width", "l": "length"}
_ORDERS = ["".join(order) for order in permutations("hwl")]
# The least gain in misfit a box, in thousandths. Swapping a car's length and width costs about
# 1,600, and swapping a pedestrian's, which sound models confuse, about 150.
_CLEAR_GAIN = 300
# Some models leave the yaw unwrapped, but none by two turns.
_LARGEST_YAW = 4 * np.pi
_LOWEST_KITTI_BOX = 25


def _counts(**flags: ArrayLike) -> Counter[str]:
    return Counter({name: int(np.count_nonzero(holds)) for name, holds in flags.items()})


def size_counts(results: Boxes) -> Counter[str]:
    """The squared log ratio of the sizes to the usual ones, for each order of writing them."""
    sizes, counts = results["box3d"][:, 3:6], Counter[str]()
    for name, usual in _SIZES.items():
        logs = np.log(sizes[results.is_class([name]) & (sizes > 0).all(axis=1)])
        counts["sized"] += len(logs)
        for order in _ORDERS:
            misfit = np.square(logs - np.log([usual[side] for side in order])).sum()
            counts[f"misfit/{order}"] += round(1000 * misfit)
    return counts


def size_notes(counts: Counter[str], wanted: str) -> list[Note]:
    """The note on sizes in another order than the format's `wanted` one, such as "hwl"."""
    best = min(_ORDERS, key=lambda order: counts[f"misfit/{order}"])
    gain = counts[f"misfit/{wanted}"] - counts[f"misfit/{best}"]
    if counts["sized"] < _LEAST_BOXES or gain < _CLEAR_GAIN * counts["sized"]:
        return []
    written, right = (", ".join(_SIDES[side] for side in order) for order in (best, wanted))
    return [Note("size-order", f"The sizes look like {written}. Write them as {right}.")]


def box_counts(results: Boxes) -> Counter[str]:
    """Counts of odd image boxes as written, and of 3D boxes that are not in a camera's axes."""
    box2d = results["box2d"] if "box2d" in results else np.zeros((0, 4))
    x, y, z, *_, yaw = results["box3d"][(results["box3d"][:, 3:6] > 0).all(axis=1)].T
    as_corners = (box2d[:, 2:] > box2d[:, :2]).all(axis=1)
    return size_counts(results) + _counts(
        boxes_2d=np.ones(len(box2d), bool),
        as_corners=as_corners,
        reversed=(box2d[:, 2:] < box2d[:, :2]).any(axis=1),
        # By the image's top left corner, a sound width and height look like a corner too.
        off_origin=as_corners & (box2d[:, 0] > 100),
        fractions=(np.abs(box2d) <= LARGEST_FRACTION).all(axis=1) & (box2d % 1).any(axis=1),
        low=np.abs(box2d[:, 3] - box2d[:, 1]) < _LOWEST_KITTI_BOX,
        boxes_3d=np.ones(len(x), bool),
        z_is_up=(np.abs(z) < 3) & (np.hypot(x, y) > 3),
        degrees=np.abs(yaw) > _LARGEST_YAW,
    )


def _image_box_notes(counts: Counter[str], native: BoxFormat) -> list[Note]:
    total = counts["boxes_2d"]
    if total < _LEAST_BOXES:
        return []
    if counts["fractions"] > total / 2:
        message = "The image boxes look like fractions of the image. Write them in pixels."
        return [Note("fractional-boxes", message)]
    if native == "xyxy" and counts["reversed"] > total / 2:
        message = (
            "The image boxes seem to end in a width and a height. Write left, top, right, bottom."
        )
        return [Note("box-format", message)]
    if native == "xywh" and counts["as_corners"] > 0.95 * total and counts["off_origin"]:
        message = "The boxes look like two corners. Write left, top, width, height."
        return [Note("box-format", message)]
    if native == "xyxy" and counts["low"] == total:
        message = (
            f"No image box is {_LOWEST_KITTI_BOX} pixels high, and KITTI ignores lower ones, in "
            "3D detection too. Write each box's projection into the image."
        )
        return [Note("no-2d-boxes", message)]
    return []


def box_notes(counts: Counter[str], native: BoxFormat) -> list[Note]:
    """The notes on `box_counts` of KITTI's formats, whose `native` is xyxy, or MOTChallenge's."""
    notes = _image_box_notes(counts, native) + size_notes(counts, "hwl")
    if counts["boxes_3d"] < _LEAST_BOXES:
        return notes
    if counts["z_is_up"] > counts["boxes_3d"] / 2:
        message = (
            "Most 3D boxes have a z near 0, as in a LiDAR's axes. Move them to the camera's, with "
            "x right, y down and z ahead, by each frame's calibration."
        )
        notes.append(Note("lidar-frame", message))
    # Cars that stand across the view have a small yaw even in degrees.
    if counts["degrees"] > counts["boxes_3d"] / 4:
        notes.append(Note("yaw-degrees", "The yaw looks like degrees. Write it in radians."))
    return notes

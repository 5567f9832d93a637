"""How far each box of a candidate has moved from its partner, and whether their ids agree."""

import numpy as np

from detbench.base.arrays import Array, Columns, Flags, Floats, Ints, divide, group_offsets
from detbench.data.boxes import Boxes
from detbench.data.drives import first_rows
from detbench.data.overlaps import rectangle_area
from detbench.kernels.assignment import largest_total


def _centres_sides_headings(shape: Array) -> tuple[Array, Array, Array | None]:
    if shape.shape[1] == 4:
        return (shape[:, :2] + shape[:, 2:]) / 2, shape[:, 2:] - shape[:, :2], None
    if shape.shape[1] == 7:
        # A 3D box stands on its position, and y points down.
        return shape[:, :3] - np.outer(shape[:, 3], (0, 0.5, 0)), shape[:, 3:6], shape[:, 6]
    corners = shape.reshape(-1, 4, 2)
    edges = np.diff(corners[:, :3], axis=1)
    sides = np.sort(np.linalg.norm(edges, axis=2), axis=1)
    return corners.mean(axis=1), sides, np.arctan2(edges[:, 0, 1], edges[:, 0, 0])


def _image_iou(old: Array, new: Array) -> Floats:
    sides = np.minimum(old[:, 2:], new[:, 2:]) - np.maximum(old[:, :2], new[:, :2])
    shared = sides.clip(0).prod(axis=1)
    return divide(shared, rectangle_area(old) + rectangle_area(new) - shared)


def between(reference: Boxes, candidate: Boxes, shape: str) -> Columns:
    """The movement from each row of one table to the same row of the other, in this column."""
    (old_centre, old_sides, old_heading), (centre, sides, heading) = (
        _centres_sides_headings(side[shape]) for side in (reference, candidate)
    )
    moves = {
        "position_change": np.linalg.norm(centre - old_centre, axis=1),
        "size_change": np.abs(divide(sides, old_sides, 1) - 1).mean(axis=1),
    }
    if heading is not None and old_heading is not None:
        # An outline may start at any corner, so a quarter turn is no turn.
        turn = np.pi / 2 if shape == "quad" else 2 * np.pi
        moves["heading_change"] = np.abs((heading - old_heading + turn / 2) % turn - turn / 2)
    if shape == "box3d" and "box2d" in reference and "box2d" in candidate:
        moves["image_IoU"] = _image_iou(reference["box2d"], candidate["box2d"])
    if "velocity" in reference and "velocity" in candidate:
        change = candidate["velocity"] - reference["velocity"]
        moves["velocity_change"] = np.linalg.norm(change, axis=1)
    if "score" in reference and "score" in candidate:
        moves["score_shift"] = candidate["score"] - reference["score"]
    return moves


def tracks_of(boxes: Boxes) -> Ints:
    """Each box's track, counted from 0. An id holds within one sequence and one class."""
    return first_rows([boxes["scene"].astype(np.int64), boxes.label, boxes["id"]])[1]


def identities(reference: Boxes, candidate: Boxes) -> tuple[Flags, Flags, Ints]:
    """For paired rows: whether their tracks agree, whether they switch, and the id before that.

    Tracks agree under the one-to-one map of them that fits most pairs, as in IDF1. A switch is a
    pair whose candidate has another id than in the last pair of the same reference track.
    """
    old, new = tracks_of(reference), tracks_of(candidate)
    olds, news = (int(tracks.max(initial=0)) + 1 for tracks in (old, new))
    links, sizes = np.unique(old * news + new, return_counts=True)
    own = largest_total(group_offsets(links // news, olds), links % news, sizes, news)[1]
    order = np.lexsort((reference.frame, old))
    goes_on = old[order][1:] == old[order][:-1]
    previous = candidate["id"].astype(np.int64)
    previous[order[1:][goes_on]] = candidate["id"][order[:-1][goes_on]]
    return own[old] == new, previous != candidate["id"], previous

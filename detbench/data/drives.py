"""Drives: the names of their frames, the ego vehicle's pose, and the labels' clues to them."""

from __future__ import annotations

import math
import zlib
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from detbench.base.arrays import Array, Columns, Floats, Ints, check_index, check_table, mask_of
from detbench.base.errors import DetbenchError
from detbench.data.boxes import Boxes
from detbench.kernels.digest import mix_rows

# It sorts before digits, letters, dots and hyphens, so frames sort as their drives do.
SEPARATOR = "+"
EGO = "ego_pose"
# At the origin, looking along z.
_AT_REST = (0.0, 0.0, 0.0, 0.0, 0.0, 0.0, -math.pi / 2)


def drive_of(frame: str | int) -> str:
    """The drive of a frame. A name without a time is a drive of its own."""
    drive, separator, _ = str(frame).rpartition(SEPARATOR)
    return drive if separator else str(frame)


def drives_of(frames: Array) -> list[str]:
    return [drive_of(name) for name in frames.tolist()]


def first_rows(columns: Sequence[Array]) -> tuple[Ints, Ints]:
    """One row for each distinct combination of the columns, and each row's index among those.

    Files list a frame's rows together, so only the rows at which a value changes are sorted.
    """
    changes = np.zeros(len(columns[0]), bool)
    changes[:1] = True
    for values in columns:
        changes[1:] |= values[1:] != values[:-1]
    heads = np.flatnonzero(changes)
    keys = np.array([values[heads] for values in columns])
    order = np.lexsort(keys)
    is_new = np.diff(keys[:, order], prepend=keys[:, order[:1]] - 1).any(axis=0)
    index = np.empty(len(heads), np.int64)
    index[order] = np.cumsum(is_new) - 1
    return heads[order[is_new]], np.repeat(index, np.diff(heads, append=len(changes)))


def with_scenes(gt: Boxes) -> Boxes:
    """The labels with the column by which intervals and tags know their drives."""
    return gt.with_columns(scene=scene_codes(drives_of(gt.frames))[gt.frame])


def centres(box3d: Array) -> Array:
    """The centres of boxes in the vehicle's own axes: x ahead, y left and z up."""
    return np.array([box3d[:, 2], -box3d[:, 0], box3d[:, 3] / 2 - box3d[:, 1]]).T


def lengths(points: Array) -> Array:
    """The vectors' lengths as the official evaluators reckon them; the last bit can decide."""
    x, y, z = points.T
    with np.errstate(over="ignore"):
        length: Array = np.sqrt(x * x + y * y + z * z)
    return length


def poses(gt: Boxes) -> Array:
    """The ego vehicle's 3D box in each frame."""
    rows = np.flatnonzero(gt.is_class([EGO]))
    lacking = ~mask_of(len(gt.frames), gt.frame[rows])[gt.frame]
    if len(rows) and lacking.any():
        raise DetbenchError(
            f"frame {gt.frames[gt.frame[lacking.argmax()]]} has no label of class {EGO}, though "
            "others have one; give it in every frame or in none"
        )
    pose = np.tile(_AT_REST, (len(gt.frames), 1))
    pose[gt.frame[rows]] = gt["box3d"][rows]
    return pose


def seen_from(pose: Array, boxes: Boxes) -> Boxes:
    """The boxes in the axes of the ego vehicle, given its pose in each frame."""
    if "box3d" not in boxes:
        return boxes
    box, turn = boxes["box3d"].copy(), _AT_REST[6] - pose[:, 6]
    cos, sin = np.cos(turn)[boxes.frame], np.sin(turn)[boxes.frame]
    x, y, z = (box[:, :3] - pose[boxes.frame, :3]).T
    box[:, 0], box[:, 1], box[:, 2] = x * cos + z * sin, y, z * cos - x * sin
    box[:, 6] += turn[boxes.frame]
    return boxes.with_columns(box3d=box)


def scene_codes(names: Iterable[str]) -> Ints:
    """The values of the column `scene` for scenes of these names."""
    return np.array([zlib.crc32(name.encode(errors="replace")) for name in names], np.int64)


def scenes(gt: Boxes) -> Ints | None:
    """The scene of each frame, if the labels tell it. A frame without labels has -1."""
    if "scene" not in gt:
        return None
    scene = np.full(len(gt.frames), -1)
    scene[gt.frame] = gt["scene"]
    return scene


def _angle(y: Floats, x: Floats) -> Floats:
    """`arctan2` without NumPy, whose last bit depends on the processor, as no hash may."""
    return np.fromiter(map(math.atan2, y.tolist(), x.tolist()), float, len(x))


def heading(quaternion: Array) -> Floats:
    """The direction on the ground of the rotated x axis. Rows are w, x, y, z, of any length."""
    w, x, y, z = quaternion.T
    return _angle(2 * (x * y + w * z), w * w + x * x - y * y - z * z)


def tilt(quaternion: Array) -> Array:
    """Pitch about y and roll about x. A box is rolled, then pitched, then turned."""
    w, x, y, z = quaternion.T
    across, up = 2 * (y * z + w * x), w * w - x * x - y * y + z * z
    return np.column_stack(
        [_angle(2 * (w * y - x * z), np.sqrt(across**2 + up**2)), _angle(across, up)]
    )


def in_own_axes(offset: Array, yaw: Floats, tilts: Array) -> Array:
    """Offsets from the centres of boxes, along each box's length, width and height."""
    x, y, z = offset.T
    pitch, roll = tilts.T
    x, y = x * np.cos(yaw) + y * np.sin(yaw), y * np.cos(yaw) - x * np.sin(yaw)
    x, z = x * np.cos(pitch) - z * np.sin(pitch), z * np.cos(pitch) + x * np.sin(pitch)
    y, z = y * np.cos(roll) + z * np.sin(roll), z * np.cos(roll) - y * np.sin(roll)
    return np.column_stack([x, y, z])


class Clues(NamedTuple):
    """Clues by frame. Each frame's depend on its labels alone, so shards give those of the whole.

    profile: four numbers that sum up each frame's labels, or NaN if it has none. They are the shape
        and the bearing of its mean image box, which do not go by the image's size, and the mean x
        and z of its 3D boxes.
    frame, size: for each label with a 3D box, its frame and a hash of its class, h, w and l.
    """

    profile: Array
    frame: Array
    size: Ints

    @classmethod
    def of(cls, gt: Boxes) -> Clues:
        counts = np.diff(gt.offsets)
        labelled = np.flatnonzero(counts)
        starts, profile = gt.offsets[labelled], np.full((len(counts), 4), np.nan, np.float32)
        profile[labelled] = 0
        with np.errstate(over="ignore", invalid="ignore"):
            if "box2d" in gt:
                x1, y1, x2, y2 = np.add.reduceat(gt["box2d"], starts).T
                profile[labelled, :2] = np.arctan2([y2 - y1, y1 + y2], [x2 - x1, x1 + x2]).T
            if "box3d" in gt:
                sums = np.add.reduceat(gt["box3d"][:, :3:2], starts)
                profile[labelled, 2:] = sums / counts[labelled, None]
        if "box3d" not in gt:
            return cls(profile, np.zeros(0, np.int32), np.zeros(0, np.int64))
        classes = scene_codes(name.casefold() for name in gt.classes)
        size = mix_rows(classes[gt.label], gt["box3d"][:, 3:6].view(np.int64))
        is_3d = gt["box3d"][:, 3] > 0
        return cls(profile, gt.frame[is_3d].astype(np.int32), size[is_3d])

    @classmethod
    def merge(cls, parts: Sequence[Clues], places: Sequence[Ints], frames: int) -> Clues:
        """The clues of all parts. `places` gives the index of each part's frames among all."""
        profile = np.full((frames, 4), np.nan, np.float32)
        frame = []
        for part, place in zip(parts, places, strict=True):
            profile[place] = part.profile
            frame.append(place.astype(np.int32)[part.frame])
        return cls(profile, np.concatenate(frame), np.concatenate([part.size for part in parts]))

    @classmethod
    def restored(cls, profile: Array, sizes: Columns) -> Clues:
        """The clues of a saved run. Raises ValueError if its columns do not fit."""
        check_table({"profile": profile}, {"profile": (np.float32, (4,))})
        check_table(sizes, {"frame": (np.int32, ()), "size": (np.int64, ())})
        check_index(sizes["frame"], len(profile), "frame")
        return cls(profile, sizes["frame"], sizes["size"])

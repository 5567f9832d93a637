"""The labels' clues to which frames belong together, in a form that outlives their boxes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from detbench.base.arrays import Array, Columns, Ints, check_index, check_table
from detbench.data.boxes import Boxes
from detbench.data.drives import scene_codes
from detbench.kernels.digest import mix_rows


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

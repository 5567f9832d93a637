"""Labels of images, in whichever format they came."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from detbench.base.arrays import Array
from detbench.base.notes import Note
from detbench.data.boxes import Boxes

_PICTURE_SUFFIXES = frozenset(
    ["jpg", "jpeg", "png", "bmp", "webp", "tif", "tiff", "gif", "jfif", "pgm", "ppm", "heic", "dng"]
)


class ImageLabels(NamedTuple):
    """The boxes as written, with what results in other formats need to be joined to them."""

    boxes: Boxes
    image_sizes: Array  # [frame, (width, height)], NaN where unknown
    file_stems: list[str]
    notes: Sequence[Note] = ()
    category_ids: Array = np.zeros(0, np.int64)
    shapes: Any = None  # masks or keypoints, by source row
    left_out: Mapping[str, int] = {}
    class_list: Mapping[int, str] | None = None  # that named numbered classes
    numbering: Mapping[str, str] | None = None  # the class of each category id, in COCO's JSON
    takes_image_size: bool = False  # whether they were fractions, which --image-size was for


def stem_of(file_name: str) -> str:
    """A picture's name without its folder or suffix."""
    name = file_name.replace("\\", "/").rpartition("/")[2]
    stem, _, suffix = name.rpartition(".")
    return stem if suffix.lower() in _PICTURE_SUFFIXES else name


def from_lists(
    stems: Sequence[str], names: Sequence[Sequence[str]], rows: Sequence[Any], sizes: Sequence[Any]
) -> ImageLabels:
    """Labels from each image's classes, rows of corners, difficult and occluded, and size.

    The images come sorted by their stems.
    """
    frame = np.repeat(np.arange(len(stems)), list(map(len, names)))
    spelling = {name.casefold(): name for name in sorted(set(chain(*names)))}
    index = {name: place for place, name in enumerate(sorted(spelling))}
    label = np.array([index[name.casefold()] for name in chain(*names)], np.int64)
    table = np.array([*chain(*rows)]).reshape(-1, 6)
    columns = {"box2d": table[:, :4].copy(), "difficult": table[:, 4], "occlusion": table[:, 5]}
    classes = [spelling[name] for name in index]
    boxes = Boxes.build(np.array(stems, str), frame, classes, label, np.arange(len(frame)), columns)
    return ImageLabels(boxes, np.array(sizes, float).reshape(-1, 2), list(stems))

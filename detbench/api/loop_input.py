"""What a validation loop has for one frame or sequence, as a table of boxes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from detbench.base.errors import DetbenchError
from detbench.data.boxes import Boxes, name_array
from detbench.data.columns import column
from detbench.formats import bitmaps, coco_masks

# The keys of torchvision's models and data sets, and the columns that they are.
_SPELLINGS = {"boxes": "box2d", "labels": "label", "scores": "score", "iscrowd": "crowd"}
# What data sets and models also put in their dicts, and no score of boxes or masks uses.
_PASSED_OVER = ("image_id", "size", "orig_size", "keypoints", "keypoints_scores")


class BufferedFrame(NamedTuple):
    """One side of a unit, with the encoded mask of each row if masks are matched."""

    boxes: Boxes
    masks: list[Any]

    def fingerprint(self) -> tuple[int, list[bytes]]:
        return self.boxes.digest(sorted(self.boxes.columns)), [m["counts"] for m in self.masks]


def checked_names(class_names: Any) -> dict[str, str]:
    """The name of each class number, from a mapping or from a list that counts from 0."""
    if class_names is None:
        return {}
    is_listed = np.iterable(class_names) and not isinstance(class_names, (str, set, Mapping))
    names = dict(enumerate(class_names)) if is_listed else class_names
    if not isinstance(names, Mapping) or not all(isinstance(n, str) for n in names.values()):
        raise DetbenchError("class_names must be a list of names, or a dict of numbers to names")
    # torchvision's and DETR's lists fill the gaps between COCO's ids with this.
    names = {number: name for number, name in names.items() if name != "N/A"}
    for name, uses in Counter(name.casefold() for name in names.values()).items():
        if uses > 1:
            raise DetbenchError(f"class_names gives {uses} classes the name {name!r}")
    numbers = name_array(list(names), "the keys of class_names").astype(str).tolist()
    return dict(zip(numbers, map(str, names.values()), strict=True))


@dataclass(frozen=True)
class LoopInput:
    """How an evaluator reads the dicts that it is given."""

    by_sequence: bool
    matches_masks: bool
    class_names: dict[str, str]

    def read(self, name: str | int, columns: Any) -> BufferedFrame:
        if not isinstance(columns, Mapping):
            raise DetbenchError(f"expected a dict of columns, not {type(columns).__name__}")
        needed = ["frame", "id", "label"] if self.by_sequence else ["label"]
        given = _rename_columns(columns or dict.fromkeys([*needed, "box2d", "masks"], ()))
        masks = given.pop("masks", None)
        for unknown in given.keys() - {"frame", "frames", "label"}:
            column(unknown)
        if missing := [each for each in needed if each not in given]:
            whole = "; tracks are scored by whole sequences" * self.by_sequence
            raise DetbenchError(f"the column {missing[0]!r} is missing{whole}")
        if self.by_sequence:
            return BufferedFrame(self._named(Boxes.from_arrays(**given)), [])
        if given.keys() & {"frame", "frames"}:
            raise DetbenchError("the first argument names the frame, so no column may")
        if self.matches_masks and masks is None:
            raise DetbenchError("the column 'masks' is missing")
        masks = bitmaps.encoded(masks) if self.matches_masks else []
        if self.matches_masks:
            box, area = coco_masks.from_dicts(masks).measures(coco_masks.entries_of("masks"))
            given = {"box2d": np.hstack([box[:, :2], box[:, :2] + box[:, 2:]])} | given
        boxes = self._named(Boxes.from_arrays(name, frames=[name], **given))
        if not self.matches_masks:
            return BufferedFrame(boxes, [])
        if len(masks) != len(boxes):
            raise DetbenchError(f"masks has {len(masks)} rows, but there are {len(boxes)} boxes")
        return BufferedFrame(boxes if "area" in boxes else boxes.with_columns(area=area), masks)

    def _named(self, boxes: Boxes) -> Boxes:
        """A label that is a name already stays, and a number must have a name."""
        if not self.class_names:
            return boxes
        for each in boxes.classes:
            if each.lstrip("-").isdigit() and each not in self.class_names:
                raise DetbenchError(f"class_names has no name for the label {each}")
        return replace(boxes, classes=tuple(self.class_names.get(c, c) for c in boxes.classes))


def _rename_columns(columns: Mapping[str, Any]) -> dict[str, Any]:
    for other, own in _SPELLINGS.items():
        if other in columns and own in columns:
            raise DetbenchError(f"{other!r} and {own!r} are the same column; give one")
    return {
        _SPELLINGS.get(key, key): value for key, value in columns.items() if key not in _PASSED_OVER
    }

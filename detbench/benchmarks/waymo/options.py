"""The options of both Waymo commands, and the types that they score."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import ClassVar

from detbench.base.errors import DetbenchError
from detbench.data.drives import drive_of
from detbench.pipeline.join import Selection, Split, split_names
from detbench.pipeline.options import BOXES_3D, Options, option

# In the order of their codes, from 1.
TYPES = ("Vehicle", "Pedestrian", "Sign", "Cyclist")
_LEAST_IOU = 0.001


def _usual_thresholds(camera_only: bool) -> dict[str, float]:
    vehicle, others = (0.5, 0.3) if camera_only else (0.7, 0.5)
    return dict.fromkeys(TYPES, others) | {"Vehicle": vehicle}


def changed_thresholds(thresholds: Mapping[str, float], camera_only: bool) -> dict[str, object]:
    """The entry of a signature for the thresholds that are not the official ones."""
    changed = dict(sorted(thresholds.items() - _usual_thresholds(camera_only).items()))
    return {"iou": changed} if changed else {}


@dataclass(frozen=True, kw_only=True)
class WaymoOptions(Options):
    layout_fields: ClassVar[tuple[str, ...]] = BOXES_3D

    iou: Mapping[str, float] | None = option(
        None, dict[str, float], "Another IoU threshold for a type. Repeatable.", "TYPE=IOU"
    )
    subset: Split | None = option(
        None, Path, "Score only these segments, or in detection frames, one a line."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self.thresholds(False)
        self.among(TYPES)

    def recorded(self) -> dict[str, object]:
        return super().recorded() | self.chosen_classes()

    def thresholds(self, camera_only: bool) -> dict[str, float]:
        by_type = _usual_thresholds(camera_only)
        for name, value in (self.iou or {}).items():
            if str(name).capitalize() not in by_type:
                raise DetbenchError(f"--iou: {name!r} is none of the types {', '.join(TYPES)}")
            if not _LEAST_IOU <= value <= 1:
                raise DetbenchError(f"--iou: {name} needs a number from {_LEAST_IOU} to 1")
            by_type[name.capitalize()] = float(value)
        return by_type

    @cached_property
    def selection(self) -> Selection:
        return Selection(split_names(self.subset), "--subset", True, group_of=drive_of)


@dataclass(frozen=True, kw_only=True)
class DetectionOptions(WaymoOptions):
    camera_only: bool = option(False, bool, "Score by LET-AP, as the camera-only challenge does.")

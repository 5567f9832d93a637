"""The options and TOML settings of both nuScenes commands, and the filters that they set."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, get_args

import msgspec
import numpy as np

from detbench.base.arrays import Flags, Ints
from detbench.base.errors import DetbenchError, pluralise
from detbench.base.notes import Note
from detbench.base.parallel import cached_property
from detbench.benchmarks.configured import ConfiguredOptions
from detbench.benchmarks.driving import require_3d_boxes
from detbench.core.rules import ExclusionWarning, InputRequirements, Reasons
from detbench.data import drives, overlaps
from detbench.data.batch import Paired
from detbench.data.boxes import Boxes
from detbench.data.layout import Layout
from detbench.formats.settings import as_settings
from detbench.pipeline.join import Selection, Split, split_names
from detbench.pipeline.options import BOXES_3D, SequenceOptions, option

Error = Literal["ATE", "ASE", "AOE", "AVE", "AAE"]
ERRORS: tuple[Error, ...] = get_args(Error)
Metres = Annotated[float, msgspec.Meta(gt=0, le=1e6)]
Share = Annotated[float, msgspec.Meta(ge=0, le=0.99)]

RACK = "bicycle_rack"
# A box's `attribute` is its place here.
ATTRIBUTES = (
    "",
    *(f"vehicle.{state}" for state in ("moving", "parked", "stopped")),
    *(f"pedestrian.{state}" for state in ("moving", "standing", "sitting_lying_down")),
    *(f"cycle.{state}" for state in ("with_rider", "without_rider")),
)
# The size is width, length, height.
AS_WRITTEN = Layout(size_order="wlh", axes="lidar", origin="center")

_PEDESTRIANS = ("adult", "child", "construction_worker", "police_officer")
CLASS_OF_CATEGORY = {
    **{f"vehicle.{name}": name for name in ("car", "truck", "trailer", "motorcycle", "bicycle")},
    **dict.fromkeys(("vehicle.bus.bendy", "vehicle.bus.rigid"), "bus"),
    **{f"human.pedestrian.{kind}": "pedestrian" for kind in _PEDESTRIANS},
    "vehicle.construction": "construction_vehicle",
    "movable_object.trafficcone": "traffic_cone",
    "movable_object.barrier": "barrier",
    "static_object.bicycle_rack": RACK,
}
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


class ClassRule(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A class's range and errors. `half_turn` says that its front cannot be told from its back."""

    range: Metres | None = None
    errors: tuple[Error, ...] = ERRORS
    half_turn: bool = False


DETECTED = {
    **dict.fromkeys(("car", "truck", "bus", "trailer", "construction_vehicle"), ClassRule(50.0)),
    **dict.fromkeys(("pedestrian", "motorcycle", "bicycle"), ClassRule(40.0)),
    "traffic_cone": ClassRule(30.0, ("ATE", "ASE")),
    "barrier": ClassRule(30.0, ("ATE", "ASE", "AOE"), half_turn=True),
}
TRACKED = {
    name: DETECTED[name]
    for name in ("bicycle", "bus", "car", "motorcycle", "pedestrian", "trailer", "truck")
}


class Config(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A TOML config. What is left out keeps its official value. docs/nuscenes.md explains each."""

    classes: dict[str, ClassRule] | None = None
    distance: Metres = 2.0
    min_recall: Share = 0.1
    distances: Annotated[tuple[Metres, ...], msgspec.Meta(max_length=20)] = (0.5, 1.0, 2.0, 4.0)
    errors: tuple[Error, ...] = ERRORS
    min_precision: Share = 0.1
    ap_weight: Annotated[float, msgspec.Meta(gt=0)] = 5.0
    thresholds: Annotated[int, msgspec.Meta(ge=2, le=200)] = 40
    max_boxes: Annotated[int, msgspec.Meta(ge=1)] = 500
    format: Literal["nuscenes", "openpcdet", "kitti"] = "nuscenes"
    labels: Layout = msgspec.field(default_factory=Layout)
    results: Layout = msgspec.field(default_factory=Layout)

    def __post_init__(self) -> None:
        if self.classes is not None and not self.classes:
            raise DetbenchError("at least one class is needed")
        if len({name.casefold() for name in self.classes or ()}) < len(self.classes or ()):
            raise DetbenchError("two classes differ only in letter case")
        for name, listed in (("distances", self.distances), ("errors", self.errors)):
            if len(set(listed)) < len(listed):
                raise DetbenchError(f"{name} lists a value twice")
        if not math.isfinite(self.ap_weight):
            raise DetbenchError("ap_weight must be a finite number")


def changed_settings(rules: msgspec.Struct, official: msgspec.Struct) -> dict[str, Any]:
    """The fields of some rules that differ from the official ones, for a signature."""
    given, usual = (
        msgspec.json.decode(msgspec.json.encode(struct)) for struct in (rules, official)
    )
    return {
        name: value for name, value in given.items() if value != usual[name] and name != "split"
    }


READING_OPTIONS = ("version", "split", "config")
_DEVKITS = ("1.1", "1.2")


@dataclass(frozen=True, kw_only=True)
class NuScenesOptions(ConfiguredOptions):
    layout_fields: ClassVar[tuple[str, ...]] = BOXES_3D
    config_type: ClassVar[type] = Config
    official: ClassVar[dict[str, ClassRule]] = DETECTED

    version: str | None = option(
        None, str, "nuScenes' folder of tables, such as v1.0-trainval.", "NAME"
    )
    split: str | None = option(
        None,
        str,
        "A nuScenes split: val, mini_val, another built-in one, one from splits.json, or all. "
        "[default: the smallest that holds the results]",
        "NAME",
    )
    subset: Split | None = option(
        None, Path, "Score only these samples, or in tracking scenes, one a line."
    )

    @property
    def settings(self) -> Config:
        config = as_settings(self.stated_config, Config)
        if not self.classes:
            return config
        classes = self.class_rules(config.classes or self.official, ClassRule())
        return msgspec.structs.replace(config, classes=classes)

    @cached_property
    def selection(self) -> Selection:
        return Selection(split_names(self.subset), "--subset", names_split=bool(self.split))


@dataclass(frozen=True, kw_only=True)
class DetectionOptions(NuScenesOptions):
    text_format: str | None = option(
        None, ("openpcdet", "kitti"), "Read one text file a frame, for data of your own."
    )

    @property
    def settings(self) -> Config:
        config = super().settings
        return msgspec.structs.replace(config, format=self.text_format or config.format)


@dataclass(frozen=True, kw_only=True)
class TrackingOptions(NuScenesOptions, SequenceOptions):
    official: ClassVar[dict[str, ClassRule]] = TRACKED

    devkit: str = option(
        "1.2", _DEVKITS, "Whose assignment rule to follow; 1.1 pins motmetrics 1.1. [default: 1.2]"
    )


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

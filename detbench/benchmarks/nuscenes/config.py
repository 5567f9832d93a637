"""The options of both nuScenes commands, and their settings as users write them in TOML."""

import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, get_args

import msgspec

from detbench.base.errors import DetbenchError
from detbench.benchmarks.configured import ConfiguredOptions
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

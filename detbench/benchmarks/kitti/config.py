"""The settings of the KITTI object protocol, as users write them in TOML."""

import math
from typing import Annotated, Literal

import msgspec

from detbench.base.errors import DetbenchError
from detbench.data.layout import Layout

Threshold = Annotated[float, msgspec.Meta(ge=0, lt=1)]
Geometry = Literal["bbox", "bev", "3d"]
Metric = Literal["bbox", "bev", "3d", "aos"]
GEOMETRIES: tuple[Geometry, ...] = ("bbox", "bev", "3d")


class ClassRule(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A class's thresholds. `iou` is one for all metrics, or a table of those that are scored."""

    iou: Threshold | dict[Geometry, Threshold]
    loose_iou: Threshold | dict[Literal["bev", "3d"], Threshold] = {}
    neighbours: list[str] = []

    def thresholds(self) -> dict[str, float]:
        """The threshold of each metric, loose ones included."""
        strict = self.iou if isinstance(self.iou, dict) else dict.fromkeys(GEOMETRIES, self.iou)
        loose = self.loose_iou
        by_name = loose.items() if isinstance(loose, dict) else [("bev", loose), ("3d", loose)]
        return {str(name): value for name, value in strict.items()} | {
            f"{name}_loose": value for name, value in by_name
        }


class Level(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The limits within which a label counts. One that is left out is not tested."""

    min_height: float | None = None
    max_occlusion: float | None = None
    max_truncation: float | None = None

    def __post_init__(self) -> None:
        if not all(math.isfinite(limit or 0) for limit in msgspec.structs.astuple(self)):
            raise DetbenchError("a level's limits must be finite numbers")


OFFICIAL_CLASSES = {
    "Car": ClassRule(0.7, 0.5, ["Van"]),
    "Pedestrian": ClassRule(0.5, 0.25, ["Person_sitting"]),
    "Cyclist": ClassRule(0.5, 0.25),
}
# For a class that KITTI lacks: the threshold of its pedestrians and cyclists.
OWN_CLASS = ClassRule(0.5, 0.25)
OFFICIAL_LEVELS = {
    "easy": Level(40.0, 0.0, 0.15),
    "moderate": Level(25.0, 1.0, 0.3),
    "hard": Level(25.0, 2.0, 0.5),
}


class KittiConfig(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A TOML config. Everything that is left out keeps its official value."""

    classes: dict[str, ClassRule] = msgspec.field(default_factory=OFFICIAL_CLASSES.copy)
    levels: dict[str, Level] | Literal["none"] = msgspec.field(default_factory=OFFICIAL_LEVELS.copy)
    metrics: list[Metric] = msgspec.field(default_factory=lambda: ["bbox", "bev", "3d", "aos"])
    regions: list[str] = msgspec.field(default_factory=lambda: ["DontCare"])
    format: Literal["kitti", "openpcdet", "deepstream"] = "kitti"
    labels: Layout = msgspec.field(default_factory=Layout)
    results: Layout = msgspec.field(default_factory=Layout)

    def __post_init__(self) -> None:
        if not self.classes or not self.metrics:
            raise DetbenchError("at least one class and one metric are needed")
        if len({name.casefold() for name in self.classes}) < len(self.classes):
            raise DetbenchError("two classes differ only in letter case")
        if "medium" in self.levels and "moderate" in self.levels:
            raise DetbenchError("medium and moderate name the same level")

    def named_levels(self) -> dict[str, Level]:
        """The levels; with none, the single level "all"."""
        if self.levels == "none" or not self.levels:
            return {"all": Level()}
        return {
            "moderate" if name == "medium" else name: level for name, level in self.levels.items()
        }

"""The settings of the KITTI object protocol, as users write them in TOML."""

from typing import Annotated, Literal

import msgspec

from detbench.base.errors import DetbenchError
from detbench.benchmarks.kitti.levels import Level
from detbench.data.layout import Layout

Threshold = Annotated[float, msgspec.Meta(ge=0, lt=1)]
Geometry = Literal["bbox", "bev", "3d"]
Metric = Literal["bbox", "bev", "3d", "aos"]
Average = Annotated[str, msgspec.Meta(pattern=r"^R[1-9][0-9]{0,3}$")]
GEOMETRIES: tuple[Geometry, ...] = ("bbox", "bev", "3d")


class ClassRule(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A class's rules. `iou` is one for all metrics, a table of those that are scored, or a list.

    merges: the names, in labels and results, that also stand for this class.
    levels: by level, limits that replace the level's own for this class.
    """

    iou: (
        Threshold
        | dict[Geometry, Threshold]
        | Annotated[list[Threshold], msgspec.Meta(min_length=1, max_length=10)]
    )
    loose_iou: Threshold | dict[Literal["bev", "3d"], Threshold] = {}
    neighbours: list[str] = []
    merges: list[str] = []
    levels: dict[str, Level] = {}

    def thresholds(self) -> dict[str, float]:
        """The threshold of each matching. Those of a list are named as in 3d_0.3."""
        strict: dict[str, float]
        if isinstance(self.iou, list):
            strict = {f"{name}_{iou:g}": iou for iou in self.iou for name in GEOMETRIES}
        elif isinstance(self.iou, dict):
            strict = {str(name): iou for name, iou in self.iou.items()}
        else:
            strict = dict.fromkeys(GEOMETRIES, self.iou)
        loose = self.loose_iou
        by_name = loose.items() if isinstance(loose, dict) else [("bev", loose), ("3d", loose)]
        return strict | {f"{name}_loose": value for name, value in by_name}


class Dialect(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The ways in which an edited copy of KITTI's evaluator may score otherwise.

    docs/dialects.md describes them. The defaults are KITTI's, and are left out of a signature.
    """

    outside_results: Literal["ignored", "scored"] = "ignored"
    absorbing: Literal["neighbours", "outside", "all"] = "neighbours"
    recall_steps: Annotated[int, msgspec.Meta(ge=2, le=1000)] = 40
    repeat_scores: bool = False
    averages: Annotated[tuple[Average, ...], msgspec.Meta(min_length=1)] = ("R40", "R11")
    max_heading_error: Annotated[float, msgspec.Meta(ge=0, le=180)] | None = None
    footprint: Literal["true", "mirrored", "turned"] = "true"
    mean: Literal["labelled", "all", "none", None] = None
    # These change no score.
    name: str = ""
    headline: tuple[str, ...] = ()
    ranges: dict[Literal["truncation", "occlusion"], tuple[float, float]] = {}

    def slots(self, average: str) -> range:
        """The recall slots of an average. R40 has 40 of the 41, and R11 starts at recall 0."""
        points, steps = int(average[1:]), self.recall_steps
        if steps % points == 0:
            return range(steps // points, steps + 1, steps // points)
        if steps % (points - 1) == 0:
            return range(0, steps + 1, steps // (points - 1))
        raise DetbenchError(f"{average} cannot be taken evenly from {steps} recall steps")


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


class KittiConfig(Dialect, frozen=True, forbid_unknown_fields=True):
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
        for average in self.averages:
            self.slots(average)
        for name, rule in self.classes.items():
            if unknown := rule.levels.keys() - self.named_levels().keys():
                raise DetbenchError(f"{name} has limits for {min(unknown)!r}, which is no level")
        merged = [name.casefold() for rule in self.classes.values() for name in rule.merges]
        if len({*merged, *map(str.casefold, self.classes)}) < len(merged) + len(self.classes):
            raise DetbenchError("a name in `merges` is a class, or is merged into two")
        matchings = {name for rule in self.classes.values() for name in rule.thresholds()}
        if unknown := set(self.headline) - matchings:
            raise DetbenchError(f"the headline has {min(unknown)!r}, which no class is scored by")

    def named_levels(self) -> dict[str, Level]:
        """The levels; with none, the single level "all"."""
        if self.levels == "none" or not self.levels:
            return {"all": Level()}
        return {
            "moderate" if name == "medium" else name: level for name, level in self.levels.items()
        }

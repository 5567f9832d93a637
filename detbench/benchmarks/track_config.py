"""The config of one's own tracks, for `mot` and `kitti-tracking`. A KITTI config serves as one."""

from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal

import msgspec

from detbench.base.errors import DetbenchError
from detbench.benchmarks.configured import ConfiguredOptions
from detbench.data.layout import Layout
from detbench.formats.settings import as_settings
from detbench.pipeline.options import SequenceOptions

Threshold = Annotated[float, msgspec.Meta(gt=0, le=1)]


class TrackClass(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A class's rules. `iou` is one threshold, or a table of one for each kind of overlap."""

    iou: Threshold | dict[Literal["bbox", "bev", "3d"], Threshold] | None = None
    max_distance: Annotated[float, msgspec.Meta(gt=0, le=1e6)] | None = None
    neighbours: list[str] = []
    loose_iou: Any = None  # only detection has loose thresholds


class TrackConfig(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A TOML config. Of its levels, tracking heeds only "none"."""

    classes: Annotated[dict[str, TrackClass], msgspec.Meta(min_length=1)] | None = None
    levels: dict[str, Any] | Literal["none"] = {}
    labels: Layout = msgspec.field(default_factory=Layout)
    results: Layout = msgspec.field(default_factory=Layout)
    # Only detection has these.
    metrics: Any = None
    format: Any = None

    def __post_init__(self) -> None:
        if len({name.casefold() for name in self.classes or ()}) < len(self.classes or ()):
            raise DetbenchError("two classes differ only in letter case")


@dataclass(frozen=True, kw_only=True)
class TrackOptions(ConfiguredOptions, SequenceOptions):
    config_type: ClassVar[type] = TrackConfig

    @property
    def settings(self) -> TrackConfig:
        return as_settings(self.stated_config, TrackConfig)

    @property
    def own_classes(self) -> dict[str, TrackClass]:
        """The config's classes that are to be scored, in lower case as the metrics name them."""
        known = self.settings.classes or {}
        return {name.casefold(): known[name] for name in (self.among(known) if known else ())}

    def thresholds(self, geometry: str) -> dict[str, float]:
        """The threshold of each class that the config gives one, for this kind of overlap."""
        thresholds = {}
        for name, rule in self.own_classes.items():
            if isinstance(rule.iou, dict) and geometry not in rule.iou:
                raise DetbenchError(
                    f"the config gives {name} no iou for {geometry}, which is matched"
                )
            if rule.iou is not None:
                thresholds[name] = rule.iou[geometry] if isinstance(rule.iou, dict) else rule.iou  # type: ignore[index]
        return thresholds

    def neighbours(self) -> dict[str, list[str]]:
        return {name: rule.neighbours for name, rule in self.own_classes.items()}

"""The options of both nuScenes commands."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import ClassVar

import msgspec

from detbench.benchmarks.configured import ConfiguredOptions
from detbench.benchmarks.nuscenes.config import DETECTED, TRACKED, ClassRule, Config
from detbench.formats.settings import as_settings
from detbench.pipeline.flags import option
from detbench.pipeline.join import Selection, Split, split_names
from detbench.pipeline.options import BOXES_3D, SequenceOptions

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

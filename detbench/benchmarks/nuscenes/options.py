"""The options of both nuScenes commands."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import ClassVar

from detbench.base.errors import DetbenchError
from detbench.base.files import PathLike
from detbench.benchmarks.nuscenes.config import Config
from detbench.data.layout import Layout, overlay
from detbench.formats.settings import as_settings
from detbench.pipeline.joining import Selection, Split, split_names
from detbench.pipeline.options import Options, SequenceOptions, option

READING_OPTIONS = ("version", "split", "config")
_DEVKITS = ("1.1", "1.2")


@dataclass(frozen=True, kw_only=True)
class NuScenesOptions(Options):
    has_3d: ClassVar[bool] = True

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
    config: PathLike | dict[str, object] | None = option(
        None, Path, "TOML with your own classes, ranges, distances or conventions."
    )

    @cached_property
    def settings(self) -> Config:
        return as_settings(self.config, Config)

    @cached_property
    def selection(self) -> Selection:
        return Selection(split_names(self.subset), "--subset")

    def layouts(self) -> tuple[Layout, Layout]:
        labels, results = super().layouts()
        return overlay(self.settings.labels, labels), overlay(self.settings.results, results)


@dataclass(frozen=True, kw_only=True)
class DetectionOptions(NuScenesOptions):
    text_format: str | None = option(
        None, ("openpcdet", "kitti"), "Read one text file a frame, for data of your own."
    )

    @cached_property
    def settings(self) -> Config:
        return as_settings(self.config, Config, format=self.text_format)


@dataclass(frozen=True, kw_only=True)
class TrackingOptions(NuScenesOptions, SequenceOptions):
    devkit: str = option(
        "1.2", _DEVKITS, "Whose assignment rule to follow; 1.1 pins motmetrics 1.1. [default: 1.2]"
    )

    def __post_init__(self) -> None:
        if self.devkit not in _DEVKITS:
            raise DetbenchError(f"devkit must be '1.1' or '1.2', not {self.devkit!r}")

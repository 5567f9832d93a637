"""KITTI object detection: its options and readers."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, ClassVar

import msgspec
import numpy as np

from detbench.base.arrays import Array
from detbench.base.errors import DetbenchError, expect_path
from detbench.base.files import PathLike
from detbench.benchmarks.kitti.config import KittiConfig
from detbench.benchmarks.kitti.matching import KittiClass
from detbench.benchmarks.kitti.rules import Kitti
from detbench.benchmarks.kitti.stats_files import write_stats
from detbench.data.boxes import Boxes, locate
from detbench.data.layout import LIDAR, Layout, overlay
from detbench.formats import kitti
from detbench.formats.recognise import text_files
from detbench.formats.settings import read_settings
from detbench.formats.source import Read, Source
from detbench.pipeline.interface import Benchmark, Export, Opening
from detbench.pipeline.joining import Selection, Split, split_names
from detbench.pipeline.options import Options, option
from detbench.pipeline.units import Frames

HELP = """Score KITTI object detections: bbox, BEV and 3D AP, and AOS.

GT and RESULTS are folders or zips with one text file per frame, or Parquet data sets.

\b
Examples:
  detbench kitti label_2/ results/ --split val.txt
  detbench kitti label_2.zip results.zip --size-order lhw --json -
  detbench kitti labels/ results/ --config lidar-only.toml --explain
"""


@dataclass(frozen=True, kw_only=True)
class KittiOptions(Options):
    has_3d: ClassVar[bool] = True

    split: Split | None = option(
        None, Path, "The frames to score, one a line. [default: those of GT]"
    )
    config: PathLike | dict[str, object] | None = option(
        None, Path, "TOML with your own classes, thresholds, levels or conventions."
    )
    no_levels: bool = option(False, bool, "Count every label; for data without image boxes.")
    text_format: str | None = option(
        None, tuple(kitti.OBJECT_ROWS), "The rows' format. [default: kitti]"
    )
    keep_unlabelled: bool = option(
        False, bool, "Score frames with no label file as having no objects."
    )

    @cached_property
    def settings(self) -> KittiConfig:
        config = self.config
        if config is not None and not isinstance(config, dict):
            expect_path("config", config)
            config = dict(msgspec.to_builtins(read_settings(config, KittiConfig)))
        shorthands = {"levels": self.no_levels and "none", "format": self.text_format}
        try:
            given = {name: value for name, value in shorthands.items() if value}
            return msgspec.convert((config or {}) | given, KittiConfig)
        except msgspec.ValidationError as error:
            raise DetbenchError(f"config: {error}") from error

    @cached_property
    def selection(self) -> Selection:
        names = split_names(self.split)
        return Selection(names, "--split", self.keep_unlabelled, "--keep-unlabelled")

    def layouts(self) -> tuple[Layout, Layout]:
        labels, results = super().layouts()
        return overlay(self.settings.labels, labels), overlay(self.settings.results, results)


def _rules(options: KittiOptions, labels: Source) -> Kitti:
    config = options.settings
    classes = [
        KittiClass(name, rule.thresholds(), rule.neighbours)
        for name, rule in config.classes.items()
    ]
    return Kitti(classes, config.named_levels(), list(config.metrics), config.regions)


def _open(
    given: Any, options: KittiOptions, opening: Opening, is_result: bool, wanted: Array | None
) -> Source:
    text_format = options.settings.format
    # The format tells how rows and arrays are written. Parquet names its columns, and is not.
    implied = LIDAR if text_format == "openpcdet" else Layout()
    if general := opening.general(given, "results" if is_result else "ground truth"):
        return replace(general, implied=implied) if isinstance(given, Boxes) else general
    folder = opening.folder(given)
    preferred = kitti.RESULT_FOLDERS if is_result else kitti.LABEL_FOLDERS
    files = text_files(folder, preferred, () if wanted is None else wanted.tolist())
    names = np.array(list(files))

    def read(frames: Array) -> Read:
        chosen = {name: files[name] for name in names[locate(frames, names) >= 0].tolist()}
        boxes, rows = kitti.parse_objects(chosen, is_result, text_format)
        return rows.as_read(boxes.on_frames(frames), folder.where)

    return Source(
        units=names,
        reader=lambda frames: partial(read, frames),
        files=files,
        is_bare=folder.is_one_file,
        implied=implied,
    )


def _open_labels(given: Any, options: KittiOptions, opening: Opening) -> Source:
    return _open(given, options, opening, False, options.selection.names)


def _open_results(
    given: Any, options: KittiOptions, opening: Opening, labels: Source | None
) -> Source:
    return _open(given, options, opening, True, labels.units if labels else None)


BENCHMARK = Benchmark(
    name="kitti",
    help=HELP,
    unit=Frames(),
    options=KittiOptions,
    open_labels=_open_labels,
    open_results=_open_results,
    rules=_rules,
    protocols={"kitti": Kitti},
    other_formats={name: {"text_format": name} for name in ("openpcdet", "deepstream")},
    exports={
        "devkit_stats": Export(
            "Write the devkit's stats_*.txt curve files here.", "DIR", write_stats
        )
    },
)

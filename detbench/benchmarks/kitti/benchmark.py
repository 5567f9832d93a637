"""KITTI object detection: its options, its readers and the devkit's curve files."""

import math
import os
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar
from urllib.parse import unquote

import msgspec
import numpy as np

from detbench.base.errors import DetbenchError
from detbench.base.files import PathLike, file_name, write_file
from detbench.base.parallel import cached_property
from detbench.benchmarks.configured import ConfiguredOptions
from detbench.benchmarks.formats import OF_IMAGES
from detbench.benchmarks.images.options import ImageOptions
from detbench.benchmarks.kitti.config import OWN_CLASS, Dialect, KittiConfig
from detbench.benchmarks.kitti.matching import MATCHINGS, KittiClass, geometry_of
from detbench.benchmarks.kitti.rules import Kitti
from detbench.benchmarks.readers import format_of
from detbench.benchmarks.text_sources import open_frame_files
from detbench.core.run import Run
from detbench.data.layout import Layout, renamed
from detbench.formats import kitti
from detbench.formats.settings import as_settings, read_config
from detbench.formats.source import LoadedBoxes, Source
from detbench.formats.yolo import Yolo
from detbench.pipeline.benchmark import Benchmark, Export, Extras, Input, Sides
from detbench.pipeline.join import Selection, Split, split_names
from detbench.pipeline.options import BOXES_2D, BOXES_3D, Needs, option
from detbench.pipeline.units import Frames

_SUFFIXES = {
    "bbox": "detection",
    "aos": "orientation",
    "bev": "detection_ground",
    "3d": "detection_3d",
}
# The 3,769 frames of Chen and others (2015).
_SPLITS = {"392a7316bc8f65f4": "the usual validation split"}
_PRESETS = Path(__file__).with_name("presets")
HELP = """Score KITTI object detections: bbox, BEV and 3D AP, and AOS.

GT and RESULTS are folders or zips with one text file per frame. Either may instead be a table such
as a CSV file, a 2D detector's files, tracking labels or a labelling tool's export.

\b
Examples:
  detbench kitti label_2/ results/
  detbench kitti label_2.zip results.zip --size-order lhw --json -
  detbench kitti labels.csv results.csv --slice distance
  detbench kitti labels/ results/ --config lidar-only.toml --explain
  detbench kitti labels/ results/ --config view-of-delft
"""


def _with_preset(config: Any) -> Any:
    """The file of the preset that a config names, unless there is a file of that name."""
    if not isinstance(config, (str, os.PathLike)) or os.path.isfile(config) or Path(config).suffix:
        return config
    presets = {path.stem: path for path in sorted(_PRESETS.glob("*.toml"))}
    name = Path(config).name.lower()
    if name not in presets and not os.path.exists(config):
        raise DetbenchError(f"{config} is no file, and no preset; those are {', '.join(presets)}")
    return presets.get(name, config)


@dataclass(frozen=True, kw_only=True)
class KittiOptions(ConfiguredOptions, ImageOptions):
    layout_fields: ClassVar[tuple[str, ...]] = (*BOXES_3D, *BOXES_2D)
    config_type: ClassVar[type] = KittiConfig

    config: PathLike | dict[str, object] | None = option(
        None,
        Path,
        "TOML with your own classes, levels or conventions, or a preset such as view-of-delft.",
    )
    split: Split | None = option(
        None, Path, "The frames to score, one a line. [default: a known split, or those of GT]"
    )
    no_levels: bool = option(False, bool, "Count every label; for data without image boxes.")
    text_format: str | None = option(
        None, tuple(kitti.OBJECT_ROWS), "The rows' format. [default: the one that they fit]"
    )
    keep_unlabelled: bool = option(
        False, bool, "Score frames with no label file as having no objects."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.keep_unlabelled and self.common_frames:
            raise DetbenchError("--keep-unlabelled and --common-frames contradict each other")

    @cached_property
    def stated_config(self) -> dict[str, Any]:
        return read_config(_with_preset(self.config), KittiConfig)

    @property
    def settings(self) -> KittiConfig:
        flags = {"levels": "none" if self.no_levels else None, "format": self.text_format}
        stated = self.stated_config | {key: value for key, value in flags.items() if value}
        config = as_settings(stated, KittiConfig)
        return msgspec.structs.replace(config, classes=self.class_rules(config.classes, OWN_CLASS))

    @property
    def merges(self) -> dict[str, str]:
        """The class that each merged name, in lower case, belongs to."""
        classes = self.settings.classes.items()
        return {old.casefold(): name for name, rule in classes for old in rule.merges}

    def layouts(self) -> tuple[Layout, Layout]:
        labels, results = (
            msgspec.structs.replace(
                layout,
                rename=dict(
                    zip(layout.rename, renamed(layout.rename.values(), self.merges), strict=True)
                ),
            )
            for layout in super().layouts()
        )
        return labels, results

    @property
    def needs(self) -> Needs:
        config = self.settings
        of_levels = () if config.levels == "none" else ("truncation", "occlusion")
        levels = [*config.named_levels().values()]
        levels += [level for rule in config.classes.values() for level in rule.levels.values()]
        counted = {"points"}.intersection(name for level in levels for name in level.columns)
        columns = ("score", "alpha", "flag", *of_levels, *counted)
        return Needs(("box2d", "box3d"), columns, next(iter(config.regions), ""))

    def recorded(self) -> dict[str, object]:
        # The rules list the classes themselves.
        return {key: value for key, value in super().recorded().items() if key != "classes"}

    @cached_property
    def selection(self) -> Selection:
        names = split_names(self.split)
        return Selection(names, "--split", self.keep_unlabelled, "--keep-unlabelled", known=_SPLITS)


def _as_object_labels(loaded: LoadedBoxes) -> LoadedBoxes:
    """KITTI's tracking labels, whose truncation is 0, 1 or 2, and whose Person is a seated one."""
    boxes = loaded.boxes
    boxes = replace(boxes, classes=renamed(boxes.classes, {"Person": "Person_sitting"}))
    return loaded._replace(boxes=boxes.with_columns(truncation=np.minimum(boxes["truncation"], 1)))


def _renamed(names: dict[str, str], loaded: LoadedBoxes) -> LoadedBoxes:
    return loaded._replace(
        boxes=replace(loaded.boxes, classes=renamed(loaded.boxes.classes, names))
    )


def _merged(side: Source, options: KittiOptions, stated: dict[str, str]) -> Source:
    """A side with the names that the config merges into a class. The user's renaming prevails."""
    own = {name.casefold() for name in stated}
    names = {old: new for old, new in options.merges.items() if old not in own}
    if not names:
        return side
    classes = tuple(dict.fromkeys(renamed(side.origin.classes, names)))
    return side.amended(partial(_renamed, names)).with_origin(classes=classes)


def _format_name(side: Input | None, options: KittiOptions) -> str:
    form = format_of(side, ["kitti"]) if side else None
    return form.name if form and not (form.rows and options.states("text_format")) else ""


def _open(gt: Input | None, results: Input | None, options: KittiOptions) -> Sides:
    """Open both sides. A 2D detector's files are paired with labels as `detbench voc` does it."""
    formats, text_format = (
        [_format_name(side, options) for side in (gt, results)],
        options.settings.format,
    )
    is_loaded_json = any(
        side and isinstance(side.given, (dict, list)) and not name
        for side, name in zip((gt, results), formats, strict=True)
    )
    if (
        {*OF_IMAGES, "yolo-tracks", "yolo-obb"} & set(formats)
        or is_loaded_json
        or options.of_yolo != Yolo()
    ):
        from detbench.benchmarks.images.results import open_sides

        labels, detections = open_sides(gt, results, options)
    else:
        labels = gt.once(lambda: open_frame_files(gt, options, text_format), "text") if gt else None
        detections = open_frame_files(results, options, text_format, labels) if results else None
    if labels and formats[0] == "kitti-tracking":
        labels = labels.amended(_as_object_labels)
    sides = zip((labels, detections), options.layouts(), strict=True)
    labels, detections = (side and _merged(side, options, layout.rename) for side, layout in sides)
    return labels, detections


def _rules(options: KittiOptions, labels: Source) -> Kitti:
    config = options.settings
    classes = [
        KittiClass(name, rule.thresholds(), rule.neighbours, rule.merges, rule.levels)
        for name, rule in config.classes.items()
    ]
    # A list of IoUs is for every geometry, and each one that is not scored would cost a matching.
    for rule in classes:
        for name in [
            n for n in rule.iou if n not in MATCHINGS and geometry_of(n) not in config.metrics
        ]:
            del rule.iou[name]
    dialect = Dialect(**{name: getattr(config, name) for name in Dialect.__struct_fields__})
    return Kitti(classes, config.named_levels(), list(config.metrics), config.regions, dialect)


def _write_stats(result: Run, folder: PathLike) -> None:
    """Write `stats_<class>_<metric>.txt`, with a line of 41 values for each level."""
    files: dict[str, str] = {}
    for curve, values in result.details["samples"].items():
        name, metric, _ = curve.split("/")
        if metric in _SUFFIXES:
            file = f"stats_{file_name(unquote(name).lower())}_{_SUFFIXES[metric]}.txt"
            line = "".join(f"{math.nan if value is None else value:f} " for value in values)
            files[file] = f"{files.get(file, '')}{line}\n"
    for file, content in files.items():
        write_file(Path(folder) / file, content)


BENCHMARK = Benchmark(
    name="kitti",
    help=HELP,
    unit=Frames(),
    options=KittiOptions,
    open=_open,
    rules=_rules,
    protocols={"kitti": Kitti},
    extras=Extras(
        other_formats={"openpcdet": {"text_format": "openpcdet"}},
        exports={
            "devkit_stats": Export(
                "Write the devkit's stats_*.txt curve files here.", "DIR", _write_stats
            )
        },
        variants="detbench.benchmarks.kitti.published:variants",
        reading_options=("split",),
        writer="detbench.formats.writers:kitti_objects",
        submission="detbench.benchmarks.kitti.check:SUBMISSION",
    ),
)

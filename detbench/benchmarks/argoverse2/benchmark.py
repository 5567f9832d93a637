"""Argoverse 2: its options, readers and registration. The maps add the column `in_region`."""

import math
import os
import posixpath
from collections.abc import Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from functools import partial
from pathlib import Path
from typing import ClassVar

import numpy as np

from detbench.base.arrays import Array
from detbench.base.errors import DetbenchError, first_few, pluralise
from detbench.base.parallel import cached_property, in_threads
from detbench.benchmarks.argoverse2 import region
from detbench.benchmarks.argoverse2.region import Maps
from detbench.benchmarks.argoverse2.rules import CATEGORIES, USUAL_RANGE, WITHOUT_REGION, Argoverse
from detbench.benchmarks.readers import open_other
from detbench.data.columns import IN_REGION, POINTS, SCENE, TILT
from detbench.data.drives import drive_of, drives_of, with_scenes
from detbench.data.layout import LIDAR, Layout, convert
from detbench.formats.arrow_columns import read_feather
from detbench.formats.folders import Folder, Member, listing, one_file
from detbench.formats.source import LoadedBoxes, Reader, Source, of_frames
from detbench.pipeline.benchmark import Benchmark, Extras, Input, Sides
from detbench.pipeline.join import Selection, Split, split_names
from detbench.pipeline.options import BOXES_3D, Needs, Options, option
from detbench.pipeline.units import Frames

_LABELS, _POSES = "annotations.feather", "city_SE3_egovehicle.feather"
_MAP = "map/log_map_archive_*.json"
HELP = """Score Argoverse 2 3D detections: AP, ATE, ASE, AOE and CDS.

GT is the split's folder, with each log's labels, poses and map; with --no-roi, one Feather table
will do. RESULTS is the submission's Feather table.

\b
Examples:
  detbench argoverse2 av2/sensor/val detections.feather
  detbench argoverse2 val_anno.feather detections.feather --no-roi --max-range 200
"""


@dataclass(frozen=True, kw_only=True)
class ArgoverseOptions(Options):
    layout_fields: ClassVar[tuple[str, ...]] = BOXES_3D

    no_roi: bool = option(False, bool, "Score without the maps' region of interest.")
    max_range: float = option(
        USUAL_RANGE, float, "Leave out boxes from this distance on. [default: 150]", "METRES"
    )
    subset: Split | None = option(None, Path, "Score only these logs or frames, one a line.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 < self.max_range < math.inf:
            raise DetbenchError("--max-range must be a positive number of metres")

    @property
    def needs(self) -> Needs:
        return Needs(("box3d",), frame_digits=region.TIME_DIGITS)

    def recorded(self) -> dict[str, object]:
        return self.chosen_classes()

    @cached_property
    def selection(self) -> Selection:
        return Selection(split_names(self.subset), "--subset", True, group_of=drive_of)


def _split_folder(side: Input) -> Folder | None:
    """A split's files. They are searched by name, as it also holds the sensors' million files."""
    if not (side.is_path and os.path.isdir(given := side.given)):
        return None
    names = [name + end for name in (_LABELS, _POSES, _MAP) for end in ("", ".gz")]
    paths = [p for top in ("", "[!.]*/") for n in names for p in Path(given).glob(top + n)]
    members = listing(
        one_file(path)._replace(name=path.relative_to(given).as_posix().removesuffix(".gz"))
        for path in paths
    )
    return Folder(os.fspath(given), members) if members else None


def _folder(side: Input) -> Folder:
    return _split_folder(side) or side.folder(streamed=True)


def _open_other(side: Input, options: Options, labels: Source | None = None) -> Source | None:
    if _split_folder(side):
        return None
    return open_other(side, options, ["argoverse2"], labels, streamed=True)


def _only_table(folder: Folder, wanted: str) -> Member:
    tables = folder.members if folder.is_one_file else folder.ending(".feather")
    if len(tables) != 1:
        names = first_few(sorted(member.name for member in tables or folder.members)) or "nothing"
        raise DetbenchError(f"{folder.where} holds {names}; give {wanted}")
    return tables[0]


def _label_files(folder: Folder) -> dict[str, Member]:
    """The tables of labels by log, or under "" one table of all the logs."""
    files = [member for member in folder.members if posixpath.basename(member.name) == _LABELS]
    if not files:
        return {"": _only_table(folder, f"one table, or a split with <log>/{_LABELS}")}
    splits = sorted({posixpath.dirname(posixpath.dirname(member.name)) for member in files})
    if len(splits) > 1:
        raise DetbenchError(f"{folder.where} holds several splits ({first_few(splits)}); give one")
    return {region.log_of(member.where): member for member in files}


def _maps(folder: Folder, labels: Mapping[str, Member]) -> Maps:
    by_name, maps = {member.name: member for member in folder.members}, {}
    charts: dict[str, list[Member]] = {}
    for member in folder.members:
        if fnmatch(f"/{member.name}", f"*/{_MAP}"):
            charts.setdefault(posixpath.dirname(posixpath.dirname(member.name)), []).append(member)
    for log, member in labels.items():
        home = posixpath.dirname(member.name)
        poses, log_charts = by_name.get(posixpath.join(home, _POSES)), charts.get(home, [])
        if poses and len(log_charts) == 1:
            maps[log] = poses, log_charts[0]
    if lacking := sorted(labels.keys() - maps.keys()):
        which = f" for {pluralise(len(lacking), 'log')} ({first_few(lacking, 2)})" if maps else ""
        raise DetbenchError(
            f"{folder.where} has no maps{which}: the region of interest needs the split's folder, "
            f"with {_POSES} and one {_MAP} in each log. {WITHOUT_REGION}"
        )
    logs = in_threads(lambda files: region.read_log(*files), list(maps.values()))
    return Maps(zip(maps, logs, strict=True))


def _read_with_region(reader: Reader, maps: Maps, layout: Layout) -> LoadedBoxes:
    loaded = reader()
    if "box3d" not in loaded.boxes:
        return loaded
    near = region.in_region(convert(loaded.boxes, layout), maps)
    return loaded._replace(boxes=loaded.boxes.with_columns(in_region=near.view(np.int8)))


def _with_region(source: Source, maps: Maps, layout: Layout, options: ArgoverseOptions) -> Source:
    subset = options.selection.names
    scored = None if subset is None else set(drives_of(subset))

    def reader(frames: Array) -> Reader:
        if scored is not None and scored.isdisjoint(drives_of(frames)):
            # These rows are only counted, so their logs need no map.
            return source.reader(frames)
        # A shard takes only its own logs to another machine.
        needed = Maps((log, maps[log]) for log in maps.keys() & drives_of(frames))
        return partial(_read_with_region, source.reader(frames), needed, source.layout(layout))

    return replace(source, reader=reader)


def _open_labels(gt: Input, options: ArgoverseOptions) -> tuple[Source, Maps | None]:
    """The labels, and their maps if the region of interest is wanted."""
    if source := _open_other(gt, options):
        kept = None if options.no_roi else source.origin.kept
        return source, region.from_kept(kept, "the ground truth") if kept else None
    folder = _folder(gt)
    files = _label_files(folder)
    tables = dict(zip(files, in_threads(read_feather, [*files.values()]), strict=True))
    boxes = with_scenes(region.to_boxes(tables, False))
    labels = of_frames(LoadedBoxes(boxes, folder.where), implied=LIDAR)
    if options.no_roi:
        return labels, None
    maps = _maps(folder, files)
    return _with_region(labels, maps, options.layouts()[0], options), maps


def _open(gt: Input | None, results: Input | None, options: ArgoverseOptions) -> Sides:
    labels, maps = gt.once(partial(_open_labels, gt, options)) if gt else (None, None)
    if not results:
        # `convert` stores the maps with the labels, for the results that will be scored on them.
        if labels and maps:
            labels = labels.with_origin(kept=region.to_keep(maps, labels.units))
        return labels, None
    if not (source := _open_other(results, options, labels)):
        member = _only_table(_folder(results), "the results as one Feather table")
        boxes = region.to_boxes({"": read_feather(member)}, True)
        source = of_frames(LoadedBoxes(boxes, member.where), implied=LIDAR)
    return labels, _with_region(source, maps, options.layouts()[1], options) if maps else source


BENCHMARK = Benchmark(
    name="argoverse2",
    help=HELP,
    unit=Frames(),
    options=ArgoverseOptions,
    open=_open,
    rules=lambda options, labels: Argoverse(
        not options.no_roi, options.max_range, tuple(options.among(CATEGORIES))
    ),
    protocols={"argoverse2": Argoverse},
    columns=(POINTS, SCENE, TILT, IN_REGION),
    group_of=drive_of,
    extras=Extras(reading_options=("no_roi",)),
)

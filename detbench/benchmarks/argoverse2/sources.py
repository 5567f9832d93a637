"""A split's folder, or a Feather table, as a source. Maps add the column `in_region`."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Mapping
from dataclasses import replace
from fnmatch import fnmatch
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from detbench.base.arrays import Array
from detbench.base.errors import DetbenchError, count, some
from detbench.base.parallel import in_threads
from detbench.benchmarks.argoverse2.maps import Maps, from_kept, read_log, to_keep
from detbench.benchmarks.argoverse2.options import WITHOUT_REGION, ArgoverseOptions
from detbench.benchmarks.argoverse2.region import in_region
from detbench.benchmarks.argoverse2.tables import log_of, to_boxes
from detbench.data.drives import drives_of, with_scenes
from detbench.data.layout import LIDAR, Layout, convert
from detbench.formats.arrow_columns import read_feather
from detbench.formats.folders import Folder, Member, listing, one_file
from detbench.formats.source import Read, Reader, Source, of_frames
from detbench.pipeline.interface import Opening

_LABELS, _POSES = "annotations.feather", "city_SE3_egovehicle.feather"
_MAP = "map/log_map_archive_*.json"


def _open(given: Any, opening: Opening) -> Folder:
    """A split's folder is searched by name, since it also holds the sensors' million files."""
    if isinstance(given, (str, os.PathLike)) and os.path.isdir(given):
        names = [name + end for name in (_LABELS, _POSES, _MAP) for end in ("", ".gz")]
        paths = [p for top in ("", "[!.]*/") for n in names for p in Path(given).glob(top + n)]
        members = listing(
            one_file(path)._replace(name=path.relative_to(given).as_posix().removesuffix(".gz"))
            for path in paths
        )
        if members:
            return Folder(os.fspath(given), members)
    return opening.folder(given, streamed=True)


def _only_table(folder: Folder, wanted: str) -> Member:
    tables = folder.members if folder.is_one_file else folder.ending(".feather")
    if len(tables) != 1:
        found = some(sorted(each.name for each in tables or folder.members)) or "nothing"
        raise DetbenchError(f"{folder.where} holds {found}; give {wanted}")
    return tables[0]


def _label_files(folder: Folder) -> dict[str, Member]:
    """By log; or under "" one table of all the logs."""
    files = [each for each in folder.members if posixpath.basename(each.name) == _LABELS]
    if not files:
        return {"": _only_table(folder, f"one table, or a split with <log>/{_LABELS}")}
    splits = sorted({posixpath.dirname(posixpath.dirname(each.name)) for each in files})
    if len(splits) > 1:
        raise DetbenchError(f"{folder.where} holds several splits ({some(splits)}); give one")
    return {log_of(each.where): each for each in files}


def _maps(folder: Folder, labels: Mapping[str, Member], jobs: int | None) -> Maps:
    by_name, maps = {each.name: each for each in folder.members}, {}
    charts: dict[str, list[Member]] = {}
    for member in folder.members:
        if fnmatch(f"/{member.name}", f"*/{_MAP}"):
            charts.setdefault(posixpath.dirname(posixpath.dirname(member.name)), []).append(member)
    for log, member in labels.items():
        home = posixpath.dirname(member.name)
        poses, own = by_name.get(posixpath.join(home, _POSES)), charts.get(home, [])
        if poses and len(own) == 1:
            maps[log] = poses, own[0]
    if lacking := sorted(labels.keys() - maps.keys()):
        which = f" for {count(len(lacking), 'log')} ({some(lacking, 2)})" * bool(maps)
        raise DetbenchError(
            f"{folder.where} has no maps{which}: the region of interest needs the split's folder, "
            f"with {_POSES} and one {_MAP} in each log. {WITHOUT_REGION}"
        )
    logs = in_threads(lambda files: read_log(*files), list(maps.values()), jobs)
    return Maps(zip(maps, logs, strict=True))


def _read_with_region(reader: Reader, maps: Maps, layout: Layout, jobs: int | None) -> Read:
    found = reader()
    if "box3d" not in found.boxes:
        return found
    near = in_region(convert(found.boxes, layout), maps, jobs)
    return found._replace(boxes=found.boxes.with_columns(in_region=near.view(np.int8)))


def _with_region(source: Source, maps: Maps, layout: Layout, options: ArgoverseOptions) -> Source:
    subset, jobs = options.selection.names, options.jobs
    scored = None if subset is None else set(drives_of(subset))

    def reader(frames: Array) -> Reader:
        if scored is not None and scored.isdisjoint(drives_of(frames)):
            # These rows are only counted, so their logs need no map.
            return source.reader(frames)
        # A shard takes only its own logs to another machine.
        own = Maps((log, maps[log]) for log in maps.keys() & drives_of(frames))
        return partial(_read_with_region, source.reader(frames), own, source.layout(layout), jobs)

    return replace(source, reader=reader)


def open_labels(given: Any, options: ArgoverseOptions, opening: Opening) -> Source:
    if general := opening.general(given, "ground truth"):
        return general
    folder = _open(given, opening)
    files = _label_files(folder)
    tables = dict(
        zip(files, in_threads(read_feather, [*files.values()], options.jobs), strict=True)
    )
    source = of_frames(Read(with_scenes(to_boxes(tables, False)), folder.where), implied=LIDAR)
    if options.no_roi:
        return source
    maps = _maps(folder, files, options.jobs)
    source = replace(source, context=maps, to_keep=partial(to_keep, maps, source.units))
    return _with_region(source, maps, options.layouts()[0], options)


def open_results(
    given: Any, options: ArgoverseOptions, opening: Opening, labels: Source | None
) -> Source:
    source = opening.general(given, "results")
    if not source:
        member = _only_table(_open(given, opening), "the results as one Feather table")
        boxes = to_boxes({"": read_feather(member)}, True)
        source = of_frames(Read(boxes, member.where), implied=LIDAR)
    if not labels or options.no_roi or not (labels.kept or isinstance(labels.context, Maps)):
        return source
    maps = from_kept(labels.kept, "the ground truth") if labels.kept else labels.context
    return _with_region(source, maps, options.layouts()[1], options)

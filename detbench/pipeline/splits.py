"""The units to score if the user names none: a split that the results cover, or what is common."""

import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from detbench.base.arrays import Array
from detbench.base.errors import DetbenchError
from detbench.base.files import PathLike
from detbench.data.boxes import locate, locate_typed
from detbench.formats.delimited import read_names
from detbench.formats.folders import Member, files_under
from detbench.formats.source import Source
from detbench.pipeline.benchmark import Input
from detbench.pipeline.join import FEW

_LISTS = "ImageSets"
_LEVELS_UP = 2  # from training/label_2 to the data set's root
_CHANCE = 1e-3  # that detections lie within a list of frames by accident
# A few frames of a real drive have nothing to label, or to find.
USUAL_GAPS = 0.1


class KnownSplit(NamedTuple):
    units: Array
    name: str


def digest(units: Array) -> str:
    """A digest of a set of names, whatever their order and leading zeros."""
    import hashlib

    names = sorted(str(name).lstrip("0") for name in units.tolist())
    return hashlib.sha256("\n".join(names).encode(errors="replace")).hexdigest()[:16]


def lists_beside(gt: PathLike) -> list[str]:
    """The folders of splits near the labels."""
    parents = list(Path(os.path.abspath(gt)).parents)[:_LEVELS_UP]
    return [os.fspath(parent / _LISTS) for parent in parents if (parent / _LISTS).is_dir()]


def _lists(gt: Input) -> Iterator[Member]:
    """The files of ImageSets/ within the labels' folder or archive, or beside it."""
    if not isinstance(gt.given, (str, os.PathLike)):
        return
    for folder in gt.files.opened(gt.given):
        yield from (member for member in folder.members if f"/{_LISTS}/" in f"/{member.name}")
    for path in lists_beside(gt.given):
        yield from (member._replace(name=f"{_LISTS}/{member.name}") for member in files_under(path))


def listed_split(gt_input: Input, gt: Source, dt: Source) -> KnownSplit | None:
    """The shortest list of frames near the labels that holds all the results, if they cover it."""
    units = gt.units
    with_results = units[locate(dt.units, units) >= 0]
    if len(with_results) in (0, len(units)):
        return None
    splits = []
    # VOC has a list for each class too, as in car_val.txt. It comes after the plain one.
    for member in sorted(_lists(gt_input), key=lambda file: (len(file.name), file.name)):
        if not member.name.lower().endswith(".txt"):
            continue
        try:
            names = [fields[0].removesuffix(".txt") for fields in read_names(member)]
        except DetbenchError:
            continue
        place = np.unique(locate_typed(units, np.array(names, str)))
        if not len(place) or place[0] < 0 or (locate(units[place], with_results) < 0).any():
            continue
        if dt.origin.lists_empty:
            is_covered = len(with_results) >= (1 - FEW) * len(place)
        else:
            by_chance = (len(place) / len(units)) ** len(with_results)
            is_covered = len(with_results) == len(place) or by_chance < _CHANCE
        if is_covered and len(place) < len(units):
            splits.append(KnownSplit(units[place], _LISTS + member.name.rpartition(_LISTS)[2]))
    return min(splits, key=lambda split: len(split.units), default=None)


def known_split(gt: Source, dt: Source, known: Mapping[str, str]) -> KnownSplit | None:
    """The customary split, or the rest of the labels, if the results are for just those units."""
    has_results = locate(dt.units, gt.units) >= 0
    if not known or has_results.all():
        return None
    if name := known.get(digest(gt.units[has_results])):
        return KnownSplit(gt.units[has_results], name)
    if name := known.get(digest(gt.units[~has_results])):
        return KnownSplit(gt.units[has_results], f"all but {name}")
    return None


def one_copy(gt: Array, dt: Array, video_of: Callable[[str], str]) -> KnownSplit | None:
    """The sequences with results, if the labels hold copies and each video has just one of them."""
    units = gt[locate(dt, gt) >= 0]
    videos = {video_of(name) for name in gt.tolist()}
    is_one_copy = sorted(map(video_of, units.tolist())) == sorted(videos)
    if is_one_copy and len(units) < len(gt):
        return KnownSplit(units, "one copy of each video")
    return None


def common_units(gt: Array, dt: Array, drive_of: Callable[[str], str] | None) -> Array:
    """The units that both sides cover.

    Where frames are named only by their boxes, `drive_of` gives each one's drive. A drive that both
    sides have is then kept whole, unless one side skips many of its frames.
    """
    shared = gt[locate(dt, gt) >= 0]
    if drive_of is None:
        return shared
    drives = {drive_of(str(name)) for name in shared.tolist()}
    sides = [side[[drive_of(str(name)) in drives for name in side.tolist()]] for side in (gt, dt)]
    # One side's further frames count only if the other is not simply run or labelled on fewer.
    whole = [side for side in sides if len(shared) >= (1 - USUAL_GAPS) * len(side)]
    return np.unique(np.concatenate([shared, *whole]))

"""The groups of frames that are resampled whole: those that the user gives, or those found."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple, TypeAlias

import numpy as np

from detbench.base.arrays import Array, Floats, Ints, distinct
from detbench.base.errors import DetbenchError, expect, first_few, pluralise
from detbench.base.files import PathLike
from detbench.data.boxes import locate_typed
from detbench.data.drives import SEPARATOR, Clues, drives_of
from detbench.formats.folders import Folder, open_folder
from detbench.formats.table import read_unit_table

Groups: TypeAlias = PathLike | Mapping[str, str] | None

LEAST_GROUPS = 5
# Few, so that a block is likely to be longer than a drive.
BLOCKS = 10
_VIDEO_CORRELATION = 0.3
_CHANCE_DEVIATIONS = 4
_DRIVE_FRAME = re.compile(r"(.+)[_+/-][A-Za-z]*[0-9]+")
_YEAR = re.compile(r"(19|20)[0-9]{2}")


class Drives(NamedTuple):
    """Each frame's group, and the groups in words."""

    group: Ints
    what: str


def numbered(names: Iterable[object]) -> Ints:
    """Numbers for the names as they first appear, so that spelling does not affect the draws."""
    numbers: dict[object, int] = {}
    return np.array([numbers.setdefault(name, len(numbers)) for name in names], np.int64)


def can_resample(group: Ints) -> bool:
    """Whether there are enough groups, and none holds most of the units."""
    sizes = np.bincount(group)
    return len(sizes) >= LEAST_GROUPS and sizes.max() <= len(group) / 2


def with_unlabelled(frames: Array, scenes: Ints) -> Ints:
    """The scenes with one for each frame that has -1, since only a label tells a frame's scene.

    Such a frame joins its drive if its name has one, or else the frame before it if each scene is
    one stretch of frames. Otherwise it stands alone.
    """
    labelled, unlabelled = np.flatnonzero(scenes >= 0), np.flatnonzero(scenes < 0)
    if not len(unlabelled):
        return scenes
    scenes = scenes.copy()
    if all(SEPARATOR in str(name) for name in frames[unlabelled].tolist()):
        of_drive = dict(zip(drives_of(frames[labelled]), scenes[labelled].tolist(), strict=True))
        for place, drive in zip(unlabelled.tolist(), drives_of(frames[unlabelled]), strict=True):
            scenes[place] = of_drive.setdefault(drive, -1 - place)
    elif np.count_nonzero(np.diff(scenes[labelled])) < len(distinct(scenes[labelled])):
        before = np.maximum(np.searchsorted(labelled, unlabelled) - 1, 0)
        scenes[unlabelled] = scenes[labelled[before]]
    else:
        scenes[unlabelled] = -1 - unlabelled
    return scenes


def _devkit_mapping(folder: Folder) -> list[tuple[str, str]]:
    """Each frame's drive. Frame i is the line of train_mapping.txt that train_rand.txt names."""
    files = {member.stem: member for member in folder.ending(".txt")}
    if not files.keys() >= {"train_mapping", "train_rand"}:
        raise DetbenchError(
            f"{folder.where} lacks train_mapping.txt or train_rand.txt; give the groups as a CSV "
            "file, or as the folder mapping/ of KITTI's devkit"
        )
    mapping, order = files["train_mapping"], files["train_rand"]
    lines = enumerate(map(str.split, mapping.text().splitlines()), 1)
    drives = {str(number): fields[1] for number, fields in lines if len(fields) == 3}
    entries = order.text().replace(",", " ").split()
    if unknown := [entry for entry in entries if entry not in drives]:
        raise DetbenchError(
            f"{order.where} lists {first_few(unknown)}, but {mapping.where} has no such line with "
            "a date, a drive and a frame"
        )
    return [(f"{frame:06d}", drives[entry]) for frame, entry in enumerate(entries)]


def given_groups(units: Array, groups: PathLike | Mapping[str, str]) -> list[str]:
    """Each unit's group in a dict, a CSV file or the mapping of KITTI's devkit."""
    expect("groups", groups, (Mapping, str, os.PathLike), "a dict or a path")
    rows: Sequence[Sequence[str]]
    if isinstance(groups, Mapping):
        rows = list(groups.items())
    else:
        with open_folder(groups) as folder:
            rows = read_unit_table(groups)[1] if folder.is_one_file else _devkit_mapping(folder)
    place = locate_typed(units, np.array([str(row[0]) for row in rows], str))
    named: dict[int, str] = {}
    for unit, row in zip(place.tolist(), rows, strict=True):
        if unit >= 0 and named.setdefault(unit, str(row[1])) != str(row[1]):
            raise DetbenchError(f"{row[0]} is in two groups, {named[unit]} and {row[1]}")
    if len(named) < len(units):
        lacking = first_few(name for unit, name in enumerate(units) if unit not in named)
        raise DetbenchError(f"the grouping leaves out {len(units) - len(named):,} names: {lacking}")
    return [named[unit] for unit in range(len(units))]


def _in_time_order(frames: Array) -> Ints:
    """The order of the names with their numbers read as numbers, so that 9 comes before 10."""
    if frames.dtype.kind != "U":
        return np.arange(len(frames))
    padded = [re.sub("[0-9]+", lambda run: run[0].zfill(32), name) for name in frames.tolist()]
    return np.array(sorted(range(len(frames)), key=padded.__getitem__))


def _jumps(profile: Array) -> Floats:
    """The distance of each frame's labels from the last labelled frame's; NaN without either.

    These are squared differences of ranks, scaled to a mean of 1 for frames in random order. So 1
    less their mean is the rank correlation of neighbours (the rank von Neumann ratio).
    """
    labelled = np.flatnonzero(~np.isnan(profile).any(axis=1))
    jumps = np.full(len(profile), np.nan)
    if len(labelled) > 1:
        ranks = np.array([np.searchsorted(np.sort(side), side) for side in profile[labelled].T])
        spread = 2 * ranks.var(axis=1).sum()
        jumps[labelled[1:]] = (np.diff(ranks) ** 2).sum(axis=0) / (spread or 1)
    return jumps


def _are_alike(jumps: Floats) -> bool:
    """Whether neighbours are more alike than other frames, by much and beyond chance."""
    known = jumps[~np.isnan(jumps)]
    if not len(known):
        return False
    by_chance = _CHANCE_DEVIATIONS / np.sqrt(len(known))
    return bool(1 - known.mean() > max(_VIDEO_CORRELATION, by_chance))


def _by_name(frames: Array, jumps: Floats) -> Ints | None:
    """The drives of frames that are named DRIVE_FRAME."""
    names = [str(name) for name in frames.tolist()]
    matches = list(filter(None, map(_DRIVE_FRAME.fullmatch, names)))
    drives = {match[1] for match in matches}
    if len(matches) < 0.9 * len(names) or not 1 < len(drives) <= len(names) / 2:
        return None
    drive_of = {match[0]: match[1] for match in matches}
    group = numbered(drive_of.get(name, name) for name in names)
    if _are_alike(jumps):
        # In a name such as DATE_SECOND_MILLISECOND, the video runs on where the prefix changes.
        runs_on = _are_alike(jumps[1:][np.diff(group) != 0]) and np.nanmax(jumps) > 0
        return None if runs_on else group
    # Stills have prefixes too: a class, a source or, as in Pascal VOC, a year.
    are_ids = all(re.search("[0-9]", drive) for drive in drives)
    are_years = all(map(_YEAR.fullmatch, drives))
    return group if are_ids and not are_years and can_resample(group) else None


def _joined(frames: int, frame: Ints, key: Ints) -> Ints:
    """The groups that result from joining all frames that share a key.

    Importing SciPy's connected components would take many times as long as this does.
    """
    order = np.argsort(key)
    same = np.flatnonzero(np.diff(key[order]) == 0)
    links, root = frame[order[np.array([same, same + 1])]], np.arange(frames)
    while (root[links[0]] != root[links[1]]).any():
        np.minimum.at(root, root[links].max(axis=0), root[links].min(axis=0))
        while (root[root] != root).any():
            root = root[root]
    return numbered(root.tolist())


def _by_size(frames: int, frame: Ints, size: Ints) -> Ints | None:
    """The frames that show the same objects, since an object keeps its size through a drive."""
    if not len(size):
        return None
    _, size, counts = np.unique(size, return_inverse=True, return_counts=True)
    order = np.lexsort((size, frame))
    frame, size = frame[order], size[order]
    # A size is a template if two labels of one frame have it, or most frames do.
    is_template = counts > frames / 2
    is_template[size[1:][(np.diff(frame) == 0) & (np.diff(size) == 0)]] = True
    kept = ~is_template[size] & (counts[size] > 1)
    frame, size = frame[kept], size[kept]
    group = _joined(frames, frame, size)
    if np.bincount(group).max() > frames / 4:
        # In a large set, equal sizes chain drives together by chance. Two in one frame hardly do.
        first = np.flatnonzero(np.diff(frame) == 0)
        group = _joined(frames, frame[first], size[first] * len(counts) + size[first + 1])
    return group if group.max() < 0.75 * frames else None


def _blocks(jumps: Floats) -> Ints:
    """Blocks of neighbours. Each ends at the greatest jump nearby, where a drive may end."""
    edges = np.linspace(0, len(jumps), 2 * BLOCKS + 1).round().astype(int)[1::2]
    starts = np.zeros(len(jumps), np.int64)
    for low, high in pairwise(edges):
        near = np.arange(low, high)
        off_centre = np.abs(near - (low + high) // 2)
        starts[near[np.lexsort((off_centre, -np.nan_to_num(jumps[near])))[0]]] = 1
    return np.cumsum(starts)


def find_drives(frames: Array, clues: Clues | None) -> Drives | None:
    """The groups that the frames' names or labels show. None if the frames look independent."""
    order = _in_time_order(frames)
    place = np.argsort(order)
    jumps = _jumps(clues.profile[order]) if clues else np.full(len(frames), np.nan)
    is_video = _are_alike(jumps)
    if (group := _by_name(frames[order], jumps)) is not None:
        drives = pluralise(int(group.max()) + 1, "drive")
        return Drives(group[place], f"{drives} (by the frames' names)")
    group = _by_size(len(frames), place[clues.frame], clues.size) if clues else None
    # In video, blocks do better than sizes that join all the frames, or only some of them.
    if group is not None and (
        not is_video or (can_resample(group) and np.mean(np.bincount(group)[group] == 1) < 0.1)
    ):
        groups = pluralise(int(group.max()) + 1, "group")
        return Drives(group[place], f"{groups} of frames (joined by labels of equal size)")
    if is_video:
        what = f"{BLOCKS} blocks of neighbouring frames (the labels look like video)"
        return Drives(_blocks(jumps)[place], what)
    return None

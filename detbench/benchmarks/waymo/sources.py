"""Waymo's files as sources: of frames for detection, and of segments for tracking."""

from __future__ import annotations

import string
from collections import Counter
from dataclasses import replace
from functools import partial
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from detbench.base.arrays import Array, Columns, Ints
from detbench.base.errors import DetbenchError, first_few
from detbench.base.notes import SWAPPED, Finding, Note
from detbench.benchmarks.waymo import version2
from detbench.benchmarks.waymo.options import TYPES, DetectionOptions, WaymoOptions
from detbench.data.boxes import Boxes
from detbench.data.drives import SEPARATOR, with_scenes
from detbench.data.layout import LIDAR
from detbench.formats.folders import Folder, Member
from detbench.formats.source import (
    InMemory,
    LoadedBoxes,
    Reader,
    Source,
    of_frames,
    of_sequences,
)
from detbench.formats.waymo import CAMERAS, Objects, Wanted, read_objects
from detbench.pipeline.benchmark import Sides
from detbench.pipeline.inputs import Input

_CLASSES = ("Unknown", *TYPES)
_LABELS_FIRST = (
    "Give the labels first and the results second; the official programs take them the other way "
    "round."
)
_SWAPPED = (
    "The labels have scores and no point counts, as results do. The official programs take the "
    "results first, and detbench does not."
)


class _Rows(NamedTuple):
    """One side's objects, checked, with the columns that its boxes will have."""

    objects: Objects
    columns: Columns
    where: str
    notes: list[Note]

    def boxes(self, frames: Array, frame: Ints, rows: slice = slice(None)) -> LoadedBoxes:
        columns = {name: values[rows] for name, values in self.columns.items()}
        kinds, numbers = (self.objects.columns[name][rows] for name in ("type", "row"))
        boxes = Boxes.build(frames, frame, _CLASSES, kinds, numbers, columns)
        boxes = replace(boxes, lists_empty_frames=False, row_word="object")
        return LoadedBoxes(boxes, self.where, self.notes)


def _members(folder: Folder) -> list[Member]:
    """One file, or the shards of a submission: a prefix of the user's, then 0, 1, 2 and so on."""
    if folder.is_one_file:
        return folder.members
    numbered = [member for member in folder.members if member.name[-1] in string.digits]
    # A name such as `log.1` is no shard beside those without a dot, or beside the results.
    plain = [member for member in numbered if "." not in member.name.rpartition("/")[2]]
    shards = plain if plain or folder.ending(".bin") else numbered
    if len({member.name.rstrip(string.digits) for member in shards}) == 1:
        shards.sort(key=lambda member: (len(member.name), member.name))
        # The prefix may end in digits too, so it is what precedes the first shard's last one.
        prefix = shards[0].name[:-1]
        while not all(member.name.startswith(prefix) for member in shards):
            prefix = prefix[:-1]
        numbers = {int(member.name.removeprefix(prefix)[-9:]) for member in shards}
        if lacking := set(range(len(shards))) - numbers:
            raise DetbenchError(
                f"{folder.where} lacks shard {min(lacking)} of its submission, whose shards "
                "count from 0 and each hold part of every frame. Give a whole file by its path"
            )
        return shards
    if len(files := folder.ending(".bin") or folder.members) == 1:
        return files
    found = first_few(sorted(each.name for each in files)) or "nothing"
    raise DetbenchError(f"{folder.where} holds {found}; give one .bin file or one submission")


def _check(objects: Objects, where: str, is_results: bool) -> None:
    box, score = objects.columns["box3d"], objects.columns["score"]
    for what, bad in (("box", ~np.isfinite(box)), ("score", np.isinf(score) & is_results)):
        if bad.any():
            row = objects.columns["row"][np.nonzero(bad)[0]].min()
            raise DetbenchError(f"{where}, object {row}: its {what} is not finite")
    if len(box) and not box[:, 5].any():
        cause = (
            "camera_synced_box is unset" if "camera" in objects.columns else "image boxes have none"
        )
        raise DetbenchError(f"{where}: no box has a height ({cause}), and only 3D boxes are scored")


def _load(side: Input, wanted: Wanted) -> _Rows | Source:
    files, where = version2.label_files(side.given), str(side.given)
    is_results = side.is_results
    if files and is_results:
        raise DetbenchError(f"{where} holds labels. {_LABELS_FIRST}")
    if files:
        objects = version2.read_labels(files, wanted)
    elif general := side.parquet_or_arrays():
        return general
    else:
        objects = read_objects(_members(side.folder(streamed=True)), wanted)
    _check(objects, where, is_results)
    found, notes = objects.columns, list[Note]()
    unscored = np.isnan(found["score"])
    columns: Columns = {name: found[name] for name in ("box3d", "id", "camera") if name in found}
    if not is_results:
        columns |= {"level": found["level"]} | (
            {} if wanted.tracks else {"points": found["points"]}
        )
        if not found["points"].any() and np.ptp(found["score"]) > 0:
            notes.append(Finding("swapped-arguments", _SWAPPED, (SWAPPED,)))
    else:
        columns["no_label_zone"] = found["zone"].view(np.int8)
        if not unscored.all():
            columns["score"] = np.where(unscored, 1, found["score"]).astype(np.float64)
    return _Rows(objects, columns, where, notes)


def _frame_name(context: str, time: int, camera: int) -> str:
    return f"{context}{SEPARATOR}{time}" + f":{CAMERAS[camera]}" * bool(camera)


def _frames(side: Input, wanted: Wanted) -> Source:
    rows = _load(side, wanted)
    if isinstance(rows, Source):
        return rows
    names = np.array([_frame_name(*key) for key in rows.objects.frames], str)
    read = rows.boxes(names, rows.objects.columns["frame"])
    read = read if side.is_results else read._replace(boxes=with_scenes(read.boxes))
    return of_frames(read, implied=LIDAR)


def _segments(side: Input) -> Source:
    """A segment's frames are its timestamps."""
    rows = _load(side, Wanted(tracks=True))
    if isinstance(rows, Source):
        return rows
    frame, keys = rows.objects.columns["frame"], rows.objects.frames

    def read(first: int, end: int) -> LoadedBoxes:
        own = slice(*np.searchsorted(frame, [first, end]))
        return rows.boxes(
            np.array([time for _, time, _ in keys[first:end]]), frame[own] - first, own
        )

    sizes = Counter(context for context, _, _ in keys)
    spans = zip(sizes, pairwise(accumulate(sizes.values(), initial=0)), strict=True)
    readers: dict[str, Reader] = {name: partial(read, *span) for name, span in spans}
    return of_sequences(readers, InMemory(), implied=LIDAR)


def open_frames(gt: Input | None, results: Input | None, options: DetectionOptions) -> Sides:
    wanted = Wanted(camera_labels=options.camera_only)
    labels = gt.once(partial(_frames, gt, wanted)) if gt else None
    return labels, _frames(results, Wanted()) if results else None


def open_segments(gt: Input | None, results: Input | None, options: WaymoOptions) -> Sides:
    labels = gt.once(partial(_segments, gt)) if gt else None
    return labels, _segments(results) if results else None

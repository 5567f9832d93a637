"""Ultralytics' tracks: <video>_<frame>.txt, with rows of `class cx cy w h [score] id`."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping

import numpy as np

from detbench.data.boxes import is_whole
from detbench.data.layout import LARGEST_FRACTION
from detbench.formats.delimited import RowFormat, parse
from detbench.formats.folders import Member
from detbench.formats.kitti import numbered_frames
from detbench.formats.pixel_text import holds_fractions
from detbench.formats.source import LoadedBoxes

_NAME = re.compile(r"(.+)_(\d{1,9})")
_ROWS = RowFormat("YOLO track", ("class", "cx", "cy", "w", "h", "id or score", "id"), 5, 7, 0)


def by_video(
    files: Mapping[str, Member], sequences: Collection[str]
) -> dict[str, dict[int, Member]]:
    """Each video's files by frame; empty if these are not such files."""
    names = [_NAME.fullmatch(stem) for stem in files]
    if not all(names) or not files.keys().isdisjoint(sequences) or not holds_fractions(files):
        return {}
    videos: dict[str, dict[int, Member]] = {}
    for name, member in zip(filter(None, names), files.values(), strict=True):
        videos.setdefault(name[1], {})[int(name[2])] = member
    return videos


def read_video(files: Mapping[int, Member], where: str) -> LoadedBoxes:
    rows = parse(list(files.values()), _ROWS)
    ids = np.where(rows.field_count == 7, rows.numbers[6], rows.numbers[5])
    untracked = ~is_whole(np.nan_to_num(ids, nan=0.5))
    cause = "has no track id as its last field; these are detections, so run `yolo track`"
    rows.reject(untracked, cause)
    box = rows.block(1, 2, 3, 4)
    in_pixels = np.abs(box).max(axis=1) > LARGEST_FRACTION
    rows.reject(in_pixels, "YOLO boxes are fractions, not pixels")
    rows.stop_at_problems()
    columns = {"id": ids.astype(np.int64), "box2d": box}
    frame = np.array(list(files))[rows.file]
    return rows.as_read(numbered_frames(frame, rows.names, rows.name, rows.line, columns), where)

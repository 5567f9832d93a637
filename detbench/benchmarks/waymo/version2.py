"""The labels of version 2 of the data set: the Parquet files of its folder `lidar_box`."""

from __future__ import annotations

import os
from typing import Any

import numpy as np

from detbench.base.arrays import Array
from detbench.base.errors import DetbenchError
from detbench.data.drives import first_rows
from detbench.formats import arrow_columns, parquet
from detbench.formats.folders import Member, files_under, one_file
from detbench.formats.waymo import Objects, Wanted
from detbench.kernels.protobuf import text_codes

_FOLDER, _OWN = "lidar_box", "[LiDARBoxComponent]."
_BOX = [f"{_OWN}box.{part}.{axis}" for part in ("center", "size") for axis in "xyz"]


def label_files(given: Any) -> list[Member]:
    """The files, if this is one of them, their folder, or the split's folder above it."""
    if not isinstance(given, (str, os.PathLike)):
        return []
    where = os.fspath(given)
    where = inner if os.path.isdir(inner := os.path.join(where, _FOLDER)) else where
    if not parquet.is_parquet(where):
        return []
    members = files_under(where) if os.path.isdir(where) else [one_file(where)]
    members = sorted(each for each in members if each.name.endswith(".parquet"))
    is_own = members and "key.segment_context_name" in arrow_columns.parquet_columns(
        members[0].where
    )
    return members if is_own else []


def _ids(names: list[str]) -> Array:
    """The numbers that the same ids get in a .bin file."""
    encoded = [name.encode() for name in names]
    ends = np.cumsum([0, *map(len, encoded)])
    return text_codes(np.frombuffer(b"".join(encoded), np.uint8), ends[:-1], ends[1:])


def read_labels(members: list[Member], wanted: Wanted) -> Objects:
    if wanted.camera_labels:
        raise DetbenchError(
            f"{members[0].where} has no camera-synced boxes; --camera-only needs a .bin file"
        )
    frames: dict[tuple[str, int, int], int] = {}
    parts = []
    for table in map(arrow_columns.read_parquet, members):
        segments, segment = table.names("key.segment_context_name")
        time = table.whole("key.frame_timestamp_micros")
        rows, index = first_rows([segment, time])
        own = [
            frames.setdefault((segments[segment[r]], int(time[r]), 0), len(frames)) for r in rows
        ]
        kind = table.whole(f"{_OWN}type")
        task = "tracking" if wanted.tracks else "detection"
        columns = {
            "frame": np.array(own, np.int32)[index],
            "type": np.where((kind > 0) & (kind <= 4), kind, 0),
            "box3d": table.numbers([*_BOX, f"{_OWN}box.heading"]),
            "level": table.whole(f"{_OWN}difficulty_level.{task}", if_empty=0),
            "points": table.whole(f"{_OWN}num_lidar_points_in_box", if_empty=0),
            "score": np.full(table.size, np.nan),
        }
        if wanted.tracks:
            names, name = table.names("key.laser_object_id")
            columns["id"] = _ids(names)[name]
        parts.append(columns)
    return Objects.of(frames, parts)

"""Each log's drivable areas and poses: from its own files, or as converted labels keep them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np

from detbench.base.arrays import Array, Ints
from detbench.base.errors import DetbenchError
from detbench.benchmarks.argoverse2.tables import POSITION, quaternions, time_of
from detbench.data.drives import drive_of
from detbench.formats.arrow_columns import read_feather
from detbench.formats.folders import Member


class Log(NamedTuple):
    """An outline has rows of x and y, and a pose is qw, qx, qy, qz, x, y in the city."""

    outlines: list[Array]
    times: Ints
    poses: Array


class Maps(dict[str, Log]):
    """What the labels tell the reader of the results."""


class _Point(msgspec.Struct):
    x: float
    y: float


class _Area(msgspec.Struct):
    area_boundary: Annotated[list[_Point], msgspec.Meta(min_length=3)]


class _Map(msgspec.Struct):
    drivable_areas: Annotated[dict[str, _Area], msgspec.Meta(min_length=1)]


class _Kept(_Map):
    poses: dict[int, tuple[float, float, float, float, float, float]]


def _outlines(chart: _Map) -> list[Array]:
    areas = chart.drivable_areas.values()
    return [np.array([(point.x, point.y) for point in area.area_boundary]) for area in areas]


def read_log(poses: Member, vector_map: Member) -> Log:
    try:
        chart = msgspec.json.decode(vector_map.text(), type=_Map)
    except (msgspec.MsgspecError, RecursionError) as error:
        message = f"{vector_map.where} is not an Argoverse vector map: {error}"
        raise DetbenchError(message) from error
    table = read_feather(poses)
    values = np.c_[quaternions(table), table.numbers(POSITION[:2])]
    return Log(_outlines(chart), table.whole("timestamp_ns"), values)


def to_keep(maps: Maps, frames: Array) -> Mapping[str, object]:
    """With only the poses of these frames, which are about one in twenty."""
    wanted: dict[str, set[int]] = {}
    for frame in frames.tolist():
        wanted.setdefault(drive_of(frame), set()).add(time_of(frame))
    return {
        name: _Kept(
            {
                str(at): _Area([_Point(*point) for point in outline.tolist()])
                for at, outline in enumerate(log.outlines)
            },
            {
                time: tuple(log.poses[at].tolist())
                for at, time in enumerate(log.times.tolist())
                if time in wanted.get(name, ())
            },
        )
        for name, log in maps.items()
    }


def from_kept(kept: Any, where: str) -> Maps:
    try:
        logs = msgspec.convert(kept, dict[str, _Kept], str_keys=True)
        return Maps(
            (
                name,
                Log(_outlines(own), np.array([*own.poses], int), np.array([*own.poses.values()])),
            )
            for name, own in logs.items()
        )
    except (msgspec.ValidationError, OverflowError) as error:
        raise DetbenchError(f"{where}: its maps are damaged: {error}") from error

"""The region of interest: within 5 m of a drivable area, on a raster of 10 cm."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import groupby, product
from typing import Annotated, NamedTuple

import msgspec
import numpy as np

from detbench.base import limits
from detbench.base.arrays import Array, Flags, Ints
from detbench.base.errors import DetbenchError, needs_extra
from detbench.base.parallel import in_threads
from detbench.benchmarks.argoverse2.rules import WITHOUT_REGION
from detbench.benchmarks.argoverse2.tables import POSITION, quaternions, time_of
from detbench.data import drives
from detbench.data.boxes import Boxes
from detbench.data.drives import drive_of
from detbench.formats.arrow_columns import read_feather
from detbench.formats.folders import Member
from detbench.kernels.argoverse import near_filled

_CELLS_PER_METRE, _REACH_CELLS = 10, 50
_CORNERS = np.array(list(product((0.5, -0.5), repeat=3))).T


class Log(NamedTuple):
    """One log's map and poses. An outline has rows of x, y, and a pose is qw, qx, qy, qz, x, y."""

    outlines: list[Array]
    times: Ints
    poses: Array


class Maps(dict[str, Log]):
    """Each log's map by name, which the labels pass on to the reader of the results."""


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
    """The maps for `convert` to store, with only the poses of these frames: about one in twenty."""
    wanted: dict[str, set[int]] = {}
    for frame in frames.tolist():
        wanted.setdefault(drive_of(frame), set()).add(time_of(frame))
    kept = {}
    for name, log in maps.items():
        areas = [_Area([_Point(*point) for point in outline.tolist()]) for outline in log.outlines]
        rows = zip(log.times.tolist(), log.poses.tolist(), strict=True)
        poses = {time: tuple(pose) for time, pose in rows if time in wanted.get(name, ())}
        kept[name] = _Kept({str(index): area for index, area in enumerate(areas)}, poses)
    return kept


def from_kept(kept: object, where: str) -> Maps:
    """The maps that `to_keep` gave."""
    maps = Maps()
    try:
        for name, log in msgspec.convert(kept, dict[str, _Kept], str_keys=True).items():
            times, poses = np.array([*log.poses], int), np.array([*log.poses.values()])
            maps[name] = Log(_outlines(log), times, poses)
    except (msgspec.ValidationError, OverflowError) as error:
        raise DetbenchError(f"{where}: its maps are damaged: {error}") from error
    return maps


def _raster(name: str, outlines: list[Array]) -> tuple[Array, Array]:
    """The drivable cells, and the city coordinates of their corner. It has no margin."""
    with needs_extra("argoverse2"):
        from PIL import Image, ImageDraw
    points = np.vstack(outlines)
    low = np.floor(points.min(axis=0))
    width, height = (_CELLS_PER_METRE * (np.ceil(points.max(axis=0)) - low + 1)).tolist()
    if width * height > limits.MAP_CELLS:
        raise DetbenchError(f"the map of {name} passes the limit of {limits.MAP_CELLS:,} cells")
    # Pillow's own rule for the cells on an edge is part of the protocol.
    image = Image.new("L", (int(width), int(height)))
    pen = ImageDraw.Draw(image)
    for outline in outlines:
        pen.polygon(np.round((outline - low) * _CELLS_PER_METRE).ravel().tolist(), 1, 1)
    return np.asarray(image), low


def _poses(log: Log, frames: list[str]) -> tuple[Array, Array]:
    """Each frame's rows of the rotation that give the city's x and y, and its shift."""
    rows = {time: index for index, time in enumerate(log.times.tolist())}
    if lacking := [frame for frame in frames if time_of(frame) not in rows]:
        raise DetbenchError(
            f"the labels have no pose for the frame {lacking[0]}. timestamp_ns must equal the "
            "data set's exactly, and one that has passed through a float has lost its last digits"
        )
    turn, shift = np.hsplit(log.poses[[rows[time_of(frame)] for frame in frames]], [4])
    w, x, y, z = (turn / np.linalg.norm(turn, axis=1, keepdims=True)).T
    matrix = [
        [w * w + x * x - y * y - z * z, 2 * (x * y - w * z), 2 * (x * z + w * y)],
        [2 * (x * y + w * z), w * w - x * x + y * y - z * z, 2 * (y * z - w * x)],
    ]
    return np.moveaxis(np.array(matrix), -1, 0), shift


def _sides(box3d: Array, tilt: Array) -> Array:
    """The sides of boxes that are rolled, pitched and turned, as [vehicle's axis, side, box]."""
    angles = np.array([-box3d[:, 6] - np.pi / 2, *tilt.T])
    (cy, cp, cr), (sy, sp, sr) = np.cos(angles), np.sin(angles)
    matrix = [
        [cy * cp, cy * sp * sr - sy * cr, cy * sp * cr + sy * sr],
        [sy * cp, sy * sp * sr + cy * cr, sy * sp * cr - cy * sr],
        [-sp, cp * sr, cp * cr],
    ]
    return np.asarray(np.array(matrix) * box3d[:, [5, 4, 3]].T)


def in_region(boxes: Boxes, logs: Mapping[str, Log]) -> Flags:
    """Whether any corner of each box, in the internal convention, lies in its log's region."""
    names, near = list(map(str, boxes.frames.tolist())), np.zeros(len(boxes), bool)
    used = np.flatnonzero(np.diff(boxes.offsets)).tolist()

    def mark(frames: list[int]) -> None:
        name = drives.drive_of(names[frames[0]])
        if name not in logs:
            raise DetbenchError(
                f"the log {name!r} has no map: log_id must be the name of one of the labels' "
                f"folders. --subset scores only the logs that it lists. {WITHOUT_REGION}"
            )
        rows = slice(*boxes.offsets[[frames[0], frames[-1] + 1]])
        turn, shift = _poses(logs[name], [names[index] for index in frames])
        filled, low = _raster(name, logs[name].outlines)
        box, frame = boxes["box3d"][rows], np.searchsorted(frames, boxes.frame[rows])
        with np.errstate(all="ignore"):
            sides, turn = _sides(box, boxes["tilt"][rows]), turn[frame]
            centre = np.einsum("bcv,bv->cb", turn, drives.centres(box)) + shift[frame].T
            corners = np.einsum("bcv,vsb->cbs", turn, sides) @ _CORNERS + centre[..., None]
            x, y = (corners - low[:, None, None]) * _CELLS_PER_METRE
        near[rows] = near_filled(filled, x, y, _REACH_CELLS)

    by_log = groupby(used, lambda index: drives.drive_of(names[index]))
    in_threads(mark, [list(frames) for _, frames in by_log])
    return near

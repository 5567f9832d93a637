"""Argoverse's tables and maps, and the region of interest: within 5 m of a drivable area."""

import os
from collections.abc import Mapping
from dataclasses import replace
from itertools import groupby, product
from typing import Annotated, NamedTuple

import msgspec
import numpy as np

from detbench.base import limits
from detbench.base.arrays import Array, Columns, Flags, Ints
from detbench.base.errors import DetbenchError, needs_extra
from detbench.base.parallel import in_threads
from detbench.benchmarks.argoverse2.rules import WITHOUT_REGION
from detbench.data import drives
from detbench.data.boxes import Boxes
from detbench.data.drives import SEPARATOR, drive_of, first_rows
from detbench.formats.arrow_columns import Table, read_feather
from detbench.formats.folders import Member, folder_name
from detbench.kernels.argoverse import near_filled

POSITION, _QUATERNION = ("tx_m", "ty_m", "tz_m"), ("qw", "qx", "qy", "qz")
_SIZES = ("length_m", "width_m", "height_m")
TIME_DIGITS = 18
_POINTS, _SCORE = "num_interior_pts", "score"
_CELLS_PER_METRE, _REACH_CELLS = 10, 50
_CORNERS = np.array(list(product((0.5, -0.5), repeat=3))).T


def _frame_name(log: str, time: int) -> str:
    """A frame's name. Times are padded to the real ones' 18 digits, as ties are ranked by time."""
    return f"{log}{SEPARATOR}{time:0{TIME_DIGITS}}"


def time_of(frame: str) -> int:
    """The timestamp in a frame's name, or -1 if it has none."""
    time = frame.rpartition(SEPARATOR)[2]
    return int(time) if time.isdecimal() else -1


def log_of(path: str) -> str:
    """The log of a file. Its table has no column for it, so it is their folder's name."""
    return folder_name(os.path.dirname(path))


def quaternions(table: Table) -> Array:
    """The table's rotations as w, x, y, z. One that cannot be normalised is refused."""
    values = table.numbers(_QUATERNION)
    largest = np.maximum.reduce(np.abs(values.T.copy()))
    if not ((largest > 1e-100) & (largest < 1e100)).all():
        row = np.flatnonzero((largest <= 1e-100) | (largest >= 1e100))[0]
        raise DetbenchError(f"{table.where}, row {row}: the quaternion is not a rotation")
    return values


def _columns(table: Table, is_results: bool) -> Columns:
    due, other = (_SCORE, _POINTS) if is_results else (_POINTS, _SCORE)
    if not table.has(due) and table.has(other):
        side = "labels" if is_results else "results"
        raise DetbenchError(
            f"{table.where} has {other} and no {due}, as {side} do. Give the labels first and the "
            "results second"
        )
    turn = quaternions(table)
    columns = {"box3d": np.c_[table.numbers([*POSITION, *_SIZES]), drives.heading(turn)]}
    tilted, columns["tilt"] = (turn[:, 1] != 0) | (turn[:, 2] != 0), np.zeros((table.size, 2))
    columns["tilt"][tilted] = drives.tilt(turn[tilted])
    if is_results:
        return columns | {"score": table.numbers([_SCORE])[:, 0]}
    return columns | {"points": table.whole(_POINTS)}


def to_boxes(tables: Mapping[str, Table], is_results: bool) -> Boxes:
    """The boxes of some tables. Each is under the name of its log, unless it has `log_id`."""
    frames: dict[str, int] = {}
    classes: dict[str, int] = {}
    parts = []
    for name, table in tables.items():
        columns = _columns(table, is_results)
        has_logs = table.has("log_id") or not name
        logs, log = table.names("log_id") if has_logs else ([name], np.zeros(table.size, np.int64))
        time, (categories, category) = table.whole("timestamp_ns"), table.names("category")
        rows, index = first_rows([log, time])
        keys = map(_frame_name, [logs[row_of] for row_of in log[rows]], time[rows].tolist())
        places = {
            "frame": ([frames.setdefault(key, len(frames)) for key in keys], index),
            "label": ([classes.setdefault(kind, len(classes)) for kind in categories], category),
        }
        columns |= {
            key: np.array(codes, np.int64)[row_of] for key, (codes, row_of) in places.items()
        }
        parts.append(columns | {"row": np.arange(table.size)})
    whole = {name: np.concatenate([part.pop(name) for part in parts]) for name in [*parts[0]]}
    frame, label, row = (whole.pop(name) for name in ("frame", "label", "row"))
    boxes = Boxes.build(np.array(list(frames), str), frame, classes, label, row, whole)
    return replace(boxes, lists_empty_frames=False)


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
            times, poses = np.array([*log.poses], np.int64), np.array([*log.poses.values()])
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

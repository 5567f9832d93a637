"""The labels of a split, from only those rows of the tables that it needs."""

from collections.abc import Collection, Sequence
from itertools import chain, compress
from operator import attrgetter
from typing import Any, TypeVar

import msgspec
import numpy as np

from detbench.base.arrays import Array, Columns, Ints
from detbench.base.errors import DetbenchError, first_few
from detbench.base.parallel import stop_if_abandoned
from detbench.benchmarks.nuscenes.config import ATTRIBUTES, CLASS_OF_CATEGORY, RACK
from detbench.benchmarks.nuscenes.versions import Split, Version
from detbench.data import drives
from detbench.data.boxes import Boxes
from detbench.data.columns import column
from detbench.formats import json_columns
from detbench.formats.folders import Member

Record = TypeVar("Record")

_PIECE_BYTES = 1 << 17  # the records of a piece stay in the processor's cache
# A velocity is unknown if its annotations lie further apart than this many seconds a step.
_LONGEST_STEP = 1.5


class Posed(msgspec.Struct, gc=False):
    """A record with a position, and a rotation as the quaternion w, x, y, z."""

    translation: tuple[float, float, float]
    rotation: tuple[float, float, float, float]


class _Pose(Posed, gc=False):
    token: str


class _Annotation(_Pose, gc=False):
    sample_token: str
    instance_token: str
    attribute_tokens: tuple[str, ...]
    size: tuple[float, float, float]
    prev: str
    next: str
    num_lidar_pts: int
    num_radar_pts: int


class _Instance(msgspec.Struct, gc=False):
    token: str
    category_token: str


class _Sensor(msgspec.Struct):
    token: str
    channel: str


class _Calibration(msgspec.Struct, gc=False):
    token: str
    sensor_token: str


class _Recording(msgspec.Struct, gc=False):
    sample_token: str
    calibrated_sensor_token: str
    ego_pose_token: str
    is_key_frame: bool


def _row_fault(text: bytes, before: int, error: Exception) -> str:
    """The row and the cause of an error in a part of a table. Rows count from 1."""
    fault = json_columns.parse_error(error)
    if fault.entry is not None:
        field = f" in {fault.field.lstrip('.')}" if fault.field else ""
        return f"row {before + fault.entry + 1:,}: {fault.cause}{field}"
    if not isinstance(error, msgspec.DecodeError):
        return f"from row {before + 1:,} on: {error}"
    row = before + len(json_columns.entry_commas(text[: fault.byte])) + 1
    return f"row {row:,}: the list is damaged or cut short"


def read_records(
    member: Member, kind: type[Record], field: str, values: set[str]
) -> tuple[list[Record], Ints]:
    """The records of a large table whose `field` is among the values, and their rows from 1."""
    pieces = json_columns.list_pieces(member.pieces(_PIECE_BYTES))
    if pieces is None:
        raise DetbenchError(f"{member.where} is not a JSON list in UTF-8")
    wanted, before, key_of = dict[int, Record](), 0, attrgetter(field)
    keys_only: Any = msgspec.defstruct("Key", [(field, str)], gc=False)

    def decode(text: bytes) -> Any:
        stop_if_abandoned()
        try:
            # Most pieces are of scenes outside the split, and their keys are quicker to decode.
            keys = json_columns.decode_json(text, list[keys_only])
            if values.isdisjoint(map(key_of, keys)):
                return keys
            return json_columns.decode_json(text, list[kind], strict=False)  # type: ignore[valid-type]
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise DetbenchError(f"{member.where}, {_row_fault(text, before, error)}") from error

    lists = ((text, None) for text in json_columns.short_lists(pieces))
    for part in json_columns.decode_unscanned(lists, decode):
        is_wanted = map(values.__contains__, map(key_of, part))
        wanted.update(compress(enumerate(part, before + 1), is_wanted))
        before += len(part)
    return list(wanted.values()), np.fromiter(wanted, np.int64)


def pluck(records: Sequence[Any], field: str) -> list[Any]:
    return list(map(attrgetter(field), records))


def vectors(records: Sequence[Any], field: str, width: int) -> Array:
    values = chain.from_iterable(map(attrgetter(field), records))
    return np.fromiter(values, float, width * len(records)).reshape(-1, width)


def solids(places: Array, sizes: Array, quaternions: Array) -> Array:
    """3D boxes as nuScenes writes them, with the heading for the rotation."""
    with np.errstate(all="ignore"):
        heading = drives.heading(quaternions)
    return np.column_stack([places, sizes, np.nan_to_num(heading)])


def _poses(version: Version, samples: list[str]) -> tuple[list[_Pose], Ints]:
    """The ego pose of each sample's LiDAR key frame, and its row."""
    lidar = {s.token for s in version.whole("sensor", list[_Sensor]) if s.channel == "LIDAR_TOP"}
    calibrations = version.whole("calibrated_sensor", list[_Calibration])
    mounted = {row.token for row in calibrations if row.sensor_token in lidar}
    data, _ = read_records(version.member("sample_data"), _Recording, "sample_token", set(samples))
    lidars = (row for row in data if row.is_key_frame and row.calibrated_sensor_token in mounted)
    pose_of = {row.sample_token: row.ego_pose_token for row in lidars}
    if lacking := [token for token in samples if token not in pose_of]:
        raise DetbenchError(
            f"{version.where}: sample_data.json has no LIDAR_TOP key frame for "
            f"{first_few(lacking)}, so the ego vehicle's position is unknown"
        )
    tokens = [pose_of[token] for token in samples]
    poses, rows = read_records(version.member("ego_pose"), _Pose, "token", set(tokens))
    place_of = {pose.token: place for place, pose in enumerate(poses)}
    places = version.follow(tokens, place_of, "ego_pose")
    return [poses[place] for place in places], rows[places]


def _velocities(version: Version, gt: list[_Annotation], box: Array, micros: Ints) -> Array:
    rows = np.arange(len(gt))
    places = {"": -1} | dict(zip(pluck(gt, "token"), rows.tolist(), strict=True))
    ends = [
        np.array(version.follow(pluck(gt, link), places, "sample_annotation"), np.int64)
        for link in ("prev", "next")
    ]
    steps = sum(end >= 0 for end in ends)
    first, last = (np.where(end >= 0, end, rows) for end in ends)
    # Subtracting the timestamps first would move AVE in its seventh digit.
    seconds = 1e-6 * micros[last] - 1e-6 * micros[first]
    known = (seconds != 0) & (seconds <= _LONGEST_STEP * steps)
    velocity = np.full((len(gt), 2), np.nan)
    velocity[known] = (box[last, :2] - box[first, :2])[known] / seconds[known, None]
    return velocity


def _attributes(version: Version, gt: list[_Annotation], scored: Array, rows: Ints) -> Ints:
    names, tokens = version.names("attribute"), pluck(gt, "attribute_tokens")
    codes: dict[tuple[str, ...], int] = {}
    for of_label in set(tokens):
        listed = version.follow(of_label, names, "attribute") or [""]
        is_official = len(listed) == 1 and listed[0] in ATTRIBUTES
        codes[of_label] = ATTRIBUTES.index(listed[0]) if is_official else -1
    values = np.array([codes[of_label] for of_label in tokens], np.int64)
    if (bad := np.flatnonzero(scored & (values < 0))).size:
        raise DetbenchError(
            f"{version.member('sample_annotation').where}, row {rows[bad[0]]:,}: a label may have "
            "one of the official attributes or none, not "
            f"{first_few(names[t] for t in tokens[bad[0]])}"
        )
    return np.maximum(values, 0)


def _classes(
    version: Version, gt: list[_Annotation], scored: Collection[str]
) -> tuple[list[str], Ints, Ints]:
    """The class names, each label's class, and its instance's row. A scored category is a class."""
    categories, instances = version.names("category"), version.whole("instance", list[_Instance])
    places = {instance.token: place for place, instance in enumerate(instances)}
    instance = np.array(version.follow(pluck(gt, "instance_token"), places, "instance"), np.int64)
    class_of = {
        token: name if name in scored else CLASS_OF_CATEGORY.get(name, name)
        for token, name in categories.items()
    }
    names = list(dict.fromkeys([drives.EGO, *class_of.values()]))
    codes = {token: names.index(name) for token, name in class_of.items()}
    label = version.follow(pluck(instances, "category_token"), codes, "category")
    return names, np.array(label, np.int64)[instance], instance + 1


def read_labels(split: Split, scored: Collection[str], as_tracks: bool) -> Boxes:
    """The annotations and ego poses as written. The frames count through `split.samples`."""
    version, samples = split.version, split.samples
    tokens = pluck(samples, "token")
    frame_of = {token: place for place, token in enumerate(tokens)}
    # msgspec holds the GIL, so a second thread would gain nothing.
    poses, pose_rows = _poses(version, tokens)
    member = version.member("sample_annotation")
    gt, rows = read_records(member, _Annotation, "sample_token", set(frame_of))
    if not gt and split.name == "test":
        raise DetbenchError(
            f"{version.where} holds no labels: those of the test split are not public"
        )
    frame = np.array([frame_of[row.sample_token] for row in gt], np.int64)
    micros = np.array(pluck(samples, "timestamp"), np.int64)
    names, label, instance = _classes(version, gt, scored)
    turns, is_rack = vectors(gt, "rotation", 4), np.array(names)[label] == RACK
    tilt = np.zeros((len(gt), 2))
    tilt[is_rack] = drives.tilt(turns[is_rack])
    box = solids(vectors(gt, "translation", 3), vectors(gt, "size", 3), turns)
    points = np.array([row.num_lidar_pts + row.num_radar_pts for row in gt], np.int64)
    columns: Columns = {"box3d": box, "tilt": tilt, "points": points}
    columns["velocity"] = _velocities(version, gt, box, micros[frame])
    places = vectors(poses, "translation", 3)
    of_poses = {"box3d": solids(places, np.zeros_like(places), vectors(poses, "rotation", 4))}
    of_frames: Columns = {}
    if as_tracks:
        columns["id"], of_frames["timestamp"] = instance, micros
    else:
        columns["attribute"] = _attributes(version, gt, np.isin(names, [*scored])[label], rows)
        sizes = [len(version.scenes[scene]) for scene in split.scenes]
        of_frames["scene"] = np.repeat(drives.scene_codes(split.scenes), sizes)
        # The devkit breaks a custom split's ties in score by the order of this table.
        if split.is_custom:
            of_frames["position"] = np.array(pluck(samples, "row"), float)
    frames = np.arange(len(samples))
    frame = np.concatenate([frame, frames])
    for name, values in columns.items():
        blank = np.full((len(poses), *values.shape[1:]), column(name).missing, values.dtype)
        columns[name] = np.concatenate([values, of_poses.get(name, blank)])
    columns |= {name: values[frame] for name, values in of_frames.items()}
    label = np.concatenate([label, np.zeros_like(frames)])
    return Boxes.build(frames, frame, names, label, np.concatenate([rows, pose_rows]), columns)

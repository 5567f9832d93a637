"""Waymo detection and tracking: their readers, registrations and the official programs' lines."""

import os
import string
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from detbench.base.arrays import Array, Columns, Ints
from detbench.base.errors import DetbenchError, first_few
from detbench.base.notes import SWAPPED, Finding, Note
from detbench.benchmarks.readers import open_other
from detbench.benchmarks.waymo.breakdowns import (
    CELLS,
    FIRST_CAMERA,
    TYPES,
    DetectionOptions,
    WaymoOptions,
    prefix,
)
from detbench.benchmarks.waymo.detection import CameraOnly, Detection
from detbench.benchmarks.waymo.tracking import Tracking
from detbench.core.run import Run
from detbench.data.boxes import Boxes
from detbench.data.columns import CAMERA, LEVEL, POINTS, SCENE, ZONE
from detbench.data.drives import SEPARATOR, drive_of, first_rows, with_scenes
from detbench.data.layout import LIDAR
from detbench.formats import arrow_columns, parquet
from detbench.formats.folders import Folder, Member, files_under, one_file
from detbench.formats.source import InMemory, LoadedBoxes, Reader, Source, of_frames, of_sequences
from detbench.formats.waymo import CAMERAS, Objects, Wanted, read_objects
from detbench.kernels.protobuf import text_codes
from detbench.pipeline.benchmark import Benchmark, Extras, Input, labels_first
from detbench.pipeline.options import Options
from detbench.pipeline.units import Frames, Sequences

_FOLDER, _COMPONENT = "lidar_box", "[LiDARBoxComponent]."
_BOX = [f"{_COMPONENT}box.{part}.{axis}" for part in ("center", "size") for axis in "xyz"]
_BOX += [f"{_COMPONENT}box.heading"]
_SYNCED_FOLDER, _SYNCED = "lidar_camera_synced_box", "[LiDARCameraSyncedBoxComponent]."
_KEYS = ("key.segment_context_name", "key.frame_timestamp_micros", "key.laser_object_id")
_CLASSES = ("Unknown", *TYPES)
_LABELS_FIRST = (
    "Give the labels first and the results second; the official programs take them the other way "
    "round."
)
_SWAPPED = (
    "The labels have scores and no point counts, as results do. The official programs take the "
    "results first, and detbench does not."
)
HELP = """Score Waymo 3D detections: AP and APH by type, level and range.

GT is gt.bin, or the lidar_box folder of version 2. RESULTS is an Objects .bin file or a
leaderboard submission. The labels come first, unlike in the official program.

\b
Examples:
  detbench waymo gt.bin results.bin
  detbench waymo cam_gt.bin results.bin --camera-only
  detbench waymo validation/lidar_box results.bin --iou Vehicle=0.5 --official-lines
"""
TRACKING_HELP = """Score Waymo 3D tracks: MOTA, MOTP, misses, mismatches and false positives.

GT is gt.bin, or the lidar_box folder of version 2. RESULTS is an Objects .bin file or a
leaderboard submission. The labels come first, unlike in the official program.

\b
Examples:
  detbench waymo-tracking gt.bin tracks.bin
  detbench waymo-tracking gt.bin tracks.bin --events errors.csv
"""

_RANGES = ("[0, 30)", "[30, 50)", "[50, +inf)")
_BREAKDOWNS = {
    "OBJECT_TYPE": {0: ""},
    "RANGE": {1 + index: f"_{name}" for index, name in enumerate(_RANGES)},
    "CAMERA": {i: f"_{CELLS[i].replace('_', '-')}" for i in range(FIRST_CAMERA, len(CELLS))},
}


def _label_files(given: Any) -> list[Member]:
    """The version 2 label files, if this is one, their folder, or the split's folder above it."""
    if not isinstance(given, (str, os.PathLike)):
        return []
    where = os.fspath(given)
    where = inner if os.path.isdir(inner := os.path.join(where, _FOLDER)) else where
    if not parquet.is_parquet(where):
        return []
    members = files_under(where) if os.path.isdir(where) else [one_file(where)]
    members = sorted(member for member in members if member.name.endswith(".parquet"))
    is_waymo = members and "key.segment_context_name" in arrow_columns.parquet_columns(
        members[0].where
    )
    return members if is_waymo else []


def _ids(names: list[str]) -> Array:
    """The numbers that the same ids get in a .bin file."""
    encoded = [name.encode() for name in names]
    ends = np.cumsum([0, *map(len, encoded)])
    return text_codes(np.frombuffer(b"".join(encoded), np.uint8), ends[:-1], ends[1:])


def _camera_synced(member: Member, labels: arrow_columns.Table, columns: Columns) -> Columns:
    """The labels' camera-synced boxes, from the file of that name in the folder beside."""
    folder, name = os.path.split(os.path.abspath(member.where))
    path = os.path.join(os.path.dirname(folder), _SYNCED_FOLDER, name)
    if not os.path.isfile(path):
        raise DetbenchError(f"--camera-only needs {_SYNCED_FOLDER}/{name} beside {_FOLDER}")
    synced = arrow_columns.read_parquet(one_file(path))

    def keys(table: arrow_columns.Table) -> Iterator[tuple[str, ...]]:
        return zip(*map(table.cells, _KEYS), strict=True)

    rows = dict(zip(keys(synced), range(synced.size), strict=True))
    row = np.array([rows.get(key, -1) for key in keys(labels)], np.int64)
    parts = [part.replace(f"{_COMPONENT}box", f"{_SYNCED}camera_synced_box") for part in _BOX]
    box = columns["box3d"].copy()
    box[row >= 0] = synced.numbers(parts)[row[row >= 0]]
    # A label without such a box is seen by no camera.
    camera = np.append(synced.whole(f"{_SYNCED}most_visible_camera_name", if_empty=0), 0)[row]
    points = labels.whole(f"{_COMPONENT}num_top_lidar_points_in_box", if_empty=0)
    return {"box3d": box, "camera": camera, "points": points}


def _read_labels(members: list[Member], wanted: Wanted) -> Objects:
    frames: dict[tuple[str, int, int], int] = {}
    parts = []
    for member in members:
        table = arrow_columns.read_parquet(member)
        segments, segment = table.names("key.segment_context_name")
        time = table.whole("key.frame_timestamp_micros")
        rows, index = first_rows([segment, time])
        codes = [
            frames.setdefault((segments[segment[r]], int(time[r]), 0), len(frames)) for r in rows
        ]
        kind = table.whole(f"{_COMPONENT}type")
        task = "tracking" if wanted.tracks else "detection"
        columns = {
            "frame": np.array(codes, np.int32)[index],
            "type": np.where((kind > 0) & (kind <= 4), kind, 0),
            "box3d": table.numbers(_BOX),
            "level": table.whole(f"{_COMPONENT}difficulty_level.{task}", if_empty=0),
            "points": table.whole(f"{_COMPONENT}num_lidar_points_in_box", if_empty=0),
            "score": np.full(table.size, np.nan),
        }
        if wanted.tracks:
            names, name = table.names("key.laser_object_id")
            columns["id"] = _ids(names)[name]
        parts.append(
            columns | (_camera_synced(member, table, columns) if wanted.camera_labels else {})
        )
    return Objects.of(frames, parts)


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
    names = first_few(sorted(member.name for member in files)) or "nothing"
    raise DetbenchError(f"{folder.where} holds {names}; give one .bin file or one submission")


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


def _load(side: Input, wanted: Wanted, options: Options, labels: Source | None) -> _Rows | Source:
    files, where = _label_files(side.given), str(side.given)
    is_results = side.is_results
    if files and is_results:
        raise DetbenchError(f"{where} holds labels. {_LABELS_FIRST}")
    if files:
        objects = _read_labels(files, wanted)
    elif source := open_other(side, options, ["waymo"], labels, streamed=True):
        return source
    else:
        objects = read_objects(_members(side.folder(streamed=True)), wanted)
    _check(objects, where, is_results)
    fields, notes = objects.columns, list[Note]()
    unscored = np.isnan(fields["score"])
    columns: Columns = {name: fields[name] for name in ("box3d", "id", "camera") if name in fields}
    if not is_results:
        columns["level"] = fields["level"]
        if not wanted.tracks:
            columns["points"] = fields["points"]
        if not fields["points"].any() and fields["score"].min() < fields["score"].max():
            notes.append(Finding("swapped-arguments", _SWAPPED, (SWAPPED,)))
    else:
        columns["no_label_zone"] = fields["zone"].view(np.int8)
        if not unscored.all():
            columns["score"] = np.where(unscored, 1, fields["score"]).astype(np.float64)
    return _Rows(objects, columns, where, notes)


def _frame_name(context: str, time: int, camera: int) -> str:
    return f"{context}{SEPARATOR}{time}" + (f":{CAMERAS[camera]}" if camera else "")


def _frames(side: Input, options: DetectionOptions, labels: Source | None = None) -> Source:
    wanted = Wanted(camera_labels=options.camera_only and not side.is_results)
    rows = _load(side, wanted, options, labels)
    if isinstance(rows, Source):
        return rows
    names = np.array([_frame_name(*key) for key in rows.objects.frames], str)
    loaded = rows.boxes(names, rows.objects.columns["frame"])
    loaded = loaded if side.is_results else loaded._replace(boxes=with_scenes(loaded.boxes))
    return of_frames(loaded, implied=LIDAR)


def _segments(side: Input, options: WaymoOptions, labels: Source | None = None) -> Source:
    """A source of segments, whose frames are their timestamps."""
    rows = _load(side, Wanted(tracks=True), options, labels)
    if isinstance(rows, Source):
        return rows
    frame, keys = rows.objects.columns["frame"], rows.objects.frames

    def read(first: int, end: int) -> LoadedBoxes:
        span = slice(*np.searchsorted(frame, [first, end]))
        times = np.array([time for _, time, _ in keys[first:end]])
        return rows.boxes(times, frame[span] - first, span)

    sizes = Counter(context for context, _, _ in keys)
    spans = zip(sizes, pairwise(accumulate(sizes.values(), initial=0)), strict=True)
    readers: dict[str, Reader] = {name: partial(read, *span) for name, span in spans}
    return of_sequences(readers, InMemory(), implied=LIDAR)


def _lines(result: Run, fields: Sequence[str]) -> Iterator[str]:
    for breakdown, suffixes in _BREAKDOWNS.items():
        for name, cell, level in ((n, c, level) for n in TYPES for c in suffixes for level in "12"):
            keys = [f"{prefix(name, cell, f'L{level}')}/{field}" for field in fields]
            if keys[0] in result.metrics:
                figures = " ".join(
                    f"[{field.replace('AP', 'mAP')} {result.metrics[key]:g}]"
                    for field, key in zip(fields, keys, strict=True)
                )
                yield f"{breakdown}_TYPE_{name.upper()}{suffixes[cell]}_LEVEL_{level}: {figures}"


def _detection_lines(result: Run) -> str:
    is_plain = result.signature["protocol"] == "waymo"
    fields = ("AP", "APH") if is_plain else ("LET-APL", "LET-AP", "LET-APH")
    return "\n".join([f"{result.details['examples']} examples found.", "", *_lines(result, fields)])


def _tracking_lines(result: Run) -> str:
    return "\n".join(["", *_lines(result, ("MOTA", "MOTP", "Miss", "Mismatch", "FP"))])


class _Frames3d(Frames):
    """Frames whose hash leaves out the columns of image boxes, which would double its time."""

    hashed = ("box3d",)


def _rules(options: DetectionOptions, labels: Source) -> Detection:
    kind = CameraOnly if options.camera_only else Detection
    return kind(options.thresholds(options.camera_only), tuple(options.among(TYPES)))


BENCHMARK = Benchmark(
    name="waymo",
    help=HELP,
    unit=_Frames3d(),
    options=DetectionOptions,
    open=labels_first(_frames, _frames),
    rules=_rules,
    protocols={rules.protocol: rules for rules in (Detection, CameraOnly)},
    columns=(POINTS, SCENE, LEVEL, ZONE, CAMERA),
    group_of=drive_of,
    extras=Extras(reading_options=("camera_only",), official_lines=_detection_lines),
)
TRACKING = Benchmark(
    name="waymo-tracking",
    help=TRACKING_HELP,
    unit=Sequences(first_frame=None),
    options=WaymoOptions,
    open=labels_first(_segments, _segments),
    rules=lambda options, labels: Tracking(options.thresholds(False), tuple(options.among(TYPES))),
    protocols={"waymo-tracking": Tracking},
    columns=(LEVEL, ZONE),
    extras=Extras(official_lines=_tracking_lines),
)

"""Frames and identity timelines as shapes, which the report's template turns into SVG."""

from __future__ import annotations

import base64
import io
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from detbench.analysis.causes import CAUSES, Outcomes
from detbench.base.arrays import Array, Columns
from detbench.base.errors import DetbenchError, some
from detbench.base.files import PathLike
from detbench.data.boxes import Boxes, locate
from detbench.data.columns import NO_BOX3D
from detbench.data.ego import EGO
from detbench.data.outlines import outlines
from detbench.data.overlaps import footprints
from detbench.formats.folders import open_folder
from detbench.formats.yolo import LARGEST_FRACTION, PICTURES
from detbench.results.result import Result

_MOST_SHAPES = 300
_PICTURE_SIDE = 1000
_EGO_OUTLINE = (1.5, 1.8, 4.2)  # the height, width and length of a car
_TIMELINE_SEQUENCES, _TIMELINE_ROWS, _TIMELINE_SEGMENTS = 4, 20, 150
# How a label, and how a result, is drawn for each outcome in tracking.
_TRACKED = (
    {"match": "label", "switch": "label", "miss": "miss"},
    {"match": "hit", "switch": "hit", "false_positive": "false"},
)


class Shape(NamedTuple):
    """`kind` is hit, miss, false, label (one that was found), ignored or ego."""

    kind: str
    corners: Array
    title: str


class Picture(NamedTuple):
    uri: str
    width: int
    height: int


class Panel(NamedTuple):
    """`bounds` is left, top, width and height, in pixels or in metres with z pointing up."""

    shapes: list[Shape]
    bounds: list[float]
    from_above: bool
    picture: Picture | None = None


class Drawing(NamedTuple):
    title: str
    panels: list[Panel]


def read_pictures(folder: PathLike | None, frames: Iterable[Any]) -> dict[Any, Picture]:
    """The pictures named after these frames, made small enough to embed."""
    if folder is None:
        return {}
    from PIL import Image

    wanted, pictures = {str(frame).lstrip("0"): frame for frame in frames}, {}
    with open_folder(folder) as source:
        for member in (each for suffix in PICTURES for each in source.ending(suffix)):
            if (frame := wanted.get(member.stem.lstrip("0"))) is None or frame in pictures:
                continue
            try:
                picture, out = Image.open(io.BytesIO(member.read())).convert("RGB"), io.BytesIO()
            except (OSError, Image.DecompressionBombError) as error:
                raise DetbenchError(f"{member.where}: not a readable picture") from error
            size = picture.size
            picture.thumbnail((_PICTURE_SIDE, _PICTURE_SIDE))
            picture.save(out, "JPEG", quality=70)
            uri = "data:image/jpeg;base64," + base64.b64encode(out.getvalue()).decode()
            pictures[frame] = Picture(uri, *size)
    if wanted and not pictures:
        raise DetbenchError(
            f"{folder} has no picture named after a frame, such as {some(wanted.values(), 2)}"
        )
    return pictures


def _outline_above(box3d: Array) -> Array:
    """The footprint's corners, then a stroke from the middle of the front to the centre."""
    x, z, length, width, angle = footprints(box3d[None])[0]
    along = np.array([1, 1, -1, -1, 1, 1, 0]) * length / 2
    across = np.array([0, 1, 1, -1, -1, 0, 0]) * width / 2
    cos, sin = np.cos(angle), np.sin(angle)
    return np.column_stack([x + along * cos - across * sin, -(z + along * sin + across * cos)])


class _Object(NamedTuple):
    kind: str
    boxes: Boxes
    row: int
    title: str


class Painter:
    """Draws the frames of one run at one score cut-off."""

    def __init__(self, outcomes: Outcomes, cutoff: float | None) -> None:
        self.outcomes = outcomes
        self.active, self.missed = outcomes.at(cutoff)
        box = outcomes.paired.gt["box2d"]
        self.extent = [float(box[:, axis].max(initial=0)) for axis in (2, 3)]

    def _objects(self, frame: int) -> list[_Object]:
        """The errors come last, to be drawn on top."""
        outcomes, gt, results = (
            self.outcomes,
            self.outcomes.paired.seen.gt,
            self.outcomes.paired.seen.results,
        )
        found = []
        for row in range(*gt.offsets[frame : frame + 2]):
            if gt.classes[gt.label[row]] == EGO:
                found.append(_Object("ego", gt, row, "the ego vehicle"))
                continue
            kind = "miss" if self.missed[row] else "label" if outcomes.counted[row] else "ignored"
            state = {"miss": "missed", "label": "found", "ignored": "not counted"}[kind]
            title = f"{gt.classes[gt.label[row]]} label, row {gt.row[row]}: {state}"
            found.append(_Object(kind, gt, row, title))
        for row in range(*results.offsets[frame : frame + 2]):
            if self.active[row] and (outcomes.true[row] or outcomes.false[row]):
                kind = "hit" if outcomes.true[row] else "false"
                state = "hit" if kind == "hit" else f"false alarm ({CAUSES[outcomes.cause[row]]})"
                name = f"{results.classes[results.label[row]]}, score {outcomes.score[row]:.3g}"
                found.append(_Object(kind, results, row, f"{name}, {self._fit(row)}: {state}"))
        return sorted(found, key=lambda each: each.kind in ("miss", "false", "ego"))

    def _fit(self, row: int) -> str:
        if not self.outcomes.view.reach:
            return f"IoU {self.outcomes.overlap[row]:.2f}"
        distance = self.outcomes.distance[row]
        return f"{distance:.2f} m from a label" if distance >= 0 else "no label near"

    def draw(self, name: Any, caption: str, picture: Picture | None) -> Drawing:
        frame = int(locate(self.outcomes.paired.frames, np.array([name]))[0])
        objects = self._objects(frame) if frame >= 0 else []
        return _drawing(caption, objects, self.extent, picture)


def _solid(kind: str, boxes: Boxes, row: int) -> Array:
    box: Array = boxes["box3d"][row]
    return np.r_[box[:3], _EGO_OUTLINE, box[6]] if kind == "ego" else box


def _flat_panel(
    objects: list[_Object], extent: list[float], picture: Picture | None
) -> list[Panel]:
    """The image, as far as its size is known, with each object's quadrilateral, mask or box."""
    shapes = [
        Shape(kind, corners, title)
        for kind, boxes, row, title in objects
        for corners in outlines(boxes, row)
    ]
    size, scale = extent, np.ones(2)
    if shapes and "quad" in objects[0].boxes:
        # Aerial images differ widely in size, and YOLO's corners are fractions of it.
        size = np.vstack([shape.corners for shape in shapes]).max(axis=0).tolist()
        if max(extent) <= LARGEST_FRACTION:
            size = [picture.width, picture.height] if picture else [_PICTURE_SIDE] * 2
            scale = np.array(size)
    for _, boxes, row, _ in objects:
        size = boxes["mask_size"][row, ::-1].tolist() if boxes["mask"][row] else size
    if not picture and not (shapes and min(size) > 0):
        return []
    size = [picture.width, picture.height] if picture else size
    shapes = [shape._replace(corners=shape.corners * scale) for shape in shapes]
    return [Panel(shapes, [0, 0, *size], False, picture)]


def _drawing(
    caption: str, objects: list[_Object], extent: list[float], picture: Picture | None
) -> Drawing:
    kinds, drawn = Counter(each.kind for each in objects), objects[-_MOST_SHAPES:]
    solids = [(kind, _solid(kind, boxes, row), title) for kind, boxes, row, title in drawn]
    above = [
        Shape(kind, _outline_above(box), title)
        for kind, box, title in solids
        if box[0] != NO_BOX3D[0] and box[4:6].min() > 0
    ]
    panels = _flat_panel(drawn, extent, picture)
    if above:
        panels.append(Panel(above, _square_around(above), True))
    tally = f"hits {kinds['hit']}, misses {kinds['miss']}, false alarms {kinds['false']}"
    cut = f"; {len(drawn)} of {len(objects):,} shapes drawn" * (len(drawn) < len(objects))
    return Drawing(f"{caption}: {tally}{cut}", panels)


def worst_tracked_frames(result: Result, most: int) -> list[Drawing]:
    """The frames of a tracking result with the most errors, if it has kept its boxes or masks."""
    table, kept = result.objects, result.replay.sequences if result.replay else ()
    if table is None or "label_row" not in table or not kept:
        return []
    wrong, sequences = table["outcome"] != "match", {each.name: each for each in kept}
    errors = Counter(zip(table["sequence"][wrong], table["frame"][wrong].tolist(), strict=True))
    drawings = []
    for (name, frame), _ in errors.most_common(most):
        sides, objects = (sequences[name].gt, sequences[name].results), []
        here = np.flatnonzero((table["sequence"] == name) & (table["frame"] == frame))
        for boxes, column, ids, kinds in zip(
            sides, ("label_row", "result_row"), ("gt_id", "track_id"), _TRACKED, strict=True
        ):
            outcomes = dict(zip(table[column][here].tolist(), table["outcome"][here], strict=True))
            for row in np.flatnonzero(boxes.frames[boxes.frame] == frame).tolist():
                outcome = outcomes.get(boxes.row[row], "not counted")
                title = f"{boxes.classes[boxes.label[row]]}, {ids} {boxes['id'][row]}: {outcome}"
                objects.append(_Object(kinds.get(outcome, "ignored"), boxes, row, title))
        extent = sides[0]["box2d"][:, 2:].max(axis=0, initial=0).tolist()
        drawings.append(_drawing(f"{name}, frame {frame}", objects, extent, None))
    return drawings


def _square_around(shapes: list[Shape]) -> list[float]:
    points = np.vstack([shape.corners for shape in shapes])
    if any(shape.kind == "ego" for shape in shapes):
        # Around the vehicle, and only as far as the boxes that count.
        points = np.vstack([shape.corners for shape in shapes if shape.kind != "ignored"])
        points = np.vstack([points, -points])
    low, high = points.min(axis=0), points.max(axis=0)
    side = max(float((high - low).max()) * 1.15, 20.0)
    return [*((low + high - side) / 2).tolist(), side, side]


def same_bounds(first: Drawing, second: Drawing) -> list[Drawing]:
    """Both drawings with one view from above, so that boxes can be compared by eye."""
    shapes = [s for d in (first, second) for p in d.panels if p.from_above for s in p.shapes]
    return [
        drawing._replace(
            panels=[
                p._replace(bounds=_square_around(shapes)) if p.from_above else p
                for p in drawing.panels
            ]
        )
        for drawing in (first, second)
    ]


class Segment(NamedTuple):
    """Frames `first` to `last` of an object, followed by one track or by none."""

    first: int
    last: int
    track: int | None
    switched: bool


class Timeline(NamedTuple):
    title: str
    first: int
    last: int
    rows: Mapping[int, list[Segment]]


def _segments(frame: Array, track: Array, outcome: Array) -> list[Segment]:
    order = np.argsort(frame, kind="stable")
    frame, track, outcome = frame[order], track[order], outcome[order]
    starts = np.flatnonzero(np.r_[True, (np.diff(frame) > 1) | (track[1:] != track[:-1])])
    ends = np.r_[starts[1:], len(frame)] - 1
    return [
        Segment(
            int(frame[a]),
            int(frame[b]),
            None if outcome[a] == "miss" else int(track[a]),
            outcome[a] == "switch",
        )
        for a, b in list(zip(starts, ends, strict=True))[:_TIMELINE_SEGMENTS]
    ]


def timelines(
    objects: Columns, only: list[tuple[str, str]] | None = None
) -> dict[tuple[str, str], Timeline]:
    """By (sequence, class): the objects with the most switches, in the sequences with the most."""
    switched, labelled = objects["outcome"] == "switch", objects["outcome"] != "false_positive"
    keys = list(zip(objects["sequence"][labelled], objects["class"][labelled], strict=True))
    switches = Counter(dict.fromkeys(keys, 0))
    switches.update(zip(objects["sequence"][switched], objects["class"][switched], strict=True))
    found = {}
    for key in only or [key for key, _ in switches.most_common(_TIMELINE_SEQUENCES)]:
        own = labelled & (objects["sequence"] == key[0]) & (objects["class"] == key[1])
        frame, ids, track, outcome = (
            objects[c][own] for c in ("frame", "gt_id", "track_id", "outcome")
        )
        if not len(frame):
            continue
        trouble = Counter(dict.fromkeys(ids.tolist(), 0))
        trouble.update(ids[outcome == "switch"].tolist())
        rows = {
            item: _segments(frame[ids == item], track[ids == item], outcome[ids == item])
            for item in sorted(item for item, _ in trouble.most_common(_TIMELINE_ROWS))
        }
        shown = f"objects shown {len(rows)} of {len(trouble)}"
        title = f"{key[0]}, {key[1]}: switches {switches[key]}, {shown}"
        found[key] = Timeline(title, int(frame.min()), int(frame.max()), rows)
    return found

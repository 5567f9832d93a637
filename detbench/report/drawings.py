"""Frames and the timelines of identities as shapes, which the report's template turns into SVG."""

import base64
import io
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from detbench.analysis import identities
from detbench.analysis.causes import CAUSES, WRONG_CLASS, Outcomes, telling_cutoffs
from detbench.base.arrays import Array, Columns
from detbench.base.errors import DetbenchError, first_few
from detbench.base.files import PathLike
from detbench.core.run import Run
from detbench.core.tracking import outcomes
from detbench.core.tracking.outcomes import NO_ID
from detbench.data.batch import Paired
from detbench.data.boxes import Boxes, locate
from detbench.data.columns import NO_BOX3D
from detbench.data.drives import EGO
from detbench.data.layout import LARGEST_FRACTION
from detbench.data.masks import masks_of
from detbench.data.overlaps import footprints
from detbench.formats.folders import open_folder
from detbench.formats.yolo import PICTURES
from detbench.pipeline.assemble import batches_of

# A mask's outline strays by no more than this from its pixels, which leaves far fewer corners.
_TOLERANCE = 0.75
_SIZE_FOR_FRACTIONS = (1000, 1000)
_MOST_LINES = 20  # a speckled mask has thousands
_MOST_SHAPES = 300
_PICTURE_SIDE = 1000
_EGO_OUTLINE = (1.5, 1.8, 4.2)  # the height, width and length of a car
_IN_WORDS = {
    "localisation": "box and label are not close enough",
    "duplicate": "its label is already matched",
    "background": "no label is near enough",
    "not_detected": "no detection matches or nearly matches it",
}
# For the labels and the results: their columns among the outcomes, and how each outcome is drawn.
_SIDES = (
    ("label_row", "object", {"match": "label", "switch": "label", "miss": "miss"}),
    ("result_row", "track", {"match": "hit", "switch": "hit", "false_positive": "false"}),
)
MOST_ROWS = 12
_MOST_SEGMENTS = 150
Place = tuple[str, str]  # a sequence and a class


def outlines(boxes: Boxes, row: int) -> list[Array]:
    """Closed lines of (x, y), one for each part and each hole. Something without area has none."""
    if "quad" in boxes:
        return [boxes["quad"][row].reshape(4, 2)[[0, 1, 2, 3, 0]]]
    if boxes["mask"][row]:
        spans = masks_of(boxes.take(np.array([row])), "the masks").spans
        return _around(spans, int(boxes["mask_size"][row, 0]))
    box = boxes["box2d"][row]
    has_area = box[2] > box[0] and box[3] > box[1]
    return [box[[[0, 1], [2, 1], [2, 3], [0, 3], [0, 1]]]] if has_area else []


def _around(spans: Array, height: int) -> list[Array]:
    import shapely

    strips = [
        (x, max(start - x * height, 0), x + 1, min(end - x * height, height))
        for start, end in spans.tolist()
        for x in range(start // height, (end - 1) // height + 1)
    ]
    region = shapely.union_all(shapely.box(*np.reshape(strips, (-1, 4)).T))
    rings = shapely.get_rings(shapely.get_parts(shapely.simplify(region, _TOLERANCE)))
    longest = rings[np.argsort(-shapely.length(rings), kind="stable")[:_MOST_LINES]]
    return [shapely.get_coordinates(ring) for ring in longest]


def _canvas(
    sides: Sequence[Boxes], frame: int, extent: Sequence[float], picture: Sequence[int] | None
) -> tuple[list[float], Array]:
    """The width and height at which to draw a frame, and the factors from outlines to pixels.

    `extent` is as far as the boxes of all frames reach, and `picture` the true size if it is known.
    """
    size, scale = list(extent), np.ones(2)
    parts = [(boxes, np.flatnonzero(boxes.frame == frame)) for boxes in sides]
    if "quad" in sides[0] and max(extent) <= LARGEST_FRACTION:
        size = list(picture or _SIZE_FOR_FRACTIONS)
        scale = np.array(size)
    elif "quad" in sides[0]:
        # Aerial images differ widely in size.
        size = (
            np.vstack([b["box2d"][here, 2:] for b, here in parts]).max(axis=0, initial=0).tolist()
        )
    stated = np.vstack([b["mask_size"][here] for b, here in parts]).max(axis=0, initial=0)
    return list(picture or (stated[::-1].tolist() if stated.all() else size)), scale


class Shape(NamedTuple):
    """A closed line. `kind` is hit, miss, false, label (one that was found), ignored or ego."""

    kind: str
    corners: Array
    title: str
    key: int = 0  # the same for one box in every panel, and in the list of errors


class Picture(NamedTuple):
    uri: str
    width: int
    height: int


class Panel(NamedTuple):
    """One view. `bounds` is left, top, width and height, in pixels or in metres with z up."""

    shapes: list[Shape]
    bounds: list[float]
    from_above: bool
    picture: Picture | None = None


class Drawing(NamedTuple):
    title: str
    panels: list[Panel]
    errors: Sequence[tuple[int, str, str]] = ()  # the key, kind and title of each


def read_pictures(folder: PathLike | None, frames: Iterable[Any]) -> dict[Any, Picture]:
    """The pictures named after these frames, made small enough to embed."""
    if folder is None:
        return {}
    from PIL import Image

    wanted, pictures = {str(frame).lstrip("0"): frame for frame in frames}, {}
    with open_folder(folder) as source:
        for member in (file for suffix in PICTURES for file in source.ending(suffix)):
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
            f"{folder} has no picture named after a frame, such as {first_few(wanted.values(), 2)}"
        )
    return pictures


def _outline_above(box3d: Array) -> Array:
    """The footprint's corners, then a stroke from the middle of the front to the centre."""
    x, z, length, width, angle = footprints(box3d[None])[0]
    along = np.array([1, 1, -1, -1, 1, 1, 0]) * length / 2
    across = np.array([0, 1, 1, -1, -1, 0, 0]) * width / 2
    cos, sin = np.cos(angle), np.sin(angle)
    return np.column_stack([x + along * cos - across * sin, -(z + along * sin + across * cos)])


class Painter:
    """Draws the frames of one run at one score cut-off."""

    def __init__(self, outcomes: Outcomes, cutoff: float | None) -> None:
        self.outcomes = outcomes
        self.least = telling_cutoffs(outcomes.ledger, outcomes.view, cutoff)
        self.active, self.missed = outcomes.above(self.least)
        box = outcomes.paired.gt["box2d"]
        self.extent = [float(box[:, axis].max(initial=0)) for axis in (2, 3)]

    def _boxes(self, frame: int) -> list[tuple[str, list[Array], Array, str]]:
        outcomes, seen = self.outcomes, self.outcomes.paired.seen
        gt, results = seen.gt, seen.results
        boxes: list[tuple[str, list[Array], Array, str]] = []
        for row in range(*gt.offsets[frame : frame + 2]):
            if gt.classes[gt.label[row]] == EGO:
                box = np.r_[gt["box3d"][row, :3], _EGO_OUTLINE, gt["box3d"][row, 6]]
                boxes.append(("ego", [], box, "the ego vehicle"))
                continue
            kind = "miss" if self.missed[row] else "label" if outcomes.counted[row] else "ignored"
            state = {"label": "found", "ignored": "not counted"}.get(kind) or self._why_missed(row)
            title = f"{gt.classes[gt.label[row]]} label, row {gt.row[row]}: {state}"
            boxes.append((kind, outlines(gt, row), gt["box3d"][row], title))
        for row in range(*results.offsets[frame : frame + 2]):
            if self.active[row] and (outcomes.true[row] or outcomes.false[row]):
                kind = "hit" if outcomes.true[row] else "false"
                state = "hit" if kind == "hit" else self._why_false(row)
                name = f"{results.classes[results.label[row]]}, row {results.row[row]}"
                name += f", score {outcomes.score[row]:.3g}"
                title = f"{name}, {self._fit(row)}: {state}"
                boxes.append((kind, outlines(results, row), results["box3d"][row], title))
        return sorted(boxes, key=lambda box: box[0] not in ("miss", "false", "ego"))

    def _why_missed(self, row: int) -> str:
        outcomes, results = self.outcomes, self.outcomes.paired.results
        if not outcomes.missed[row]:
            return f"missed: its box scores only {outcomes.score[outcomes.matched_dt[row]]:.3g}"
        if outcomes.miss_cause[row] != WRONG_CLASS:
            return f"missed: {_IN_WORDS[CAUSES[outcomes.miss_cause[row]]]}"
        alternatives = np.flatnonzero((outcomes.target == row) & (outcomes.cause == WRONG_CLASS))
        best = alternatives[outcomes.score[alternatives].argmax()]
        return f"missed: detected as {results.classes[results.label[best]]}"

    def _why_false(self, row: int) -> str:
        outcomes, gt = self.outcomes, self.outcomes.paired.gt
        if outcomes.cause[row] == WRONG_CLASS:
            return f"false positive: on a label of {gt.classes[gt.label[outcomes.target[row]]]}"
        return f"false positive: {_IN_WORDS[CAUSES[outcomes.cause[row]]]}"

    def _fit(self, row: int) -> str:
        if not self.outcomes.view.reach:
            return f"IoU {self.outcomes.overlap[row]:.2f}"
        distance = self.outcomes.distance[row]
        return f"{distance:.2f} m from a label" if distance >= 0 else "no label near"

    def draw(self, name: Any, caption: str, picture: Picture | None) -> Drawing:
        frame = int(locate(self.outcomes.paired.frames, np.array([name]))[0])
        boxes = self._boxes(frame) if frame >= 0 else []
        kinds = Counter(box[0] for box in boxes)
        boxes, undrawn = boxes[:_MOST_SHAPES], len(boxes[_MOST_SHAPES:])
        sides = self.outcomes.paired.gt, self.outcomes.paired.results
        size, scale = _canvas(sides, frame, self.extent, picture[1:] if picture else None)
        flat = [
            Shape(kind, corners * scale, title, key)
            for key, (kind, lines, _, title) in enumerate(boxes)
            for corners in lines
        ]
        above = [
            Shape(kind, _outline_above(box), title, key)
            for key, (kind, _, box, title) in enumerate(boxes)
            if box[0] != NO_BOX3D[0] and box[4:6].min() > 0
        ]
        panels = []
        # The small ones on top, where they can be pointed at.
        for shapes in (flat, above):
            shapes.sort(key=lambda shape: -np.ptp(shape.corners, axis=0).prod())
        if picture or (flat and min(size) > 0):
            panels.append(Panel(flat, [0, 0, *size], False, picture))
        if above:
            panels.append(Panel(above, _square_around(above), True))
        summary = (
            f"matches {kinds['hit']}, misses {kinds['miss']}, false positives {kinds['false']}"
        )
        if undrawn:
            summary += f"; {undrawn:,} boxes are not drawn"
        errors = [
            (key, box[0], box[3]) for key, box in enumerate(boxes) if box[0] in ("miss", "false")
        ]
        return Drawing(f"{caption}: {summary}", panels, errors)


def _square_around(shapes: list[Shape]) -> list[float]:
    points = np.vstack([shape.corners for shape in shapes])
    if any(shape.kind == "ego" for shape in shapes):
        # Around the vehicle, and only as far as the boxes that count.
        points = np.vstack([shape.corners for shape in shapes if shape.kind != "ignored"])
        points = np.vstack([points, -points])
    low, high = points.min(axis=0), points.max(axis=0)
    side = max(float((high - low).max()) * 1.15, 20.0)
    return [*((low + high - side) / 2).tolist(), side, side]


def share_bounds(drawings: list[Drawing]) -> None:
    """Give the drawings one view from above, so that boxes can be compared by eye."""
    above = [panel for drawing in drawings for panel in drawing.panels if panel.from_above]
    for panel in above:
        panel.bounds[:] = _square_around([shape for other in above for shape in other.shapes])


def _drawing(paired: Paired, frame: int, outcomes: Columns, caption: str) -> Drawing:
    sides, drawn = (paired.gt, paired.results), []
    for boxes, (column, word, kinds) in zip(sides, _SIDES, strict=True):
        by_row = dict(zip(outcomes[column].tolist(), outcomes["outcome"], strict=True))
        for row in range(*boxes.offsets[frame : frame + 2]):
            outcome = by_row.get(boxes.row[row], "not counted")
            name = f"{boxes.classes[boxes.label[row]]}, {word} {boxes['id'][row]}"
            title = f"{name}: {outcome.replace('_', ' ')}"
            drawn.append((kinds.get(outcome, "ignored"), outcome, title, outlines(boxes, row)))
    shapes = [
        Shape(kind, corners, title, key)
        for key, (kind, _, title, lines) in enumerate(drawn)
        for corners in lines
    ]
    errors = [
        (key, kind, title)
        for key, (kind, outcome, title, _) in enumerate(drawn)
        if kind in ("miss", "false") or (kind, outcome) == ("hit", "switch")
    ]
    extent = paired.gt["box2d"][:, 2:].max(axis=0, initial=0).tolist()
    size, seen = _canvas(sides, frame, extent, None)[0], Counter(outcomes["outcome"])
    fn, fp, switches = seen["miss"], seen["false_positive"], seen["switch"]
    summary = f"misses {fn}, false positives {fp}, switches {switches}"
    panels = [Panel(shapes, [0, 0, *size], False)] if shapes and min(size) > 0 else []
    return Drawing(f"{caption}: {summary}", panels, errors)


def worst_tracked_frames(result: Run, most: int) -> list[Drawing]:
    """The frames with most errors, if the run has kept sequences with image boxes or masks."""
    table, batches = result.outcomes, batches_of(result)
    if table is None or "label_row" not in table or not batches:
        return []
    wrong, sequences = table["outcome"] != "match", {batch.name: batch for batch in batches}
    errors = Counter(zip(table["sequence"][wrong], table["frame"][wrong].tolist(), strict=True))
    drawings = []
    for (name, number), _ in errors.most_common(most):
        here = (table["sequence"] == name) & (table["frame"] == number)
        paired, outcomes = sequences[name].paired(), {k: v[here] for k, v in table.items()}
        for frame in np.flatnonzero(paired.frames == number).tolist():
            drawings.append(_drawing(paired, frame, outcomes, f"{name}, frame {number}"))
    return [drawing for drawing in drawings if drawing.panels]


class Segment(NamedTuple):
    """Frames `first` to `last` of an object, followed by one track or by none.

    replaces: the track that it took over from, if it begins with a switch.
    """

    first: int
    last: int
    track: int | None
    replaces: int | None


class Row(NamedTuple):
    item: int
    lost: int
    segments: list[Segment]
    undrawn: int


class Timeline(NamedTuple):
    title: str
    first: int
    last: int
    rows: list[Row]


def _row(objects: Columns, gt_id: int, lost: int) -> Row:
    rows = np.flatnonzero(objects["gt_id"] == gt_id)
    rows = rows[np.argsort(objects["frame"][rows], kind="stable")]
    frame, track, previous = (objects[n][rows] for n in ("frame", "track_id", "previous_track_id"))
    starts = np.flatnonzero(np.r_[True, (np.diff(frame) > 1) | (track[1:] != track[:-1])])
    ends = np.r_[starts[1:], len(frame)] - 1
    columns = frame[starts], frame[ends], track[starts], previous[starts]
    segments = [
        Segment(first, last, *(None if track_id == NO_ID else track_id for track_id in ids))
        for first, last, *ids in zip(*(column.tolist() for column in columns), strict=True)
    ]
    return Row(gt_id, lost, segments[:_MOST_SEGMENTS], len(segments[_MOST_SEGMENTS:]))


def timelines(
    objects: Columns, wanted: Mapping[Place, Sequence[int]] | None = None
) -> dict[Place, Timeline]:
    """Timelines of the `wanted` ids, or of those that lost most, the worst sequence first."""
    lines, share_lost = {}, {}
    for sequence, name, of_class in outcomes.by_class(objects):
        if wanted is not None and (sequence, name) not in wanted:
            continue
        table = identities.losses(of_class)
        lost = dict(zip(table["id"].tolist(), table["idfn"].tolist(), strict=True))
        ids = wanted[sequence, name] if wanted else sorted(lost, key=lambda gt_id: -lost[gt_id])
        if rows := [_row(of_class, i, lost[i]) for i in ids[:MOST_ROWS] if i in lost]:
            share = share_lost[sequence, name] = table["idfn"].sum() / table["frames"].sum()
            drawn = f"{len(rows)} of {len(lost)} ids"
            title = f"{sequence}, {name}: {share:.0%} of the labels are lost; {drawn}"
            frames = of_class["frame"][of_class["gt_id"] != NO_ID]
            lines[sequence, name] = Timeline(title, int(frames.min()), int(frames.max()), rows)
    return {place: lines[place] for place in sorted(lines, key=lambda place: -share_lost[place])}

"""The data from which a page lists every object and draws any frame. objects.js reads it."""

import base64
import io
import zlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from detbench.analysis.causes import CAUSE_MEANINGS
from detbench.analysis.object_tables import BELOW_CUTOFF, IGNORED, SWITCH
from detbench.base.arrays import Array, Columns, Flags, Ints, dense_codes
from detbench.base.errors import DetbenchError, pluralise
from detbench.base.files import PathLike, without_paths
from detbench.base.parallel import cached_property, in_threads
from detbench.core.run import DetectionMatches
from detbench.core.statistics.separation import BACKGROUND
from detbench.data import projection
from detbench.formats.sensors import Sensors, read_image
from detbench.report.judged import CHANGES, KINDS, Judged

# The boxes of one run that a page holds. Tracks in the image pack best, since they move little.
_MOST_BOXES, _MOST_TRACKED_BOXES, _MOST_MASK_BYTES = 400_000, 1_000_000, 5_000_000
_FRAMES_TOGETHER = 50  # of a sequence, which are kept or left out as one so that they play
_MOST_PICTURES, _PICTURE_SIDE = 24, 1300
_SCAN_REACH, _SCAN_CELL = 100.0, 0.1  # metres
_WHOLE = ("outcome", "class", "cause", "change", "cell", "is_label")
_NONE = -(2**30)
_MEANINGS = CAUSE_MEANINGS | {"not_detected": "no detection matches or nearly matches it"}


def _packed(values: Array, scale: float = 0) -> dict[str, Any]:
    """Whole numbers, or others to a step of 1 / `scale`, as compressed differences.

    The bytes of the differences go plane by plane, since the high ones are nearly all 0.
    """
    if scale:
        values = np.nan_to_num((values * scale).clip(_NONE + 1, -_NONE - 1).round(), nan=_NONE)
    steps: Array = np.diff(values.astype(np.int32), prepend=np.int32(0))
    unsigned = ((steps << 1) ^ (steps >> 31)).astype("<u4")
    planes = (int(unsigned.max(initial=0)).bit_length() + 7) // 8
    data = zlib.compress(unsigned.view(np.uint8).reshape(-1, 4).T[:planes].tobytes(), 1)
    return {"planes": planes, "scale": scale, "data": base64.b64encode(data).decode()}


def _measures(side: Judged, rows: Ints) -> dict[str, tuple[Array, float]]:
    """The scores, fits and coordinates of some rows, as box2d_0 and so on, each with its scale."""
    top = np.nanmax(np.abs(side.boxes.get("score", np.zeros(1))), initial=1e-9)
    per_pixel = 10_000 if side.in_fractions else 2
    scales = {"score": 10.0 ** (4 - np.ceil(np.log10(top))), "fit": 100, "box3d": 100}
    return {
        f"{name}_{place}": (part, float(scale))
        for name, scale in (scales | {"box2d": per_pixel, "quad": per_pixel}).items()
        if name in side.boxes
        for place, part in enumerate(np.atleast_2d(side.boxes[name].take(rows, axis=0).T))
    }


def _uri(picture: Any, kind: str, **options: Any) -> str:
    picture.save(out := io.BytesIO(), kind, **options)
    return f"data:image/{kind};base64,{base64.b64encode(out.getvalue()).decode()}"


def _pictures(sensors: Sensors) -> dict[str, Any]:
    """A frame's image, and its scan from above, small enough to embed."""
    from PIL import Image

    pictures = {}
    if sensors.image:
        image = read_image(sensors.image)
        bounds = [0, 0, *image.size]
        image.thumbnail((_PICTURE_SIDE, _PICTURE_SIDE))
        pictures["image"] = {"uri": _uri(image, "jpeg", quality=70), "bounds": bounds}
    ground = np.zeros((0, 2)) if sensors.points is None else sensors.points[:, ::2] * (1, -1)
    near = ground[np.abs(ground).max(axis=1, initial=0) < _SCAN_REACH]
    if len(cells := (near // _SCAN_CELL).astype(int)):
        low, size = cells.min(axis=0), np.ptp(cells, axis=0) + 1
        is_blank = np.ones(size[::-1], bool)
        is_blank[tuple((cells - low).T[::-1])] = False
        bounds = (np.append(low, size) * _SCAN_CELL).tolist()
        pictures["scan"] = {"uri": _uri(Image.fromarray(is_blank), "png"), "bounds": bounds}
    return pictures


def _seen(side: Judged, rows: Ints, sensors: Sensors) -> list[dict[str, Any]]:
    """For each of these boxes, its edges in the image, and the points within it."""
    seen: list[dict[str, Any]] = [{} for _ in rows]
    if "box3d" not in side.boxes:
        return seen
    box3d = side.boxes["box3d"][rows]
    for place in np.flatnonzero(np.isfinite(box3d[:, 0])).tolist():
        if sensors.points is not None and side.boxes["is_label"][rows[place]]:
            seen[place]["points"] = int(projection.points_within(box3d[[place]], sensors.points)[0])
        if sensors.projection is not None and sensors.image and side.is_3d:
            edges = projection.edges_in_image(box3d[[place]], sensors.projection)[0].reshape(-1, 4)
            seen[place]["edges"] = edges[np.isfinite(edges).all(axis=1)].round(1).tolist()
    return seen


@dataclass(frozen=True, eq=False)
class Browser:
    """The objects of one run, or of a baseline and a candidate, on a page.

    number: its place among those of the page.
    worst: the frames that are drawn from the start, by sequence and name.
    data: the root of the images and scans.
    focus: the class that the list starts with, if one has got worse.
    share: the part of a page's room that it may take.
    needs_data: whether a root that cannot be used is an error. A night's page is always written.
    """

    number: int
    sides: Sequence[Judged]
    worst: Sequence[tuple[str, str]]
    data: PathLike | None = None
    focus: str | None = None
    share: float = 1.0
    needs_data: bool = True

    @cached_property
    def _every(self) -> list[tuple[str, str]]:
        names = {name for side in self.sides for name in side.places}
        return sorted(names, key=lambda name: (name[0], len(name[1]) * name[1].isdigit(), name[1]))

    @cached_property
    def _frame_of(self) -> list[Ints]:
        """For each side, the place of each row's frame among the frames of both."""
        places = {name: place for place, name in enumerate(self._every)}
        own = (np.array([places[name] for name in side.places], int) for side in self.sides)
        return [frames[side.boxes["frame"]] for frames, side in zip(own, self.sides, strict=True)]

    def _by_frame(self, rows: Flags, side: int = -1) -> Ints:
        return np.bincount(self._frame_of[side][rows], minlength=len(self._every))

    @cached_property
    def _urgency(self) -> Ints:
        """For each frame, a number by which changes for the worse outrank all other errors."""
        last, worst = self.sides[-1], set(self.worst)
        urgency = self._by_frame(last.is_error) + 10**5 * self._by_frame(last.is_worse)
        urgency += 10**3 * self._by_frame(last.kind == SWITCH)
        return np.asarray(
            urgency + 10**9 * np.array([name in worst for name in self._every], np.int64)
        )

    @cached_property
    def _kept(self) -> tuple[Flags, list[Flags]]:
        """The frames that there is room for, and each side's rows in them."""
        last = self.sides[-1]
        is_compact = last.is_tracking and "box3d" not in last.boxes
        room = self.share * (_MOST_TRACKED_BOXES if is_compact else _MOST_BOXES)
        rows = [np.ones(len(side.kind), bool) for side in self.sides]
        for outcome in (IGNORED, BELOW_CUTOFF):
            if max(map(np.count_nonzero, rows)) > room:
                rows = [
                    r & (s.boxes["outcome"] != outcome)
                    for r, s in zip(rows, self.sides, strict=True)
                ]
        sizes = np.max([self._by_frame(kept, side) for side, kept in enumerate(rows)], axis=0)
        block = np.arange(len(sizes)) // (_FRAMES_TOGETHER if last.is_tracking else 1)
        order = np.argsort(-np.bincount(block, self._urgency), kind="stable")
        fits = np.cumsum(np.bincount(block, sizes)[order]) <= room
        frames = np.isin(block, order[: max(np.count_nonzero(fits), 1)])
        return frames, [kept & frames[of] for kept, of in zip(rows, self._frame_of, strict=True)]

    @cached_property
    def frames(self) -> dict[tuple[str, str], int]:
        """The number of each frame that the page holds, by its sequence and name."""
        kept = np.flatnonzero(self._kept[0]).tolist()
        return {self._every[frame]: place for place, frame in enumerate(kept)}

    def _has_mask(self, side: int) -> Flags:
        """The rows whose masks there is room for, those of the worst frames first."""
        boxes, kept = self.sides[side].boxes, self._kept[1][side]
        if "mask" not in boxes:
            return np.zeros(len(kept), bool)
        sizes = np.array(list(map(len, boxes["mask"]))) * kept
        order = np.argsort(-self._urgency[self._frame_of[side]], kind="stable")
        fits = np.cumsum(sizes[order]) <= _MOST_MASK_BYTES * self.share / len(self.sides)
        return np.asarray(fits[np.argsort(order)] & (sizes > 0))

    @property
    def left_out(self) -> str:
        """A sentence on what there was no room for, if anything."""
        (frames, rows), last = self._kept, self.sides[-1]
        parts, dropped = [], ~rows[-1] & frames[self._frame_of[-1]]
        if size := int(np.count_nonzero(~frames)):
            parts.append(f"the {size:,} of {len(frames):,} frames that have the fewest errors")
        for outcome, words in ((IGNORED, "that are ignored"), (BELOW_CUTOFF, "below the cut-off")):
            if size := (dropped & (last.boxes["outcome"] == outcome)).sum():
                parts.append(f"{pluralise(size, 'box')} {words}")
        masks = rows[-1] & last.boxes.get("mask", np.zeros(len(dropped))).astype(bool)
        if size := (masks & ~self._has_mask(-1)).sum():
            parts.append(f"the masks of {pluralise(size, 'box')}")
        if not parts:
            return ""
        return (
            f"To stay small, the page leaves out {' and '.join(parts)}. detbench draw has them all."
        )

    def _of_side(self, place: int, sensors: dict[int, Sensors]) -> dict[str, Any]:
        side, rows = self.sides[place], np.flatnonzero(self._kept[1][place])
        boxes, frame = side.boxes, (np.cumsum(self._kept[0]) - 1)[self._frame_of[place]]
        whole: Columns = {name: boxes[name] for name in _WHOLE if name in boxes}
        whole |= {f"slices_{byte}": bits for byte, bits in enumerate(boxes["slices"].T)}
        whole["frame"], ids = frame, np.zeros(0, int)
        if side.is_tracking:
            ids, codes = dense_codes(np.append(boxes["id"], boxes["previous"]))
            whole["id"], whole["previous"] = np.split(codes, 2)
            # Along a track every column changes little from one row to the next.
            sequence = np.unique(side.sequences, return_inverse=True)[1][boxes["frame"]]
            track = (2 * sequence + boxes["is_label"]) * len(ids) + whole["id"]
            rows = rows[np.argsort(track[rows], kind="stable")]
        else:
            whole["row"] = boxes["row"]
        new_row = np.full(len(frame) + 1, -1)
        new_row[rows] = np.arange(len(rows))
        partner = new_row[boxes["partner"][rows]]
        columns = {name: (values[rows], 0.0) for name, values in whole.items()}
        columns["partner"] = np.where(partner < 0, 0, partner - np.arange(len(rows))), 0
        columns |= _measures(side, rows)

        extras = defaultdict[int, dict[str, Any]](dict)
        for row in np.flatnonzero(self._has_mask(place)).tolist():
            mask, height = boxes["mask"][row], int(boxes["mask_size"][row, 0])
            extras[int(new_row[row])] |= {"mask": mask, "height": height}
        for number, of_frame in sensors.items():
            here = rows[frame[rows] == number]
            for row, seen in zip(new_row[here].tolist(), _seen(side, here, of_frame), strict=True):
                extras[row] |= seen
        packed = in_threads(lambda column: _packed(*column), list(columns.values()))
        return {
            "size": len(rows),
            "columns": dict(zip(columns, packed, strict=True)),
            "classes": side.classes,
            "causes": side.causes,
            "slices": side.slices,
            "ids": list(map(str, ids.tolist())),
            "extras": extras,
        }

    def _sensors(self) -> tuple[dict[int, Sensors], dict[int, dict[str, Any]]]:
        """The sensors and the pictures of the worst frames, of those that the data root has."""
        with self.sides[-1].data_root(self.data) as root:
            if root is None:
                return {}, {}
            order = np.argsort(-self._urgency, kind="stable").tolist()
            held = (
                n for n in map(self._every.__getitem__, order) if n in self.frames and root.has(*n)
            )
            most = max(len(self.worst), int(_MOST_PICTURES * self.share))
            sensors = {self.frames[name]: root.sensors(*name) for name in islice(held, most)}
            return sensors, {frame: _pictures(of_frame) for frame, of_frame in sensors.items()}

    def document(self) -> dict[str, Any]:
        last, remark = self.sides[-1], ""
        try:
            sensors, pictures = self._sensors()
        except DetbenchError as error:
            if self.needs_data:
                raise
            sensors, pictures = {}, {}
            remark = f"There are no pictures: {without_paths(str(error))}."
        if 0 < len(pictures) < len(self.frames):
            remark = (
                f"The page has the pictures of {pluralise(len(pictures), 'frame')}. "
                "detbench draw and detbench view show any other."
            )
        names, sequence = np.unique([name for name, _ in self.frames], return_inverse=True)
        sizes = np.zeros((len(self.frames), 2))
        for side in self.sides:
            held = [(self.frames[n], frame) for n, frame in side.places.items() if n in self.frames]
            ours, theirs = np.array(held, int).reshape(-1, 2).T
            sizes[ours] = np.maximum(sizes[ours], side.image_sizes[theirs])
        matches = last.run.matches
        rules = matches.rules if isinstance(matches, DetectionMatches) else None
        return {
            "runs": [self._of_side(place, sensors) for place in range(len(self.sides))],
            "frames": [name for _, name in self.frames],
            "sequences": names.tolist(),
            "byFrame": {
                "sequence": _packed(sequence),
                "width": _packed(sizes[:, 0], 1),
                "height": _packed(sizes[:, 1], 1),
            },
            "pictures": pictures,
            "remark": remark,
            "matching": last.matching,
            "focus": self.focus or "",
            "matrix": [*rules.class_names, BACKGROUND] if rules else [],
            "isTracking": last.is_tracking,
            "showsAbove": any(side.shows_above for side in self.sides),
            "is3d": last.is_3d,
            "inFractions": last.in_fractions,
            "byDistance": last.by_distance,
            "words": {**last.wording._asdict(), "kinds": KINDS, "changes": CHANGES},
            "meanings": {"kinds": last.wording.kinds, "causes": _MEANINGS},
        }

"""One sequence on its way from boxes to the ids and similarities that the metrics see."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from detbench.base.arrays import Flags, Floats, Ints, dense_codes, mask_of
from detbench.base.errors import DetbenchError
from detbench.base.parallel import cached_property
from detbench.data import overlaps
from detbench.data.batch import Paired
from detbench.data.boxes import Boxes, stable_order
from detbench.data.overlaps import Pairs
from detbench.kernels.assignment import assign_frames
from detbench.kernels.tracking import number_links

EPSILON = 2.0**-52


def image_similarity(paired: Paired) -> overlaps.Pairs:
    """Image IoU of (label, result). A box with next to no area overlaps nothing."""
    areas = [overlaps.rectangle_area(side["box2d"]) for side in (paired.gt, paired.results)]
    ious = overlaps.union_ratio(overlaps.shared_rectangles(paired.gt, paired.results), *areas)
    labels, results = (area > EPSILON for area in areas)
    if labels.all() and results.all():
        return ious
    return ious.where(labels[ious.first] & results[ious.second])


def repeated_ids(boxes: Boxes, rows: Ints, by_class: bool = False) -> list[tuple[int, int]]:
    """The pairs of `rows`, the earlier first, that have one id within one frame."""
    # Files nearly always list a frame's ids in rising order, or are sorted by id.
    ids, frame = boxes["id"], boxes.frame
    if ((ids[1:] > ids[:-1]) | (frame[1:] != frame[:-1])).all():
        return []
    names, index = dense_codes(ids[rows])
    key = boxes.frame[rows] * len(names) + index
    if by_class:
        key = key * len(boxes.classes) + boxes.label[rows]
    order = np.argsort(key, kind="stable")
    same = np.flatnonzero(np.diff(key[order]) == 0)
    return list(zip(rows[order[same]].tolist(), rows[order[same + 1]].tolist(), strict=True))


def repeat_message(boxes: Boxes, first: int, second: int, where: str) -> str:
    return (
        f"{where}, {boxes.row_word}s {boxes.row[first]} and {boxes.row[second]}: id "
        f"{boxes['id'][first]} is in frame {boxes.frames[boxes.frame[first]]} twice"
    )


def check_ids(boxes: Boxes, rows: Ints, where: str, by_class: bool = False) -> None:
    if repeats := repeated_ids(boxes, rows, by_class):
        raise DetbenchError(repeat_message(boxes, *repeats[0], where))


@dataclass(frozen=True, eq=False, repr=False)
class Side:
    """The boxes of one side that are still in play, as rows of its table."""

    boxes: Boxes
    rows: Ints

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def frame(self) -> Ints:
        return self.boxes.frame if len(self) == len(self.boxes) else self.boxes.frame[self.rows]

    @cached_property
    def offsets(self) -> Ints:
        return np.searchsorted(self.rows, self.boxes.offsets)

    def places(self, boxes: Ints) -> Ints:
        """The position of each of these boxes within its frame."""
        return boxes - self.offsets.take(self.frame.take(boxes))

    @cached_property
    def _ids(self) -> tuple[Ints, Ints]:
        return dense_codes(self.boxes["id"][self.rows])

    @property
    def names(self) -> Ints:
        """The ids as written."""
        return self._ids[0]

    @property
    def ids(self) -> Ints:
        """Each box's index into `names`."""
        return self._ids[1]

    @cached_property
    def lengths(self) -> Ints:
        """The number of boxes of each id."""
        return np.bincount(self.ids, minlength=len(self.names))


@dataclass(frozen=True, eq=False, repr=False)
class Tracks:
    """Labelled objects, tracker boxes, and the similarity of each (object box, tracker box)."""

    gt: Side
    dt: Side
    pairs: Pairs

    @classmethod
    def of(cls, paired: Paired, pairs: Pairs) -> Tracks:
        gt, dt = (Side(side, np.arange(len(side))) for side in (paired.gt, paired.results))
        return cls(gt, dt, pairs)

    @classmethod
    def from_ids(cls, gt: tuple[Ints, Ints], dt: tuple[Ints, Ints], pairs: Pairs) -> Tracks:
        """Tracks from each side's frames and ids, and the pairs, all in any order."""
        frames, index = dense_codes(np.concatenate([gt[0], dt[0]]))
        sides, places = [], []
        for frame, ids in zip(np.split(index, [len(gt[0])]), (gt[1], dt[1]), strict=True):
            order, place = stable_order(frame, len(frames)), np.empty_like(frame)
            place[order] = rows = np.arange(len(frame))
            boxes = Boxes(frames, frame[order], ("",), 0 * rows, order, {"id": ids[order]})
            sides.append(Side(boxes, rows))
            places.append(place)
        first, second = places[0][pairs.first], places[1][pairs.second]
        order = np.argsort(first * len(places[1]) + second, kind="stable")
        return cls(sides[0], sides[1], Pairs(first[order], second[order], pairs.value[order]))

    @classmethod
    def empty(cls) -> Tracks:
        boxes = Boxes.from_arrays([], [], box2d=[], id=[])
        return cls.of(Paired(boxes, boxes), Pairs(boxes.row, boxes.row, np.zeros(0)))

    def keep(self, labels: Flags, results: Flags) -> Tracks:
        if labels.all() and results.all():
            return self
        gt, dt = self.gt, self.dt
        sides = Side(gt.boxes, gt.rows[labels]), Side(dt.boxes, dt.rows[results])
        return Tracks(*sides, self.pairs.among(labels, results))

    def close(self, threshold: float) -> Pairs:
        return self.pairs.where(self.pairs.value >= threshold - EPSILON)

    def by_frame(self, pairs: Pairs) -> tuple[Ints, Ints, Ints, Floats, Ints, Ints]:
        """The pairs as one sparse matrix for each frame, in the form that the solvers take."""
        offsets = np.searchsorted(pairs.first, self.gt.offsets)
        sizes = np.diff(self.gt.offsets), np.diff(self.dt.offsets)
        places = self.gt.places(pairs.first), self.dt.places(pairs.second)
        return offsets, *places, pairs.value, *sizes

    def assign(self, pairs: Pairs) -> Flags:
        """The pairs that make up the assignment of the largest total value in each frame."""
        return assign_frames(*self.by_frame(pairs))

    def without_ignored(
        self, threshold: float, ignored: Flags, excusable: Flags, dropped: Flags | None = None
    ) -> Tracks:
        """Remove the ignored labels with the boxes that match them, and unmatched excusable boxes.

        `dropped` labels go too, but a box that matched one stays.
        """
        removed, close = excusable.copy(), self.close(threshold)
        # Frames are solved one by one, and only one with such a pair can lose or keep a box by it.
        if (in_doubt := ignored[close.first] | excusable[close.second]).any():
            frame = self.dt.frame[close.second]
            close = close.where(mask_of(len(self.dt.boxes.frames), frame[in_doubt])[frame])
            matches = close.where(self.assign(close))
            removed[matches.second] = ignored[matches.first]
        return self.keep(~ignored if dropped is None else ~(ignored | dropped), ~removed)

    @cached_property
    def links(self) -> tuple[Ints, Ints, Ints]:
        """Each pair's link, and the object and track of every link. Links are sorted by object."""
        by_object = stable_order(self.gt.ids, len(self.gt.names))
        offsets, second, _ = self.pairs.by_first(len(self.gt))
        tracks = self.dt.ids[second]
        return number_links(by_object, self.gt.ids, offsets, tracks, len(self.dt.names))

"""The arrays behind `COCOeval`: its matching, its `evalImgs` and its curves in `eval`."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, product, repeat
from operator import itemgetter
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from detbench.base.arrays import (
    Array,
    Columns,
    Flags,
    Floats,
    Ints,
    distinct,
    group_offsets,
    joined_ranges,
)
from detbench.base.errors import DetbenchError
from detbench.benchmarks.coco import shapes
from detbench.data.batch import Paired
from detbench.data.boxes import Boxes, stable_order
from detbench.data.layout import Layout, to_corners
from detbench.data.overlaps import Pairs, crowd_ious, shared_rectangles
from detbench.kernels.matching import FALSE, HIT, match_coco

Annotation: TypeAlias = dict[str, Any]
Reader: TypeAlias = Callable[[Sequence[Annotation]], Array]
# Our addition to each entry of `evalImgs`: its detections, from which a `Result` can be made.
DETECTIONS = "dtAnnotations"
_BLOCK = 512
_LOST_LABEL = (
    "As in pycocotools, the match with the annotation of id 0 counts as a false positive. Number "
    "the annotations from 1, or use result(), which counts it."
)


class Ranked(NamedTuple):
    """The detections of one category by falling score, as matched in one size range.

    rank: each one's place within its image.
    outcomes: `HIT`, `FALSE` or 0 for ignored, as [threshold, detection].
    labels: how many labels count.
    """

    score: Floats
    rank: Ints
    outcomes: Array
    labels: int


def from_entries(entries: Sequence[Any], images: int) -> Iterator[Ranked | None]:
    """Rank each run of `images` entries, which is one category in one size range."""
    for start in range(0, len(entries), images or 1):
        filled = [entry for entry in entries[start : start + images] if entry is not None]
        if not filled:
            yield None
            continue
        scores = [entry["dtScores"] for entry in filled]
        score = np.fromiter(chain.from_iterable(scores), np.float64)
        sizes = np.fromiter(map(len, scores), np.int64)
        rank = joined_ranges(0, sizes)
        matched, excused, ignored = (
            np.concatenate([entry[name] for entry in filled], axis=-1) != 0
            for name in ("dtMatches", "dtIgnore", "gtIgnore")
        )
        order = np.argsort(-score, kind="stable")
        outcomes = np.where(matched, np.uint8(HIT), np.uint8(FALSE)) * ~excused
        yield Ranked(score[order], rank[order], outcomes[:, order], int((~ignored).sum()))


def _curve(outcomes: Array, score: Floats, gt: int, levels: Floats) -> tuple[Array, Array, float]:
    """The precision and the score at each recall level, and the final recall."""
    judged = np.flatnonzero(outcomes != 0)
    hits = np.flatnonzero(outcomes[judged] == HIT)
    tp = np.arange(len(hits) + 1)
    # Point 0 is the start of the curve, then comes each hit, and last a point for "never".
    precision, cutoff = np.zeros((2, len(hits) + 2))
    precision[1:-1] = tp[1:] / (hits + 1 + 2.0**-52)
    cutoff[0], cutoff[1:-1] = score[0] if len(score) else 0, score[judged[hits]]
    point = np.searchsorted(tp / gt, levels)
    # pycocotools stops at the first level that is never reached, even if lower ones follow.
    point[np.logical_or.accumulate(point > len(hits))] = -1
    return np.maximum.accumulate(precision[::-1])[::-1][point], cutoff[point], len(hits) / gt


def curves(groups: Iterable[Ranked | None], params: Any, counts: Sequence[int]) -> Columns:
    """Fill the arrays. `counts` are of thresholds, recall levels, categories, sizes and caps."""
    precision, scores = np.full(counts, -1.0), np.full(counts, -1.0)
    recall, levels = np.full([counts[0], *counts[2:]], -1.0), np.asarray(params.recThrs, float)
    for (category, size), group in zip(product(*map(range, counts[2:4])), groups, strict=False):
        if group is None or not group.labels:
            continue
        for cap, most in enumerate(params.maxDets):
            kept = np.flatnonzero(group.rank < most)
            score, place = group.score[kept], (category, size, cap)
            for level, outcomes in enumerate(group.outcomes.take(kept, axis=1)):
                by_recall = (level, slice(None), *place)
                curve = _curve(outcomes, score, group.labels, levels)
                precision[by_recall], scores[by_recall], recall[(level, *place)] = curve
    return {"precision": precision, "recall": recall, "scores": scores}


class Irregular(Exception):
    """Input whose score follows from accidents of pycocotools' loop, which must therefore run."""


def chosen(coco: Any, params: Any) -> list[Annotation]:
    """The annotations of the chosen images and categories, as the index of `coco` has them."""
    categories = set(np.asarray(params.catIds).tolist()) if params.useCats else []
    images = np.unique(params.imgIds).tolist()
    return list(coco.loadAnns(coco.getAnnIds(images, categories))) if images else []


def _places(field: str, ids: Iterable[Any]) -> Reader:
    """A reader of where each annotation's id stands among `ids`, or -1."""
    place = {value: index for index, value in enumerate(np.asarray(ids).tolist())}
    return lambda block: np.fromiter(
        map(place.get, map(itemgetter(field), block), repeat(-1)), np.int64, len(block)
    )


def _numbers(name: str, field: str, width: int, block: Sequence[Annotation]) -> Array:
    """One number of each annotation, or a row of `width` numbers."""
    try:
        values = list(map(itemgetter(field), block))
        if width and set(map(len, values)) - {width}:
            raise ValueError(f"expected {width} numbers")
        numbers = np.fromiter(chain.from_iterable(values) if width else values, np.float64)
    except KeyError as error:
        raise DetbenchError(f"{name}: an annotation has no {field}") from error
    except (TypeError, ValueError) as error:
        raise DetbenchError(f"{name}: an annotation has a wrong {field}: {error}") from error
    return numbers.reshape(-1, width) if width else numbers


def _fields(params: Any, are_labels: bool) -> dict[str, int]:
    """The numbers that the matching reads, and the width of those that are rows."""
    fields = {"id": 0, "area": 0} | ({} if are_labels else {"score": 0})
    if params.iouType == "keypoints":
        fields["keypoints"] = 3 * len(params.kpt_oks_sigmas)
        return fields | ({"num_keypoints": 0, "bbox": 4} if are_labels else {})
    return fields | ({"bbox": 4} if params.iouType == "bbox" else {})


class Side(NamedTuple):
    """Annotations by cell, which is one category in one image, and then by falling score.

    rows: index `annotations`.
    rank: each one's place in its cell.
    """

    coco: Any
    annotations: list[Annotation]
    rows: Ints
    cell: Ints
    rank: Ints
    numbers: Columns

    @classmethod
    def of(cls, coco: Any, params: Any, are_labels: bool) -> Side:
        annotations, name = chosen(coco, params), "cocoGt" if are_labels else "cocoDt"
        readers: dict[str, Reader] = {
            field: partial(_numbers, name, field, width)
            for field, width in _fields(params, are_labels).items()
        }
        readers["image"] = _places("image_id", params.imgIds)
        readers["category"] = _places("category_id", params.catIds)
        # All fields of a block are read while it is still in the processor's cache.
        starts = range(0, len(annotations) or 1, _BLOCK)
        blocks = (annotations[start : start + _BLOCK] for start in starts)
        parts = zip(*([read(block) for read in readers.values()] for block in blocks), strict=True)
        numbers = dict(zip(readers, map(np.concatenate, parts), strict=True))
        image, category = numbers.pop("image"), numbers.pop("category")
        cell = image + category * len(params.imgIds) if params.useCats else image
        rows = np.flatnonzero((image >= 0) & (category >= 0))
        # Stable sorts, the least significant key first.
        rows = rows if params.useCats else rows[np.argsort(category[rows], kind="stable")]
        rows = rows if are_labels else rows[np.argsort(-numbers["score"][rows], kind="stable")]
        rows = rows[stable_order(image[rows], len(params.imgIds))]
        rows = rows[stable_order(category[rows], len(params.catIds))] if params.useCats else rows
        rank = np.arange(len(rows)) - np.searchsorted(cell[rows], cell[rows])
        kept = slice(None) if are_labels else rank < params.maxDets[-1]
        rows = rows[kept]
        numbers = {field: values.take(rows, axis=0) for field, values in numbers.items()}
        return cls(coco, annotations, rows, cell[rows], rank[kept], numbers)

    def listed(self) -> list[Annotation]:
        return [self.annotations[row] for row in self.rows.tolist()]

    def in_ranges(self, ranges: Any) -> Array:
        area, (low, high) = self.numbers["area"][:, None], np.reshape(ranges, (-1, 2)).T
        return np.asarray(~((area < low) | (area > high)))

    def table(self, cells: Ints) -> Boxes:
        """A table in which each cell is a frame, so that only its own annotations are paired."""
        columns, frame = {}, np.searchsorted(cells, self.cell)
        if "bbox" in self.numbers:
            box = _finite(self.numbers["bbox"])
            columns["box2d"] = to_corners(box, Layout(), "xywh")
            columns["box_area"] = box[:, 2] * box[:, 3]
        return Boxes(cells, frame, ("",), np.zeros_like(frame), np.arange(len(frame)), columns)


def _finite(values: Array) -> Array:
    # To pycocotools an overlap of NaN is a match. The bound keeps products finite too.
    if not (np.abs(values) < 1e100).all():
        raise Irregular
    return values


def _overlaps(gt: Side, dt: Side, crowd: Flags, params: Any) -> Pairs:
    cells, kind = distinct(gt.cell, dt.cell), params.iouType
    gt_boxes, dt_boxes = gt.table(cells).with_columns(crowd=crowd), dt.table(cells)
    if kind == "bbox":
        shared = shared_rectangles(dt_boxes, gt_boxes)
        return crowd_ious(shared, dt_boxes["box_area"], gt_boxes["box_area"], crowd)
    if kind == "segm":
        from pycocotools.mask import iou

        # Its own code measures its own masks, so that damaged ones fare as they do there.
        dt_masks, gt_masks = (list(map(side.coco.annToRLE, side.listed())) for side in (dt, gt))
        crowds = crowd.astype(np.uint8)
        return shapes.by_frame(
            Paired(gt_boxes, dt_boxes), lambda a, b: iou(dt_masks[a], gt_masks[b], crowds[b])
        )
    sigmas = np.ravel(params.kpt_oks_sigmas).tolist()
    points = [_finite(side.numbers["keypoints"]).reshape(-1, len(sigmas), 3) for side in (gt, dt)]
    paired = Paired(gt_boxes.with_columns(area=_finite(gt.numbers["area"])), dt_boxes)
    return shapes.keypoint_overlaps(paired, points[0], points[1], sigmas)


@dataclass(frozen=True, eq=False)
class Matches:
    """Two sides with overlaps. `counted` is [label, size], and `inside` [detection, size]."""

    params: Any
    gt: Side
    dt: Side
    overlaps: Pairs
    crowd: Flags
    counted: Array
    inside: Array

    @classmethod
    def of(cls, coco_gt: Any, coco_dt: Any, params: Any) -> Matches:
        """Measure overlaps. `params` has its images, categories and caps in order, and stays so."""
        thresholds, categories = np.asarray(params.iouThrs, float), params.catIds
        is_pose = params.iouType == "keypoints"
        repeats = len(set(categories)) < len(categories)
        if not (thresholds > 0).all() or repeats or (is_pose and not params.useCats):
            raise Irregular
        gt, dt = Side.of(coco_gt, params, True), Side.of(coco_dt, params, False)
        # A label stays free after a match with such an id.
        if (dt.numbers["id"] <= 0).any():
            raise Irregular
        crowd = np.array([bool(label.get("iscrowd")) for label in gt.listed()], bool)
        ignored = crowd | (gt.numbers["num_keypoints"] == 0) if is_pose else crowd
        counted = gt.in_ranges(params.areaRng) & ~ignored[:, None]
        overlaps = _overlaps(gt, dt, crowd, params)
        return cls(params, gt, dt, overlaps, crowd, counted, dt.in_ranges(params.areaRng))

    def _matched(self, with_matched_gt: bool) -> tuple[Array, Array]:
        """The outcomes, and if wanted the labels taken, as [detection, size, threshold]."""
        thresholds, zero = np.array(self.params.iouThrs, float), self.gt.numbers["id"] == 0
        rising, rows, sizes = np.sort(thresholds), len(self.inside), len(self.params.areaRng)
        recorded = sizes if with_matched_gt or zero.any() else 0
        pairs, roles = self.overlaps.by_first(rows), (self.crowd, self.counted, self.inside)
        width = recorded * len(rising)
        outcomes, matched_gt = match_coco(np.arange(rows), *pairs, rising, *roles, width)
        place = slice(None) if (rising == thresholds).all() else rising.searchsorted(thresholds)
        outcomes = outcomes.reshape(rows, sizes, len(rising))[..., place]
        matched_gt = matched_gt.reshape(rows, recorded, len(rising))[..., place]
        # pycocotools records a match as the label's id, and takes 0 for none.
        for row in np.flatnonzero(zero):
            lost = np.nonzero((matched_gt == row) & (outcomes == HIT))
            outcomes[lost] = FALSE * self.inside[lost[:2]]
            if len(lost[0]):
                warnings.warn(_LOST_LABEL, stacklevel=1)
        return outcomes, matched_gt

    @property
    def _categories(self) -> list[Any]:
        return list(self.params.catIds) if self.params.useCats else [-1]

    def ranked(self) -> Iterator[Ranked]:
        """The ranked detections of each category, in each size range."""
        edges = np.arange(len(self._categories) + 1) * len(self.params.imgIds)
        dt_edges, gt_edges = self.dt.cell.searchsorted(edges), self.gt.cell.searchsorted(edges)
        score, outcomes = self.dt.numbers["score"], self._matched(False)[0]
        for dt_span, gt_span in zip(_spans(dt_edges), _spans(gt_edges), strict=True):
            rows = dt_span.start + np.argsort(-score[dt_span], kind="stable")
            totals = self.counted[gt_span].sum(axis=0).tolist()
            for of_size, total in zip(outcomes[rows].transpose(1, 2, 0), totals, strict=True):
                yield Ranked(score[rows], self.dt.rank[rows], of_size, total)

    def entries(self) -> list[dict[str, Any] | None]:
        """`evalImgs`: by category, size range and image, with None for an empty cell."""
        params, gt, dt = self.params, self.gt, self.dt
        images, categories, sizes = params.imgIds, self._categories, len(params.areaRng)
        cells, detections = distinct(gt.cell, dt.cell), dt.listed()
        dt_spans, gt_spans = (
            _spans(group_offsets(cells.searchsorted(side.cell), len(cells))) for side in (dt, gt)
        )
        dt_ids = [detection["id"] for detection in detections]
        gt_ids = [label["id"] for label in gt.listed()]
        scores, members = dt.numbers["score"].tolist(), [detections[span] for span in dt_spans]
        outcomes, matched_by_size = self._matched(True)
        entries: list[Any] = [None] * (len(categories) * sizes * len(images))
        for size, bounds in enumerate(params.areaRng):
            matched_gt, ignored = matched_by_size[:, size].T, ~self.counted[:, size]
            taken = np.append(gt.numbers["id"], 0)[matched_gt]
            takers = np.zeros((len(matched_gt), len(gt_ids) + 1))
            takers[np.arange(len(matched_gt))[:, None], matched_gt] = dt.numbers["id"]
            # Within a cell, the labels that count come first.
            order = np.lexsort((ignored, gt.cell))
            takers, ignored = takers[:, order], ignored[order].astype(np.int64)
            ordered_ids = [gt_ids[row] for row in order.tolist()]
            excused = outcomes[:, size].T == 0
            by_cell = zip(cells.tolist(), dt_spans, gt_spans, members, strict=True)
            for cell, dt_span, gt_span, held in by_cell:
                category, image = divmod(cell, len(images))
                entries[(category * sizes + size) * len(images) + image] = {
                    "image_id": images[image],
                    "category_id": categories[category],
                    "aRng": bounds,
                    "maxDet": params.maxDets[-1],
                    "dtIds": dt_ids[dt_span],
                    "gtIds": ordered_ids[gt_span],
                    "dtMatches": taken[:, dt_span],
                    "gtMatches": takers[:, gt_span],
                    "dtScores": scores[dt_span],
                    "gtIgnore": ignored[gt_span],
                    "dtIgnore": excused[:, dt_span],
                    DETECTIONS: held,
                }
        return entries


def _spans(offsets: Ints) -> list[slice]:
    return list(map(slice, offsets[:-1].tolist(), offsets[1:].tolist()))

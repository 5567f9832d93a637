"""The matching behind `COCOeval.evaluate`, on arrays, and its form as `evalImgs`."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, repeat
from operator import itemgetter
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from detbench.base.arrays import Array, Flags, Floats, Ints, distinct, group_offsets
from detbench.base.errors import DetbenchError
from detbench.benchmarks.coco import shapes
from detbench.compat.coco_curves import Ranked
from detbench.data.boxes import Boxes
from detbench.data.layout import Layout, to_corners
from detbench.data.overlaps import Pairs, crowd_ious, shared_rectangles
from detbench.data.paired import Paired
from detbench.kernels.matching import FALSE, HIT, match_coco

Annotation: TypeAlias = dict[str, Any]
# Our addition to each entry of `evalImgs`: its detections, from which a `Result` can be made.
DETECTIONS = "dtAnnotations"


class Irregular(Exception):
    """Input whose score follows from accidents of pycocotools' loop, which must therefore run."""


def chosen(coco: Any, params: Any) -> list[Annotation]:
    """The annotations of the chosen images and categories, as the index of `coco` has them."""
    categories = set(np.asarray(params.catIds).tolist()) if params.useCats else []
    images = np.unique(params.imgIds).tolist()
    found: list[Annotation] = coco.loadAnns(coco.getAnnIds(images, categories)) if images else []
    return found


def _places(annotations: Sequence[Annotation], field: str, ids: Iterable[Any]) -> Ints:
    place = {each: index for index, each in enumerate(np.asarray(ids).tolist())}
    found = map(place.get, map(itemgetter(field), annotations), repeat(-1))
    return np.fromiter(found, np.int64, len(annotations))


def _numbers(annotations: Sequence[Annotation], field: str, name: str, width: int = 0) -> Array:
    """One number of each annotation, or a row of `width` numbers."""
    try:
        values = list(map(itemgetter(field), annotations))
        if width and set(map(len, values)) - {width}:
            raise ValueError(f"expected {width} numbers")
        numbers = np.fromiter(chain.from_iterable(values) if width else values, np.float64)
    except KeyError as error:
        raise DetbenchError(f"{name}: an annotation has no {field}") from error
    except (TypeError, ValueError) as error:
        raise DetbenchError(f"{name}: an annotation has a wrong {field}: {error}") from error
    return numbers.reshape(-1, width) if width else numbers


class Side(NamedTuple):
    """Annotations by cell, which is one category in one image. `rows` indexes `annotations`."""

    name: str
    coco: Any
    annotations: list[Annotation]
    rows: Ints
    cell: Ints
    score: Floats

    @classmethod
    def of(cls, name: str, coco: Any, params: Any, is_scored: bool) -> Side:
        annotations = chosen(coco, params)
        image = _places(annotations, "image_id", params.imgIds)
        category = _places(annotations, "category_id", params.catIds)
        cell = image + category * len(params.imgIds) * bool(params.useCats)
        score = _numbers(annotations, "score", name) if is_scored else np.zeros(len(cell))
        rows = np.lexsort((-score, cell) if params.useCats else (category, -score, cell))
        rows = rows[(image[rows] >= 0) & (category[rows] >= 0)]
        return cls(name, coco, annotations, rows, cell[rows], score[rows])

    @property
    def rank(self) -> Ints:
        """Each annotation's place in its cell."""
        return np.arange(len(self.cell)) - np.searchsorted(self.cell, self.cell)

    def capped(self, most: int) -> Side:
        kept = self.rank < most
        return self._replace(rows=self.rows[kept], cell=self.cell[kept], score=self.score[kept])

    def numbers(self, field: str, width: int = 0) -> Array:
        return _numbers(self.annotations, field, self.name, width)[self.rows]

    def listed(self) -> list[Annotation]:
        return [self.annotations[row] for row in self.rows.tolist()]

    def in_ranges(self, ranges: Any) -> Array:
        area, (low, high) = self.numbers("area")[:, None], np.reshape(ranges, (-1, 2)).T
        return np.asarray(~((area < low) | (area > high)))

    def table(self, cells: Ints, has_boxes: bool) -> Boxes:
        """Each cell is a frame, so that only its own annotations are paired."""
        columns, frame = {}, np.searchsorted(cells, self.cell)
        if has_boxes:
            box = _finite(self.numbers("bbox", 4))
            columns["box2d"] = to_corners(box, Layout(), "xywh")
            columns["box_area"] = box[:, 2] * box[:, 3]
        return Boxes(cells, frame, ("",), np.zeros_like(frame), np.arange(len(frame)), columns)


def _finite(values: Array) -> Array:
    # To pycocotools an overlap of NaN is a match. The bound keeps products finite too.
    if not (np.abs(values) < 1e100).all():
        raise Irregular
    return values


def _overlaps(labels: Side, found: Side, crowd: Flags, params: Any) -> Pairs:
    cells, kind = distinct(labels.cell, found.cell), params.iouType
    gt = labels.table(cells, kind != "segm").with_columns(crowd=crowd)
    results = found.table(cells, kind == "bbox")
    if kind == "bbox":
        shared = shared_rectangles(results, gt)
        return crowd_ious(shared, results["box_area"], gt["box_area"], crowd)
    if kind == "segm":
        masks = [list(map(side.coco.annToRLE, side.listed())) for side in (labels, found)]
        return shapes.mask_overlaps(Paired(gt, results), *masks)
    sigmas = np.ravel(params.kpt_oks_sigmas).tolist()
    points = [
        _finite(side.numbers("keypoints", 3 * len(sigmas))).reshape(-1, len(sigmas), 3)
        for side in (labels, found)
    ]
    paired = Paired(gt.with_columns(area=_finite(labels.numbers("area"))), results)
    return shapes.keypoint_overlaps(paired, points[0], points[1], sigmas)


@dataclass(frozen=True, eq=False)
class Matches:
    """`counted` is [label, size]; `steps` and `partner` are [detection, size, threshold]."""

    params: Any
    labels: Side
    found: Side
    counted: Array
    steps: Array
    partner: Array

    @classmethod
    def of(cls, gt: Any, results: Any, params: Any) -> Matches:
        """`params` has its images, categories and caps in order, and is not changed later."""
        thresholds, categories = np.asarray(params.iouThrs, float), params.catIds
        is_pose = params.iouType == "keypoints"
        repeats = len(set(categories)) < len(categories)
        if not (thresholds > 0).all() or repeats or (is_pose and not params.useCats):
            raise Irregular
        labels = Side.of("cocoGt", gt, params, False)
        found = Side.of("cocoDt", results, params, True).capped(params.maxDets[-1])
        # A label stays free after a match with such an id.
        if (found.numbers("id") <= 0).any():
            raise Irregular
        crowd = np.array([bool(each.get("iscrowd")) for each in labels.listed()], bool)
        ignored = crowd | (labels.numbers("num_keypoints") == 0) if is_pose else crowd
        counted = labels.in_ranges(params.areaRng) & ~ignored[:, None]
        inside = found.in_ranges(params.areaRng)
        candidates = _overlaps(labels, found, crowd, params).by_first(len(inside))
        rising, order = np.sort(thresholds), np.arange(len(inside))
        shape = len(order), len(params.areaRng), len(rising)
        tables = match_coco(order, *candidates, rising, crowd, counted, inside, shape[1] * shape[2])
        place = slice(None) if (rising == thresholds).all() else rising.searchsorted(thresholds)
        steps, partner = (table.reshape(shape)[..., place] for table in tables)
        _lose_label_zero(labels, inside, steps, partner)
        return cls(params, labels, found, counted, steps, partner)

    @property
    def _categories(self) -> list[Any]:
        return list(self.params.catIds) if self.params.useCats else [-1]

    def ranked(self) -> Iterator[Ranked]:
        """For each category and then each size range."""
        edges = np.arange(len(self._categories) + 1) * len(self.params.imgIds)
        own, labelled = self.found.cell.searchsorted(edges), self.labels.cell.searchsorted(edges)
        rank = self.found.rank
        for at in range(len(edges) - 1):
            rows = own[at] + np.argsort(-self.found.score[own[at] : own[at + 1]], kind="stable")
            totals = self.counted[labelled[at] : labelled[at + 1]].sum(axis=0).tolist()
            for steps, total in zip(self.steps[rows].transpose(1, 2, 0), totals, strict=True):
                yield Ranked(self.found.score[rows], rank[rows], steps, total)

    def entries(self) -> list[dict[str, Any] | None]:
        """`evalImgs`: by category, size range and image, with None for an empty cell."""
        params, labels, found = self.params, self.labels, self.found
        images, categories, sizes = params.imgIds, self._categories, len(params.areaRng)
        cells, detections = distinct(labels.cell, found.cell), found.listed()
        own, labelled = (
            _spans(group_offsets(cells.searchsorted(side.cell), len(cells)))
            for side in (found, labels)
        )
        ids, label_ids = ([each["id"] for each in side] for side in (detections, labels.listed()))
        scores, members = found.score.tolist(), [detections[span] for span in own]
        entries: list[Any] = [None] * (len(categories) * sizes * len(images))
        for size, bounds in enumerate(params.areaRng):
            partner, ignored = self.partner[:, size].T, ~self.counted[:, size]
            taken = np.array([*label_ids, 0], float)[partner]
            takers = np.zeros((len(partner), len(label_ids) + 1))
            takers[np.arange(len(partner))[:, None], partner] = np.array(ids, float)
            # Within a cell, the labels that count come first.
            order = np.lexsort((ignored, labels.cell))
            takers, ignored = takers[:, order], ignored[order].astype(np.int64)
            ordered_ids = [label_ids[row] for row in order.tolist()]
            excused = self.steps[:, size].T == 0
            for cell, dt, gt, held in zip(cells.tolist(), own, labelled, members, strict=True):
                category, image = divmod(cell, len(images))
                entries[(category * sizes + size) * len(images) + image] = {
                    "image_id": images[image],
                    "category_id": categories[category],
                    "aRng": bounds,
                    "maxDet": params.maxDets[-1],
                    "dtIds": ids[dt],
                    "gtIds": ordered_ids[gt],
                    "dtMatches": taken[:, dt],
                    "gtMatches": takers[:, gt],
                    "dtScores": scores[dt],
                    "gtIgnore": ignored[gt],
                    "dtIgnore": excused[:, dt],
                    DETECTIONS: held,
                }
        return entries


def _spans(offsets: Ints) -> list[slice]:
    return list(map(slice, offsets[:-1].tolist(), offsets[1:].tolist()))


def _lose_label_zero(labels: Side, inside: Array, steps: Array, partner: Array) -> None:
    """pycocotools records a match as the label's id, and takes 0 for none."""
    for row in np.flatnonzero(labels.numbers("id") == 0):
        lost = np.nonzero((partner == row) & (steps == HIT))
        steps[lost] = FALSE * inside[lost[:2]]
        if len(lost[0]):
            warnings.warn(
                "As in pycocotools, the match with the annotation of id 0 counts as a false "
                "positive. Number the annotations from 1, or use result(), which counts it.",
                stacklevel=4,
            )

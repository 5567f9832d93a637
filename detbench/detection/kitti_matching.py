"""KITTI's matching: the role of each box at each level, and the overlaps that it goes by."""

from __future__ import annotations

from typing import NamedTuple

import msgspec
import numpy as np

from detbench import pairs
from detbench.arrays import Array, Columns, Flags, Floats
from detbench.boxes import NO_BOX3D, Boxes
from detbench.detection.kitti_config import Level
from detbench.detection.ledger import entry_table, label_table
from detbench.kernels.matching import ABSORBING, COUNTED, NORMAL, SMALL, match_kitti
from detbench.pairs import Pairs
from detbench.parallel import both, in_threads
from detbench.scene import Inside, Scene

MATCHINGS = ("bbox", "bev", "3d", "bev_loose", "3d_loose")


class KittiClass(msgspec.Struct, frozen=True):
    name: str
    iou: dict[str, float]
    neighbours: list[str]


class Overlap(NamedTuple):
    """One geometry's (result, label) IoUs, and what regions cover of each result."""

    iou: Pairs
    in_region: Pairs
    size: Floats


def match_classes(
    classes: list[KittiClass],
    levels: list[Level],
    region: Flags,
    scene: Scene,
    inside: Inside,
    jobs: int | None,
) -> tuple[Columns, Columns]:
    """The ledger's entries and labels. `region` marks the labels that are DontCare regions."""
    gt, results = scene.gt, scene.results
    names = [rule.name for rule in classes]
    flat, solid = both(
        lambda: _image_overlap(scene, region), lambda: _solid_overlaps(scene, region), jobs
    )
    overlap = {"bbox": flat, **solid}
    counted = np.column_stack([_counts_at(gt, level) for level in levels])
    counted &= inside.labels[:, None]
    small = np.column_stack([_is_small(results, level) for level in levels])
    by_score = np.argsort(-results["score"], kind="stable")
    label_class, result_class = (side.class_index(names) for side in (gt, results))

    def match_class(index: int) -> Columns:
        rule, own = classes[index], result_class == index
        label_roles = np.zeros(counted.shape, np.uint8)
        label_roles[(label_class == index) | gt.is_class(rule.neighbours)] = ABSORBING
        label_roles[(label_class == index)[:, None] & counted] = COUNTED
        roles = np.where(small, SMALL, np.where(own, NORMAL, 0)[:, None]).astype(np.uint8)
        takes_part = own.copy()
        for each in overlap.values():
            # A small result can take a label whatever its own class is.
            near = each.iou.value > min(rule.iou.values(), default=1)
            first, second = each.iou.first[near], each.iou.second[near]
            takes_part[first[(label_roles[second, 0] > 0) & small[first].any(axis=1)]] = True
        order = by_score[takes_part[by_score]]
        matched = []
        for matching in MATCHINGS:
            each, threshold = overlap[matching.removesuffix("_loose")], rule.iou.get(matching)
            entry_roles = roles[order] * (threshold is not None)
            forgiven = pairs.covered(each.in_region, each.size, threshold or 0) | ~inside.results
            matched.append(
                match_kitti(
                    order,
                    results["score"],
                    *each.iou.by_first(len(results)),
                    threshold or 0,
                    label_roles,
                    entry_roles,
                    forgiven[order],
                    gt["alpha"],
                    results["alpha"] if matching == "bbox" else np.zeros(0),
                )
            )
        steps, partner, similarity = zip(*matched, strict=True)
        return entry_table(
            scene,
            np.broadcast_to(index, len(results)),
            order,
            steps=np.hstack(steps),
            partner=np.hstack(partner),
            similarity=similarity[0],
        )

    tables = in_threads(match_class, range(len(classes)), jobs)
    entries = {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}
    return entries, label_table(scene, label_class, np.tile(counted, len(MATCHINGS)))


def _counts_at(gt: Boxes, level: Level) -> Flags:
    counted = np.ones(len(gt), bool)
    if level.min_height is not None:
        counted &= gt["box2d"][:, 3] - gt["box2d"][:, 1] > level.min_height
    if level.max_occlusion is not None:
        counted &= gt["occlusion"] <= level.max_occlusion
    if level.max_truncation is not None:
        counted &= gt["truncation"] <= level.max_truncation
    return counted


def _is_small(results: Boxes, level: Level) -> Flags:
    small: Flags = np.abs(results["box2d"][:, 3] - results["box2d"][:, 1]) < (level.min_height or 0)
    return small


def _overlap(shared: Pairs, size: Floats, label_size: Floats, region: Flags) -> Overlap:
    on_region = region[shared.second]
    iou = pairs.union_ratio(shared.where(~on_region), size, label_size)
    return Overlap(iou, shared.where(on_region), size)


def _image_overlap(scene: Scene, region: Flags) -> Overlap:
    areas = [pairs.rectangle_area(side["box2d"]) for side in (scene.results, scene.gt)]
    return _overlap(pairs.shared_rectangles(scene.results, scene.gt), areas[0], areas[1], region)


def _solid_overlaps(scene: Scene, region: Flags) -> dict[str, Overlap]:
    found, truth = scene.results["box3d"], scene.gt["box3d"]
    shared = pairs.shared_footprints(scene.results, scene.gt)
    above = _overlap(shared, pairs.footprint_area(found), pairs.footprint_area(truth), region)
    # To the devkit a placeholder is a unit square, so that of a DontCare covers a result's.
    has_region = np.zeros(len(scene.frames), bool)
    has_region[scene.gt.frame[region & _is_placeholder(truth)]] = True
    hidden = np.flatnonzero(has_region[scene.results.frame] & _is_placeholder(found))
    extra = Pairs(hidden, hidden, np.ones(len(hidden)))
    in_region = pairs.chained([above.in_region, extra])
    volumes = pairs.shared_volumes(shared, found, truth)
    return {
        "bev": above._replace(in_region=in_region),
        "3d": _overlap(volumes, pairs.volume(found), pairs.volume(truth), region),
    }


def _is_placeholder(box3d: Array) -> Flags:
    flags: Flags = np.all([box3d[:, index] == NO_BOX3D[index] for index in (0, 2, 4, 5)], axis=0)
    return flags

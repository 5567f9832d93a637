"""KITTI's matching: the role of each box at each level, the sampled curves, and counts of boxes."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import msgspec
import numpy as np

from detbench.base.arrays import Array, Columns, Flags, Floats, IntTable
from detbench.base.notes import Cure, Finding, Note
from detbench.base.parallel import in_threads, run_pair
from detbench.benchmarks.kitti.config import Dialect
from detbench.benchmarks.kitti.levels import Level
from detbench.core.detection.ledger import CurveSpec, DetectionLedger, entry_table, label_table
from detbench.data import overlaps
from detbench.data.batch import Inside, Paired
from detbench.data.boxes import Boxes
from detbench.data.columns import NO_ANGLE, NO_BOX3D
from detbench.data.overlaps import Pairs
from detbench.kernels.curves import kitti_curves
from detbench.kernels.matching import ABSORBING, COUNTED, NORMAL, SMALL, match_kitti
from detbench.kernels.ranks import ranking

MATCHINGS = ("bbox", "bev", "3d", "bev_loose", "3d_loose")
_LEAST_ALIKE = 10  # fewer boxes may share an alpha by chance
NO_LEVELS = Cure("count every label, without levels", {"no_levels": True}, "no levels")
_SUMS_AT_ONCE = 1 << 21  # entries times resamples
_LEAST_LABELS = 20  # a few may all be hard by chance


class KittiClass(msgspec.Struct, frozen=True, omit_defaults=True):
    """A scored class, with the threshold of each matching that it has. `ClassRule` has the rest."""

    name: str
    iou: dict[str, float]
    neighbours: list[str]
    merges: list[str] = []
    levels: dict[str, Level] = {}


def geometry_of(matching: str) -> str:
    """The overlap behind a name such as 3d_loose or bev_0.3."""
    return matching.partition("_")[0]


def matchings_of(classes: list[KittiClass]) -> list[str]:
    """The matchings that a ledger has columns for: KITTI's five, and any of a list of IoUs."""
    return list(dict.fromkeys([*MATCHINGS, *(name for rule in classes for name in rule.iou)]))


class _Overlap(NamedTuple):
    """One geometry's (result, label) IoUs, the results' parts within regions, and their sizes."""

    iou: Pairs
    in_region: Pairs
    size: Floats


class _Limits(NamedTuple):
    """By row and level, the labels that are within its limits and the results that it ignores."""

    within: Flags
    small: Flags

    @classmethod
    def of(cls, levels: Iterable[Level], paired: Paired, dialect: Dialect) -> "_Limits":
        outside_too = dialect.outside_results == "ignored"
        by_level = [
            (lv.counts(paired.gt), lv.ignores(paired.results, outside_too)) for lv in levels
        ]
        within, small = (np.column_stack(side) for side in zip(*by_level, strict=True))
        return cls(within, small)


def _label_roles(rule: KittiClass, gt: Boxes, own: Flags, within: Flags, absorbing: str) -> Array:
    """By label and level, whether a label absorbs a result of this class."""
    roles = np.zeros(within.shape, np.uint8)
    roles[own | gt.is_class(rule.neighbours) | (absorbing == "all")] = ABSORBING
    if absorbing == "outside":
        roles[~within] = ABSORBING
    return roles


def match_classes(
    classes: list[KittiClass],
    levels: dict[str, Level],
    dialect: Dialect,
    region: Flags,
    paired: Paired,
    inside: Inside,
) -> tuple[Columns, Columns]:
    """The ledger's entries and labels. `region` marks the labels that are DontCare regions."""
    gt, dt = paired.gt, paired.results
    names, matchings = [rule.name for rule in classes], matchings_of(classes)
    in_2d, in_3d = run_pair(
        lambda: _overlaps_2d(paired, region), lambda: _overlaps_3d(paired, region, dialect)
    )
    by_geometry = {"bbox": in_2d, **in_3d}
    usual = _Limits.of(levels.values(), paired, dialect)
    may_count = (inside.labels & (gt["flag"] != 0))[:, None]
    counted = usual.within & may_count
    by_score = ranking(np.zeros(len(dt), np.int64), dt["score"], 1)
    gt_class, dt_class = (side.class_index(names) for side in (gt, dt))
    candidates = {name: overlap.iou.by_first(len(dt)) for name, overlap in by_geometry.items()}

    def match_class(index: int) -> Columns:
        rule, of_class, is_own = classes[index], dt_class == index, gt_class == index
        within, small = usual
        if rule.levels:
            own_levels = (level.overlaid(rule.levels.get(name)) for name, level in levels.items())
            within, small = _Limits.of(own_levels, paired, dialect)
            counted[is_own] = (within & may_count)[is_own]
        label_roles = _label_roles(rule, gt, is_own, within, dialect.absorbing)
        label_roles[is_own[:, None] & counted] = COUNTED
        has_role, is_ever_small = (np.logical_or.reduce(list(v.T)) for v in (label_roles, small))
        takes_part = of_class.copy()
        for overlap in by_geometry.values():
            # A small result can take a label whatever its own class is.
            near = overlap.iou.value > min(rule.iou.values(), default=1)
            first, second = overlap.iou.first[near], overlap.iou.second[near]
            takes_part[first[has_role[second] & is_ever_small[first]]] = True
        order = by_score[takes_part[by_score]]
        roles = np.where(small[order], SMALL, NORMAL * of_class[order, None]).astype(np.uint8)
        matched = []
        for matching in matchings:
            geometry, threshold = geometry_of(matching), rule.iou.get(matching)
            overlap = by_geometry[geometry]
            in_region = overlaps.covered(overlap.in_region, overlap.size, threshold or 0)
            matched.append(
                match_kitti(
                    order,
                    dt["score"],
                    *candidates[geometry],
                    threshold or 0,
                    label_roles,
                    roles * (threshold is not None),
                    in_region[order] | ~inside.results[order],
                    gt["alpha"],
                    dt["alpha"] if matching == "bbox" else np.zeros(0),
                )
            )
        outcome_bits, matched_gt, similarity = zip(*matched, strict=True)
        return entry_table(paired, np.broadcast_to(index, len(dt)), order) | {
            "outcome_bits": np.hstack(outcome_bits),
            "matched_gt": np.hstack(matched_gt),
            "similarity": similarity[0],
        }

    tables = in_threads(match_class, range(len(classes)))
    entries = {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}
    return entries, label_table(paired, gt_class, np.tile(counted, len(matchings)))


def with_footprints(boxes: Boxes, footprint: str) -> Boxes:
    """The boxes as a kit with a geometric fault lays them out. Only their IoU goes by this."""
    if footprint == "true" or "box3d" not in boxes:
        return boxes
    box3d = boxes["box3d"].copy()
    box3d[:, 6] = -box3d[:, 6] if footprint == "mirrored" else box3d[:, 6] + np.pi / 2
    return boxes.with_columns(box3d=box3d)


def facing_alike(pairs: Pairs, paired: Paired, degrees: float | None) -> Pairs:
    """The (result, label) pairs whose headings differ by no more than this."""
    if degrees is None:
        return pairs
    turn = paired.results["box3d"][pairs.first, 6] - paired.gt["box3d"][pairs.second, 6]
    return pairs.where(np.abs((turn + np.pi) % (2 * np.pi) - np.pi) <= np.radians(degrees))


def _overlap(shared: Pairs, dt_size: Floats, gt_size: Floats, region: Flags) -> _Overlap:
    on_region = region[shared.second]
    iou = overlaps.union_ratio(shared.where(~on_region), dt_size, gt_size)
    return _Overlap(iou, shared.where(on_region), dt_size)


def _overlaps_2d(paired: Paired, region: Flags) -> _Overlap:
    dt_area, gt_area = (overlaps.rectangle_area(s["box2d"]) for s in (paired.results, paired.gt))
    return _overlap(overlaps.shared_rectangles(paired.results, paired.gt), dt_area, gt_area, region)


def _overlaps_3d(paired: Paired, region: Flags, dialect: Dialect) -> dict[str, _Overlap]:
    dt, gt = paired.results["box3d"], paired.gt["box3d"]
    sides = (with_footprints(side, dialect.footprint) for side in (paired.results, paired.gt))
    shared = facing_alike(overlaps.shared_footprints(*sides), paired, dialect.max_heading_error)
    bev = _overlap(shared, overlaps.footprint_area(dt), overlaps.footprint_area(gt), region)
    # To the devkit a placeholder is a unit square, so that of a DontCare covers a result's.
    has_region = np.zeros(len(paired.frames), bool)
    has_region[paired.gt.frame[region & _is_placeholder(gt)]] = True
    hidden = np.flatnonzero(has_region[paired.results.frame] & _is_placeholder(dt))
    extra = Pairs(hidden, hidden, np.ones(len(hidden)))
    in_region = overlaps.chained([bev.in_region, extra])
    volumes = overlaps.shared_volumes(shared, dt, gt)
    return {
        "bev": bev._replace(in_region=in_region),
        "3d": _overlap(volumes, overlaps.volume(dt), overlaps.volume(gt), region),
    }


def _is_placeholder(box3d: Array) -> Flags:
    flags: Flags = np.all([box3d[:, index] == NO_BOX3D[index] for index in (0, 2, 4, 5)], axis=0)
    return flags


@dataclass(frozen=True)
class Samples(CurveSpec):
    """Precision for each variant, and then orientation for the first `oriented` of them."""

    oriented: int
    recall_steps: int
    repeat_scores: bool

    def of(self, ledger: DetectionLedger, weights: IntTable) -> list[Array]:
        by_frame = weights.astype(np.int32).T.copy()

        def of_class(index: int) -> Array:
            entries, labels = ledger.of_class(index)
            ranked = entries["frame"], entries["score"], entries["outcome_bits"]
            similarity = entries["similarity"][:, : self.oriented]
            sides = *ranked, similarity, labels["frame"], labels["counted"]
            size = 1 + _SUMS_AT_ONCE // (1 + len(entries["score"]))
            parts = (by_frame[:, start : start + size] for start in range(0, len(weights), size))
            sampling = self.recall_steps, self.repeat_scores
            return np.concatenate([kitti_curves(*sides, part, *sampling) for part in parts])

        return in_threads(of_class, range(len(ledger.rules.class_names)))


def _is_blank(boxes: Boxes) -> Flags:
    """The boxes of 2D annotation tools, which fill alpha and every 3D field with 0, or with -1."""
    alpha = boxes["alpha"]
    blank: Flags = (alpha == 0) | (alpha == -1)
    if blank.any():
        blank &= (boxes["box3d"] == alpha[:, None]).all(axis=1)
    return blank


def _usable(boxes: Boxes) -> dict[str, Flags]:
    """The devkit's test of whether a box has each geometry."""
    x, y, z, height, width, length, _ = boxes["box3d"].T
    unknown = NO_BOX3D[0]
    bev = (x != unknown) & (z != unknown) & (width > 0) & (length > 0)
    bbox = (boxes["box2d"][:, 0] >= 0) & ("box2d" in boxes)
    return {"bbox": bbox, "bev": bev, "3d": bev & (y != unknown) & (height > 0)}


def counters_of(labels: Boxes, dt: Boxes, names: list[str], region: Flags) -> dict[str, int]:
    """The counts for one batch. `region` marks the labels that are DontCare regions."""
    gt, dt_class = labels.take(~region), dt.class_index(names)
    flags = {
        "labels/3d": _usable(gt)["bev"],
        "labels/bbox": overlaps.rectangle_area(gt["box2d"]) > 0,
        "labels/alpha": (gt["alpha"] != NO_ANGLE) & ~_is_blank(gt),
        "results/no_alpha": dt["alpha"] == NO_ANGLE,
        "results/blank": _is_blank(dt),
    }
    counters = {name: int(np.count_nonzero(flag)) for name, flag in flags.items()}
    for geometry, usable in _usable(dt).items():
        sizes = np.bincount(dt_class[usable] + 1, None, len(names) + 1)[1:].tolist()
        counters |= {f"usable/{index}/{geometry}": size for index, size in enumerate(sizes)}
    for side, alpha in (("labels", gt["alpha"]), ("results", dt["alpha"])):
        counters[side] = len(alpha)
        if len(alpha) and (alpha == alpha[0]).all():
            # With the value in its name, the count reaches the total only if all shards agree.
            counters[f"{side}/alpha={alpha[0] + 0.0:g}"] = len(alpha)
    sizes = np.bincount(labels.class_index(names) + 1, None, len(names) + 1)[1:].tolist()
    return counters | {f"labels/{index}": size for index, size in enumerate(sizes)}


def constant_alphas(counters: dict[str, int]) -> dict[str, str]:
    """The one alpha of each side whose boxes all have the same."""
    alphas = {}
    for name, size in counters.items():
        side, _, alpha = name.partition("/alpha=")
        if alpha and size == counters[side] >= _LEAST_ALIKE:
            alphas[side] = alpha
    return alphas


def all_usable(counters: dict[str, int]) -> dict[str, int]:
    """The counts with the devkit's tests of the boxes waived, as its Python ports have none."""
    waived = (name for name in counters if name.startswith("usable/") or name == "labels/alpha")
    return counters | dict.fromkeys(waived, 1)


def filtered_out_notes(ledger: DetectionLedger, has_official_levels: bool) -> list[Note]:
    """Notes on labels of scored classes that count at no level."""
    classes, counted = ledger.rules.class_names, ledger.class_sizes()[1].tolist()
    labels = [ledger.counters[f"labels/{index}"] for index in range(len(classes))]
    cause = "Their image boxes are below the minimum height, or they are hidden or cut off"
    cause = cause if has_official_levels else "They are outside every level's limits"
    if has_official_levels and sum(labels) >= _LEAST_LABELS and sum(counted) < sum(labels) / 2:
        message = f"Only {sum(counted):,} of {sum(labels):,} labels count at any level. {cause}."
        return [Finding("most-left-out", message, (NO_LEVELS,))]
    sizes = zip(classes, labels, counted, strict=True)
    names = [name for name, size, left in sizes if size and not left]
    message = f"No label of {', '.join(names)} counts. {cause}; --no-levels counts them."
    return [Note("class-filtered-out", message)] if names else []

"""The nuScenes detection protocol: AP by centre distance, five errors, and NDS."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from detbench.base.arrays import Array, Columns, Floats, Ints, IntTable, divide
from detbench.base.errors import DetbenchError, first_few, pluralise
from detbench.base.notes import Note
from detbench.base.parallel import in_threads
from detbench.benchmarks.driving import RECALLS, CentreDistanceRules, sector_counters, sector_notes
from detbench.benchmarks.nuscenes import config
from detbench.benchmarks.nuscenes.config import (
    DETECTED,
    ERRORS,
    ClassRule,
    Config,
    changed_settings,
)
from detbench.benchmarks.summaries import absent_classes, blank_in_slice, class_metrics, class_rows
from detbench.core.detection.ledger import CurveSpec, DetectionLedger, entry_table, label_table
from detbench.core.detection.rules import mean_over_classes
from detbench.core.ledger import Metrics
from detbench.core.metrics import SCORE, Metric, MetricSpecs
from detbench.core.rules import ExclusionWarnings, InputRequirements, Reasons, Report
from detbench.core.text import Sheet
from detbench.data import overlaps
from detbench.data.batch import Inside, Paired
from detbench.data.boxes import Boxes
from detbench.data.drives import EGO
from detbench.data.overlaps import Pairs
from detbench.kernels.matching import FALSE, HIT
from detbench.kernels.nuscenes_detection import match_nearest, sampled_curves
from detbench.kernels.ranks import ranking

_SOURCES = {"AVE": "velocity", "AAE": "attribute"}
# A moving object shows both its heading and its velocity, so a sound model gets most of them right.
_MOVING, _FAR_OFF, _LEAST_MATCHES, _MOST = 2.0, np.radians(30), 20, 0.6
_FEW = 0.01  # of the labels
_POOR = {
    "AOE": ("poor-headings", "a heading over 30 degrees off. Check the yaw's sign and its zero"),
    "AVE": (
        "poor-velocities",
        "a velocity that is off by over half. Velocities must be in the labels' frame, in m/s",
    ),
}


def counters_of(paired: Paired, scores: Floats, matched: Boxes, errors: Array) -> dict[str, int]:
    """The counts for the notes. `matched` holds the labels of matches, with these `errors`."""
    speed = np.hypot(*matched["velocity"].T)
    moving = speed > _MOVING
    flags = {"negative": scores < 0, "moving": moving}
    flags["poor AOE"] = moving & (errors[:, ERRORS.index("AOE")] > _FAR_OFF)
    flags["poor AVE"] = moving & (errors[:, ERRORS.index("AVE")] > speed / 2)
    for side, boxes in (("labels", paired.gt), ("results", paired.results)):
        flags[f"{side} velocity"] = ~np.isnan(boxes["velocity"][:, 0])
        flags[f"{side} attribute"] = boxes["attribute"] != 0
    return {name: int(np.count_nonzero(flag)) for name, flag in flags.items()}


def _on_errors(counters: Mapping[str, int], counted: Collection[str]) -> Iterator[Note]:
    for error, column in _SOURCES.items():
        lacking = [side for side in ("labels", "results") if not counters[f"{side} {column}"]]
        if error in counted and lacking and counters["scored classes"]:
            message = (
                f"The {' and '.join(lacking)} have no {column}, so {error} is 1 and holds NDS "
                "down. A config can leave it out of `errors`."
            )
            yield Note(f"no-{column}", message)
    for error, (code, fault) in _POOR.items():
        poor, moving = counters[f"poor {error}"], counters["moving"]
        if error in counted and moving >= _LEAST_MATCHES and poor > _MOST * moving:
            yield Note(
                code, f"{poor:,} of the {moving:,} matches with moving objects have {fault}."
            )


def notes_on(
    ledger: DetectionLedger, absent: list[str], ceiling: dict[str, Array], counted: Collection[str]
) -> list[Note]:
    """A run's notes. `absent` are the classes without labels, and `counted` the errors in NDS."""
    counters, notes = ledger.counters, config.frame_notes(ledger.counters)
    if not ledger.all_labels:
        message = (
            "No label of a scored class counts. Ranges are measured from the origin, or from each "
            f"frame's label of class {EGO}."
        )
        return [*notes, Note("no-labels", message)]
    if absent:
        message = (
            f"No label of {first_few(absent, 10)} counts. As in the devkit, such a class gets AP 0 "
            f"and errors of 1, so mAP cannot pass {100 * ceiling['mAP'][0]:.1f} here, nor NDS "
            f"{100 * ceiling['NDS'][0]:.1f}. Slices leave it out, and so read higher."
        )
        notes.append(Note("absent-classes", message))
    notes += sector_notes(counters)
    notes += _on_errors(counters, counted)
    if (empty := counters.get("on no points", 0)) > _FEW * ledger.all_labels:
        message = (
            f"Results lie on {pluralise(empty, 'label')} without points. The rules remove such "
            "labels, so those results count as false."
        )
        notes.append(Note("on-removed-labels", message))
    if counters["negative"]:
        message = (
            f"{pluralise(counters['negative'], 'result')} with a negative score. They are ranked "
            "like any other, but the devkit and the server may stop at them."
        )
        notes.append(Note("negative-scores", message))
    return notes


@dataclass(frozen=True)
class Sampling(CurveSpec):
    """A request for each class's curves at the `RECALLS`. The errors are those of `variant`."""

    variant: int

    def of_class(self, ledger: DetectionLedger, index: int, weights: IntTable) -> tuple[Array, ...]:
        """A class's labels in each resample, and its precision, confidence and errors by recall."""
        entries, labels = ledger.of_class(index)
        sizes = weights @ np.bincount(labels["frame"], minlength=len(ledger.units))
        table = entries["frame"], entries["score"], entries["outcome_bits"], entries["errors"]
        return sizes, *sampled_curves(*table, self.variant, weights, sizes, RECALLS)

    def of(self, ledger: DetectionLedger, weights: IntTable) -> list[tuple[Array, ...]]:
        indices = range(len(ledger.rules.class_names))
        return in_threads(lambda index: self.of_class(ledger, index, weights), indices)


def _errors(gt: Boxes, results: Boxes, half_turn: Array) -> Array:
    """The five errors of each pair of rows; NaN where one is unknown."""
    a, b = gt["box3d"], results["box3d"]
    with np.errstate(all="ignore"):
        shared = np.minimum(a[:, 3:6], b[:, 3:6]).clip(0).prod(axis=1)
        overlap = shared / (a[:, 3:6].prod(axis=1) + b[:, 3:6].prod(axis=1) - shared)
    period = np.where(half_turn, np.pi, 2 * np.pi)
    errors = [
        overlaps.ground_length(a[:, 0] - b[:, 0], a[:, 2] - b[:, 2]),
        1 - np.where(overlap > 0, overlap, 0),
        np.abs((b[:, 6] - a[:, 6] + period / 2) % period - period / 2),
        overlaps.ground_length(*(gt["velocity"] - results["velocity"]).T),
        np.where(gt["attribute"] == 0, np.nan, gt["attribute"] != results["attribute"]),
    ]
    return np.column_stack(errors)


class Detection(CentreDistanceRules, frozen=True):
    """The devkit's detection rules. The errors are measured at `distance`, one of `distances`."""

    classes: dict[str, ClassRule]
    distances: tuple[float, ...]
    distance: float
    errors: tuple[str, ...]
    min_recall: float
    min_precision: float
    ap_weight: float
    split: str

    error_kinds: ClassVar[int] = len(ERRORS)
    later_wins_ties: ClassVar[bool] = True
    exclusion_warnings: ClassVar[ExclusionWarnings] = config.EXCLUSION_WARNINGS
    slice_edges: ClassVar[Mapping[str, str]] = config.SLICE_EDGES
    metric_specs: ClassVar[MetricSpecs] = MetricSpecs(
        SCORE.of("NDS mAP AP AP_*")
        | Metric("lower", "metres").of("ATE mATE")
        | Metric("lower", "radians").of("AOE mAOE")
        | Metric("lower", "number").of("ASE mASE AVE mAVE AAE mAAE"),
        default_keys=["all/*"],
        main="AP",
    )

    @classmethod
    def of(cls, config: Config, split: str = "") -> Detection:
        limits = config.distances, config.distance
        shares = config.min_recall, config.min_precision
        return cls(
            config.classes or DETECTED, *limits, config.errors, *shares, config.ap_weight, split
        )

    def __post_init__(self) -> None:
        if self.distance not in self.distances:
            raise DetbenchError(
                f"config: the errors are measured at distance = {self.distance:g}, which must be "
                "one of the distances"
            )

    @property
    def class_names(self) -> list[str]:
        return list(self.classes)

    @property
    def requirements(self) -> InputRequirements:
        return config.requirements(self.classes, DETECTED)

    def overlaps(self, paired: Paired, geometry: str) -> Pairs:
        counted = config.filtered(paired, self.classes)[0].class_index >= 0
        near = overlaps.nearness(paired.results, paired.gt, self.reach)
        return near.where(counted[near.second])

    def _order(self, paired: Paired, class_index: Ints) -> tuple[Ints, Array | None]:
        """The results from the best, and each one's place in the file if that is known."""
        gt, results = paired.gt, paired.results
        position = results.columns.get("position")
        if "position" in gt:
            of_frames = np.zeros(len(gt.frames))
            of_frames[gt.frame] = gt["position"]
            position = of_frames[results.frame]
        rows = np.flatnonzero(class_index >= 0)
        rows = (rows if position is None else rows[np.argsort(position[rows], kind="stable")])[::-1]
        return rows[ranking(class_index[rows], results["score"][rows], len(self.classes))], position

    def match(self, paired: Paired, inside: Inside) -> DetectionLedger:
        gt, dt = paired.gt, paired.results
        gt_side, dt_side = config.filtered(paired, self.classes)
        gt_class, dt_class = gt_side.class_index, dt_side.class_index
        groups = dt_class, np.where(gt_class < 0, -2, gt_class)
        near = overlaps.centre_distances(dt, gt, max(self.distances), groups)
        order, position = self._order(paired, dt_class)
        matched_gt = match_nearest(
            order, *near.by_first(len(dt)), np.array(self.distances), len(gt)
        )
        hit, alarm = np.append(inside.labels, False)[matched_gt], inside.results[order, None]
        outcome_bits = (HIT * hit + FALSE * ((matched_gt < 0) & alarm)).astype(np.uint8)
        errors, variant = np.zeros((len(order), len(ERRORS))), self.distances.index(self.distance)
        tp = np.flatnonzero(hit[:, variant])
        half_turn = np.array([rule.half_turn for rule in self.classes.values()])
        sides = gt.take(matched_gt[tp, variant]), dt.take(order[tp])
        errors[tp] = _errors(*sides, half_turn[dt_class[order[tp]]])
        entries = entry_table(paired, dt_class, order)
        entries |= {"outcome_bits": outcome_bits, "matched_gt": matched_gt, "errors": errors}
        entries |= {} if position is None else {"position": position[order]}
        counted = np.repeat(inside.labels[:, None], len(self.distances), axis=1)
        counters = dt_side.counters | counters_of(paired, entries["score"], sides[0], errors[tp])
        labels = label_table(paired, gt_class, counted)
        counters["on no points"] = self._on_empty_labels(paired, order[matched_gt[:, variant] < 0])
        counters |= sector_counters(paired, labels["box"], order)
        return DetectionLedger(self, paired.frames, entries, labels, counters)

    def _on_empty_labels(self, paired: Paired, false: Ints) -> int:
        """The number of labels without points that one of these false positives would match."""
        dt, gt = paired.results.take(np.sort(false)), paired.gt.take(paired.gt["points"] == 0)
        groups = dt.class_index(self.class_names), gt.class_index(self.class_names)
        return len(np.unique(overlaps.centre_distances(dt, gt, self.distance, groups).second))

    def reasons(self, paired: Paired, ledger: DetectionLedger) -> tuple[Reasons, Reasons]:
        gt, dt = config.filtered(paired, self.classes)
        return gt.reasons, dt.reasons

    @property
    def sampling(self) -> Sampling:
        return Sampling(self.distances.index(self.distance))

    def _of_class(self, index: int, sampled: tuple[Array, ...], is_slice: bool) -> Columns:
        labels, precision, confidence, errors = sampled
        first = round(100 * self.min_recall) + 1
        areas = (precision[..., first:] - self.min_precision).clip(0).mean(axis=-1)
        areas /= 1 - self.min_precision
        reached = confidence[:, self.distances.index(self.distance), first:] != 0
        reached = np.logical_or.accumulate(reached[:, ::-1], axis=1)[:, None, ::-1]
        means = divide(
            np.where(reached, errors[..., first:], 0).sum(axis=-1), reached.sum(axis=-1), 1
        )
        figures = {"AP": areas.mean(axis=1)}
        figures |= {f"AP_{limit}m": areas[:, place] for place, limit in enumerate(self.distances)}
        defined = self.classes[self.class_names[index]].errors
        for name in self.errors:
            figures[name] = means[:, ERRORS.index(name)] + (0 if name in defined else np.nan)
        return {name: blank_in_slice(values, labels, is_slice) for name, values in figures.items()}

    def _overall(self, by_class: Columns) -> Columns:
        means = {f"m{name}": mean_over_classes(by_class[name]) for name in ("AP", *self.errors)}
        scores = np.array([(1 - means[f"m{name}"]).clip(0) for name in self.errors])
        total = self.ap_weight * means["mAP"] + np.nansum(scores, axis=0)
        return {"NDS": total / (self.ap_weight + (~np.isnan(scores)).sum(axis=0))} | means

    def curve_specs(self, ledger: DetectionLedger) -> list[CurveSpec]:
        return [self.sampling]

    def summarise(self, ledger: DetectionLedger, weights: IntTable) -> Columns:
        sampled = ledger.curves_for(self.sampling, weights)
        rows = [self._of_class(i, curves, ledger.is_slice) for i, curves in enumerate(sampled)]
        by_class = {field: np.array([row[field] for row in rows]) for field in rows[0]}
        return class_metrics(self._overall(by_class), self.classes, by_class)

    def signature(self, ledger: DetectionLedger) -> dict[str, object]:
        return {"protocol": "nuscenes", **changed_settings(self, Detection.of(Config()))}

    def report(self, ledger: DetectionLedger, metrics: Metrics) -> Report:
        keys = ["all/NDS", "all/mAP", *(f"all/m{name}" for name in self.errors)]
        absent = absent_classes(ledger)
        counted = {e for rule in self.classes.values() for e in rule.errors if e in self.errors}
        notes = notes_on(ledger, absent, self._ceiling(absent), counted)
        return Report(keys, self._sheets(ledger, metrics, keys), notes)

    def _sheets(self, ledger: DetectionLedger, metrics: Metrics, keys: list[str]) -> list[Sheet]:
        extent = [f"split {self.split}"] if self.split else []
        extent.append(pluralise(len(ledger.units), "sample"))
        if scenes := len(ledger.distinct_scenes()):
            extent.append(pluralise(scenes, "scene"))
        overall = [self.metric_specs.cell(key, metrics[key]) for key in keys]
        fields = ["AP", *(f"AP_{limit}m" for limit in self.distances), *self.errors]
        header = ["AP", *(f"{limit:g} m" for limit in self.distances), *self.errors]
        rows = class_rows(ledger, metrics, fields)
        caption = (
            "NDS and AP are in per cent. Errors: translation in m, scale as 1 - IoU, orientation "
            "in rad,\nvelocity in m/s, and the share of wrong attributes."
        )
        return [
            Sheet(f"nuScenes detection: {', '.join(extent)}", [key[4:] for key in keys], [overall]),
            Sheet("By class", ["class", "labels", *header], rows, caption),
        ]

    def _ceiling(self, absent: list[str]) -> Columns:
        """The best overall figures that there can be without labels of these classes."""
        lacks = np.array([[float(name in absent)] for name in self.classes])
        best = {"AP": 1 - lacks}
        for error in self.errors:
            is_defined = [[error in rule.errors] for rule in self.classes.values()]
            best[error] = np.where(is_defined, lacks, np.nan)
        return self._overall(best)

"""The nuScenes detection protocol: AP by centre distance, five errors, and NDS."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from detbench.base.arrays import Array, Ints, IntTable, check_table, divide
from detbench.base.errors import DetbenchError, pluralise
from detbench.base.notes import Note
from detbench.base.parallel import in_threads
from detbench.benchmarks.driving import sector_counters
from detbench.benchmarks.nuscenes import filters
from detbench.benchmarks.nuscenes.config import DETECTED, ERRORS, ClassRule, Config, own_settings
from detbench.benchmarks.nuscenes.detection_notes import counters_of, notes_on
from detbench.core.detection.ledger import (
    CurveSpec,
    DetectionLedger,
    View,
    entry_table,
    label_table,
)
from detbench.core.detection.ranked import mean_over_classes
from detbench.core.detection.rules import DetectionRules
from detbench.core.ledger import Metrics, Tables
from detbench.core.metrics import SCORE, Metric, MetricSpecs, escape
from detbench.core.rules import ExclusionWarnings, InputRequirements, Reasons, Report
from detbench.core.sheets import Cell, Sheet
from detbench.data import overlaps
from detbench.data.batch import Inside, Paired
from detbench.data.boxes import Boxes
from detbench.data.overlaps import Pairs
from detbench.kernels.matching import FALSE, HIT
from detbench.kernels.nuscenes_detection import match_nearest, sampled_curves
from detbench.kernels.ranks import ranking

# In this form, because 70 * 0.01 is above 0.7, and a recall of 0.7 does not reach it.
RECALLS: Array = np.arange(101) * 0.01


@dataclass(frozen=True)
class Sampling(CurveSpec):
    """The errors are those of `variant`."""

    variant: int

    def of_class(self, ledger: DetectionLedger, index: int, weights: IntTable) -> tuple[Array, ...]:
        """Its labels in each resample, and its precision, confidence and errors by recall."""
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


class Detection(DetectionRules, frozen=True):
    """`distance` is the one of `distances` at which the errors are measured."""

    classes: dict[str, ClassRule]
    distances: tuple[float, ...]
    distance: float
    errors: tuple[str, ...]
    min_recall: float
    min_precision: float
    ap_weight: float
    split: str

    later_wins_ties: ClassVar[bool] = True
    exclusion_warnings: ClassVar[ExclusionWarnings] = filters.EXCLUSION_WARNINGS
    slice_edges: ClassVar[Mapping[str, str]] = filters.SLICE_EDGES
    metric_specs: ClassVar[MetricSpecs] = MetricSpecs(
        SCORE.of("NDS mAP AP AP_*")
        | Metric("lower", "metres").of("ATE mATE")
        | Metric("lower", "radians").of("AOE mAOE")
        | Metric("lower", "number").of("ASE mASE AVE mAVE AAE mAAE"),
        default_keys=["all/*"],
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
    def variants(self) -> list[str]:
        return ["" if each == self.distance else f"{each}m" for each in self.distances]

    @property
    def requirements(self) -> InputRequirements:
        return filters.requirements(self.classes, DETECTED)

    @property
    def _reach(self) -> float:
        """Somewhat past the widest limit, so that the breakdown can see near misses there too."""
        return 1.25 * max(self.distances)

    def overlaps(self, paired: Paired, geometry: str) -> Pairs:
        counted = filters.filtered(paired, self.classes)[0].class_index >= 0
        near = overlaps.nearness(paired.results, paired.gt, self._reach)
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
        gt, results = paired.gt, paired.results
        labelled, found = filters.filtered(paired, self.classes)
        label_class, result_class = labelled.class_index, found.class_index
        groups = result_class, np.where(label_class < 0, -2, label_class)
        near = overlaps.centre_distances(results, gt, max(self.distances), groups)
        order, position = self._order(paired, result_class)
        matched_gt = match_nearest(
            order, *near.by_first(len(results)), np.array(self.distances), len(gt)
        )
        hit, alarm = np.append(inside.labels, False)[matched_gt], inside.results[order, None]
        outcome_bits = (HIT * hit + FALSE * ((matched_gt < 0) & alarm)).astype(np.uint8)
        errors, variant = np.zeros((len(order), len(ERRORS))), self.distances.index(self.distance)
        true = np.flatnonzero(hit[:, variant])
        half_turn = np.array([rule.half_turn for rule in self.classes.values()])
        sides = gt.take(matched_gt[true, variant]), results.take(order[true])
        errors[true] = _errors(*sides, half_turn[result_class[order[true]]])
        entries = entry_table(
            paired,
            result_class,
            order,
            outcome_bits=outcome_bits,
            matched_gt=matched_gt,
            errors=errors,
        )
        entries |= {} if position is None else {"position": position[order]}
        counted = np.repeat(inside.labels[:, None], len(self.distances), axis=1)
        counters = found.counters | counters_of(paired, entries["score"], sides[0], errors[true])
        labels = label_table(paired, label_class, counted)
        counters |= sector_counters(paired, labels["box"], order)
        return DetectionLedger(self, paired.frames, entries, labels, counters)

    def reasons(self, paired: Paired, ledger: DetectionLedger) -> tuple[Reasons, Reasons]:
        labelled, found = filters.filtered(paired, self.classes)
        return labelled.reasons, found.reasons

    @property
    def sampling(self) -> Sampling:
        return Sampling(self.distances.index(self.distance))

    def _of_class(self, index: int, sampled: tuple[Array, ...], is_slice: bool) -> dict[str, Array]:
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
        figures |= {f"AP_{each}m": areas[:, at] for at, each in enumerate(self.distances)}
        defined = self.classes[self.class_names[index]].errors
        for name in self.errors:
            figures[name] = means[:, ERRORS.index(name)] + (0 if name in defined else np.nan)
        # The devkit gives the worst values without labels, which in a slice would read as failure.
        blank = np.where(is_slice & (labels == 0), np.nan, 0)
        return {name: values + blank for name, values in figures.items()}

    def _overall(self, classes: list[dict[str, Array]]) -> dict[str, Array]:
        means = {
            f"m{name}": mean_over_classes(np.array([each[name] for each in classes]))
            for name in ("AP", *self.errors)
        }
        scores = np.array([(1 - means[f"m{name}"]).clip(0) for name in self.errors])
        total = self.ap_weight * means["mAP"] + np.nansum(scores, axis=0)
        return {"NDS": total / (self.ap_weight + (~np.isnan(scores)).sum(axis=0))} | means

    def curve_specs(self, ledger: DetectionLedger) -> list[CurveSpec]:
        return [self.sampling]

    def summarise(self, ledger: DetectionLedger, weights: IntTable) -> dict[str, Array]:
        sampled = ledger.curves_for(self.sampling, weights)
        classes = [self._of_class(at, own, ledger.is_slice) for at, own in enumerate(sampled)]
        rows = {"all": self._overall(classes)}
        rows |= dict(zip(map(escape, self.classes), classes, strict=True))
        return {f"{name}/{field}": v for name, own in rows.items() for field, v in own.items()}

    def views(self, ledger: DetectionLedger) -> list[View]:
        views = [
            View(
                at,
                f"{each}m",
                "bev",
                [1 - each / self._reach] * len(self.classes),
                f"within {each:g} m",
                self._reach,
            )
            for at, each in enumerate(self.distances)
        ]
        return sorted(views, key=lambda view: self.distances[view.variant] != self.distance)

    def signature(self, ledger: DetectionLedger) -> dict[str, object]:
        return {"protocol": "nuscenes", **own_settings(self, Detection.of(Config()))}

    def report(self, ledger: DetectionLedger, metrics: Metrics) -> Report:
        def cells(keys: list[str]) -> list[Cell]:
            return [self.metric_specs.cell(key, metrics[key]) for key in keys]

        fields = ["AP", *(f"AP_{each}m" for each in self.distances), *self.errors]
        rows: list[list[Cell]] = [
            [name, ledger.label_count(index, 0), *cells([f"{escape(name)}/{f}" for f in fields])]
            for index, name in enumerate(self.classes)
        ]
        scenes = len(ledger.distinct_scenes())
        extent = [f"split {self.split}"] * bool(self.split) + [
            pluralise(len(ledger.units), "sample")
        ]
        extent += [pluralise(scenes, "scene")] * bool(scenes)
        keys = ["all/NDS", "all/mAP", *(f"all/m{name}" for name in self.errors)]
        caption = (
            "NDS and AP are in per cent. Errors: translation in m, scale as 1 - IoU, orientation "
            "in rad,\nvelocity in m/s, and the share of wrong attributes."
        )
        header = [
            "class",
            "labels",
            "AP",
            *(f"{each:g} m" for each in self.distances),
            *self.errors,
        ]
        sheets = [
            Sheet(f"nuScenes detection: {', '.join(extent)}", [k[4:] for k in keys], [cells(keys)]),
            Sheet("By class", header, rows, caption),
        ]
        return Report(keys, sheets, self._notes(ledger))

    def ceiling(self, absent: list[str]) -> dict[str, Array]:
        """The best overall figures that there can be without labels of these classes."""

        def best(name: str, rule: ClassRule) -> dict[str, Array]:
            lacks = np.array([float(name in absent)])
            return {"AP": 1 - lacks} | {
                e: lacks + (0 if e in rule.errors else np.nan) for e in ERRORS
            }

        return self._overall([best(name, rule) for name, rule in self.classes.items()])

    def _notes(self, ledger: DetectionLedger) -> list[Note]:
        absent = [name for name, each in ledger.by_class().items() if not each.labels]
        counted = {e for rule in self.classes.values() for e in rule.errors if e in self.errors}
        return notes_on(ledger, absent, self.ceiling(absent), counted)

    @classmethod
    def restore(cls, facts: dict[str, Any], table: Tables, is_slice: bool) -> DetectionLedger:
        ledger = super().restore(facts, table, is_slice)
        check_table(ledger.entries, {"errors": (np.float64, (len(ERRORS),))})
        return ledger

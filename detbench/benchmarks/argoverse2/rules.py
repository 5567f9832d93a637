"""The Argoverse 2 detection protocol: AP by 3D centre distance, three errors, and CDS."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from detbench.base.arrays import Array, Columns, Flags, Ints, IntTable, check_table, divide
from detbench.base.errors import DetbenchError, first_few, pluralise
from detbench.base.notes import Note
from detbench.base.parallel import in_threads
from detbench.benchmarks.argoverse2.options import USUAL_RANGE, WITHOUT_REGION
from detbench.benchmarks.driving import (
    KeyWords,
    key_counters,
    key_notes,
    labelled_frames,
    sector_counters,
    sector_notes,
)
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
from detbench.core.metrics import SCORE, Metric, MetricSpecs
from detbench.core.rules import (
    ExclusionWarning,
    ExclusionWarnings,
    InputRequirements,
    Reasons,
    Report,
)
from detbench.core.sheets import Cell, Sheet
from detbench.data import drives, overlaps
from detbench.data.batch import Inside, Paired
from detbench.data.boxes import Boxes
from detbench.data.overlaps import Pairs
from detbench.kernels.argoverse import enveloped_means, nearest_points
from detbench.kernels.matching import FALSE, HIT, TRUE
from detbench.kernels.ranks import ranking

# In this form, because 70 * 0.01 is above 0.7, and a recall of 0.7 does not reach it.
RECALLS: Array = np.arange(101) * 0.01
EPSILON = 2.0**-52


class Sums(NamedTuple):
    """The last axis of each is the resample."""

    labels: Array
    areas: Array  # by distance
    hits: Array
    errors: Array  # by kind


@dataclass(frozen=True)
class Figures(CurveSpec):
    """The matches of `variant` have so many `kinds` of error."""

    variant: int
    kinds: int

    def matches(self, entries: Columns) -> Ints:
        return np.flatnonzero(entries["outcome_bits"][:, self.variant] & TRUE)

    def of(self, ledger: DetectionLedger, weights: IntTable) -> list[Sums]:
        def of_class(index: int) -> Sums:
            entries, labels = ledger.of_class(index)
            sizes = weights @ np.bincount(labels["frame"], minlength=len(ledger.units))
            areas = [
                enveloped_means(entries["frame"], outcome_bits, weights, sizes, RECALLS, EPSILON)
                for outcome_bits in entries["outcome_bits"].T
            ]
            true = self.matches(entries)
            frame, errors = entries["frame"][true], entries["errors"][true].T.copy()
            hits, sums = np.zeros(len(weights), np.int64), np.zeros((self.kinds, len(weights)))
            for row, weight in enumerate(weights if len(true) else ()):
                # Added in the order of the ranking, so that chunks of it give the same bits.
                times = weight[frame]
                hits[row], sums[:, row] = times.sum(), (errors * times).cumsum(axis=1)[:, -1]
            return Sums(sizes, np.array(areas), hits, sums)

        return in_threads(of_class, range(len(ledger.rules.class_names)))


CATEGORIES = (
    *("ARTICULATED_BUS", "BICYCLE", "BICYCLIST", "BOLLARD", "BOX_TRUCK", "BUS"),
    *("CONSTRUCTION_BARREL", "CONSTRUCTION_CONE", "DOG", "LARGE_VEHICLE", "MESSAGE_BOARD_TRAILER"),
    *("MOBILE_PEDESTRIAN_CROSSING_SIGN", "MOTORCYCLE", "MOTORCYCLIST", "PEDESTRIAN"),
    *("REGULAR_VEHICLE", "SCHOOL_BUS", "SIGN", "STOP_SIGN", "STROLLER", "TRUCK", "TRUCK_CAB"),
    *("VEHICULAR_TRAILER", "WHEELCHAIR", "WHEELED_DEVICE", "WHEELED_RIDER"),
)
DISTANCES, _OF_ERRORS = (0.5, 1.0, 2.0, 4.0), 2
# Each error's worst value, which it takes where nothing matches.
_WORST = {"ATE": DISTANCES[_OF_ERRORS], "ASE": 1.0, "AOE": np.pi}
_FIELDS = ("AP", *_WORST, "CDS")
_FIGURES = Figures(_OF_ERRORS, len(_WORST))
_MOST_RESULTS = 100
# Somewhat past the widest limit, so that the breakdown can see near misses there too.
_REACH = 1.25 * DISTANCES[-1]
_WORDS = KeyWords(
    "log",
    "log_id",
    "timestamp_ns must equal the labels' exactly, and one that has passed through a float has "
    "lost its last digits.",
)


class _Side(NamedTuple):
    """`class_index` is -1 for a box that is out of range or of no scored category."""

    centre: Array
    class_index: Ints
    far: Flags
    outside: Flags  # the region of interest


def _errors(labels: Array, results: Array, distance: Array) -> Array:
    sizes = labels[:, 3:6], results[:, 3:6]
    with np.errstate(all="ignore"):
        ratio = np.minimum(*sizes).prod(axis=1) / np.maximum(*sizes).prod(axis=1)
    turn = np.abs((results[:, 6] - labels[:, 6] + np.pi) % (2 * np.pi) - np.pi)
    return np.column_stack([distance, 1 - np.where(np.isfinite(ratio), ratio, 0), turn])


def _best_hundred(order: Ints, group: Ints) -> Ints:
    """The ranked rows without those past the limit of their group."""
    if not len(order) or np.bincount(group).max() <= _MOST_RESULTS:
        return order
    by_group = np.argsort(group, kind="stable")
    ordered, kept = group[by_group], np.ones(len(order), bool)
    kept[by_group[_MOST_RESULTS:]] = ordered[_MOST_RESULTS:] != ordered[:-_MOST_RESULTS]
    return order[kept]


class Argoverse(DetectionRules, frozen=True):
    roi: bool
    max_range: float
    categories: tuple[str, ...] = CATEGORIES  # those that are scored

    slice_edges: ClassVar[Mapping[str, str]] = {"distance": "0,50,100"}
    metric_specs: ClassVar[MetricSpecs] = MetricSpecs(
        SCORE.of("AP CDS")
        | Metric("lower", "metres").of("ATE")
        | Metric("lower", "number").of("ASE")
        | Metric("lower", "radians").of("AOE"),
        default_keys=["all/*"],
    )
    exclusion_warnings: ClassVar[ExclusionWarnings] = {
        ("gt", "no points"): ExclusionWarning(
            0.6, "A label whose num_interior_pts is 0 is removed, and a result on it is false.", ()
        ),
        ("results", "beyond range"): ExclusionWarning(
            0.9, "Boxes must be in the vehicle's frame, in metres, and not in the city's.", ()
        ),
    }

    @property
    def class_names(self) -> list[str]:
        return list(self.categories)

    @property
    def variants(self) -> list[str]:
        return ["" if at == _OF_ERRORS else f"{each}m" for at, each in enumerate(DISTANCES)]

    @property
    def requirements(self) -> InputRequirements:
        return InputRequirements(("3d",), self.categories, by_centres=True)

    def _side(self, boxes: Boxes, name: str) -> _Side:
        if len(boxes) and "box3d" not in boxes:
            raise DetbenchError(f"the {name} have no 3D boxes, which Argoverse's rules need")
        if len(boxes) and self.roi and "in_region" not in boxes:
            raise DetbenchError(
                f"the {name} have no column in_region, and there are no maps to tell it. Give the "
                f"split's folder, or Parquet made from it, as the labels. {WITHOUT_REGION}"
            )
        centre = drives.centres(boxes["box3d"])
        far = ~(drives.lengths(centre) < self.max_range)
        index = np.where(far, -1, boxes.class_index(self.categories))
        return _Side(centre, index, far, (boxes["in_region"] == 0) & self.roi)

    def _labels(self, gt: Boxes) -> _Side:
        """Arrays without point counts keep every label."""
        side = self._side(gt, "labels")
        removed = side.outside | ((gt["points"] <= 0) & ("points" in gt))
        return side._replace(class_index=np.where(removed, -1, side.class_index))

    def overlaps(self, paired: Paired, geometry: str) -> Pairs:
        labels, near = self._labels(paired.gt), overlaps.nearness(paired.results, paired.gt, _REACH)
        found = drives.centres(paired.results["box3d"][near.first])
        nearness = 1 - drives.lengths(found - labels.centre[near.second]) / _REACH
        return near._replace(value=nearness).where(
            (nearness > 0) & (labels.class_index[near.second] >= 0)
        )

    def match(self, paired: Paired, inside: Inside) -> DetectionLedger:
        gt, results = paired.gt, paired.results
        labels, found = self._labels(gt), self._side(results, "results")
        order = ranking(found.class_index, results["score"], len(self.categories))
        order = _best_hundred(
            order, results.frame[order] * len(self.categories) + found.class_index[order]
        )
        # Those outside the region have used up their places among the hundred.
        order = order[~found.outside[order]]
        nearest, distance = nearest_points(
            *(results.offsets, found.centre, found.class_index),
            *(gt.offsets, labels.centre, labels.class_index),
        )
        nearest, distance = nearest[order], distance[order]
        # A label goes to its first claimant, however far away that is.
        winner = np.full(len(gt) + 1, len(order))
        np.minimum.at(winner, nearest, np.arange(len(order)))
        wins = winner[nearest] == np.arange(len(order))
        within = wins[:, None] & (distance[:, None] < DISTANCES)
        hit = within & np.append(inside.labels, False)[nearest, None]
        outcome_bits = hit * np.uint8(HIT) | (~within & inside.results[order, None]) * np.uint8(
            FALSE
        )
        errors, true = np.zeros((len(order), len(_WORST))), np.flatnonzero(hit[:, _OF_ERRORS])
        boxes = gt["box3d"][nearest[true]], results["box3d"][order[true]]
        errors[true] = _errors(*boxes, distance[true])
        matched_gt = np.where(within, nearest[:, None].astype(np.int32), np.int32(-1))
        entries = entry_table(
            paired,
            found.class_index,
            order,
            outcome_bits=outcome_bits,
            matched_gt=matched_gt,
            errors=errors,
        )
        counted = np.repeat(inside.labels[:, None], len(DISTANCES), axis=1)
        table, counters = label_table(paired, labels.class_index, counted), key_counters(paired)
        counters |= sector_counters(paired, table["box"], order)
        return DetectionLedger(self, paired.frames, entries, table, counters)

    def reasons(self, paired: Paired, ledger: DetectionLedger) -> tuple[Reasons, Reasons]:
        labels, found = self._side(paired.gt, "labels"), self._side(paired.results, "results")
        return (
            {"beyond range": labels.far, "outside the region": labels.outside, "no points": True},
            {
                "beyond range": found.far,
                "outside the region": found.outside,
                f"past the best {_MOST_RESULTS}": True,
            },
        )

    def _of_class(self, sums: Sums, is_slice: bool) -> Array:
        """[field, resample]."""
        errors = [
            divide(own, sums.hits, worst)
            for own, worst in zip(sums.errors, _WORST.values(), strict=True)
        ]
        area = np.mean(sums.areas, axis=0)
        quality = np.mean(1 - np.array(errors).T / list(_WORST.values()), axis=1)
        # The package gives the worst values without labels, which in a slice would read as failure.
        return np.where(is_slice & (sums.labels == 0), np.nan, [area, *errors, area * quality])

    def curve_specs(self, ledger: DetectionLedger) -> list[CurveSpec]:
        return [_FIGURES]

    def summarise(self, ledger: DetectionLedger, weights: IntTable) -> dict[str, Array]:
        sums = ledger.curves_for(_FIGURES, weights)
        figures = np.array([self._of_class(own, ledger.is_slice) for own in sums])
        rows = {
            "all": mean_over_classes(figures),
            **dict(zip(self.categories, figures, strict=True)),
        }
        return {
            f"{name}/{field}": values
            for name, own in rows.items()
            for field, values in zip(_FIELDS, own, strict=True)
        }

    def views(self, ledger: DetectionLedger) -> list[View]:
        views = [
            View(
                at,
                f"{m}m",
                "bev",
                [1 - m / _REACH] * len(self.categories),
                f"within {m:g} m",
                _REACH,
            )
            for at, m in enumerate(DISTANCES)
        ]
        return sorted(views, key=lambda view: view.variant != _OF_ERRORS)

    def signature(self, ledger: DetectionLedger) -> dict[str, object]:
        own = {} if self.max_range == USUAL_RANGE else {"max_range": self.max_range}
        frames = labelled_frames(ledger.counters)
        return {"protocol": "argoverse2", "roi": self.roi, **own, "frames": frames}

    def report(self, ledger: DetectionLedger, metrics: Metrics) -> Report:
        def row(name: str, key: str, labels: int) -> list[Cell]:
            return [
                name,
                labels,
                *(self.metric_specs.cell(f, metrics[f"{key}/{f}"]) for f in _FIELDS),
            ]

        rows = [row(name, name, own.labels) for name, own in ledger.by_class().items()]
        rows.append(row("mean", "all", ledger.all_labels))
        logs = pluralise(len(set(drives.drives_of(ledger.units))), "log")
        extent = f"{pluralise(len(ledger.units), 'frame')}, {logs}, within {self.max_range:g} m"
        title = f"Argoverse 2 detection: {extent}, {'in' if self.roi else 'without'} the region"
        caption = (
            "AP and CDS are in per cent. Errors: translation in m, scale as a share of the larger "
            "sides,\norientation in rad."
        )
        sheet = Sheet(title, ["category", "labels", *_FIELDS], rows, caption)
        headline = [f"all/{field}" for field in ("CDS", *_FIELDS[:-1])]
        return Report(headline, [sheet], self._notes(ledger))

    def _notes(self, ledger: DetectionLedger) -> list[Note]:
        notes = key_notes(ledger.counters, _WORDS) + sector_notes(ledger.counters)
        if not ledger.all_labels:
            return [*notes, Note("no-labels", "No label of a scored category counts.")]
        if absent := [name for name, each in ledger.by_class().items() if not each.labels]:
            most = 100 * (1 - len(absent) / len(self.categories))
            message = (
                f"No label counts in {len(absent)} of the {len(self.categories)} categories "
                f"({first_few(absent)}). As in av2, they get AP 0 and the worst errors, so the "
                f"mean AP and CDS cannot pass {most:.1f} here."
            )
            notes.append(Note("absent-classes", message))
        if not self.roi:
            message = "Without the region of interest, the figures differ from av2's default."
            notes.append(Note("no-roi", message))
        return notes

    @classmethod
    def restore(cls, facts: dict[str, Any], table: Tables, is_slice: bool) -> DetectionLedger:
        ledger = super().restore(facts, table, is_slice)
        check_table(ledger.entries, {"errors": (np.float64, (len(_WORST),))})
        return ledger

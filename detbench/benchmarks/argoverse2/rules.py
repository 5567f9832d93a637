"""The Argoverse 2 detection protocol: AP by 3D centre distance, three errors, and CDS."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from detbench.base.arrays import Array, Columns, Flags, Ints, IntTable, divide
from detbench.base.errors import DetbenchError, first_few, pluralise
from detbench.base.notes import Note
from detbench.base.parallel import in_threads
from detbench.benchmarks import driving
from detbench.benchmarks.driving import RECALLS, CentreDistanceRules
from detbench.benchmarks.summaries import absent_classes, blank_in_slice, class_metrics, class_rows
from detbench.core.detection.ledger import CurveSpec, DetectionLedger, entry_table, label_table
from detbench.core.detection.rules import mean_over_classes
from detbench.core.ledger import Metrics
from detbench.core.metrics import SCORE, Metric, MetricSpecs
from detbench.core.rules import (
    ExclusionWarning,
    ExclusionWarnings,
    InputRequirements,
    Reasons,
    Report,
)
from detbench.core.text import Sheet
from detbench.data import drives, overlaps
from detbench.data.batch import Inside, Paired
from detbench.data.boxes import Boxes
from detbench.data.overlaps import Pairs
from detbench.kernels.argoverse import enveloped_means, nearest_points
from detbench.kernels.matching import FALSE, HIT, TRUE, rank_in_frame
from detbench.kernels.ranks import ranking

CATEGORIES = (
    *("ARTICULATED_BUS", "BICYCLE", "BICYCLIST", "BOLLARD", "BOX_TRUCK", "BUS"),
    *("CONSTRUCTION_BARREL", "CONSTRUCTION_CONE", "DOG", "LARGE_VEHICLE", "MESSAGE_BOARD_TRAILER"),
    *("MOBILE_PEDESTRIAN_CROSSING_SIGN", "MOTORCYCLE", "MOTORCYCLIST", "PEDESTRIAN"),
    *("REGULAR_VEHICLE", "SCHOOL_BUS", "SIGN", "STOP_SIGN", "STROLLER", "TRUCK", "TRUCK_CAB"),
    *("VEHICULAR_TRAILER", "WHEELCHAIR", "WHEELED_DEVICE", "WHEELED_RIDER"),
)
_DISTANCES, _OF_ERRORS = (0.5, 1.0, 2.0, 4.0), 2
# Each error's worst value, which it takes where nothing matches.
_WORST = {"ATE": _DISTANCES[_OF_ERRORS], "ASE": 1.0, "AOE": np.pi}
_FIELDS = ("AP", *_WORST, "CDS")
_MOST_RESULTS = 100
_WORDS = driving.KeyWords(
    "log",
    "log_id",
    "timestamp_ns must equal the labels' exactly, and one that has passed through a float has "
    "lost its last digits.",
)
USUAL_RANGE = 150.0
WITHOUT_REGION = (
    "Pass --no-roi to score without the region of interest; the figure then differs from the "
    "official default"
)
EPSILON = 2.0**-52


class Sums(NamedTuple):
    """One class's sums, from which its figures follow. The last axis of each is the resample."""

    labels: Array
    areas: Array  # by distance
    hits: Array
    errors: Array  # by kind


@dataclass(frozen=True)
class Figures(CurveSpec):
    """A request for each class's `Sums`. The matches of `variant` have so many `kinds` of error."""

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
            tp = self.matches(entries)
            frame, errors = entries["frame"][tp], entries["errors"][tp].T.copy()
            hits, sums = np.zeros(len(weights), np.int64), np.zeros((self.kinds, len(weights)))
            for row, weight in enumerate(weights if len(tp) else ()):
                # Added in the order of the ranking, so that chunks of it give the same bits.
                times = weight[frame]
                hits[row], sums[:, row] = times.sum(), (errors * times).cumsum(axis=1)[:, -1]
            return Sums(sizes, np.array(areas), hits, sums)

        return in_threads(of_class, range(len(ledger.rules.class_names)))


_FIGURES = Figures(_OF_ERRORS, len(_WORST))


class _Side(NamedTuple):
    """One side's boxes. `class_index` is -1 for one that is out of range or is not scored."""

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


class Argoverse(CentreDistanceRules, frozen=True):
    """The rules of the av2 package. With `roi`, only boxes in the region of interest count."""

    roi: bool
    max_range: float
    categories: tuple[str, ...] = CATEGORIES  # those that are scored

    distances: ClassVar[tuple[float, ...]] = _DISTANCES
    distance: ClassVar[float] = _DISTANCES[_OF_ERRORS]
    error_kinds: ClassVar[int] = len(_WORST)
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
        """The labels' side. Arrays without point counts keep every label."""
        side = self._side(gt, "labels")
        removed = side.outside | ((gt["points"] <= 0) & ("points" in gt))
        return side._replace(class_index=np.where(removed, -1, side.class_index))

    def overlaps(self, paired: Paired, geometry: str) -> Pairs:
        gt, near = self._labels(paired.gt), overlaps.nearness(paired.results, paired.gt, self.reach)
        centre = drives.centres(paired.results["box3d"][near.first])
        nearness = 1 - drives.lengths(centre - gt.centre[near.second]) / self.reach
        is_scored = gt.class_index[near.second] >= 0
        return near._replace(value=nearness).where((nearness > 0) & is_scored)

    def match(self, paired: Paired, inside: Inside) -> DetectionLedger:
        gt, dt = paired.gt, paired.results
        gt_side, dt_side = self._labels(gt), self._side(dt, "results")
        order = ranking(dt_side.class_index, dt["score"], len(self.categories))
        rank = rank_in_frame(dt_side.class_index[order], dt.frame[order], len(paired.frames))
        order = order[rank < _MOST_RESULTS]
        # Those outside the region have used up their places among the hundred.
        order = order[~dt_side.outside[order]]
        nearest, distance = nearest_points(
            *(dt.offsets, dt_side.centre, dt_side.class_index),
            *(gt.offsets, gt_side.centre, gt_side.class_index),
        )
        nearest, distance = nearest[order], distance[order]
        # A label goes to its first claimant, however far away that is.
        winner = np.full(len(gt) + 1, len(order))
        np.minimum.at(winner, nearest, np.arange(len(order)))
        wins = winner[nearest] == np.arange(len(order))
        within = wins[:, None] & (distance[:, None] < _DISTANCES)
        hit = within & np.append(inside.labels, False)[nearest, None]
        fp = ~within & inside.results[order, None]
        outcome_bits = hit * np.uint8(HIT) | fp * np.uint8(FALSE)
        errors, tp = np.zeros((len(order), len(_WORST))), np.flatnonzero(hit[:, _OF_ERRORS])
        boxes = gt["box3d"][nearest[tp]], dt["box3d"][order[tp]]
        errors[tp] = _errors(*boxes, distance[tp])
        matched_gt = np.where(within, nearest[:, None].astype(np.int32), np.int32(-1))
        entries = entry_table(paired, dt_side.class_index, order)
        entries |= {"outcome_bits": outcome_bits, "matched_gt": matched_gt, "errors": errors}
        counted = np.repeat(inside.labels[:, None], len(_DISTANCES), axis=1)
        labels = label_table(paired, gt_side.class_index, counted)
        counters = driving.key_counters(paired)
        counters |= driving.sector_counters(paired, labels["box"], order)
        return DetectionLedger(self, paired.frames, entries, labels, counters)

    def reasons(self, paired: Paired, ledger: DetectionLedger) -> tuple[Reasons, Reasons]:
        gt, dt = (
            {"beyond range": side.far, "outside the region": side.outside}
            for side in (self._side(paired.gt, "labels"), self._side(paired.results, "results"))
        )
        return {**gt, "no points": True}, {**dt, f"past the best {_MOST_RESULTS}": True}

    def _of_class(self, sums: Sums, is_slice: bool) -> Array:
        """One class's figures, as [field, resample]."""
        errors = [
            divide(total, sums.hits, worst)
            for total, worst in zip(sums.errors, _WORST.values(), strict=True)
        ]
        area = np.mean(sums.areas, axis=0)
        quality = np.mean(1 - np.array(errors).T / list(_WORST.values()), axis=1)
        return blank_in_slice(np.array([area, *errors, area * quality]), sums.labels, is_slice)

    def curve_specs(self, ledger: DetectionLedger) -> list[CurveSpec]:
        return [_FIGURES]

    def summarise(self, ledger: DetectionLedger, weights: IntTable) -> dict[str, Array]:
        by_class = ledger.curves_for(_FIGURES, weights)
        figures = np.array([self._of_class(sums, ledger.is_slice) for sums in by_class])
        means = dict(zip(_FIELDS, mean_over_classes(figures), strict=True))
        fields = dict(zip(_FIELDS, figures.swapaxes(0, 1), strict=True))
        return class_metrics(means, self.categories, fields)

    def signature(self, ledger: DetectionLedger) -> dict[str, object]:
        changed = {} if self.max_range == USUAL_RANGE else {"max_range": self.max_range}
        frames = driving.labelled_frames(ledger.counters)
        return {"protocol": "argoverse2", "roi": self.roi, **changed, "frames": frames}

    def report(self, ledger: DetectionLedger, metrics: Metrics) -> Report:
        rows = class_rows(ledger, metrics, _FIELDS, with_mean=True)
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
        notes = driving.key_notes(ledger.counters, _WORDS) + driving.sector_notes(ledger.counters)
        if not ledger.all_labels:
            return [*notes, Note("no-labels", "No label of a scored category counts.")]
        if absent := absent_classes(ledger):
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

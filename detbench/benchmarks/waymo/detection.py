"""The Waymo detection protocols: AP and APH, and their camera-only forms."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, ClassVar, NamedTuple

import numpy as np

from detbench.base.arrays import (
    Array,
    Columns,
    Ints,
    IntTable,
    check_index,
    check_table,
    distinct,
    divide,
    mask_of,
)
from detbench.base.errors import DetbenchError, pluralise
from detbench.base.notes import Note
from detbench.base.parallel import in_threads
from detbench.benchmarks import driving
from detbench.benchmarks.summaries import blank_in_slice
from detbench.benchmarks.waymo import breakdowns, matching
from detbench.benchmarks.waymo.breakdowns import (
    CELLS,
    CUTOFFS,
    FIRST_CAMERA,
    PARTITION_OF,
    PARTITIONS,
    TYPES,
    changed_thresholds,
    last_cutoffs,
)
from detbench.core.detection.ledger import (
    CurveSpec,
    DetectionLedger,
    View,
    entry_table,
    label_table,
)
from detbench.core.detection.rules import DetectionRules
from detbench.core.ledger import Metrics, Tables
from detbench.core.metrics import SCORE, MetricSpecs
from detbench.core.rules import (
    ExclusionWarning,
    ExclusionWarnings,
    InputRequirements,
    Reasons,
    Report,
)
from detbench.core.text import Cell, Sheet
from detbench.data.batch import Batch, Inside, Paired
from detbench.data.boxes import Boxes
from detbench.data.drives import drives_of
from detbench.data.overlaps import Pairs
from detbench.kernels.waymo_curves import filled_areas, sums_by_cutoff

# Frames are matched in parts of about this many results, which stay in the processor's cache.
_PART_ROWS = 30_000


class Grouped(NamedTuple):
    """Weights on runs of frames that every resample treats alike, such as segments."""

    group: Ints
    weights: Array

    @classmethod
    def of(cls, weights: IntTable) -> Grouped:
        is_new = np.diff(weights, axis=1, prepend=-1).any(axis=0)
        return cls(np.cumsum(is_new) - 1, weights[:, is_new].astype(np.float64))


def weight_columns(variants: int, levels: int, kinds: int) -> Ints:
    """Each variant's first column of `tp_weight`."""
    return np.array([kinds * PARTITION_OF[variant // levels] for variant in range(variants)])


def _areas(sums: Array, labels: Array) -> Array:
    """AP, and AP by each kind of weight, as [resample, variant, kind].

    sums: [resample, variant, cut-off, (tp, fp, labels found, then each kind of weight)].
    """
    tp, fp, gt_found, *tp_weight = np.moveaxis(sums, -1, 0)

    def ratio(top: Array, bottom: Array) -> Array:
        """The ratio in float32, with a last point at 0."""
        single = divide(top.astype(np.float32), bottom.astype(np.float32), 0).astype(np.float32)
        return np.pad(single.reshape(-1, len(CUTOFFS)), ((0, 0), (0, 1)))

    recall, figures = ratio(tp, tp + labels[..., None] - gt_found), []
    for top in (tp, *tp_weight):
        # Changes that cancel may leave a trace of rounding below 0.
        precision = ratio(top.clip(0), tp + fp)
        order = np.lexsort((-precision, -recall))
        curve = (np.take_along_axis(values, order, 1) for values in (recall, precision))
        figures.append(filled_areas(*curve))
    return np.stack(figures, axis=-1).reshape(*labels.shape, -1)


@dataclass(frozen=True)
class Areas(CurveSpec):
    """A request for each type's APs, with so many levels and kinds of `tp_weight`."""

    levels: int
    kinds: int
    has_ties: bool
    is_slice: bool

    def changes(self, entries: Columns, grouped: Grouped) -> Array:
        """The amounts that each cut-off, from the highest, adds to the sums: the first axis."""
        (group, weights), levels = grouped, self.levels
        variants, cutoff = entries["outcome_bits"].shape[1], last_cutoffs(entries["score"]).clip(0)
        ends = np.cumsum(np.bincount(cutoff, minlength=len(CUTOFFS))[::-1])
        starts = weight_columns(variants, levels, self.kinds)
        table = entries["frame"], entries["outcome_bits"], entries["tp_weight"]
        sums = sums_by_cutoff(ends, *table, starts, self.kinds, group, weights)
        sums = sums.reshape(len(CUTOFFS), len(weights), variants, -1)
        if self.has_ties:
            entry, partition = np.nonzero(entries["ties"].any(axis=2))
            cell, tp, fp, easy = entries["ties"][entry, partition].T.astype(np.int64)
            check_index(cell, variants // levels, "ties")
            times = weights[:, group[entries["frame"][entry]]].T
            for level, gt_found in enumerate([tp, easy][:levels]):
                added = times[..., None] * np.column_stack([tp, fp, gt_found])[:, None]
                places: Any = (len(CUTOFFS) - 1 - cutoff[entry], slice(None), cell * levels + level)
                np.add.at(sums[..., :3], places, added)
        return sums

    def from_changes(self, changes: Array, labels: Array) -> Array:
        areas = _areas(np.moveaxis(changes.cumsum(axis=0), 0, 2), labels)
        return blank_in_slice(areas, labels[..., None], self.is_slice)

    def of(self, ledger: DetectionLedger, weights: IntTable) -> list[Array]:
        grouped = Grouped.of(weights)

        def of_type(index: int) -> Array:
            entries, labels = ledger.of_class(index)
            of_label, groups = grouped.group[labels["frame"]], grouped.weights.shape[1]
            sizes = [np.bincount(of_label[rows], None, groups) for rows in labels["counted"].T]
            changes = self.changes(entries, grouped)
            return self.from_changes(changes, grouped.weights @ np.array(sizes).T)

        return in_threads(of_type, range(len(ledger.rules.class_names)))


def _part(boxes: Boxes, first: int, end: int) -> tuple[Boxes, slice]:
    rows = slice(*boxes.offsets[[first, end]])
    columns = {name: values[rows] for name, values in boxes.columns.items()}
    places = {"frames": boxes.frames[first:end], "frame": boxes.frame[rows] - first}
    part = replace(boxes, label=boxes.label[rows], row=boxes.row[rows], columns=columns, **places)  # type: ignore[arg-type]
    return part, rows


class Detection(DetectionRules, frozen=True):
    """The rules of Waymo's compute_detection_metrics. A variant is a cell at a level."""

    thresholds: dict[str, float]
    types: tuple[str, ...] = TYPES  # those that are scored

    protocol: ClassVar[str] = "waymo"
    title: ClassVar[str] = "Waymo 3D detection"
    camera_only: ClassVar[bool] = False
    levels: ClassVar[tuple[str, ...]] = ("L2", "L1")
    partitions: ClassVar[tuple[tuple[int, ...], ...]] = PARTITIONS[:2]
    # Precision by hits, and then by each kind of tp_weight. Entries are ranked by the last.
    fields: ClassVar[tuple[str, ...]] = ("AP", "APH")
    metric_specs: ClassVar[MetricSpecs] = MetricSpecs(SCORE.of("AP APH"), default_keys=["all/*"])
    exclusion_warnings: ClassVar[ExclusionWarnings] = {
        ("gt", "no points"): ExclusionWarning(
            0.6,
            "A label whose num_lidar_points_in_box is 0 or unset is deleted, and a result on it "
            "is false. Write each label's count.",
            (),
        )
    }

    @property
    def class_names(self) -> list[str]:
        return list(TYPES)

    @property
    def _cells(self) -> range:
        return range(sum(map(len, self.partitions)))

    @property
    def variants(self) -> list[str]:
        return [breakdowns.prefix("", cell, level) for cell in self._cells for level in self.levels]

    @property
    def requirements(self) -> InputRequirements:
        return InputRequirements(("3d",), self.types, columns=breakdowns.ODD_VALUES)

    def overlaps(self, paired: Paired, geometry: str) -> Pairs:
        pairs, affinity = breakdowns.near_pairs(paired, self.camera_only)
        kept = matching.kept_labels(paired.gt, self.camera_only)[pairs.second] & (affinity > 0)
        return pairs._replace(value=pairs.value.astype(np.float64)).where(kept)

    def pair(self, batch: Batch) -> Paired:
        paired = batch.paired()
        driving.require_3d_boxes(paired, "Waymo's")
        if len(paired.gt) and ("camera" in paired.gt) != self.camera_only:
            have, verb = ("lack", "convert") if self.camera_only else ("have", "score")
            raise DetbenchError(
                f"the labels {have} the column 'camera', which goes with camera-synced boxes; "
                f"{verb} them with --camera-only"
            )
        return Paired(paired.gt, matching.with_single_scores(paired.results))

    def _matched(self, paired: Paired, inside: Inside) -> matching.Matched:
        """The matches of all the frames, by row."""
        gt, results, variants = paired.gt, paired.results, len(self.variants)
        table: Columns = {
            "class": np.empty(len(results), np.int8),
            "outcome_bits": np.empty((len(results), variants), np.uint8),
            "tp_weight": np.empty((len(results), len(self.partitions) * (len(self.fields) - 1))),
            "matched_gt": np.empty(len(results), np.int32),
        }
        counted = np.empty((len(gt), variants), bool)

        def match_part(frames: tuple[int, int]) -> list[matching.TieCorrection]:
            (labels, label_rows), (dt, rows) = _part(gt, *frames), _part(results, *frames)
            within = Inside(inside.labels[label_rows], inside.results[rows])
            part = matching.match(Paired(labels, dt), within, self.thresholds, self.camera_only)
            part.results["matched_gt"][part.results["matched_gt"] >= 0] += label_rows.start
            for name, values in part.results.items():
                table[name][rows] = values
            counted[label_rows] = part.counted
            return [tie._replace(result=tie.result + rows.start) for tie in part.tie_corrections]

        edges = distinct(results.frame[::_PART_ROWS], np.array([0, len(paired.frames)]))
        parts = in_threads(match_part, list(pairwise(edges.tolist())))
        return matching.Matched(table, counted, [tie for part in parts for tie in part])

    def _counters(self, paired: Paired) -> dict[str, int]:
        gt, results = paired.gt, paired.results
        kept = matching.kept_labels(gt, self.camera_only)
        return breakdowns.box_counters(gt, kept, results) | {
            "examples": int(mask_of(len(paired.frames), gt.frame[kept], results.frame).sum()),
            **driving.key_counters(paired),
            "uncounted": len(gt) * ("points" not in gt),
        }

    def match(self, paired: Paired, inside: Inside) -> DetectionLedger:
        gt, results = (
            breakdowns.of_types(side, self.types) for side in (paired.gt, paired.results)
        )
        paired = Paired(gt, results)
        by_row, counted, tie_corrections = self._matched(paired, inside)
        rows = np.flatnonzero(by_row["class"] >= 0)
        order = matching.ranked(rows, by_row["class"][rows], paired.results["score"])
        by_row["matched_gt"] = by_row["matched_gt"][:, None]
        entries = entry_table(paired, by_row.pop("class"), order)
        entries |= {name: by_row.pop(name).take(order, axis=0) for name in [*by_row]}
        entries["ties"] = np.zeros((len(order), len(self.partitions), 1 + matching.COUNTERS), "i2")
        if tie_corrections:
            entry_of = np.empty(len(paired.results), np.int64)
            entry_of[order] = np.arange(len(order))
            for result, cell, counters in tie_corrections:
                entries["ties"][entry_of[result], breakdowns.PARTITION_OF[cell]] = cell, *counters
        labels = label_table(paired, paired.gt.class_index(TYPES), counted)
        counts = self._counters(paired) | {"ties": len(tie_corrections)}
        counts |= driving.sector_counters(paired, labels["box"], rows)
        return DetectionLedger(self, paired.frames, entries, labels, counts)

    def reasons(self, paired: Paired, ledger: DetectionLedger) -> tuple[Reasons, Reasons]:
        pointless = ~matching.kept_labels(paired.gt, False)
        gt, dt = (
            {"class not scored": ~s.is_class(self.types)} for s in (paired.gt, paired.results)
        )
        return (
            {**gt, "no points": pointless, "seen by no camera": True},
            {**dt, "negative score": paired.results["score"] < 0, "in a no-label zone": True},
        )

    def cells(self, ledger: DetectionLedger) -> dict[str, tuple[int, int]]:
        every = DetectionRules.cells(self, ledger).items()
        return {name: cell for name, cell in every if TYPES[cell[0]] in self.types}

    def curve_specs(self, ledger: DetectionLedger) -> list[CurveSpec]:
        kinds, has_ties = len(self.fields) - 1, ledger.counters["ties"] > 0
        return [Areas(len(self.levels), kinds, has_ties, ledger.is_slice)]

    def summarise(self, ledger: DetectionLedger, weights: IntTable) -> dict[str, Array]:
        areas = np.array(ledger.curves_for(self.curve_specs(ledger)[0], weights))
        mean = breakdowns.quoted_mean(areas, self.types)
        by_key = {f"all/{level}": mean[:, i] for i, level in enumerate(self.levels)}
        by_key |= {name: areas[index, :, i] for name, (index, i) in self.cells(ledger).items()}
        return {
            f"{name}/{field}": values[:, i]
            for name, values in by_key.items()
            for i, field in enumerate(self.fields)
        }

    def views(self, ledger: DetectionLedger) -> list[View]:
        return [View(0, "L2", "3d", [self.thresholds[name] for name in TYPES], "level 2")]

    def signature(self, ledger: DetectionLedger) -> dict[str, object]:
        changed = changed_thresholds(self.thresholds, self.camera_only)
        frames = driving.labelled_frames(ledger.counters)
        return {"protocol": self.protocol, **changed, "frames": frames}

    def report(self, ledger: DetectionLedger, metrics: Metrics) -> Report:
        last = self.fields[-1]
        headline = [f"all/{level}/{field}" for level in self.levels for field in self.fields[::-1]]
        headline += [f"{TYPES[index]}/L2/{last}" for index in breakdowns.quoted(self.types)]
        details = {"examples": ledger.counters["examples"]}
        return Report(headline, self._sheets(ledger, metrics), self._notes(ledger), details)

    def _sheets(self, ledger: DetectionLedger, metrics: Metrics) -> list[Sheet]:
        columns = [(level, field) for level in sorted(self.levels) for field in self.fields]
        header = [f"{level} {field}" for level, field in columns]

        def figures(name: str, cell: int) -> list[Cell]:
            return [metrics[f"{breakdowns.prefix(name, cell, level)}/{f}"] for level, f in columns]

        def by_cell(cells: range) -> Iterator[list[Cell]]:
            for index, name in enumerate(TYPES):
                for cell in cells if ledger.label_count(index, 0) else ():
                    labels = ledger.label_count(index, cell * len(self.levels))
                    yield [name, CELLS[cell], labels, *figures(name, cell)]

        rows: list[list[Cell]] = [
            [name, f"{self.thresholds[name]:g}", ledger.label_count(index, 0), *figures(name, 0)]
            for index, name in enumerate(TYPES)
            if name in self.types
        ]
        quoted = sum(ledger.label_count(index, 0) for index in breakdowns.quoted(self.types))
        rows.append(["mean", "", quoted, *figures("all", 0)])
        segments = pluralise(len(set(drives_of(ledger.units))), "segment")
        title = f"{self.title}: {pluralise(len(ledger.units), 'frame')}, {segments}, in per cent"
        caption = "The mean leaves out Sign, as papers do. L2 counts every label."
        parts = {"range": range(1, FIRST_CAMERA), "camera": self._cells[FIRST_CAMERA:]}
        return [Sheet(title, ["type", "IoU", "labels", *header], rows, caption)] + [
            Sheet(f"By {word}", ["type", word, "labels", *header], table)
            for word, cells in parts.items()
            if (table := list(by_cell(cells)))
        ]

    def _notes(self, ledger: DetectionLedger) -> list[Note]:
        counters = ledger.counters
        general = driving.key_notes(counters, breakdowns.WORDS) + driving.sector_notes(counters)
        if not ledger.all_labels:
            general.append(Note("no-labels", "No label counts, so every figure is 0."))
        if counters["uncounted"]:
            message = (
                "The labels have no column `points`, so all count, at level 1 unless marked. The "
                "official figure leaves out those without lidar points, and is higher."
            )
            general.append(Note("no-point-counts", message))
        return general + breakdowns.shared_notes(counters, ledger.by_class(), self.types)

    @classmethod
    def restore(cls, facts: dict[str, Any], table: Tables, is_slice: bool) -> DetectionLedger:
        ledger, size = super().restore(facts, table, is_slice), len(cls.partitions)
        check_table(ledger.entries, {"tp_weight": (np.float64, (size * (len(cls.fields) - 1),))})
        check_table(ledger.entries, {"ties": (np.int16, (size, 1 + matching.COUNTERS))})
        return ledger


class CameraOnly(Detection, frozen=True):
    """The rules of the camera-only challenge, which forgive errors along the line of sight."""

    protocol: ClassVar[str] = "waymo/camera-only"
    title: ClassVar[str] = "Waymo camera-only detection"
    camera_only: ClassVar[bool] = True
    levels: ClassVar[tuple[str, ...]] = ("L2",)
    partitions: ClassVar[tuple[tuple[int, ...], ...]] = PARTITIONS
    fields: ClassVar[tuple[str, ...]] = ("LET-AP", "LET-APH", "LET-APL")
    metric_specs: ClassVar[MetricSpecs] = MetricSpecs(
        SCORE.of("LET-AP LET-APH LET-APL"), default_keys=["all/*"]
    )
    exclusion_warnings: ClassVar[ExclusionWarnings] = {
        ("gt", reason): ExclusionWarning(
            0.75,
            "Camera-only scoring needs each label's num_top_lidar_points_in_box, "
            "most_visible_camera_name and camera_synced_box, and deletes a label that lacks one "
            "of the first two.",
            (),
        )
        for reason in ("no points", "seen by no camera")
    }

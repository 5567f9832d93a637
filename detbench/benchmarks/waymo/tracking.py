"""The Waymo tracking protocol: CLEAR figures at each cell's best score cut-off."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

import numpy as np

from detbench.base.arrays import Array, Columns, IntTable, add_counts, divide, mask_of
from detbench.base.errors import first_few, pluralise
from detbench.base.notes import Note
from detbench.base.parallel import in_threads
from detbench.benchmarks.driving import key_counters, require_3d_boxes, stray_notes
from detbench.benchmarks.summaries import blank_in_slice
from detbench.benchmarks.waymo import breakdowns
from detbench.benchmarks.waymo.breakdowns import (
    CELLS,
    CUTOFFS,
    FIRST_CAMERA,
    TYPES,
    changed_thresholds,
)
from detbench.benchmarks.waymo.tracks import COUNTS, Segment
from detbench.core.ledger import Metrics, Plot
from detbench.core.metrics import SCORE, Metric, MetricSpecs
from detbench.core.rules import (
    ExclusionWarning,
    ExclusionWarnings,
    InputRequirements,
    Prepared,
    Report,
    RowStatus,
)
from detbench.core.text import Cell, Sheet
from detbench.core.tracking import outcomes
from detbench.core.tracking.rules import NO_LABELS
from detbench.core.tracking.sequence import check_ids
from detbench.core.tracking.sweep import PreparedSequence, SweepLedger, SweepRules
from detbench.data.batch import Batch, Inside

_FIELDS = ("MOTA", "MOTP", "Miss", "Mismatch", "FP")
_LEVELS = ("L2", "L1")


class _Counted(NamedTuple):
    """A segment's counts at every cut-off. Unless they are a slice's, its whole cell comes too."""

    counts: Columns
    whole_cell: Segment | None


def _by_cutoff(counts: Columns) -> dict[str, Array]:
    """The figures as [type, resample, cell, level, cut-off], in float32 as the best is chosen."""
    gt_found = np.stack([counts["matches"], counts["easy"]], axis=-2)
    missed, matches = counts["due"][..., None] - gt_found, counts["matches"][..., None, :]
    errors = missed, counts["mismatches"][..., None, :], counts["false"][..., None, :]
    total = (matches + missed).astype(np.float32)
    miss, mismatch, fp = (divide(e.astype(np.float32), total).astype(np.float32) for e in errors)
    motp = divide(counts["cost"][..., None, :], matches + 0 * missed, 0)
    figures: Any = 1 - (miss + fp + mismatch), motp, miss, mismatch, fp
    return {
        field: values.astype(np.float64) for field, values in zip(_FIELDS, figures, strict=True)
    }


def _best(swept: dict[str, Array]) -> Array:
    """The lowest of the cut-offs with the highest MOTA, with its axis kept."""
    return np.asarray(np.nan_to_num(swept["MOTA"], nan=-np.inf).argmax(axis=-1)[..., None])


class Tracking(SweepRules[_Counted], frozen=True):
    """The rules of Waymo's compute_tracking_metrics."""

    thresholds: dict[str, float]
    types: tuple[str, ...] = TYPES  # those that are scored

    metric_specs: ClassVar[MetricSpecs] = MetricSpecs(
        SCORE.of("MOTA") | Metric("lower", "ratio", void_with="MOTA").of("MOTP Miss Mismatch FP"),
        default_keys=["all/*"],
        switches=["Mismatch"],
    )
    exclusion_warnings: ClassVar[ExclusionWarnings] = {
        ("results", "repeated id"): ExclusionWarning(
            0.01,
            "Of the results in a frame that share an id and a type, only the first counts, and "
            "those without an id share the empty one. Give each track its own.",
            (),
            refused_share=0.1,
        )
    }

    @property
    def class_names(self) -> list[str]:
        return list(TYPES)

    @property
    def requirements(self) -> InputRequirements:
        odd = breakdowns.ODD_VALUES
        return InputRequirements(("3d",), self.types, ranks_by_score=False, columns=odd)

    def prepare(self, batch: Batch) -> Prepared[PreparedSequence[_Counted]]:
        given = batch.paired()
        require_3d_boxes(given, "Waymo's")
        segment = Segment(given, self.thresholds, self.types)
        gt, results = segment.paired.gt, segment.paired.results
        check_ids(gt, np.arange(len(gt)), batch.gt_where, by_class=True)
        counters = breakdowns.box_counters(gt, True, results) | key_counters(given, batch.name)

        def match(inside: Inside | None) -> PreparedSequence[_Counted]:
            counts = segment.counts(inside or segment.paired.everything())
            part = _Counted(counts, None if inside else segment.whole_cell())
            return PreparedSequence(
                np.array([batch.name]), part, counters, bool(inside), not inside
            )

        def row_status(ledger: PreparedSequence[_Counted]) -> tuple[RowStatus, RowStatus]:
            labels, typed = (side.is_class(self.types) for side in (given.gt, given.results))
            scored = mask_of(len(typed), np.flatnonzero(typed)[~segment.vanishing()])
            reasons = {"negative score": given.results["score"] < 0, "repeated id": True}
            return (
                RowStatus(labels, {"class not scored": True}),
                RowStatus(scored, {"class not scored": ~typed, **reasons}),  # type: ignore[dict-item]
            )

        return Prepared(segment.paired, match, row_status)

    def count_shapes(self) -> dict[str, tuple[int, ...]]:
        swept = dict.fromkeys(COUNTS, (FIRST_CAMERA, len(CUTOFFS)))
        return {"labels": (), "results": (), "due": (FIRST_CAMERA, len(_LEVELS)), **swept}

    def combine(self, parts: Sequence[PreparedSequence[_Counted]]) -> SweepLedger:
        counts = {
            n: np.stack([part.tracks.counts[n] for part in parts], 1) for n in self.count_shapes()
        }
        units = np.concatenate([part.units for part in parts])
        cutoffs = np.tile(CUTOFFS.astype(np.float64), (len(TYPES), 1))
        counters = add_counts(part.counters for part in parts)
        ledger = SweepLedger(self, units, counts, cutoffs, counters, parts[0].is_slice)
        if not parts[0].wants_objects:
            return ledger
        chosen = self._reported(ledger)
        segments = [part.tracks.whole_cell for part in parts if part.tracks.whole_cell]
        by_segment = in_threads(lambda segment: segment.outcomes(chosen), segments)
        tables = [
            (segment, name, table)
            for segment, by_type in zip(units.tolist(), by_segment, strict=True)
            for name, table in zip(TYPES, by_type, strict=True)
        ]
        return replace(ledger, table=outcomes.table(tables))

    def _reported(self, ledger: SweepLedger) -> Array:
        """Each type's cut-off in its whole cell at level 2."""
        return _best(_by_cutoff(ledger.pooled()))[:, 0, 0, 0, 0]

    def summarise(self, ledger: SweepLedger, weights: IntTable) -> dict[str, Array]:
        counts = ledger.pooled(weights)
        swept = _by_cutoff(counts)
        best = _best(swept)
        fields = {f: np.take_along_axis(values, best, -1)[..., 0] for f, values in swept.items()}
        fields = {f: np.where(fields["MOTA"] > 0, values, 0) for f, values in fields.items()}
        fields = {f: blank_in_slice(v, counts["due"], ledger.is_slice) for f, v in fields.items()}
        return {
            f"all/{name}/{field}": breakdowns.quoted_mean(values[:, :, 0, level], self.types)
            for level, name in enumerate(_LEVELS)
            for field, values in fields.items()
        } | {
            f"{key}/{field}": values[index, :, cell, level]
            for key, (index, cell, level) in self._cells().items()
            for field, values in fields.items()
        }

    def _cells(self) -> dict[str, tuple[int, int, int]]:
        """The type, cell and level of each reported key, without its last part."""
        return {
            breakdowns.prefix(name, cell, _LEVELS[level]): (index, cell, level)
            for index, name in enumerate(TYPES)
            if name in self.types
            for cell, level in np.ndindex(FIRST_CAMERA, len(_LEVELS))
        }

    def by_sequence(self, ledger: SweepLedger) -> dict[str, Array]:
        swept, best = _by_cutoff(ledger.counts), self._reported(ledger)
        return {field: swept[field][np.arange(len(TYPES)), :, 0, 0, best] for field in _FIELDS}

    def curves(self, ledger: SweepLedger) -> dict[str, Columns]:
        swept, score = _by_cutoff(ledger.pooled()), np.arange(len(CUTOFFS)) / 100
        return {
            key: {"score": score} | {f: v[index, 0, cell, level] for f, v in swept.items()}
            for key, (index, cell, level) in self._cells().items()
        }

    def plots(self, ledger: SweepLedger) -> Iterator[Plot]:
        curves, classes = self.curves(ledger), ledger.by_class()
        # The chart's axes start at 0, and so does what the program reports.
        lines = {
            name: (curve | {"MOTA": curve["MOTA"].clip(0)}, "score", "MOTA")
            for name in TYPES
            if classes[name].labels and (curve := curves[f"{name}/L2"])
        }
        if lines:
            yield Plot("mota by cut-off", "MOTA by score cut-off, level 2", "score", "MOTA", lines)

    def signature(self, ledger: SweepLedger) -> dict[str, object]:
        labelled = sum(bool(sizes.labels) for sizes in ledger.by_sequence().values())
        changed = changed_thresholds(self.thresholds, False)
        return {"protocol": "waymo-tracking", **changed, "sequences": labelled}

    def report(self, ledger: SweepLedger, metrics: Metrics) -> Report:
        by_type = [f"{TYPES[index]}/L2/MOTA" for index in breakdowns.quoted(self.types)]
        headline = ["all/L2/MOTA", "all/L1/MOTA", *by_type, "all/L2/MOTP"]
        return Report(headline, self._sheets(ledger, metrics), self._notes(ledger))

    def _sheets(self, ledger: SweepLedger, metrics: Metrics) -> list[Sheet]:
        due, classes = ledger.counts["due"].sum(axis=1), ledger.by_class()
        best = _best(_by_cutoff(ledger.pooled()))[:, 0, ..., 0]

        def row(index: int, cell: int, level: int) -> list[Cell]:
            key = breakdowns.prefix(TYPES[index], cell, _LEVELS[level])
            cutoff = f"{best[index, cell, level] / 100:.2f}" if metrics[f"{key}/MOTA"] else "none"
            figures = [metrics[f"{key}/{field}"] for field in _FIELDS]
            place = CELLS[cell] or _LEVELS[level]
            return [TYPES[index], place, int(due[index, cell, level]), cutoff, *figures]

        whole = [row(index, 0, level) for index in map(TYPES.index, self.types) for level in (1, 0)]
        for level in (1, 0):
            figures = [metrics[f"all/{_LEVELS[level]}/{field}"] for field in _FIELDS]
            labels = int(due[breakdowns.quoted(self.types), 0, level].sum())
            whole.append(["mean", _LEVELS[level], labels, "", *figures])
        bands = [
            row(index, cell, 0)
            for index, name in enumerate(TYPES)
            for cell in range(1, FIRST_CAMERA)
            if classes[name].labels
        ]
        title = f"Waymo 3D tracking: {pluralise(len(ledger.units), 'segment')}, in per cent"
        caption = (
            "Each row is at its own best score cut-off; with none above a MOTA of 0, all is 0.\n"
            "MOTP is 1 - IoU, so lower is better. The mean leaves out Sign."
        )
        header = ["labels", "cut-off", *_FIELDS]
        sheets = [Sheet(title, ["type", "level", *header], whole, caption)]
        if bands:
            sheets.append(Sheet("By range, level 2", ["type", "range", *header], bands))
        return sheets

    def _notes(self, ledger: SweepLedger) -> list[Note]:
        counters, classes = ledger.counters, ledger.by_class()
        general = stray_notes(counters, breakdowns.WORDS)
        general += [] if ledger.support("") else [Note("no-labels", NO_LABELS)]
        metrics = ledger.metrics()
        if low := [n for n, sizes in classes.items() if all(sizes) and not metrics[f"{n}/L2/MOTA"]]:
            message = (
                f"MOTA is not above 0 at any cut-off for {first_few(low)}. As in the official "
                "program, all five figures are then 0, which does not mean that there are no "
                "errors."
            )
            general.append(Note("no-positive-mota", message))
        return general + breakdowns.shared_notes(counters, classes, self.types)

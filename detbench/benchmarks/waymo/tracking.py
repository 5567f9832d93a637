"""The Waymo tracking protocol: CLEAR figures at each cell's best score cut-off."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

import numpy as np

from detbench.base.arrays import Array, Columns, IntTable, add_counts, divide, mask_of
from detbench.base.errors import first_few, pluralise
from detbench.base.notes import Note
from detbench.base.parallel import in_threads
from detbench.benchmarks.driving import key_counters, stray_notes
from detbench.benchmarks.waymo import breakdowns, notes
from detbench.benchmarks.waymo.breakdowns import CELLS, CUTOFFS, FIRST_CAMERA
from detbench.benchmarks.waymo.options import TYPES, changed_thresholds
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
from detbench.core.sheets import Cell, Sheet
from detbench.core.tracking import outcomes
from detbench.core.tracking.rules import NO_LABELS
from detbench.core.tracking.sequence import check_ids
from detbench.core.tracking.sweep import PreparedSequence, SweepLedger, SweepRules
from detbench.data.batch import Batch, Inside

FIELDS = ("MOTA", "MOTP", "Miss", "Mismatch", "FP")
LEVELS = ("L2", "L1")


class _Counted(NamedTuple):
    """A segment's counts at every cut-off. Unless they are a slice's, its whole cell comes too."""

    counts: Columns
    whole_cell: Segment | None


def _by_cutoff(counts: Columns) -> dict[str, Array]:
    """Axes [type, resample, cell, level, cut-off]. The best cut-off is chosen in float32."""
    found = np.stack([counts["matches"], counts["easy"]], axis=-2)
    missed, matches = counts["due"][..., None] - found, counts["matches"][..., None, :]
    errors = missed, counts["mismatches"][..., None, :], counts["false"][..., None, :]
    total = (matches + missed).astype(np.float32)
    miss, mismatch, false = (divide(e.astype(np.float32), total).astype(np.float32) for e in errors)
    motp = divide(counts["cost"][..., None, :], matches + 0 * missed, 0)
    figures: Any = 1 - (miss + false + mismatch), motp, miss, mismatch, false
    return {field: each.astype(np.float64) for field, each in zip(FIELDS, figures, strict=True)}


def _best(swept: dict[str, Array]) -> Array:
    """The lowest of the cut-offs with the highest MOTA, with its axis kept."""
    return np.asarray(np.nan_to_num(swept["MOTA"], nan=-np.inf).argmax(axis=-1)[..., None])


class Tracking(SweepRules[_Counted], frozen=True):
    thresholds: dict[str, float]
    types: tuple[str, ...] = TYPES  # those that are scored

    metric_specs: ClassVar[MetricSpecs] = MetricSpecs(
        SCORE.of("MOTA") | Metric("lower", "ratio", void_with="MOTA").of("MOTP Miss Mismatch FP"),
        default_keys=["all/*"],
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
        odd = notes.ODD_VALUES
        return InputRequirements(("3d",), self.types, ranks_by_score=False, columns=odd)

    def prepare(self, batch: Batch) -> Prepared[PreparedSequence[_Counted]]:
        given = batch.paired()
        breakdowns.require_solids(given)
        segment = Segment(given, self.thresholds, self.types)
        gt, results = segment.paired.gt, segment.paired.results
        check_ids(gt, np.arange(len(gt)), batch.gt_where, by_class=True)
        counters = notes.box_tallies(gt, True, results) | key_counters(given, batch.name)

        def match(inside: Inside | None) -> PreparedSequence[_Counted]:
            counts = segment.counts(inside or segment.paired.everything())
            own = _Counted(counts, None if inside else segment.whole_cell())
            return PreparedSequence(np.array([batch.name]), own, counters, bool(inside), not inside)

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
        return {"labels": (), "results": (), "due": (FIRST_CAMERA, len(LEVELS)), **swept}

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
        found = in_threads(lambda segment: segment.outcomes(chosen), segments)
        tables = [
            (segment, name, table)
            for segment, own in zip(units.tolist(), found, strict=True)
            for name, table in zip(TYPES, own, strict=True)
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
        # The program gives 0 without labels, which in a slice would read as failure.
        blank = np.where(ledger.is_slice & (counts["due"] == 0), np.nan, 0)
        fields = {f: np.where(fields["MOTA"] > 0, v, 0) + blank for f, v in fields.items()}
        return {
            f"all/{level}/{field}": breakdowns.quoted_mean(values[:, :, 0, at], self.types)
            for at, level in enumerate(LEVELS)
            for field, values in fields.items()
        } | {
            f"{breakdowns.prefix(name, cell, level)}/{field}": values[index, :, cell, at]
            for index, name in enumerate(TYPES)
            if name in self.types
            for cell in range(FIRST_CAMERA)
            for at, level in enumerate(LEVELS)
            for field, values in fields.items()
        }

    def by_sequence(self, ledger: SweepLedger) -> dict[str, Array]:
        swept, best = _by_cutoff(ledger.counts), self._reported(ledger)
        return {field: swept[field][np.arange(len(TYPES)), :, 0, 0, best] for field in FIELDS}

    def curves(self, ledger: SweepLedger) -> dict[str, Columns]:
        swept = _by_cutoff(ledger.pooled())
        return {
            breakdowns.prefix(name, cell, level): {"score": np.arange(len(CUTOFFS)) / 100}
            | {field: values[index, 0, cell, at] for field, values in swept.items()}
            for index, name in enumerate(TYPES)
            if name in self.types
            for cell in range(FIRST_CAMERA)
            for at, level in enumerate(LEVELS)
        }

    def plots(self, ledger: SweepLedger) -> Iterator[Plot]:
        curves, classes = self.curves(ledger), ledger.by_class()
        # The chart's axes start at 0, and so does what the program reports.
        lines = {
            name: (own | {"MOTA": own["MOTA"].clip(0)}, "score", "MOTA")
            for name in TYPES
            if classes[name].labels and (own := curves[f"{name}/L2"])
        }
        if lines:
            yield Plot("mota by cut-off", "MOTA by score cut-off, level 2", "score", "MOTA", lines)

    def signature(self, ledger: SweepLedger) -> dict[str, object]:
        labelled = sum(bool(each.labels) for each in ledger.by_sequence().values())
        own = changed_thresholds(self.thresholds, False)
        return {"protocol": "waymo-tracking", **own, "sequences": labelled}

    def report(self, ledger: SweepLedger, metrics: Metrics) -> Report:
        by_type = [f"{TYPES[index]}/L2/MOTA" for index in breakdowns.quoted(self.types)]
        headline = ["all/L2/MOTA", "all/L1/MOTA", *by_type, "all/L2/MOTP"]
        return Report(headline, self._sheets(ledger, metrics), self._notes(ledger))

    def _sheets(self, ledger: SweepLedger, metrics: Metrics) -> list[Sheet]:
        due, classes = ledger.counts["due"].sum(axis=1), ledger.by_class()
        best = _best(_by_cutoff(ledger.pooled()))[:, 0, ..., 0]

        def row(index: int, cell: int, at: int) -> list[Cell]:
            key = breakdowns.prefix(TYPES[index], cell, LEVELS[at])
            cutoff = f"{best[index, cell, at] / 100:.2f}" if metrics[f"{key}/MOTA"] else "none"
            figures = [metrics[f"{key}/{field}"] for field in FIELDS]
            place = CELLS[cell] or LEVELS[at]
            return [TYPES[index], place, int(due[index, cell, at]), cutoff, *figures]

        whole = [row(index, 0, at) for index in map(TYPES.index, self.types) for at in (1, 0)]
        for at in (1, 0):
            figures = [metrics[f"all/{LEVELS[at]}/{field}"] for field in FIELDS]
            whole.append(
                [
                    "mean",
                    LEVELS[at],
                    int(due[breakdowns.quoted(self.types), 0, at].sum()),
                    "",
                    *figures,
                ]
            )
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
        header = ["labels", "cut-off", *FIELDS]
        sheets = [Sheet(title, ["type", "level", *header], whole, caption)]
        return sheets + [Sheet("By range, level 2", ["type", "range", *header], bands)] * bool(
            bands
        )

    def _notes(self, ledger: SweepLedger) -> list[Note]:
        counters, classes = ledger.counters, ledger.by_class()
        found = stray_notes(counters, notes.WORDS)
        found += [] if ledger.support("") else [Note("no-labels", NO_LABELS)]
        metrics = ledger.metrics()
        if low := [n for n, own in classes.items() if all(own) and not metrics[f"{n}/L2/MOTA"]]:
            message = (
                f"MOTA is not above 0 at any cut-off for {first_few(low)}. As in the official "
                "program, all five figures are then 0, which does not mean that there are no "
                "errors."
            )
            found.append(Note("no-positive-mota", message))
        return found + notes.shared_notes(counters, classes, self.types)

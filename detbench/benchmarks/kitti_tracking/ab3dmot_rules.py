"""AB3DMOT's protocol as rules for the pipeline. Its sweep pools all the sequences."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from detbench.base.arrays import Array, Columns, mask_of
from detbench.base.notes import Note
from detbench.base.parallel import in_threads
from detbench.benchmarks.kitti_tracking import ab3dmot
from detbench.benchmarks.kitti_tracking.rules import (
    EXCLUSION_WARNINGS,
    MIN_HEIGHT,
    negative_id_notes,
    requirements,
    why_left_out,
)
from detbench.core.ledger import Ledger, Metrics, Part, Plot, defined
from detbench.core.metrics import SCORE, Metric, MetricSpecs, escape
from detbench.core.rules import (
    ExclusionWarnings,
    InputRequirements,
    Prepared,
    Report,
    RowStatus,
    Rules,
)
from detbench.core.sheets import Cell, Sheet
from detbench.core.tracking import outcomes
from detbench.core.tracking.rules import NO_LABELS, frame_count
from detbench.data.batch import Batch

_SHOWN = ("sAMOTA", "AMOTA", "AMOTP", "MOTA", "MOTP", "IDS", "FRAG", "FP", "FN", "MT", "ML")
_SHARED_STATE = "AB3DMOT's passes share state across sequences"


@dataclass(frozen=True, eq=False, repr=False)
class _Sequence(Part):
    """One sequence that waits for the others. `untracked` counts its results with the id -1."""

    name: str
    by_class: dict[str, ab3dmot.ClassTracks]
    frames: int
    untracked: int


@dataclass(frozen=True, eq=False, repr=False)
class Ab3dmotLedger(Ledger):
    """The figures and curves of each class that has results. They cannot be resampled."""

    units: Array
    sequences: Sequence[_Sequence]
    figures: dict[str, dict[str, float]]
    swept: dict[str, Columns]
    table: Columns

    def metrics(self) -> Metrics:
        return {
            f"{escape(name)}/{field}": defined(value)
            for name, figures in self.figures.items()
            for field, value in figures.items()
        }

    def curves(self) -> dict[str, Columns]:
        return self.swept

    def objects(self) -> Columns:
        return self.table


class Ab3dmot(Rules[_Sequence, Ab3dmotLedger], frozen=True):
    """AB3DMOT's rules. With `drift_free`, each track's scores are averaged only once."""

    classes: tuple[str, ...]
    iou: float
    drift_free: bool

    unsupported: ClassVar[Mapping[str, str]] = dict.fromkeys(
        ("slices", "shards", "intervals"), _SHARED_STATE
    )
    exclusion_warnings: ClassVar[ExclusionWarnings] = EXCLUSION_WARNINGS
    metric_specs: ClassVar[MetricSpecs] = MetricSpecs(
        SCORE.of("sAMOTA AMOTA AMOTP MOTA MOTP MODA MODP MOTAL Recall Precision F1 MT")
        | Metric("neither", "ratio").of("PT")
        | Metric("lower", "ratio").of("ML")
        | Metric("higher", "count").of("TP")
        | Metric("lower", "count").of("FP FN IDS FRAG")
        | Metric("lower", "number").of("FAR")
        | Metric("neither", "number").of("best_threshold")
        | Metric("neither", "count").of("ignored_* GT_* tracker_*")
    )

    @property
    def requirements(self) -> InputRequirements:
        return requirements("3d", self.classes)._replace(ranks_by_score=True, min_height=MIN_HEIGHT)

    def prepare(self, batch: Batch) -> Prepared[_Sequence]:
        # The reference gives every sequence one frame more than its seqmap says.
        frames = frame_count(batch, first=0, spare=1) + 1
        untracked = (batch.results["id"] == -1) & batch.results.is_class(self.classes)
        parts = ab3dmot.prepare(batch, self.classes, self.iou)
        sequence = _Sequence(batch.name, parts, frames, int(np.count_nonzero(untracked)))
        paired, every = batch.paired(), parts.values()
        reasons = why_left_out(paired, self.classes)
        gt_scored = mask_of(len(paired.gt), *(part.tracks.gt.rows[~part.ignored] for part in every))
        dt_scored = mask_of(len(paired.results), *(part.tracks.dt.rows for part in every))
        row_status = RowStatus(gt_scored, reasons[0]), RowStatus(dt_scored, reasons[1])
        return Prepared(paired, lambda inside: sequence, lambda sequence: row_status)

    def combine(self, parts: Sequence[_Sequence]) -> Ab3dmotLedger:
        units, frames = [part.name for part in parts], sum(part.frames for part in parts)
        by_class = {name: [part.by_class[name] for part in parts] for name in self.classes}
        sweeps = {
            name: ab3dmot.Sweep(sequences, frames, not self.drift_free)
            for name, sequences in by_class.items()
            if any(sequence.has_results for sequence in sequences)
        }
        evaluated = in_threads(ab3dmot.Sweep.evaluate, list(sweeps.values()))
        figures, curves, tables = {}, {}, []
        for (name, sweep), (values, curve, last) in zip(sweeps.items(), evaluated, strict=True):
            figures[name], curves[escape(name)] = values, curve
            by_sequence = zip(units, sweep.outcomes(last), strict=True)
            tables += [(sequence, name, table) for sequence, table in by_sequence]
        return Ab3dmotLedger(np.array(units), parts, figures, curves, outcomes.table(tables))

    def signature(self, ledger: Ab3dmotLedger) -> dict[str, object]:
        protocol = "kitti-tracking/ab3dmot"
        return {"protocol": protocol, "iou": self.iou, "drift_free": self.drift_free}

    def report(self, ledger: Ab3dmotLedger, metrics: Metrics) -> Report:
        headline = [f"{escape(name)}/{field}" for name in ledger.figures for field in _SHOWN[:4]]
        notes = negative_id_notes(sum(sequence.untracked for sequence in ledger.sequences))
        parts = [part for sequence in ledger.sequences for part in sequence.by_class.values()]
        if not any(len(part.tracks.gt) for part in parts):
            notes.append(Note("no-labels", NO_LABELS))
        if absent := [name for name in self.classes if name not in ledger.figures]:
            message = f"No result for {', '.join(absent)}; left out, as AB3DMOT's evaluator does."
            notes.append(Note("class-left-out", message))
        details = {"left_out": [escape(name) for name in absent]}
        return Report(headline, self._sheets(ledger, metrics), notes, details)

    def _sheets(self, ledger: Ab3dmotLedger, metrics: Metrics) -> list[Sheet]:
        rows: list[list[Cell]] = []
        for name in ledger.figures:
            cells = [self.metric_specs.cell(f, metrics[f"{escape(name)}/{f}"]) for f in _SHOWN]
            labels = sum(int((~part.by_class[name].ignored).sum()) for part in ledger.sequences)
            rows.append([name, *cells, labels])
        means = "drift-free means" if self.drift_free else "as published"
        title = f"AB3DMOT protocol ({means}) at 3D IoU {self.iou:g}, ratios in per cent"
        caption = (
            "The three averages are over 40 recall points; the rest is at the best score threshold."
        )
        return [Sheet(title, ["class", *_SHOWN, "labels"], rows, caption)]

    @classmethod
    def plots_without_ledger(cls, curves: Mapping[str, Columns]) -> list[Plot]:
        lines = {name: (curve, "recall", "sMOTA") for name, curve in curves.items()}
        return [Plot("smota", "sMOTA by recall", "recall", "sMOTA", lines)]

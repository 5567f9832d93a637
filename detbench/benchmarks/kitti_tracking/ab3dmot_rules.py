"""AB3DMOT's protocol as rules for the pipeline. Its sweep pools the sequences when they merge."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar

import numpy as np

from detbench.base.arrays import Array, Columns, marked
from detbench.base.notes import Note
from detbench.base.parallel import in_threads
from detbench.benchmarks.kitti_tracking import ab3dmot
from detbench.benchmarks.kitti_tracking.rules import (
    EXCLUSION_WARNINGS,
    MIN_HEIGHT,
    negative_id_notes,
    uses,
    why_left_out,
)
from detbench.data.batch import Batch
from detbench.results.ledger import Ledger, Metrics
from detbench.results.metrics import SCORE, Meanings, Metric, escape
from detbench.results.result import defined
from detbench.results.sheets import Cell, Sheet
from detbench.scoring.rules import ExclusionWarnings, Fates, Prepared, Rules, Uses
from detbench.scoring.tracking import outcomes
from detbench.scoring.tracking.rules import NO_LABELS, frame_count

_SHOWN = "sAMOTA AMOTA AMOTP MOTA MOTP IDS FRAG FP FN MT ML"
_SHARED_STATE = "AB3DMOT's passes share state across sequences"


@dataclass(frozen=True, eq=False)
class Passes(Ledger):
    """`parts` holds each class's prepared sequences; merging sweeps them and fills the rest."""

    units: Array
    parts: dict[str, list[ab3dmot.Part]]
    drift: bool
    frames: int
    untracked: int
    figures: dict[str, dict[str, float]] = field(default_factory=dict)
    swept: dict[str, Columns] = field(default_factory=dict)
    table: Columns | None = None

    @classmethod
    def merge(cls, parts: Sequence[Passes], jobs: int | None = 1) -> Passes:
        pooled = cls(
            np.concatenate([part.units for part in parts]),
            {name: [part.parts[name][0] for part in parts] for name in parts[0].parts},
            parts[0].drift,
            sum(part.frames for part in parts),
            sum(part.untracked for part in parts),
        )
        sweeps = {
            name: ab3dmot.Sweep(own, pooled.frames, pooled.drift)
            for name, own in pooled.parts.items()
            if any(part.has_results for part in own)
        }
        evaluated = in_threads(ab3dmot.Sweep.evaluate, list(sweeps.values()), jobs)
        tables = []
        for (name, sweep), (figures, curve, last) in zip(sweeps.items(), evaluated, strict=True):
            pooled.figures[name], pooled.swept[escape(name)] = figures, curve
            found = zip(pooled.units.tolist(), sweep.outcomes(last), strict=True)
            tables += [(sequence, name, table) for sequence, table in found]
        return replace(pooled, table=outcomes.table(tables))

    def metrics(self, jobs: int | None = 1) -> Metrics:
        return {
            f"{escape(name)}/{field}": defined(value)
            for name, figures in self.figures.items()
            for field, value in figures.items()
        }

    def curves(self) -> dict[str, Columns]:
        return self.swept

    def objects(self) -> Columns | None:
        return self.table

    @property
    def left_out(self) -> list[str]:
        return [name for name in self.parts if name not in self.figures]


class Ab3dmot(Rules, frozen=True):
    classes: tuple[str, ...]
    iou: float
    drift_free: bool

    gaps: ClassVar[Mapping[str, str]] = dict.fromkeys(
        ("slices", "shards", "intervals"), _SHARED_STATE
    )
    exclusion_warnings: ClassVar[ExclusionWarnings] = EXCLUSION_WARNINGS
    meanings: ClassVar[Meanings] = Meanings(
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
    def uses(self) -> Uses:
        return uses("3d", self.classes)._replace(ranks_by_score=True, min_height=MIN_HEIGHT)

    def prepare(self, batch: Batch) -> Prepared:
        # The reference gives every sequence one frame more than its seqmap says.
        frames = frame_count(batch, first=0, spare=1) + 1
        untracked = (batch.results["id"] == -1) & batch.results.is_class(self.classes)
        parts = ab3dmot.prepare(ab3dmot.with_scores(batch), self.classes, self.iou)
        ledger = Passes(
            np.array([batch.name]),
            {name: [part] for name, part in parts.items()},
            not self.drift_free,
            frames,
            int(np.count_nonzero(untracked)),
        )
        paired, own = batch.paired(), parts.values()
        reasons = why_left_out(paired, self.classes)
        labels = marked(len(paired.gt), *(part.tracks.gt.rows[~part.ignored] for part in own))
        found = marked(len(paired.results), *(part.tracks.found.rows for part in own))
        fates = Fates(labels, reasons[0]), Fates(found, reasons[1])
        return Prepared(paired, lambda inside, jobs: ledger, lambda ledger: fates)

    def signature(self, ledger: Passes) -> dict[str, object]:
        protocol = "kitti-tracking/ab3dmot"
        return {"protocol": protocol, "iou": self.iou, "drift_free": self.drift_free}

    def headline(self, ledger: Passes) -> list[str]:
        fields = ("sAMOTA", "AMOTA", "AMOTP", "MOTA")
        return [f"{escape(name)}/{field}" for name in ledger.figures for field in fields]

    def sheets(self, ledger: Passes, metrics: Metrics) -> list[Sheet]:
        rows: list[list[Cell]] = []
        for name in ledger.figures:
            keys = [f"{escape(name)}/{field}" for field in _SHOWN.split()]
            labels = sum(int((~part.ignored).sum()) for part in ledger.parts[name])
            rows.append([name, *(self.meanings.cell(key, metrics[key]) for key in keys), labels])
        means = "drift-free means" if self.drift_free else "as published"
        title = f"AB3DMOT protocol ({means}) at 3D IoU {self.iou:g}, ratios in per cent"
        caption = (
            "The three averages are over 40 recall points; the rest is at the best score threshold."
        )
        return [Sheet(title, ["class", *_SHOWN.split(), "labels"], rows, caption)]

    def notes(self, ledger: Passes) -> list[Note]:
        notes = negative_id_notes(ledger.untracked)
        if not any(len(part.tracks.gt) for own in ledger.parts.values() for part in own):
            notes.append(Note("no-labels", NO_LABELS))
        if absent := ledger.left_out:
            message = f"No result for {', '.join(absent)}; left out, as AB3DMOT's evaluator does."
            notes.append(Note("class-left-out", message))
        return notes

    def details(self, ledger: Passes) -> dict[str, object]:
        return {"left_out": [escape(name) for name in ledger.left_out]}

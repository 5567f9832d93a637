"""MOTChallenge's files under the rules of py-motmetrics, as ByteTrack's scripts call it."""

from typing import ClassVar

import numpy as np

from detbench.base.arrays import Array
from detbench.base.errors import DetbenchError
from detbench.base.notes import Note
from detbench.benchmarks.mot import halves
from detbench.benchmarks.mot.notes import EVERY_LABEL, interpolation_counts, interpolation_notes
from detbench.benchmarks.mot.rules import check_ids
from detbench.core.ledger import Metrics
from detbench.core.metrics import MetricSpecs
from detbench.core.rules import (
    ExclusionWarning,
    ExclusionWarnings,
    InputRequirements,
    Reasons,
    Report,
)
from detbench.core.tracking import motmetrics
from detbench.core.tracking.ledger import TrackingLedger
from detbench.core.tracking.rules import Preprocessed, TrackingRules, frame_count
from detbench.core.tracking.sequence import Tracks
from detbench.data.batch import Batch


def _as_loaded(box: Array) -> Array:
    """The corners after the package has taken 1 from left and top, which changes their rounding."""
    corner, size = box[:, :2], box[:, 2:] - box[:, :2]
    # The size as it was written, unless it had more digits than the subtraction keeps.
    size = np.where(corner + size.round(9) == box[:, 2:], size.round(9), size)
    return np.hstack([corner - 1, corner - 1 + size])


class Motmetrics(TrackingRules, frozen=True):
    """The rules that read no class, and so take a box on a distractor for a false positive."""

    metric_specs: ClassVar[MetricSpecs] = motmetrics.METRIC_SPECS
    ledger_type: ClassVar[type[TrackingLedger]] = motmetrics.MotmetricsLedger
    shown: ClassVar[str] = motmetrics.SHOWN
    exclusion_warnings: ClassVar[ExclusionWarnings] = {
        ("gt", "flagged below 1"): ExclusionWarning(
            0.9, "Column 7 of a label must be 1 for it to be scored.", (EVERY_LABEL,), 0.9
        ),
        ("results", "confidence below -1"): ExclusionWarning(
            0.05, "py-motmetrics drops such rows as ByteTrack calls it, and TrackEval does not."
        ),
    }

    @property
    def requirements(self) -> InputRequirements:
        return InputRequirements(("bbox",), None, ranks_by_score=False)

    def preprocess(self, sequence: Batch) -> Preprocessed:
        halves.check_not_whole(sequence)
        frames, paired = frame_count(sequence, first=1), sequence.paired()
        gt, dt = paired.gt, paired.results
        if any(len(side) and "box2d" not in side for side in (gt, dt)):
            raise DetbenchError(f"{sequence.name}: py-motmetrics' rules need image boxes")
        kept = gt["flag"] >= 1, ~(dt["score"] < -1)
        check_ids(gt.take(kept[0]), sequence.gt_where, by_class=False)
        check_ids(dt, sequence.results_where, by_class=False)
        pairs = motmetrics.similarity(paired, _as_loaded(gt["box2d"]), _as_loaded(dt["box2d"]))
        tracks = Tracks.of(paired, pairs).keep(*kept)
        counters = {"with_results": int(len(dt) > 0), **halves.counters(sequence, frames)}
        reasons: tuple[Reasons, Reasons] = {"flagged below 1": True}, {"confidence below -1": True}
        counters |= interpolation_counts(dt)
        return Preprocessed(paired, frames, {"pedestrian": tracks}, counters, reasons)

    def signature(self, ledger: TrackingLedger) -> dict[str, object]:
        return {"protocol": "mot/motmetrics", "iou": self.threshold}

    def title(self, ledger: TrackingLedger) -> str:
        return "py-motmetrics' rules"

    def report(self, ledger: TrackingLedger, metrics: Metrics) -> Report:
        report = super().report(ledger, metrics)
        message = (
            "py-motmetrics' rules remove no box on a distractor, and have no HOTA. MOTP is the "
            "mean IoU here, where the package prints 1 less that."
        )
        notes = [*halves.notes(ledger.counters), *interpolation_notes(ledger.counters)]
        return report._replace(notes=[*notes, *report.notes, Note("rules", message)])

"""Scoring again the boxes that a result has kept, on other labels, frames or slices."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from detbench.base.parallel import in_threads
from detbench.core.ledger import Part, compute_metrics
from detbench.core.rules import AnyRules
from detbench.core.run import Run, TrackingMatches, matches_of
from detbench.core.slices import Slice
from detbench.data.batch import Batch
from detbench.data.paired import Paired
from detbench.pipeline.job import combined, match_slices


def batches_of(run: Run) -> list[Batch]:
    """A run's sequences, or one batch of all its frames. Empty if it has kept no boxes."""
    if isinstance(run.matches, TrackingMatches):
        return list(run.matches.sequences)
    boxes = run.boxes
    return [Batch(boxes.gt, boxes.results, overlaps=boxes.overlaps)] if boxes else []


def replayed(run: Run, rules: AnyRules, slices: Sequence[Slice], batches: list[Batch]) -> Run:
    """The run with the figures of these batches. Its notes and tables stay as they were."""

    def score(batch: Batch) -> tuple[Paired, dict[str, Part]]:
        prepared = rules.prepare(batch)
        return prepared.paired, match_slices(prepared, slices, batch.name)

    boxes, parts = zip(*in_threads(score, batches), strict=True)
    ledgers = combined(rules, parts)
    metrics = compute_metrics(ledgers)
    return replace(
        run,
        metrics=metrics,
        details={**run.details, **rules.report(ledgers[""], metrics).details},
        matches=matches_of(rules, slices, ledgers, boxes[0], batches),
    )

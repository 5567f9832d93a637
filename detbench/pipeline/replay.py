"""Scoring again the boxes that a result has kept, on other labels, frames or slices."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from detbench.analysis.slices import Slice
from detbench.base.parallel import in_threads
from detbench.data.batch import Batch
from detbench.data.paired import Paired
from detbench.pipeline.job import match_slices, merged
from detbench.results.ledger import Ledger, measure
from detbench.results.result import Replay, Result
from detbench.scoring.rules import Rules


def batches_of(result: Result) -> list[Batch]:
    """Its sequences, or one batch of all its frames. Empty if it has kept no boxes."""
    if paired := result.paired:
        return [Batch(paired.gt, paired.results, overlaps=paired.overlaps)]
    return list(result.replay.sequences) if result.replay else []


def replayed(
    result: Result, rules: Rules, slices: Sequence[Slice], batches: list[Batch], jobs: int | None
) -> Result:
    """`result` with the figures of these batches. Its notes and tables stay as they were."""

    def score(batch: Batch) -> tuple[Paired, dict[str, Ledger]]:
        prepared = rules.prepare(batch)
        inner = jobs if len(batches) == 1 else 1
        return prepared.paired, match_slices(prepared, slices, batch.name, inner)

    paired, parts = zip(*in_threads(score, batches, jobs), strict=True)
    ledgers = merged(parts, jobs)
    return replace(
        result,
        metrics=measure(ledgers, jobs),
        details=result.details | rules.details(ledgers[""]),
        ledgers={} if "intervals" in rules.gaps else ledgers,
        paired=paired[0] if result.paired else None,
        objects=ledgers[""].objects(),
        replay=Replay(rules, slices, [] if result.paired else batches),
    )

"""Scoring on a cluster, and whether the client gathers the ledgers or the workers reduce them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from detbench.base.arrays import Array
from detbench.base.errors import DetbenchError
from detbench.base.parallel import collect
from detbench.pipeline.job import Job, Scored
from detbench.pipeline.reduction import Reduction
from detbench.pipeline.workers import Cluster, Future, client_memory
from detbench.results.ledger import Ledger
from detbench.scoring.detection.ledger import DetectionLedger
from detbench.scoring.detection.rules import DetectionRules

_SHARDS_WEIGHED = 8
# Merging and scoring the whole's ledger takes this many times its size, besides the ledgers.
_WORKING_ROOM = 1.6


class _Weight(NamedTuple):
    is_reducible: bool
    bytes_to_gather: float


def _weight(scored: Scored) -> _Weight:
    whole = scored.ledgers[""]
    held = sum(ledger.__sizeof__() for ledger in scored.ledgers.values())
    is_reducible = isinstance(whole, DetectionLedger) and bool(whole.rules.measures(whole))
    return _Weight(is_reducible, held + _WORKING_ROOM * whole.__sizeof__())


def _reduces(cluster: Cluster, weighed: list[Future], shards: int, keep: bool | None) -> bool:
    """Decided from a few shards, so that a refusal comes before the bulk of the work."""
    weights = list(cluster.outcomes([cluster.submit(_weight, w, urgent=True) for w in weighed]))
    if not weights[0].is_reducible:
        return False
    needed = shards * sum(each.bytes_to_gather for each in weights) / len(weights)
    if keep and needed > client_memory():
        raise DetbenchError(
            f"the whole ledger would take about {needed / 1e9:.1f} GB here, of the "
            f"{client_memory() / 1e9:.1f} GB that there are. The table, --json and --explain do "
            "without it; for anything else, use a larger machine or fewer frames"
        )
    return keep is False or needed > client_memory()


def score_on(
    cluster: Cluster,
    job: Job,
    tasks: Sequence[Callable[[Job], Scored]],
    batches: Sequence[Array],
    units: Array,
    keep_ledger: bool | None,
) -> tuple[list[Scored], Mapping[str, Ledger]]:
    """What each batch has scored, and the reduced ledgers if the batches come without theirs."""
    shared, stride = cluster.shared(job), -(-len(tasks) // _SHARDS_WEIGHED)
    shards = [cluster.submit(t, shared, urgent=at % stride == 0) for at, t in enumerate(tasks)]
    if isinstance(job.rules, DetectionRules) and _reduces(
        cluster, shards[::stride], len(shards), keep_ledger
    ):
        reduction = Reduction(cluster, job.rules, batches, job.keeps_details)
        return reduction.parts(shards), reduction.ledgers(shards, units)
    return collect(cluster.outcomes(shards), len(tasks), job.batch_word), {}

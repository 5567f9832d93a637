"""Scoring on a cluster, and whether the client gathers the ledgers or the workers reduce them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from detbench.base.arrays import Array
from detbench.base.errors import DetbenchError
from detbench.base.parallel import collect, using_jobs
from detbench.cluster import workers
from detbench.cluster.curves import ACCUMULATORS
from detbench.cluster.reduction import Reduction
from detbench.cluster.workers import Cluster, Future, client_memory
from detbench.core.detection.ledger import DetectionLedger
from detbench.core.detection.rules import DetectionRules
from detbench.pipeline.job import Job, Reduced, Scored

_SHARDS_WEIGHED = 8
# Merging and scoring the whole's ledger takes this many times its size, besides the ledgers.
_WORKING_ROOM = 1.6


class _Weight(NamedTuple):
    is_reducible: bool
    bytes_to_gather: float


def _weight(scored: Scored) -> _Weight:
    whole = scored.ledgers[""]
    held = sum(ledger.__sizeof__() for ledger in scored.ledgers.values())
    specs = whole.rules.curve_specs(whole) if isinstance(whole, DetectionLedger) else []
    is_reducible = bool(specs) and all(type(spec) in ACCUMULATORS for spec in specs)
    return _Weight(is_reducible, held + _WORKING_ROOM * whole.__sizeof__())


def _reduces(cluster: Cluster, weighed: list[Future], shards: int, keep: bool | None) -> bool:
    """Whether to reduce. A few shards decide, so that a refusal comes before most of the work."""
    weights = list(cluster.outcomes([cluster.submit(_weight, w, urgent=True) for w in weighed]))
    if not weights[0].is_reducible:
        return False
    needed = shards * sum(weight.bytes_to_gather for weight in weights) / len(weights)
    if keep and needed > client_memory():
        raise DetbenchError(
            f"the whole ledger would take about {needed / 1e9:.1f} GB here, of the "
            f"{client_memory() / 1e9:.1f} GB that there are. The table, --json and --explain do "
            "without it; for anything else, use a larger machine or fewer frames"
        )
    return keep is False or needed > client_memory()


def _on_one_thread(task: Callable[[Job], Scored], job: Job) -> Scored:
    """Run a task on one thread, since Dask decides how many tasks a worker runs at once."""
    with using_jobs(1):
        return task(job)


def score_on(
    scheduler: str,
    keep_ledger: bool | None,
    job: Job,
    tasks: Sequence[Callable[[Job], Scored]],
    batches: Sequence[Array],
    units: Array,
) -> tuple[list[Scored], Reduced | None]:
    """Score the batches on a cluster. If their ledgers are reduced there, they come apart."""
    with workers.connected(scheduler) as cluster:
        shared, stride = cluster.shared(job), -(-len(tasks) // _SHARDS_WEIGHED)
        shards = [
            cluster.submit(partial(_on_one_thread, task), shared, urgent=index % stride == 0)
            for index, task in enumerate(tasks)
        ]
        if isinstance(job.rules, DetectionRules) and _reduces(
            cluster, shards[::stride], len(shards), keep_ledger
        ):
            reduction = Reduction(cluster, job.rules, batches, job.keeps_details)
            return reduction.parts(shards), reduction.reduced(shards, units)
        return collect(cluster.outcomes(shards), len(tasks), job.batch_word), None

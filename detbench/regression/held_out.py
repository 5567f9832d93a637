"""What choosing the best of many settings is worth on the sequences that were left out."""

import statistics
from collections.abc import Mapping
from dataclasses import replace

import msgspec
import numpy as np

from detbench.base.errors import DetbenchError
from detbench.benchmarks.registry import metric_specs_of
from detbench.core.metrics import split
from detbench.core.run import Run
from detbench.core.tracking.ledger import TrackingLedger
from detbench.regression import bootstrap
from detbench.regression.groups import Groups


class HeldOut(msgspec.Struct, frozen=True):
    """One metric: of the best entry, of the median one, and of an honest choice.

    held_out: of all the sequences together, each scored with the entry that is best on the others.
    chosen: that entry, by sequence.
    """

    metric: str
    best: float
    median: float
    held_out: float
    chosen: dict[str, str]


def held_out(seeds: Mapping[str, list[Run]], key: str, groups: Groups) -> HeldOut:
    """Leave out each group of sequences in turn. Of entries that tie, the first is chosen."""
    runs, within = [run for own in seeds.values() for run in own], split(key)[1]
    ledgers = [
        ledger for run in runs if isinstance(ledger := run.ledgers.get(within), TrackingLedger)
    ]
    grouping = bootstrap.grouping(runs, groups) if len(ledgers) == len(runs) else None
    if not grouping or any(ledger.classes != ledgers[0].classes for ledger in ledgers):
        raise DetbenchError(
            "--held-out needs trackers with the same classes, scored by HOTA or CLEAR"
        )
    if len(runs) > len(seeds) or len(runs) < 2 or grouping.size < 2:
        raise DetbenchError(
            "--held-out needs two or more results of one seed each, on several videos"
        )
    whole, sign = key.partition("@")[0], metric_specs_of(runs[0].signature)[key].direction
    others = (np.arange(grouping.size)[:, None] != grouping.group).astype(np.int64)
    without = np.array([ledger.resample(others).get(whole, np.nan) for ledger in ledgers], float)
    values = [run.metrics.get(key) for run in runs]
    known = [value for value in values if value is not None]
    if not sign or without.ndim < 2 or not known:
        raise DetbenchError(f"--held-out cannot choose by {key}; rank by a combined figure")
    entry = np.nan_to_num(sign * without, nan=-np.inf).argmax(axis=0)[grouping.group]
    counts = {
        field: np.stack([ledgers[own].counts[field][:, at] for at, own in enumerate(entry)], axis=1)
        for field in ledgers[0].counts
    }
    value = replace(ledgers[0], counts=counts).resample(ledgers[0].equal_weights())[whole].item()
    chosen = {unit: [*seeds][own] for unit, own in zip(grouping.units.tolist(), entry, strict=True)}
    best = max(known, key=lambda figure: sign * figure)
    return HeldOut(key, best, statistics.median(known), value, chosen)

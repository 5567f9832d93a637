"""Paired bootstrap intervals: the same weights on both ledgers, with no re-matching."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np

from detbench.base.arrays import Array, Floats, Ints
from detbench.base.errors import DetbenchError, some
from detbench.base.files import PathLike
from detbench.base.parallel import in_threads
from detbench.data.boxes import locate, locate_typed
from detbench.formats.table import read_unit_table
from detbench.results.ledger import Ledger
from detbench.results.metrics import in_slice

LEAST_GROUPS = 5
ENOUGH_GROUPS = 30
_WEIGHTS_PER_BATCH = 1 << 21
_RESAMPLES_PER_BATCH = 50


def group_index(
    units: Array, groups: PathLike | Mapping[str, str] | None, usual: Callable[[str], str] | None
) -> Ints:
    """Each unit's group: the one that `groups` gives, or else the benchmark's `usual` one."""
    if groups is None:
        names = [usual(name) for name in units.tolist()] if usual else units
        return np.unique(names, return_inverse=True)[1]
    rows = list(groups.items()) if isinstance(groups, Mapping) else read_unit_table(groups)[1]
    place = locate_typed(units, np.array([str(row[0]) for row in rows], str))
    named: dict[int, str] = {}
    for at, row in zip(place.tolist(), rows, strict=True):
        if at >= 0 and named.setdefault(at, str(row[1])) != str(row[1]):
            raise DetbenchError(f"{row[0]} is in two groups, {named[at]} and {row[1]}")
    if len(named) < len(units):
        lacking = some(name for at, name in enumerate(units) if at not in named)
        raise DetbenchError(f"the grouping leaves out {len(units) - len(named):,} names: {lacking}")
    # Numbered as they first appear, so that the groups' names do not affect the draws.
    numbers: dict[str, int] = {}
    return np.array([numbers.setdefault(named[at], len(numbers)) for at in range(len(units))])


def resampled_changes(
    baseline: Mapping[str, Ledger],
    candidate: Mapping[str, Ledger],
    units: Array,
    group: Ints,
    resamples: int,
    seed: int,
    jobs: int | None,
) -> dict[str, Floats]:
    """For each metric of both runs, its change in every resample of the groups."""
    groups = int(group.max()) + 1
    size = max(1, min(_RESAMPLES_PER_BATCH, _WEIGHTS_PER_BATCH // len(units)))
    columns = [group[locate(units, run[""].units)] for run in (baseline, candidate)]

    def batch(start: int) -> dict[str, Floats]:
        # A generator for each resample makes the draws independent of batches and threads.
        draws = [
            np.bincount(
                np.random.default_rng([seed, at]).integers(groups, size=groups), None, groups
            )
            for at in range(start, min(start + size, resamples))
        ]
        weights = [np.array(draws).take(column, axis=1) for column in columns]
        changes: dict[str, Floats] = {}
        for name in filter(candidate.__contains__, baseline):
            before, after = (
                baseline[name].resample(weights[0]),
                candidate[name].resample(weights[1]),
            )
            changes |= {
                in_slice(key, name): after[key] - before[key] for key in before if key in after
            }
        return changes

    batches = in_threads(batch, range(0, resamples, size), jobs, "resampling")
    return {key: np.concatenate([each[key] for each in batches]) for key in batches[0]}


def interval(changes: Floats) -> tuple[float, float] | None:
    """The central 95% of the resamples in which the metric is defined, if that is most of them."""
    known = changes[np.isfinite(changes)]
    if 2 * len(known) <= len(changes):
        return None
    low, high = np.quantile(known, [0.025, 0.975]).tolist()
    return low, high

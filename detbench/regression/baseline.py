"""What a night is measured against: the pinned run, or the best stretch of passing runs."""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from detbench.base.errors import DetbenchError, count
from detbench.benchmarks.registry import meanings_of
from detbench.regression.noise import Noise
from detbench.regression.records import Record
from detbench.results.ledger import Metrics

_SHORTEST_STRETCH = 3
_SAME_LEVEL_IN_DEVIATIONS = 3


class Reference(NamedTuple):
    """`run` is the stored run that stands for `metrics`, which are as on that run's labels."""

    metrics: Metrics
    noise: dict[str, Noise]
    run: Record
    description: str


def _series(records: list[Record], key: str) -> list[float]:
    return [value for record in records if (value := record.levelled(key)) is not None]


def _best_stretch(values: list[float], window: int, sign: int) -> float | None:
    """The best that the running mean has been. It cannot sink, so a slow slide adds up."""
    if len(set(values)) < 2:
        return values[0] if values else None
    sums = np.cumsum([0, *values])
    ends = np.arange(min(_SHORTEST_STRETCH, window, len(values)), len(values) + 1)
    starts = np.maximum(ends - window, 0)
    means = (sums[ends] - sums[starts]) / (ends - starts)
    return float(means[(means * sign).argmax() if sign else -1])


def _at_its_level(pinned: Record, earlier: list[Record], key: str, noise: Noise) -> list[float]:
    """The pinned value, after those just before it that had its verdict and agree with it."""
    values = _series([pinned], key)
    for record in reversed(earlier if values else []):
        if record.status != pinned.status == "pass":
            continue
        value = record.levelled(key)
        reach = _SAME_LEVEL_IN_DEVIATIONS * noise.deviation * math.sqrt(1 + 1 / len(values))
        if record.status != pinned.status or value is None or abs(value - np.mean(values)) > reach:
            break
        values.insert(0, value)
    return values


def choose_reference(
    records: list[Record], mode: str, window: int, noisy: Collection[str]
) -> Reference | None:
    """None for a first run. Only a pin makes a run that did not pass count.

    noisy: the keys under a `spreads` rule.
    """
    pinned = next((record for record in records if record.pinned), None)
    if mode == "pinned" and not pinned:
        raise DetbenchError("no baseline is pinned yet; choose one with `detbench history pin`")
    since = pinned.id if pinned else 0
    accepted = [r for r in records if r.pinned or (r.may_be_baseline and r.id > since)]
    if not accepted:
        return None
    lineage = (pinned or accepted[-1]).lineage
    accepted = [record for record in accepted if record.lineage == lineage]
    judged = [r for r in records if r.lineage == lineage and (r.status != "error" or r.pinned)]
    noise = {
        key: Noise.of(
            [(v, r.stopped_on(key)) for r in judged if (v := r.levelled(key)) is not None]
        )
        for key in noisy
    }
    fixed = pinned if mode != "recent" else None
    meanings = meanings_of(accepted[-1].signature)

    def level(key: str) -> float | None:
        values = _series(accepted[:1] if fixed and key not in noise else accepted, key)
        if pinned and key in noise:
            own = _at_its_level(pinned, [r for r in judged if r.id < since], key, noise[key])
            values = own[-window:] + _series(accepted[1:], key)
            if fixed and len(own) >= window:
                return float(np.mean(own[-window:]))
        return _best_stretch(values[:window] if fixed else values, window, meanings[key].direction)

    levels = {key: level(key) for key in (fixed or accepted[-1]).metrics}
    run = fixed or _nearest(accepted, levels)
    metrics = {
        key: value
        if value is None or key not in run.basis.offsets
        else value + run.basis.offsets[key]
        for key, value in levels.items()
    }
    if fixed:
        description = f"{'the nights at the level of ' * bool(noisy)}pinned run {run}"
    elif accepted[1:]:
        how_many = count(len(accepted), "passing run")
        description = (
            f"the best running mean of {how_many}, with objects and intervals by run {run}"
        )
    else:
        description = f"run {run}"
    return Reference(metrics, noise, run, description)


def _nearest(accepted: list[Record], levels: Metrics) -> Record:
    """The whole run most like the reference, among those on the latest labels."""
    whole = [record for record in reversed(accepted) if not record.pruned] or accepted[-1:]
    truths = [record.signature.get("ground_truth") for record in whole]
    lead = (accepted[-1].headline or [""])[0]
    return min(
        (record for record, own in zip(whole, truths, strict=True) if own == truths[0]),
        key=lambda record: abs((record.levelled(lead) or 0) - (levels.get(lead) or 0)),
    )

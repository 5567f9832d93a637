"""The reference that a night is measured against: the pinned run, or the best passing runs."""

import math
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from detbench.base.errors import DetbenchError
from detbench.benchmarks.registry import metric_specs_of
from detbench.core.ledger import Metrics
from detbench.regression.history import Record
from detbench.regression.noise import Noise

_SHORTEST_WINDOW = 3
_SAME_LEVEL_IN_DEVIATIONS = 3


class Reference(NamedTuple):
    """A night's baseline. The stored `run` stands for `metrics`, which are as on its labels."""

    metrics: Metrics
    noise: dict[str, Noise]
    run: Record
    description: str
    frames: int  # the most that a recent passing run had, where the signature says


def _series(records: list[Record], key: str) -> list[float]:
    return [value for record in records if (value := record.levelled(key)) is not None]


def _best_running_mean(
    values: list[float], window: int, sign: int, noise: Noise | None
) -> float | None:
    """The best that the running mean has been. It cannot sink, so a slow slide adds up."""
    if len(set(values)) < 2:
        return values[0] if values else None
    sums, ends = np.cumsum([0, *values]), np.arange(1, len(values) + 1)
    starts = np.maximum(ends - window, 0)
    means = (sums[ends] - sums[starts]) / (ends - starts)
    # The very first runs count alone only as far as the noise proves that they were no luck.
    short = ends < min(_SHORTEST_WINDOW, window, len(values))
    luck = _SAME_LEVEL_IN_DEVIATIONS * noise.deviation if noise and noise.nights > 2 else math.inf
    merit = means * sign - np.where(short, luck, 0)
    return float(merit.max() * sign if sign else means[-1])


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
    """The reference, or None for a first run. Only a pin makes a run that did not pass count.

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
    specs = metric_specs_of(accepted[-1].signature)

    def level(key: str) -> float | None:
        values = _series(accepted[:1] if fixed and key not in noise else accepted, key)
        if pinned and key in noise:
            at_level = _at_its_level(pinned, [r for r in judged if r.id < since], key, noise[key])
            values = at_level[-window:] + _series(accepted[1:], key)
            if fixed and len(at_level) >= window:
                return float(np.mean(at_level[-window:]))
        values = values[:window] if fixed else values
        return _best_running_mean(values, window, specs[key].direction, noise.get(key))

    # Once a run has passed on newer labels it stands for the pin, which is not rescored again.
    is_current = fixed and fixed.gt_hash == accepted[-1].gt_hash
    levels = {key: level(key) for key in (fixed if fixed and is_current else accepted[-1]).metrics}
    run = fixed if fixed and is_current else _nearest(accepted, levels)
    offsets = run.basis.offsets
    metrics = {k: v if v is None or k not in offsets else v + offsets[k] for k, v in levels.items()}
    if fixed:
        description = f"{'the nights at the level of ' if noisy else ''}pinned run {fixed}"
    elif accepted[1:]:
        description = f"the running mean of {len(accepted)} passing runs, such as run {run}"
    else:
        description = f"run {run}"
    frames = max(record.signature.get("frames", 0) for record in accepted[-window:])
    return Reference(metrics, noise, run, description, frames)


def _nearest(accepted: list[Record], levels: Metrics) -> Record:
    """The whole run most like the reference, among those on the latest labels."""
    whole = [record for record in reversed(accepted) if not record.pruned] or accepted[-1:]
    lead = (accepted[-1].headline or [""])[0]
    return min(
        (record for record in whole if record.gt_hash == whole[0].gt_hash),
        key=lambda record: abs((record.levelled(lead) or 0) - (levels.get(lead) or 0)),
    )

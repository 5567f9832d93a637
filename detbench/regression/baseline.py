"""What a night is measured against: the pinned run, or the best stretch of passing runs."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from detbench.base.errors import DetbenchError
from detbench.benchmarks.registry import meanings_of
from detbench.regression.history import Record
from detbench.results.ledger import Metrics

LEAST_RUNS_FOR_SPREAD = 4
_SHORTEST_STRETCH = 3
# For normal noise, the standard deviation over the median size of a difference.
_SIGMA_PER_DIFFERENCE = 1.048


class Reference(NamedTuple):
    """`run` is the stored run that stands for `metrics` in intervals and lists of losses."""

    metrics: Metrics
    spreads: dict[str, float]
    run: Record
    description: str


def _series(records: list[Record], key: str) -> list[float]:
    return [value for record in records if (value := record.metrics.get(key)) is not None]


def _best_stretch(values: list[float], window: int, sign: int) -> float | None:
    """The best that the running mean has been. It cannot sink, so a slow slide adds up."""
    if not values:
        return None
    # Measured from the first value, so that a constant series gives exactly that value.
    sums = np.cumsum([0, *(np.array(values) - values[0])])
    ends = np.arange(min(_SHORTEST_STRETCH, window, len(values)), len(values) + 1)
    starts = np.maximum(ends - window, 0)
    means = (sums[ends] - sums[starts]) / (ends - starts)
    return values[0] + float(means[(means * sign).argmax() if sign else -1])


def _spread(values: list[float]) -> float:
    """The standard deviation by the median night-to-night difference, which ignores a real step."""
    if len(values) < LEAST_RUNS_FOR_SPREAD:
        return 0.0
    return _SIGMA_PER_DIFFERENCE * float(np.median(np.abs(np.diff(values))))


def choose_reference(records: list[Record], mode: str, window: int) -> Reference | None:
    """None for a first run. Only a pin makes a run that did not pass count."""
    pinned = next((record for record in records if record.pinned), None)
    if mode == "pinned" and not pinned:
        raise DetbenchError("no baseline is pinned yet; choose one with `detbench history pin`")
    accepted = [
        record
        for record in records
        if record.pinned or (record.status == "pass" and record.id > (pinned.id if pinned else 0))
    ]
    if not accepted:
        return None
    truth = (pinned or accepted[-1]).signature.get("ground_truth")
    accepted = [record for record in accepted if record.signature.get("ground_truth") == truth]
    keys = list((pinned if pinned and mode != "recent" else accepted[-1]).metrics)
    spreads = {key: _spread(_series(accepted[-window:], key)) for key in keys}
    if pinned and mode != "recent":
        return Reference(pinned.metrics, spreads, pinned, f"pinned run {pinned.id}")
    meanings = meanings_of(accepted[-1].signature)
    metrics = {
        key: _best_stretch(_series(accepted, key), window, meanings[key].direction) for key in keys
    }
    lead = (accepted[-1].headline or [""])[0]
    whole = [record for record in reversed(accepted) if not record.pruned]
    run = min(whole, key=lambda r: abs((r.metrics.get(lead) or 0) - (metrics.get(lead) or 0)))
    description = (
        f"the best running mean of {len(accepted)} passing runs (intervals by run {run.id})"
    )
    return Reference(
        metrics, spreads, run, description if accepted[1:] else f"passing run {run.id}"
    )

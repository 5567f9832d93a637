"""Gates: rules on metrics that decide an exit status, and never pass by accident."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Annotated, Literal, NamedTuple, TypeAlias

import msgspec

from detbench.base.errors import DetbenchError
from detbench.base.files import PathLike
from detbench.benchmarks.registry import meanings_of
from detbench.formats.settings import read_settings
from detbench.pipeline.joining import MISSING_RESULTS
from detbench.results.metrics import Metric
from detbench.results.result import Result

Status: TypeAlias = Literal["pass", "fail", "error"]
EXIT_STATUS = {"pass": 0, "fail": 1, "error": 2}
Allowance = Annotated[float, msgspec.Meta(ge=0)]
# Lets a drop of exactly the allowance pass, whatever the last bit of the subtraction.
_ROUNDING = 1e-12
# Drops that pass feed the spread, so without a cap they could open a gate ever wider.
MOST_WIDENING = 5
WIDENED = " as widened by the night-to-night spread"


class Change(msgspec.Struct, frozen=True):
    """A metric before and after. `low` and `high` bound `delta`, where there is an interval."""

    baseline: float | None
    candidate: float | None
    delta: float | None
    low: float | None = None
    high: float | None = None


class Rule(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    metric: str
    min: float | None = None
    max: float | None = None
    max_drop: Allowance | None = None
    max_relative_drop: Allowance | None = None
    significant: bool = False
    spreads: Allowance | None = None

    def __post_init__(self) -> None:
        limits = [self.min, self.max, self.max_drop, self.max_relative_drop]
        if all(limit is None for limit in limits):
            raise DetbenchError("a rule needs min, max, max_drop or max_relative_drop")
        if not all(limit is None or math.isfinite(limit) for limit in [*limits, self.spreads]):
            raise DetbenchError("a rule's limits must be finite numbers")
        if (self.significant or self.spreads) and not self.limits_drop:
            raise DetbenchError("significant and spreads go with max_drop or max_relative_drop")
        if self.spreads and 0 in (self.max_drop, self.max_relative_drop):
            raise DetbenchError("spreads widens the allowed drop, which must then be above 0")

    @property
    def limits_drop(self) -> bool:
        return self.max_drop is not None or self.max_relative_drop is not None

    def __str__(self) -> str:
        given = msgspec.structs.asdict(self).items()
        limits = [f"{name} {value:g}" for name, value in given if isinstance(value, float)]
        return f"{self.metric}: {', '.join(limits + ['significant'] * self.significant)}"


class Gate(msgspec.Struct, forbid_unknown_fields=True):
    rule: Annotated[list[Rule], msgspec.Meta(min_length=1)]


class Check(msgspec.Struct, frozen=True, omit_defaults=True):
    rule: str
    metric: str
    status: Status
    message: str
    widened: bool = False  # whether it passed only because `spreads` widened the allowed drop


class _Finding(NamedTuple):
    status: Status
    message: str
    widened: bool = False


def read_gate(path: PathLike) -> list[Rule]:
    return read_settings(path, Gate).rule


def overall(statuses: list[Status]) -> Status:
    """Not being able to evaluate outranks a regression."""
    return max(statuses, key=EXIT_STATUS.__getitem__, default="pass")


def _judge_drop(rule: Rule, metric: Metric, change: Change, spread: float) -> _Finding:
    drop = -(change.delta or 0.0) * metric.direction + 0.0
    allowances = [] if rule.max_drop is None else [rule.max_drop]
    if rule.max_relative_drop is not None:
        allowances.append(rule.max_relative_drop * abs(change.baseline or 0))
    stated = min(allowances)
    allowed = max(stated, min((rule.spreads or 0) * spread, MOST_WIDENING * stated))
    if drop <= 0:
        return _Finding("pass", "no drop")
    if drop <= allowed + _ROUNDING:
        within = f"dropped {drop:.4g}, within {allowed:.4g}"
        return _Finding("pass", within + WIDENED * (drop > stated), drop > stated)
    excess = f"dropped {drop:.4g}, more than {allowed:.4g}"
    if not rule.significant:
        return _Finding("fail", excess)
    if change.low is None or change.high is None:
        unknown = "there is no interval to tell whether that is significant"
        return _Finding("error", f"{excess}, and {unknown}")
    bounds = f"the interval ({change.low:.4g}, {change.high:.4g})"
    if max(change.low * metric.direction, change.high * metric.direction) < 0:
        return _Finding("fail", f"{excess}, and {bounds} excludes 0")
    return _Finding("pass", f"{excess}, but {bounds} does not show a drop")


def _judge(
    rule: Rule, metric: Metric, change: Change, spread: float, has_baseline: bool
) -> _Finding | None:
    """None if the rule has nothing to say about this metric."""
    value = change.candidate
    if value is None:
        return (
            None if change.baseline is None else _Finding("error", "vanished or became undefined")
        )
    largest_drop = max(rule.max_drop or 0, (rule.max_relative_drop or 0) * metric.direction)
    if metric.is_ratio and (max(rule.max or 0, rule.min or 0) > 1 or largest_drop >= 1):
        return _Finding("error", "the limit looks like per cent, but gates use the 0 to 1 scale")
    verdicts: list[_Finding] = []
    if rule.min is not None:
        holds = value >= rule.min
        verdicts.append(
            _limit(holds, f"{value:.6g} is {'at least' if holds else 'below'} {rule.min:g}")
        )
    if rule.max is not None:
        holds = value <= rule.max
        verdicts.append(
            _limit(holds, f"{value:.6g} is {'at most' if holds else 'above'} {rule.max:g}")
        )
    if rule.limits_drop and metric.direction:
        if change.baseline is not None:
            verdicts.append(_judge_drop(rule, metric, change, spread))
        elif not has_baseline:
            verdicts.append(_Finding("pass", "first run: no baseline to drop from yet"))
    if not verdicts:
        return None
    statuses, messages, widened = zip(*verdicts, strict=True)
    return _Finding(overall(list(statuses)), "; ".join(messages), any(widened))


def _limit(holds: bool, message: str) -> _Finding:
    return _Finding("pass" if holds else "fail", message)


def _unmet_floors(rule: Rule, candidate: Result) -> list[Check]:
    """A protocol leaves out a class that has no results, which must not spare it a floor."""
    matching = meanings_of(candidate.signature).matching
    endings = {key.partition("/")[2] for key in candidate.metrics}
    return [
        Check(str(rule), name, "error", "has no results, so its floor cannot be checked")
        for name in candidate.details.get("left_out", ())
        if rule.min is not None and matching(rule.metric, [f"{name}/{end}" for end in endings])
    ]


def apply_gate(
    rules: list[Rule],
    changes: Mapping[str, Change],
    baseline: Result | None,
    candidate: Result,
    spreads: Mapping[str, float] = {},
) -> list[Check]:
    checks = [
        Check("complete results", side, "error", note.message)
        for side, run in (("baseline", baseline), ("candidate", candidate))
        for note in (run.notes if run else ())
        if note.code == MISSING_RESULTS
    ]
    meanings = meanings_of(candidate.signature)
    for rule in rules:
        keys = meanings.matching(rule.metric, changes)
        judged = [
            Check(str(rule), key, *verdict)
            for key in keys
            if (
                verdict := _judge(
                    rule, meanings[key], changes[key], spreads.get(key, 0), bool(baseline)
                )
            )
        ]
        reason = "only metrics that are undefined, new, or neither better nor worse"
        unjudged = Check(
            str(rule), rule.metric, "error", f"matches {reason if keys else 'no metric'}"
        )
        checks += (judged or [unjudged]) + _unmet_floors(rule, candidate)
    return checks

"""Gates: rules on metrics that decide an exit status, and never pass by accident."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Literal, NamedTuple, TypeAlias

import msgspec

from detbench.base.errors import DetbenchError
from detbench.base.files import PathLike
from detbench.core.ledger import Metrics
from detbench.core.metrics import Metric, MetricSpecs
from detbench.formats.settings import read_settings
from detbench.regression.noise import WARM_UP_NIGHTS, Noise

Status: TypeAlias = Literal["pass", "fail", "error"]
EXIT_STATUS = {"pass": 0, "fail": 1, "error": 2}
Allowance = Annotated[float, msgspec.Meta(ge=0)]
# Lets a drop of exactly the allowance pass, whatever the last bit of the subtraction.
_ROUNDING = 1e-12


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
    significant: bool | Literal["family"] = False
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
        if self.significant:
            family = " as a family" if self.significant == "family" else ""
            limits.append(f"significant{family}")
        return f"{self.metric}: {', '.join(limits)}"


class Gate(msgspec.Struct, forbid_unknown_fields=True):
    rule: Annotated[list[Rule], msgspec.Meta(min_length=1)]


class Check(msgspec.Struct, frozen=True, omit_defaults=True):
    """One rule's finding on one metric.

    limit: the worst value that would have passed.
    widened: it passed only because `spreads` widened the allowed drop.
    skipped: the rule limits a drop, and there was no baseline to drop from.
    """

    rule: str
    metric: str
    status: Status
    message: str
    limit: float | None = None
    widened: bool = False
    skipped: bool = False


class Evidence(NamedTuple):
    """The figures that a gate judges.

    values: the candidate's metrics on all its frames, which `min` and `max` apply to.
    absent: the keys that are left out because a class has no usable result.
    noise: for the keys under `spreads`, in a suite.
    margins: for the keys under "family", the half-widths of the simultaneous intervals.
    """

    metric_specs: MetricSpecs
    changes: Mapping[str, Change]
    values: Metrics
    has_baseline: bool
    absent: Sequence[str] = ()
    noise: Mapping[str, Noise] = {}
    margins: Mapping[str, float] = {}


def read_gate(path: PathLike) -> list[Rule]:
    return read_settings(path, Gate).rule


def keys_under(rules: Iterable[Rule], specs: MetricSpecs, keys: Iterable[str]) -> list[str]:
    """The keys that a rule matches and that can get worse."""
    known = list(keys)
    matched = dict.fromkeys(key for rule in rules for key in specs.matching(rule.metric, known))
    return [key for key in matched if specs[key].direction]


def overall(statuses: Iterable[Status]) -> Status:
    """The worst status. Not being able to evaluate outranks a regression."""
    return max(statuses, key=EXIT_STATUS.__getitem__, default="pass")


def _interval(rule: Rule, key: str, evidence: Evidence) -> tuple[float, float] | None:
    change = evidence.changes[key]
    if rule.significant != "family":
        return None if change.low is None or change.high is None else (change.low, change.high)
    margin, delta = evidence.margins.get(key), change.delta or 0.0
    return None if margin is None else (delta - margin, delta + margin)


def _judge_drop(rule: Rule, key: str, baseline: float, evidence: Evidence) -> Check:
    metric, delta = evidence.metric_specs[key], evidence.changes[key].delta or 0.0
    sign, drop = metric.direction, -delta * metric.direction
    allowances = [] if rule.max_drop is None else [rule.max_drop]
    if rule.max_relative_drop is not None:
        allowances.append(rule.max_relative_drop * abs(baseline))
    allowed = stated = min(allowances)
    reason = ""
    if rule.spreads and (noise := evidence.noise.get(key)):
        allowed = noise.allowance(stated, rule.spreads)
        known = noise.nights >= WARM_UP_NIGHTS
        reason = " for night-to-night noise" if known else " while the noise is being learnt"
    moved = metric.movement(baseline, baseline + delta)
    allows = f"{metric.amount(allowed)} allowed{reason if allowed > stated else ''}"
    interval = _interval(rule, key, evidence) if rule.significant else None
    # How far the metric could drop before its interval would leave zero.
    needed = max(sign * (end - delta) for end in interval) if interval else 0.0

    def finding(status: Status, message: str, widened: bool = False) -> Check:
        limit = baseline - sign * max(allowed, needed)
        return Check(str(rule), key, status, message, limit, widened)

    if drop <= 0:
        return finding("pass", moved)
    if drop <= allowed + _ROUNDING:
        return finding("pass", f"{moved}, within the {allows}", drop > stated + _ROUNDING)
    excess = f"{moved}, more than the {allows}"
    if not rule.significant:
        return finding("fail", excess)
    if not interval:
        return finding("error", f"{excess}, and there is no interval to tell if that is chance")
    kind = "simultaneous interval" if rule.significant == "family" else "interval"
    bounds = f"the {kind} ({metric.signed(interval[0])} to {metric.signed(interval[1])})"
    if drop > needed:
        return finding("fail", f"{excess}, and {bounds} excludes 0")
    return finding("pass", f"{excess}, but {bounds} includes 0")


def _judge_bounds(rule: Rule, key: str, value: float, metric: Metric) -> list[Check]:
    checks = []
    for limit, sign, holds, fails in (
        (rule.min, 1, "at or above the floor", "below the floor"),
        (rule.max, -1, "at or below the ceiling", "above the ceiling"),
    ):
        if limit is not None:
            passes = sign * value >= sign * limit
            message = (
                f"is {metric.show(value)}, {holds if passes else fails} of {metric.show(limit)}"
            )
            checks.append(Check(str(rule), key, "pass" if passes else "fail", message, limit))
    return checks


def _judge(rule: Rule, key: str, evidence: Evidence) -> Check | None:
    """One rule's check of one metric, or None if the rule has nothing to say about it."""
    metric, change = evidence.metric_specs[key], evidence.changes[key]
    value = evidence.values.get(key)
    if value is None or (change.candidate is None and change.baseline is not None):
        vanished = Check(str(rule), key, "error", "vanished or became undefined")
        return None if change.baseline is None else vanished
    largest_drop = max(rule.max_drop or 0, (rule.max_relative_drop or 0) * metric.direction)
    if metric.is_ratio and (max(rule.max or 0, rule.min or 0) > 1 or largest_drop >= 1):
        message = "has a limit that looks like per cent, but gates use the 0 to 1 scale"
        return Check(str(rule), key, "error", message)
    checks = _judge_bounds(rule, key, value, metric)
    if rule.limits_drop and metric.direction:
        if change.baseline is not None:
            checks.append(_judge_drop(rule, key, change.baseline, evidence))
        elif not evidence.has_baseline:
            checks.append(Check(str(rule), key, "pass", "has no baseline yet", skipped=True))
    if not checks:
        return None
    limits = [check.limit for check in checks if check.limit is not None]
    return Check(
        str(rule),
        key,
        overall(check.status for check in checks),
        "; ".join(check.message for check in sorted(checks, key=lambda c: c.status == "pass")),
        tightest(limits, metric),
        any(check.widened for check in checks),
        any(check.skipped for check in checks),
    )


def tightest(limits: Iterable[float], metric: Metric) -> float | None:
    return max(limits, key=lambda limit: limit * metric.direction, default=None)


def apply_gate(rules: Iterable[Rule], evidence: Evidence) -> list[Check]:
    checks = []
    for rule in rules:
        keys = evidence.metric_specs.matching(rule.metric, evidence.changes)
        judged = [check for key in keys if (check := _judge(rule, key, evidence))]
        # A protocol leaves out a class that has no results, which must not spare it a floor.
        spared = evidence.metric_specs.matching(rule.metric, evidence.absent)
        judged += [
            Check(str(rule), key, "error", "has no usable results, so its floor cannot be checked")
            for key in spared
            if rule.min is not None and key not in evidence.changes
        ]
        reason = "only metrics that are undefined, new, or neither better nor worse"
        message = f"matches {reason if keys else 'no metric'}"
        checks += judged or [Check(str(rule), rule.metric, "error", message)]
    return checks

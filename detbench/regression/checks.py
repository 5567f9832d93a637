"""The checks of a gate's rules on metrics. None of them passes by accident."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Literal, NamedTuple, TypeAlias

import msgspec

from detbench.base.errors import first_few
from detbench.core.ledger import Metrics
from detbench.core.metrics import AT_A_CUTOFF, Metric, MetricSpecs, field, is_measurement
from detbench.regression.gates import Rule
from detbench.regression.judge import judge

Status: TypeAlias = Literal["pass", "fail", "error"]
EXIT_STATUS = {"pass": 0, "fail": 1, "error": 2}
# What follows a key to give the metric in one group, at one cut-off, and over empty frames too.
IN_GROUP, WITH_CUTOFF, ALL_FRAMES = "@group=", "@cutoff=", "@frames=all"
# Lets a drop of exactly the allowance pass, whatever the last bit of the subtraction.
_ROUNDING = 1e-12


class Check(msgspec.Struct, frozen=True, omit_defaults=True):
    """One rule's finding on one metric, or the finding on one case.

    limit: the worst value that would have passed.
    widened: it passed only because `spreads` widened the allowed drop.
    skipped: the rule limits a drop, and there was no baseline to drop from.
    baseline: the standard that a drop was measured from.
    exceeded: the key of the rule that a failing drop went past.
    """

    rule: str
    metric: str
    status: Status
    message: str
    limit: float | None = None
    widened: bool = False
    skipped: bool = False
    baseline: float | None = None
    exceeded: str = ""


class Evidence(NamedTuple):
    """The figures that a gate judges.

    values: the candidate's metrics on all its frames, which `min` and `max` apply to.
    before, after: both runs' metrics on the frames and classes that they share.
    accepted: for a history, each key's accepted values as on those frames, oldest first.
    may_start: whether a metric without a baseline may start one.
    absent: the keys that are left out because a class has no usable result.
    reaches: how far each change's own interval reaches below and above it.
    margins: for the keys under "family", the half-widths of the simultaneous intervals.
    """

    metric_specs: MetricSpecs
    values: Metrics
    before: Metrics
    after: Metrics
    accepted: Callable[[str], list[float]] | None
    window: int
    may_start: bool
    absent: Sequence[str]
    reaches: Mapping[str, Sequence[float]]
    margins: Mapping[str, float]


def overall(statuses: Iterable[Status]) -> Status:
    """The worst status. Not being able to evaluate outranks a regression."""
    return max(statuses, key=EXIT_STATUS.__getitem__, default="pass")


def is_derived(key: str) -> bool:
    """Whether a key is one that a gate works out for itself."""
    return IN_GROUP in key or WITH_CUTOFF in key or key.endswith(ALL_FRAMES)


def _interval(rule: Rule, key: str, delta: float, evidence: Evidence) -> tuple[float, float] | None:
    if not rule.significant or key not in evidence.reaches:
        return None
    low, high = (delta + reach for reach in evidence.reaches[key])
    if rule.significant != "family":
        return low, high
    # The margin is the same to both sides, and the metric's own interval may be lopsided.
    margin = evidence.margins.get(key, 0.0)
    most = 1.0 if evidence.metric_specs[key].is_ratio else float("inf")
    return min(low, max(delta - margin, -most)), max(high, min(delta + margin, most))


def _check_drop(rule: Rule, key: str, before: float, after: float, evidence: Evidence) -> Check:
    metric = evidence.metric_specs[key]
    sign, accepted = (
        metric.direction,
        (evidence.accepted(key) if evidence.accepted else []) or [before],
    )
    # Two runs alone tell nothing of the noise from night to night.
    measuring = rule if evidence.accepted is not None else msgspec.structs.replace(rule, spreads=0)
    tolerance = measuring.tolerance(metric, accepted[0])
    judgement = judge([sign * value for value in accepted], tolerance, evidence.window)
    standard = sign * judgement.standard + 0.0  # which is never -0.0
    tolerance = measuring.tolerance(metric, standard)
    allowed, drop = judgement.allowance(tolerance), sign * (standard - after)

    delta = after - standard
    interval = _interval(rule, key, delta, evidence)
    # How far the metric could drop before its interval would leave zero.
    needed = max(sign * (end - delta) for end in interval) if interval else 0.0
    passing = min(max(allowed, needed), tolerance.ceiling)

    def finding(status: Status, message: str, exceeded: str = "", widened: bool = False) -> Check:
        limit = standard - sign * passing
        return Check(str(rule), key, status, message, limit, widened, False, standard, exceeded)

    moved = metric.movement(standard, after)
    reason = " for night-to-night noise" if allowed > tolerance.max_drop else ""
    allows = f"{metric.amount(allowed)} allowed{reason}"
    if drop <= 0:
        return finding("pass", moved)
    if drop <= allowed + _ROUNDING:
        is_widened = drop > tolerance.max_drop + _ROUNDING
        return finding("pass", f"{moved}, within the {allows}", widened=is_widened)
    excess = f"{moved}, more than the {allows}"
    stated = "max_drop" if rule.max_drop == tolerance.max_drop else "max_relative_drop"
    exceeded = "always_fail_drop" if passing == tolerance.ceiling > tolerance.max_drop else stated
    if not rule.significant:
        return finding("fail", excess, exceeded)
    kind = "simultaneous interval" if rule.significant == "family" else "interval"
    bounds = f"the {kind} ({' to '.join(map(metric.signed, interval or ()))})"
    if interval and drop > needed:
        return finding("fail", f"{excess}, and {bounds} excludes 0", exceeded)
    if drop > tolerance.ceiling + _ROUNDING:
        message = (
            f"{moved}, and a drop of more than {metric.amount(tolerance.ceiling)} always fails"
        )
        return finding("fail", message, "always_fail_drop")
    if not interval:
        return finding("error", f"{excess}, and there is no interval to tell if that is chance")
    return finding("pass", f"{excess}, but {bounds} includes 0")


def _check_bounds(rule: Rule, key: str, value: float, metric: Metric) -> list[Check]:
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


def _misuse(rule: Rule, key: str, metric: Metric) -> str | None:
    """The reason, if any, why a rule cannot be meant for this metric."""
    drops = rule.max_drop, rule.always_fail_drop, (rule.max_relative_drop or 0) * metric.direction
    is_over_one = max(rule.max or 0, rule.min or 0) > 1 or max(d or 0 for d in drops) >= 1
    if metric.is_ratio and is_over_one:
        return "has a limit that looks like per cent, but gates use the 0 to 1 scale"
    if rule.better not in (None, metric.better):
        return f"is not better when it is {rule.better}; `better` is for measurements"
    if rule.limits_drop and is_measurement(key) and rule.metric == key and not metric.direction:
        return 'needs `better = "lower"` or "higher" in its rule, to tell which way it drops'
    return None


def _check(rule: Rule, key: str, evidence: Evidence) -> Check | None:
    """One rule's check of one metric, or None if the rule has nothing to say about it."""
    metric, value = evidence.metric_specs[key], evidence.values.get(key)
    before, after = evidence.before.get(key), evidence.after.get(key)
    if value is None or (after is None and before is not None):
        vanished = Check(str(rule), key, "error", "vanished or became undefined")
        return None if before is None else vanished
    if misuse := _misuse(rule, key, metric):
        return Check(str(rule), key, "error", misuse)
    checks = _check_bounds(rule, key, value, metric)
    if rule.limits_drop and metric.direction:
        if before is not None and after is not None:
            checks.append(_check_drop(rule, key, before, after, evidence))
        elif evidence.may_start:
            checks.append(Check(str(rule), key, "pass", "has no baseline yet", skipped=True))
    if not checks:
        return None
    # The check of the drop comes last, and has the most to tell.
    return msgspec.structs.replace(
        checks[-1],
        status=overall(check.status for check in checks),
        message="; ".join(c.message for c in sorted(checks, key=lambda c: c.status == "pass")),
        limit=tightest([check.limit for check in checks if check.limit is not None], metric),
        skipped=all(check.skipped for check in checks),
    )


def tightest(limits: Iterable[float], metric: Metric) -> float | None:
    return max(limits, key=lambda limit: limit * metric.direction, default=None)


def check_defaults(rules: Iterable[Rule], evidence: Evidence) -> list[Check]:
    """The checks of rules that each name one key, which need not be defined."""
    return [check for rule in rules if (check := _check(rule, rule.metric, evidence))]


def check_rules(rules: Iterable[Rule], evidence: Evidence) -> list[Check]:
    """The checks of a user's rules. One that judges nothing is an error."""
    specs, checks = evidence.metric_specs, []
    known = evidence.before | evidence.values
    plain = {key: value for key, value in known.items() if not is_derived(key)}
    for rule in rules:
        keys = matched = specs.matching(rule.metric, plain)
        if rule.per:
            keys = [key for key in known if IN_GROUP in key and key.split(IN_GROUP)[0] in matched]
        judged = [check for key in keys if (check := _check(rule, key, evidence))]
        # A protocol leaves out a class that has no results, which must not spare it a floor.
        judged += [
            Check(str(rule), key, "error", "has no usable results, so its floor cannot be checked")
            for key in specs.matching(rule.metric, evidence.absent)
            if rule.min is not None and key not in plain
        ]
        checks += judged or [
            Check(str(rule), rule.metric, "error", _why_idle(rule, specs, plain, matched, keys))
        ]
    return checks


def _why_idle(
    rule: Rule, specs: MetricSpecs, known: Metrics, matched: Sequence[str], keys: Sequence[str]
) -> str:
    if keys:
        return "matches only metrics that are undefined, new, or neither better nor worse"
    if matched:
        return "cannot be judged by group, since no drives or sequences were found; give `groups`"
    whole, _, within = rule.metric.partition("@")
    if within and specs.matching(whole, known):
        slices = first_few(dict.fromkeys(key.partition("@")[2] for key in known if "@" in key), 6)
        return (
            f"matches no metric, since there is no slice {within} (there are: {slices or 'none'}). "
            "A slice such as distance=0-20 comes from scoring with the slice distance=0,20"
        )
    if (name := field(whole)) in AT_A_CUTOFF and name not in map(field, known):
        return f"matches no metric; a detector has {name} only when it is scored with `cutoff`"
    return "matches no metric"


def closest_groups(checks: Iterable[Check], after: Metrics) -> list[Check]:
    """The checks, but of the groups that pass on a metric only the one nearest to its limit."""
    kept, passing = [], dict[str, list[Check]]()
    for check in checks:
        if check.status == "pass" and IN_GROUP in check.metric:
            passing.setdefault(check.metric.split(IN_GROUP)[0], []).append(check)
        else:
            kept.append(check)

    def room(check: Check) -> tuple[bool, float]:
        return check.skipped, abs((after.get(check.metric) or 0) - (check.limit or 0))

    for groups in passing.values():
        closest = min(groups, key=room)
        size = len({check.metric for check in groups})
        remark = f" (the closest of {size:,} groups that pass)" if size > 1 else ""
        kept.append(msgspec.structs.replace(closest, message=closest.message + remark))
    return kept

"""Gates as users write them: rules on metrics, and cases on objects."""

import math
from collections.abc import Iterable, Mapping
from typing import Annotated, Literal

import msgspec

from detbench.base.errors import DetbenchError
from detbench.base.files import PathLike
from detbench.core.metrics import Metric, MetricSpecs, is_measurement
from detbench.formats.settings import read_settings
from detbench.regression.judge import Tolerance

Allowance = Annotated[float, msgspec.Meta(ge=0)]
Position = Annotated[list[float], msgspec.Meta(min_length=2, max_length=3)]
DEFAULT, NONE = "default", "none"
_CEILING_IN_DROPS, _LEAST_RATIO_CEILING = 5, 0.05


class Rule(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The limits on the metrics that a key or a glob matches. docs/regression.md has the keys."""

    metric: str
    min: float | None = None
    max: float | None = None
    max_drop: Allowance | None = None
    max_relative_drop: Allowance | None = None
    significant: bool | Literal["family"] = False
    spreads: Allowance | None = None
    always_fail_drop: Allowance | None = None
    per: Literal["group", None] = None
    better: Literal["higher", "lower", None] = None

    def __post_init__(self) -> None:
        limits = [self.min, self.max, self.max_drop, self.max_relative_drop]
        if all(limit is None for limit in limits):
            raise DetbenchError("a rule needs min, max, max_drop or max_relative_drop")
        numbers = [*limits, self.spreads, self.always_fail_drop]
        if not all(number is None or math.isfinite(number) for number in numbers):
            raise DetbenchError("a rule's limits must be finite numbers")
        has_ceiling = self.always_fail_drop is not None
        if (self.significant or self.spreads or has_ceiling) and not self.limits_drop:
            raise DetbenchError(
                "significant, spreads and always_fail_drop go with max_drop or max_relative_drop"
            )
        if self.spreads and 0 in (self.max_drop, self.max_relative_drop):
            raise DetbenchError("spreads widens the allowed drop, which must then be above 0")
        if self.always_fail_drop is not None and self.always_fail_drop < (self.max_drop or 0):
            raise DetbenchError("always_fail_drop must be at least max_drop")

    @property
    def limits_drop(self) -> bool:
        return self.max_drop is not None or self.max_relative_drop is not None

    def tolerance(self, metric: Metric, level: float) -> Tolerance:
        """The limits on a drop from this level."""
        drops = [] if self.max_drop is None else [self.max_drop]
        if self.max_relative_drop is not None:
            drops.append(self.max_relative_drop * abs(level))
        ceiling = self.always_fail_drop
        if ceiling is None:
            ceiling = max(_CEILING_IN_DROPS * min(drops), _LEAST_RATIO_CEILING * metric.is_ratio)
        return Tolerance(min(*drops, ceiling), ceiling, self.spreads or 0)

    def __str__(self) -> str:
        given = msgspec.structs.asdict(self).items()
        limits = [f"{name} {value:g}" for name, value in given if isinstance(value, float)]
        if self.significant:
            family = " as a family" if self.significant == "family" else ""
            limits.append(f"significant{family}")
        if self.per:
            limits.append(f"per {self.per}")
        return f"{self.metric}: {', '.join(limits)}"


class Case(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A requirement on some objects. It selects them by what a relabelling leaves in place."""

    name: str
    expect: Literal["found", "empty", "one_id"]
    class_name: str | None = msgspec.field(default=None, name="class")
    sequence: str | None = None
    frames: list[str | int] = []
    region: str | None = None
    near: Position | None = None
    id: int | None = None
    cutoff: float | None = None
    view: str | None = None
    min_share: Annotated[float, msgspec.Meta(gt=0, le=1)] = 1.0

    def __post_init__(self) -> None:
        if not all(map(math.isfinite, [*(self.near or ()), self.cutoff or 0])):
            raise DetbenchError("a case's near and cutoff must be finite numbers")
        if self.near is not None and self.id is not None:
            raise DetbenchError("a case takes near or id, and not both")
        if self.expect == "empty" and (self.near is not None or self.id is not None):
            raise DetbenchError('near and id select labels; for "empty", give a region')


class Gate(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A gate file. With `default`, the benchmark's default rules apply besides its own."""

    rule: list[Rule] = []
    case: list[Case] = []
    default: bool = False

    @property
    def is_empty(self) -> bool:
        return not (self.rule or self.case or self.default)

    def specs(self, specs: MetricSpecs, metrics: Mapping[str, object]) -> MetricSpecs:
        """A protocol's specs, with the directions that the rules give to measurements."""
        measured = {
            key: Metric(rule.better, "number")
            for rule in self.rule
            if rule.better
            for key in specs.matching(rule.metric, metrics)
            if is_measurement(key)
        }
        return specs.including(measured)


def read_gate(gate: PathLike) -> Gate:
    """The gate in a file, or the one that the word "default" or "none" stands for."""
    if gate in (DEFAULT, NONE):
        return Gate(default=gate == DEFAULT)
    stated = read_settings(gate, Gate)
    if stated.is_empty:
        raise DetbenchError(f"{gate} has no [[rule]], no [[case]] and no `default = true`")
    return stated


def keys_under(rules: Iterable[Rule], specs: MetricSpecs, keys: Mapping[str, object]) -> list[str]:
    """The keys that any of the rules matches."""
    return [*dict.fromkeys(key for rule in rules for key in specs.matching(rule.metric, keys))]

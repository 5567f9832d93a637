"""The sweep ledger: tracking counts for each class, sequence and score threshold."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import msgspec
import numpy as np

from detbench.base.arrays import Array, Columns, IntTable, check_table
from detbench.core.ledger import CountsLedger, Metrics, Part, Plot, Tables, defined
from detbench.core.rules import Rules

T = TypeVar("T")


@dataclass(frozen=True, eq=False, repr=False)
class PreparedSequence(Part, Generic[T]):
    """One sequence that waits for the others. `tracks` is whatever its rules need to sweep it."""

    units: Array
    tracks: T
    counters: Mapping[str, int]
    is_slice: bool
    wants_objects: bool = True

    def detached(self) -> PreparedSequence[T]:
        return replace(self, wants_objects=False)


class SweepRules(Rules[PreparedSequence[T], "SweepLedger"], frozen=True):
    """Rules that match the tracks afresh at each of several score thresholds.

    A subclass has `class_names`. Its `combine` chooses the thresholds, which may depend on all the
    sequences, and counts at each. Saved runs store its fields.
    """

    if TYPE_CHECKING:

        @property
        def class_names(self) -> list[str]: ...

    def count_shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of each count of one class and sequence. "labels" and "results" are ()."""
        raise NotImplementedError

    def summarise(self, ledger: SweepLedger, weights: IntTable) -> dict[str, Array]:
        """Every metric, for each row of weights on the sequences."""
        raise NotImplementedError

    def curves(self, ledger: SweepLedger) -> dict[str, Columns]:
        raise NotImplementedError

    def plots(self, ledger: SweepLedger) -> Iterable[Plot]:
        return ()

    def by_sequence(self, ledger: SweepLedger) -> dict[str, Array]:
        """A few figures with the axes [class, sequence], the ranking one first."""
        return {}

    @classmethod
    def restore(cls, facts: dict[str, Any], table: Tables, is_slice: bool) -> SweepLedger:
        rules = msgspec.convert(facts["protocol"], cls)
        counters = msgspec.convert(facts["tallies"], dict[str, int])
        units, counts, classes = table("units")["name"], table("counts"), len(rules.class_names)
        shapes = rules.count_shapes().items()
        check_table(counts, {name: (np.number, (classes, *shape)) for name, shape in shapes})
        thresholds = table("thresholds")
        check_table(thresholds, {"score": (np.float64, thresholds["score"].shape[1:2])})
        if len(counts["labels"]) != len(units) or len(thresholds["score"]) != classes:
            raise ValueError("the counts are not those of the sequences and classes")
        by_class = {name: values.swapaxes(0, 1).copy() for name, values in counts.items()}
        return SweepLedger(rules, units, by_class, thresholds["score"], counters, is_slice)


@dataclass(frozen=True, eq=False)
class SweepLedger(CountsLedger):
    """Counts with the axes [class, sequence], and most of them then the threshold.

    thresholds: [class, threshold]; NaN where a class does not have one.
    table: the outcome of every box, at the threshold that is reported.
    """

    rules: SweepRules[Any]
    units: Array
    counts: Columns
    thresholds: Array
    counters: Mapping[str, int]
    is_slice: bool = False
    table: Columns | None = None
    size_fields = "labels", "results"

    @property
    def classes(self) -> list[str]:
        return self.rules.class_names

    def detached(self) -> SweepLedger:
        return replace(self, table=None)

    def resample(self, weights: IntTable) -> dict[str, Array]:
        return self.rules.summarise(self, weights)

    def metrics(self) -> Metrics:
        metrics = self.resample(self.equal_weights())
        return {key: self._plain(key, values.item()) for key, values in metrics.items()}

    def _plain(self, key: str, value: float) -> float | None:
        """A figure as a Python number. Counts pass through floats, so they can be undefined."""
        is_count = self.rules.metric_specs[key].unit == "count" and float(value).is_integer()
        return int(value) if is_count else defined(value)

    def stored(self) -> tuple[dict[str, Any], dict[str, Columns]]:
        facts = {"kind": "sweep", "protocol": self.rules, "tallies": dict(self.counters)}
        counts = {name: values.swapaxes(0, 1) for name, values in self.counts.items()}
        tables = {"units": {"name": self.units}, "thresholds": {"score": self.thresholds}}
        return facts, tables | {"counts": counts}

    def curves(self) -> dict[str, Columns]:
        return self.rules.curves(self)

    def plots(self) -> Iterable[Plot]:
        return self.rules.plots(self)

    def sequence_figures(self) -> dict[tuple[str, str], Metrics]:
        figures = self.rules.by_sequence(self)
        return {
            (sequence, name): {
                field: self._plain(field, values[index, place].item())
                for field, values in figures.items()
            }
            for index, name in enumerate(self.classes)
            for place, sequence in enumerate(self.units.tolist())
        }

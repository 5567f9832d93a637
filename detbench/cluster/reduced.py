"""What is left of a detection ledger whose entries and labels stayed on a cluster's workers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn

import numpy as np

from detbench.base.arrays import Array, Columns, Ints, IntTable, add_counts, distinct
from detbench.core.detection.ledger import CurveSpec, DetectionLedger, last_of_each_class
from detbench.core.detection.rules import DetectionRules
from detbench.core.ledger import Counts, needs_whole_ledger


class Totals(NamedTuple):
    """All of a ledger that adds up across shards without a ranking."""

    sizes: IntTable  # [entries and labels, class]
    counted: IntTable  # [class, variant]
    last_labels: Columns
    scenes: Ints
    counters: dict[str, int]

    @classmethod
    def of(cls, ledger: DetectionLedger) -> Totals:
        labels, sizes = ledger.labels, ledger.class_sizes()
        counted = [
            np.bincount(labels["class"][own], minlength=sizes.shape[1])
            for own in labels["counted"].T
        ]
        scenes = np.array([-1]) if ledger.unit_scenes is None else ledger.distinct_scenes()
        rest = ledger.last_labels(), scenes, ledger.counters
        return cls(sizes, np.column_stack(counted), *rest)

    def plus(self, later: Totals) -> Totals:
        labels = {
            name: np.concatenate([column, later.last_labels[name]])
            for name, column in self.last_labels.items()
        }
        return Totals(
            self.sizes + later.sizes,
            self.counted + later.counted,
            last_of_each_class(labels),
            distinct(self.scenes, later.scenes),
            dict(add_counts([self.counters, later.counters])),
        )


class _Withheld(dict[str, Array]):
    """Stands for a table, so that nothing can take it for an empty one."""

    def _refuse(self, *_: object) -> NoReturn:
        raise needs_whole_ledger("single detections and labels")

    __getitem__ = __contains__ = __iter__ = __len__ = get = items = keys = values = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return _Withheld, ()


@dataclass(frozen=True, eq=False, kw_only=True)
class ReducedLedger(DetectionLedger):
    """It gives the metrics, tables and notes of the whole ledger, and refuses all else.

    figures: those of each of the rules' measures, by class.
    best_counts: at the best F1, by class and the variant of a view.
    """

    totals: Totals
    figures: Mapping[CurveSpec, Sequence[Any]] = field(default_factory=dict)
    best_counts: Mapping[tuple[int, int], Counts] = field(default_factory=dict)

    @classmethod
    def of(
        cls, rules: DetectionRules, units: Array, totals: Totals, is_slice: bool
    ) -> ReducedLedger:
        return cls(rules, units, _Withheld(), _Withheld(), totals.counters, is_slice, totals=totals)

    def class_sizes(self) -> IntTable:
        return self.totals.sizes

    def label_count(self, index: int, variant: int) -> int:
        return int(self.totals.counted[index, variant])

    def last_labels(self) -> Columns:
        return self.totals.last_labels

    def distinct_scenes(self) -> Ints:
        scenes = self.totals.scenes
        return scenes if (scenes >= 0).any() else scenes[:0]

    def weighted_labels(self, index: int, variant: int, weights: IntTable) -> Ints:
        return np.array([self.label_count(index, variant)])

    def curves_for(self, spec: CurveSpec, weights: IntTable) -> Any:
        return self.figures[spec]

    def resample(self, weights: IntTable) -> NoReturn:
        raise needs_whole_ledger("intervals")

    def counts(self, index: int, variant: int, cutoff: float | None) -> Counts:
        if cutoff is not None or (index, variant) not in self.best_counts:
            raise needs_whole_ledger("counts at a cut-off")
        return self.best_counts[index, variant]

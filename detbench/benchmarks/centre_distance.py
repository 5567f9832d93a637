"""The part of the detection rules that Argoverse 2 takes over from nuScenes."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from detbench.base.arrays import Array, check_table
from detbench.core.detection.ledger import DetectionLedger, View
from detbench.core.detection.rules import DetectionRules
from detbench.core.ledger import Tables

# In this form, because 70 * 0.01 is above 0.7, and a recall of 0.7 does not reach it.
RECALLS: Array = np.arange(101) * 0.01


class CentreDistanceRules(DetectionRules, frozen=True):
    """Matching by centres, with a variant for each of the subclass's `distances`.

    The matches at its `distance`, which is one of those, have `error_kinds` errors each.
    """

    error_kinds: ClassVar[int]

    if TYPE_CHECKING:

        @property
        def distances(self) -> tuple[float, ...]: ...
        @property
        def distance(self) -> float: ...

    @property
    def variants(self) -> list[str]:
        return ["" if limit == self.distance else f"{limit}m" for limit in self.distances]

    @property
    def reach(self) -> float:
        """A distance past the widest limit, so that the breakdown sees near misses there too."""
        return 1.25 * max(self.distances)

    def views(self, ledger: DetectionLedger) -> list[View]:
        views = []
        for variant, limit in enumerate(self.distances):
            least, title = [1 - limit / self.reach] * len(self.class_names), f"within {limit:g} m"
            views.append(View(variant, f"{limit}m", "bev", least, title, self.reach))
        return sorted(views, key=lambda view: self.distances[view.variant] != self.distance)

    @classmethod
    def restore(cls, facts: dict[str, Any], table: Tables, is_slice: bool) -> DetectionLedger:
        ledger = super().restore(facts, table, is_slice)
        check_table(ledger.entries, {"errors": (np.float64, (cls.error_kinds,))})
        return ledger

"""The part of the rules that DOTA takes over from Pascal VOC."""

from __future__ import annotations

import numpy as np

from detbench.base.arrays import Array, Flags, Ints
from detbench.base.errors import DetbenchError
from detbench.base.parallel import run_pair
from detbench.core.detection.ledger import DetectionLedger, entry_table, label_table
from detbench.core.detection.rules import DetectionRules, ranking_as_read
from detbench.core.rules import Reasons
from detbench.data.batch import Inside, Paired
from detbench.data.overlaps import Pairs


class VocStyleRules(DetectionRules, frozen=True):
    """Rules with difficult labels, which rank equal scores in the order of the files."""

    class_names: list[str]

    def __post_init__(self) -> None:
        if not self.class_names:
            raise DetbenchError("the ground truth has no objects")

    def counts(self, paired: Paired) -> Flags:
        """The labels that are not ignored."""
        return np.asarray(paired.gt["difficult"] == 0)

    def candidates(self, paired: Paired, dt_class: Ints, gt_class: Ints) -> Pairs:
        """The (result, label) pairs of one class that may match."""
        raise NotImplementedError

    def outcomes(self, order: Ints, pairs: Pairs, inside: Inside) -> tuple[Array, Array]:
        """The columns outcome_bits and matched_gt. Only the labels that count are `inside`."""
        raise NotImplementedError

    def match(self, paired: Paired, inside: Inside) -> DetectionLedger:
        gt, dt = paired.gt, paired.results
        gt_class, dt_class = (side.class_index(self.class_names) for side in (gt, dt))
        order, pairs = run_pair(
            lambda: ranking_as_read(dt, dt_class, len(self.class_names)),
            lambda: self.candidates(paired, dt_class, gt_class),
        )
        counted = inside.labels & self.counts(paired)
        bits, matched_gt = self.outcomes(order, pairs, inside._replace(labels=counted))
        entries = entry_table(paired, dt_class, order, outcome_bits=bits, matched_gt=matched_gt)
        if "position" in dt:
            entries["position"] = dt["position"][order]
        labels = label_table(paired, gt_class, np.repeat(counted[:, None], len(self.variants), 1))
        return DetectionLedger(self, paired.frames, entries, labels, {})

    def reasons(self, paired: Paired, ledger: DetectionLedger) -> tuple[Reasons, Reasons]:
        return {"difficult": True}, {"on a difficult label": True}

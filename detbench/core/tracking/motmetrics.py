"""CLEAR and Identity as py-motmetrics computes them. docs/tracking.md has the differences."""

from collections.abc import Iterator
from typing import ClassVar

import numpy as np

from detbench.base.arrays import Array, Columns, Flags, Ints, divide
from detbench.core.ledger import Plot
from detbench.core.metrics import MetricSpecs
from detbench.core.tracking import identity, rules
from detbench.core.tracking.ledger import SIZES, Counted, TrackingLedger, sizes_of
from detbench.core.tracking.outcomes import ids_of, outcomes
from detbench.core.tracking.sequence import Tracks
from detbench.data import overlaps
from detbench.data.batch import Paired
from detbench.data.boxes import stable_order
from detbench.data.overlaps import Pairs
from detbench.kernels.tracking import match_passes

METRIC_SPECS = MetricSpecs(
    rules.METRIC_SPECS.fields,
    default_keys=["*/COMBINED/*"],
    main="MOTA",
    switches=["IDSW", "Frag"],
    between=["sequence"],
    headings=rules.METRIC_SPECS.headings,
)
SHOWN = "MOTA MOTP IDF1 IDP IDR CLR_Re CLR_Pr CLR_FP CLR_FN IDSW Frag MT PT ML GT_Dets"


def similarity(paired: Paired, gt_box: Array, dt_box: Array) -> Pairs:
    """The IoU of (label, result), given the corners that the package would work out for them."""
    gt, dt = paired.gt.with_columns(box2d=gt_box), paired.results.with_columns(box2d=dt_box)
    return overlaps.ious(gt, dt, "bbox")


def allowed(tracks: Tracks, threshold: float) -> Tracks:
    """The tracks with only the pairs that may match, by the distance that the package tests."""
    return Tracks(tracks.gt, tracks.dt, tracks.pairs.where(1 - tracks.pairs.value <= 1 - threshold))


def match(tracks: Tracks, remembers: bool = True) -> tuple[Pairs, Ints]:
    """The matches among `allowed` tracks, and the track that each one replaced, or -1.

    With `remembers`, an object keeps its last track through any gap. The rest are paired so that
    there are as many pairs as there can be, and only then by their IoU.
    """
    gt, dt, pairs = tracks.gt, tracks.dt, tracks.pairs
    objects, ids = (side.ids if remembers else np.arange(len(side)) for side in (gt, dt))
    offsets, second, iou = pairs.by_first(len(gt))
    every = np.zeros(len(dt)), offsets, second, 1 - iou, np.zeros(1)
    (paired,), (replaced,) = match_passes(gt.offsets, objects, dt.offsets, ids, *every, True)
    chosen = paired[paired >= 0]
    return Pairs(pairs.first[chosen], second[chosen], iou[chosen]), replaced[paired >= 0]


def _fragments(tracks: Tracks, is_tp: Flags) -> int:
    """The runs of misses in an object's own boxes that have a match before and after."""
    order = stable_order(tracks.gt.ids, len(tracks.gt.names))
    ids, is_tp = tracks.gt.ids[order], is_tp[order]
    goes_on = is_tp[1:] & is_tp[:-1] & (ids[1:] == ids[:-1])
    return int(is_tp.sum() - goes_on.sum() - np.count_nonzero(np.bincount(ids[is_tp])))


class MotmetricsLedger(TrackingLedger):
    """The counts of py-motmetrics, which has no HOTA. A ratio with a divisor of 0 is undefined."""

    main_fields: ClassVar[tuple[str, ...]] = ("MOTA", "IDF1", "IDSW")

    @staticmethod
    def count(tracks: Tracks, threshold: float, frames: int) -> Counted:
        tracks = allowed(tracks, threshold)
        matches, replaced = match(tracks)
        is_tp = np.bincount(matches.first, minlength=len(tracks.gt)) > 0
        share = np.bincount(tracks.gt.ids[is_tp], None, len(tracks.gt.names)) / tracks.gt.lengths
        values = {
            "CLR_TP": len(replaced),
            "IDSW": np.count_nonzero(replaced >= 0),
            "MT": np.count_nonzero(share >= 0.8),
            "ML": np.count_nonzero(share < 0.2),
            "Frag": _fragments(tracks, is_tp),
            "MOTP_sum": matches.value.sum(),
            "without_match": int(not len(replaced)),
        }
        identified, covering = identity.match(tracks, 0)
        counts = sizes_of(tracks) | {name: np.asarray(v) for name, v in values.items()} | identified
        return counts, lambda: outcomes(
            tracks, matches, replaced, identities=ids_of(tracks, covering)
        )

    def mean_iou(self, counts: Columns) -> Array:
        """MOTP. In the package, the NaN of one sequence without a match spreads to the whole."""
        is_spoilt = (counts["without_match"] > 0) & (not self.is_slice)
        return divide(counts["MOTP_sum"], counts["CLR_TP"] * ~is_spoilt)

    def figures(self, counts: Columns) -> dict[str, Array]:
        gt, dt, tp, idtp = (counts[name] for name in ("GT_Dets", "Dets", "CLR_TP", "IDTP"))
        by_share = {"MT": counts["MT"], "ML": counts["ML"]}
        by_share["PT"] = counts["GT_IDs"] - counts["MT"] - counts["ML"]
        return {
            "MOTA": 1 - divide(gt - tp + dt - tp + counts["IDSW"], gt),
            "MOTP": self.mean_iou(counts),
            "CLR_Re": divide(tp, gt),
            "CLR_Pr": divide(tp, dt),
            "IDF1": divide(2 * idtp, gt + dt),
            "IDR": divide(idtp, gt),
            "IDP": divide(idtp, dt),
            "CLR_FN": gt - tp,
            "CLR_FP": dt - tp,
            "IDFN": gt - idtp,
            "IDFP": dt - idtp,
            **by_share,
            **{f"{name}R": divide(size, counts["GT_IDs"]) for name, size in by_share.items()},
            **{name: counts[name] for name in ("CLR_TP", "IDTP", "IDSW", "Frag", *SIZES)},
        }

    def figures_by_sequence(self) -> dict[str, Array]:
        return self.figures(self.counts)

    def curves(self) -> dict[str, Columns]:
        return {}

    def plots(self) -> Iterator[Plot]:
        return iter(())

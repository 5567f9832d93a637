"""CLEAR MOT (Bernardin and Stiefelhagen 2008), as TrackEval computes it."""

import numpy as np

from detbench.base.arrays import Array, Columns, Ints
from detbench.core.tracking.sequence import Tracks
from detbench.data.overlaps import Pairs
from detbench.kernels.tracking import match_clear

COUNTS = ("CLR_TP", "IDSW", "MT", "PT", "ML", "Frag", "CLR_Frames", "MOTP_sum")


def match(tracks: Tracks, threshold: float) -> tuple[Pairs, Ints, int]:
    """The matches, the track that each one replaced (or -1), and the number of unbroken runs."""
    close = tracks.close(threshold)
    ids = tracks.gt.ids[close.first], tracks.dt.ids[close.second]
    chosen, replaced, runs = match_clear(*tracks.by_frame(close), *ids, len(tracks.gt.names))
    return close.where(chosen), replaced[chosen], runs


def count(tracks: Tracks, matches: Pairs, replaced: Ints, runs: int, frames: int) -> Columns:
    """The additive counts of one sequence and class, from what `match` gave."""
    hits = np.bincount(tracks.gt.ids[matches.first], minlength=len(tracks.gt.names))
    share = hits / tracks.gt.lengths
    mostly_tracked, mostly_lost = np.count_nonzero(share > 0.8), np.count_nonzero(share < 0.2)
    values = (
        len(matches.value),
        np.count_nonzero(replaced >= 0),
        mostly_tracked,
        len(share) - mostly_tracked - mostly_lost,
        mostly_lost,
        runs - np.count_nonzero(hits),
        frames if len(tracks.gt) and len(tracks.dt) else 0,
        matches.value.sum(),
    )
    return {name: np.asarray(value) for name, value in zip(COUNTS, values, strict=True)}


def figures(counts: Columns) -> dict[str, Array]:
    tp, switches, overlap = counts["CLR_TP"], counts["IDSW"], counts["MOTP_sum"]
    fn, fp = counts["GT_Dets"] - tp, counts["Dets"] - tp
    gt_dets = np.maximum(1, counts["GT_Dets"])
    gt_ids = np.maximum(1, counts["MT"] + counts["PT"] + counts["ML"])
    return {
        "MOTA": (tp - fp - switches) / gt_dets,
        "MOTP": overlap / np.maximum(1, tp),
        "MODA": (tp - fp) / gt_dets,
        "CLR_Re": tp / gt_dets,
        "CLR_Pr": tp / np.maximum(1, counts["Dets"]),
        **{f"{name}R": counts[name] / gt_ids for name in ("MT", "PT", "ML")},
        "sMOTA": (overlap - fp - switches) / gt_dets,
        "CLR_F1": tp / np.maximum(1, tp + fn / 2 + fp / 2),
        "FP_per_frame": fp / np.maximum(1, counts["CLR_Frames"]),
        "MOTAL": (tp - fp - np.log10(np.maximum(1, switches))) / gt_dets,
        "CLR_FN": fn,
        "CLR_FP": fp,
        **{name: counts[name] for name in COUNTS},
    }


def blank_empty(values: dict[str, Array], counts: Columns) -> dict[str, Array]:
    """The figures with TrackEval's fixed values for a single sequence with an empty side."""
    empty = (counts["GT_Dets"] == 0) | (counts["Dets"] == 0)
    fixed = dict.fromkeys(("MOTA", "MODA", "sMOTA", "MOTAL", "FP_per_frame"), 0.0) | {"MLR": 1.0}
    return values | {name: np.where(empty, value, values[name]) for name, value in fixed.items()}

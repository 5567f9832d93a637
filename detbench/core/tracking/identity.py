"""The identity metrics (Ristani et al. 2016), as TrackEval computes them."""

import numpy as np

from detbench.base.arrays import Array, Columns, Ints, group_offsets
from detbench.core.tracking.sequence import Tracks
from detbench.kernels.assignment import largest_total


def match(tracks: Tracks, threshold: float) -> tuple[Columns, Ints]:
    """The counts, and for each label the box of its object's own track that covers it, or -1."""
    link, link_object, link_track = tracks.links
    # Unlike CLEAR, the threshold has no allowance for rounding.
    close = tracks.pairs.value >= threshold
    frames = np.bincount(link[close], minlength=len(link_object))
    used = frames > 0
    offsets = group_offsets(link_object[used], len(tracks.gt.names))
    total, track_of = largest_total(offsets, link_track[used], frames[used], len(tracks.dt.names))
    kept = np.flatnonzero(close & (track_of[link_object] == link_track)[link])
    covering = np.full(len(tracks.gt), -1)
    covering[tracks.pairs.first[kept]] = tracks.pairs.second[kept]
    return {"IDTP": np.asarray(total)}, covering


def count(tracks: Tracks, threshold: float) -> Columns:
    return match(tracks, threshold)[0]


def figures(counts: Columns) -> dict[str, Array]:
    tp = counts["IDTP"]
    fn, fp = counts["GT_Dets"] - tp, counts["Dets"] - tp
    return {
        "IDF1": tp / np.maximum(1, tp + fp / 2 + fn / 2),
        "IDR": tp / np.maximum(1, counts["GT_Dets"]),
        "IDP": tp / np.maximum(1, counts["Dets"]),
        "IDTP": tp,
        "IDFN": fn,
        "IDFP": fp,
    }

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
    total, own = largest_total(offsets, link_track[used], frames[used], len(tracks.dt.names))
    kept = np.flatnonzero(close & (own[link_object] == link_track)[link])
    covering = np.full(len(tracks.gt), -1)
    covering[tracks.pairs.first[kept]] = tracks.pairs.second[kept]
    return {"IDTP": np.asarray(total)}, covering


def count(tracks: Tracks, threshold: float) -> Columns:
    return match(tracks, threshold)[0]


def figures(counts: Columns) -> dict[str, Array]:
    true = counts["IDTP"]
    missed, false = counts["GT_Dets"] - true, counts["Dets"] - true
    return {
        "IDF1": true / np.maximum(1, true + false / 2 + missed / 2),
        "IDR": true / np.maximum(1, counts["GT_Dets"]),
        "IDP": true / np.maximum(1, counts["Dets"]),
        "IDTP": true,
        "IDFN": missed,
        "IDFP": false,
    }

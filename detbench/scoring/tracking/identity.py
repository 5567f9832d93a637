"""The identity metrics (Ristani et al. 2016), as TrackEval computes them."""

import numpy as np

from detbench.base.arrays import Array, Columns, group_offsets
from detbench.kernels.assignment import largest_total
from detbench.scoring.tracking.sequence import Tracks


def count(tracks: Tracks, threshold: float) -> Columns:
    link, link_object, link_track = tracks.links
    # Unlike CLEAR, the threshold has no allowance for rounding.
    frames = np.bincount(link[tracks.pairs.value >= threshold], minlength=len(link_object))
    used = frames > 0
    offsets = group_offsets(link_object[used], len(tracks.gt.names))
    total = largest_total(offsets, link_track[used], frames[used], len(tracks.found.names))
    return {"IDTP": np.asarray(total)}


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

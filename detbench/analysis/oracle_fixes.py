"""A tracker's loss by cause: its tracks are mended in one respect, and scored again."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from detbench.analysis.causes import NEAR
from detbench.base.arrays import Columns, Ints, mask_of
from detbench.core.tracking import hota, identity
from detbench.core.tracking.sequence import Side, Tracks
from detbench.data.overlaps import Pairs, chained

CAUSES = ("detection", "localisation", "association")
UNMENDED = ""


def _counts(tracks: Tracks, threshold: float, chosen: Ints | None = None) -> Columns:
    sizes = {"GT_Dets": np.asarray(len(tracks.gt)), "Dets": np.asarray(len(tracks.dt))}
    return sizes | hota.count(tracks, chosen) | identity.count(tracks, threshold)


def _with_right_ids(tracks: Tracks, loose_matches: Pairs) -> Tracks:
    """Each box that aims at a label takes an id that stands for that label's object."""
    found, ids = tracks.dt, np.zeros(len(tracks.dt.boxes), np.int64)
    ids[found.rows] = found.ids + len(tracks.gt.names)
    ids[found.rows[loose_matches.second]] = tracks.gt.ids[loose_matches.first]
    return replace(tracks, dt=Side(found.boxes.with_columns(id=ids), found.rows))


def _with_all_found(tracks: Tracks, loose_matches: Pairs) -> Tracks:
    """Stray boxes go. A missed label gets a box as good as the others, from its latest track."""
    gt, found = tracks.gt, tracks.dt
    track = np.full(len(gt), -1)
    track[loose_matches.first] = found.ids[loose_matches.second]
    order = np.argsort(gt.ids, kind="stable")
    places, item, known = np.arange(len(gt)), gt.ids[order], track[order] >= 0
    earlier = np.maximum.accumulate(np.where(known, places, 0))
    later = np.minimum.accumulate(np.where(known, places, len(gt) - 1)[::-1])[::-1]
    # An object that was never found gets a track of its own.
    lender = len(found.names) + item
    for near in (later, earlier):
        lender = np.where(known[near] & (item[near] == item), track[order[near]], lender)
    missed, kept = order[~known], mask_of(len(found), loose_matches.second)
    typical = np.median(loose_matches.value) if len(loose_matches.value) else 1.0
    added = Pairs(
        missed, len(loose_matches.second) + np.arange(len(missed)), np.full(len(missed), typical)
    )
    boxes = (
        np.append(found.frame[kept], gt.frame[missed]),
        np.append(found.ids[kept], lender[~known]),
    )
    pairs = chained([tracks.pairs.among(np.ones(len(gt), bool), kept), added])
    return Tracks.from_ids((gt.frame, gt.ids), boxes, pairs)


def fixed_counts(tracks: Tracks, threshold: float) -> dict[str, Columns]:
    """The counts of HOTA and IDF1 as they are, with the sizes of the errors, and after each mend.

    A box aims at the label that HOTA matches it with, unless they have next to nothing in common.
    """
    chosen = hota.match(tracks)
    aiming = chosen[tracks.pairs.value[chosen] >= NEAR]
    loose_matches = tracks.pairs.where(mask_of(len(tracks.pairs.value), aiming))
    errors = {"misses": len(tracks.gt) - len(aiming), "strays": len(tracks.dt) - len(aiming)}
    errors["loose"] = int(np.count_nonzero(loose_matches.value < threshold))
    counts = {UNMENDED: _counts(tracks, threshold, chosen)}
    counts[UNMENDED] |= {name: np.asarray(size) for name, size in errors.items()}
    exact = tracks.pairs.value.copy()
    exact[aiming] = 1.0
    mended = (
        _with_all_found(tracks, loose_matches),
        replace(tracks, pairs=tracks.pairs._replace(value=exact)),
        _with_right_ids(tracks, loose_matches),
    )
    return counts | {
        cause: _counts(own, threshold) for cause, own in zip(CAUSES, mended, strict=True)
    }


def figures(parts: list[Columns]) -> dict[str, float]:
    """HOTA and IDF1 of several sequences together."""
    counts = {name: np.sum([part[name] for part in parts], axis=0) for name in parts[0]}
    return {
        "HOTA": float(hota.figures(counts)["HOTA"]),
        "IDF1": float(identity.figures(counts)["IDF1"]),
    }

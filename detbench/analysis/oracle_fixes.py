"""A tracker's loss by cause: its tracks are fixed in one respect, and scored again."""

from dataclasses import replace

import numpy as np

from detbench.analysis.causes import NEAR
from detbench.base.arrays import Columns, Ints, mask_of
from detbench.core.tracking import hota, identity
from detbench.core.tracking.sequence import Side, Tracks
from detbench.data.overlaps import Pairs, chained

CAUSES = ("detection", "localisation", "association")
UNFIXED = ""


def _counts(tracks: Tracks, threshold: float, chosen: Ints | None = None) -> Columns:
    sizes = {"GT_Dets": np.asarray(len(tracks.gt)), "Dets": np.asarray(len(tracks.dt))}
    return sizes | hota.count(tracks, chosen) | identity.count(tracks, threshold)


def _with_right_ids(tracks: Tracks, aims: Pairs) -> Tracks:
    """The tracks in which each box that aims at a label has an id that stands for its object."""
    dt, ids = tracks.dt, np.zeros(len(tracks.dt.boxes), np.int64)
    ids[dt.rows] = dt.ids + len(tracks.gt.names)
    ids[dt.rows[aims.second]] = tracks.gt.ids[aims.first]
    return replace(tracks, dt=Side(dt.boxes.with_columns(id=ids), dt.rows))


def _with_all_found(tracks: Tracks, aims: Pairs) -> Tracks:
    """The tracks without stray boxes. A missed label gets a typical box from its latest track."""
    gt, dt = tracks.gt, tracks.dt
    track = np.full(len(gt), -1)
    track[aims.first] = dt.ids[aims.second]
    order = np.argsort(gt.ids, kind="stable")
    places, item, known = np.arange(len(gt)), gt.ids[order], track[order] >= 0
    earlier = np.maximum.accumulate(np.where(known, places, 0))
    later = np.minimum.accumulate(np.where(known, places, len(gt) - 1)[::-1])[::-1]
    # An object that was never found gets a track of its own.
    lender = len(dt.names) + item
    for near in (later, earlier):
        lender = np.where(known[near] & (item[near] == item), track[order[near]], lender)
    missed, kept = order[~known], mask_of(len(dt), aims.second)
    typical = np.median(aims.value) if len(aims.value) else 1.0
    added = Pairs(missed, len(aims.second) + np.arange(len(missed)), np.full(len(missed), typical))
    boxes = np.append(dt.frame[kept], gt.frame[missed]), np.append(dt.ids[kept], lender[~known])
    pairs = chained([tracks.pairs.among(np.ones(len(gt), bool), kept), added])
    return Tracks.from_ids((gt.frame, gt.ids), boxes, pairs)


def fixed_counts(tracks: Tracks, threshold: float) -> dict[str, Columns]:
    """The counts of HOTA and IDF1 as they are, with the sizes of the errors, and after each fix.

    A box aims at the label that HOTA matches it with, unless they have next to nothing in common.
    """
    chosen = hota.match(tracks)
    aiming = chosen[tracks.pairs.value[chosen] >= NEAR]
    aims = tracks.pairs.where(mask_of(len(tracks.pairs.value), aiming))
    errors = {"misses": len(tracks.gt) - len(aiming), "strays": len(tracks.dt) - len(aiming)}
    errors["loose"] = int(np.count_nonzero(aims.value < threshold))
    counts = {UNFIXED: _counts(tracks, threshold, chosen)}
    counts[UNFIXED] |= {name: np.asarray(size) for name, size in errors.items()}
    exact = tracks.pairs.value.copy()
    exact[aiming] = 1.0
    fixed = (
        _with_all_found(tracks, aims),
        replace(tracks, pairs=tracks.pairs._replace(value=exact)),
        _with_right_ids(tracks, aims),
    )
    return counts | {
        cause: _counts(other, threshold) for cause, other in zip(CAUSES, fixed, strict=True)
    }


def figures(parts: list[Columns]) -> dict[str, float]:
    """HOTA and IDF1 of several sequences together."""
    counts = {name: np.sum([part[name] for part in parts], axis=0) for name in parts[0]}
    both = hota.figures(counts) | identity.figures(counts)
    return {name: float(both[name]) for name in ("HOTA", "IDF1")}

"""HOTA (Luiten et al. 2021), as TrackEval computes it."""

import numpy as np

from detbench.base.arrays import Array, Columns, Ints
from detbench.core.tracking.sequence import EPSILON, Tracks

# In this form, because some of them are not the nearest floats to their decimals.
ALPHAS = 0.05 + np.arange(19) * 0.05


def _sums_from_alpha(table: Array) -> Array:
    """Sums of the last axis from each threshold up; position 0 is what passed none."""
    totals: Array = table[..., :0:-1].cumsum(axis=-1)[..., ::-1]
    return totals


def match(tracks: Tracks) -> Ints:
    """The pairs that are matched in each frame, whatever the threshold."""
    first, second, similarity = tracks.pairs
    link, link_object, link_track = tracks.links
    object_boxes, track_boxes = tracks.gt.lengths[link_object], tracks.dt.lengths[link_track]
    alternatives = np.bincount(second, similarity)[second] + np.bincount(first, similarity)[first]
    alternatives = alternatives - similarity
    share = np.where(alternatives > EPSILON, similarity / alternatives, 0)
    potential = np.bincount(link, share, len(link_object))
    alignment = potential / (object_boxes + track_boxes - potential)
    return np.flatnonzero(tracks.assign(tracks.pairs._replace(value=alignment[link] * similarity)))


def count(tracks: Tracks, chosen: Ints | None = None) -> Columns:
    """The matches at each alpha, and sums over them of association and overlap."""
    chosen, similarity = match(tracks) if chosen is None else chosen, tracks.pairs.value
    link, link_object, link_track = tracks.links
    object_boxes, track_boxes = tracks.gt.lengths[link_object], tracks.dt.lengths[link_track]
    bins = len(ALPHAS) + 1
    passed = np.searchsorted(ALPHAS - EPSILON, similarity[chosen], side="right")
    used = np.bincount(link[chosen], minlength=len(link_object)) > 0
    cell = (np.cumsum(used) - 1)[link[chosen]] * bins + passed
    hits = _sums_from_alpha(np.bincount(cell, minlength=used.sum() * bins).reshape(-1, bins))
    gt_boxes, dt_boxes, squared = object_boxes[used, None], track_boxes[used, None], hits * hits
    return {
        "HOTA_TP": hits.sum(axis=0),
        "AssA_sum": (squared / (gt_boxes + dt_boxes - hits)).sum(axis=0),
        "AssRe_sum": (squared / gt_boxes).sum(axis=0),
        "AssPr_sum": (squared / dt_boxes).sum(axis=0),
        "LocA_sum": _sums_from_alpha(np.bincount(passed, similarity[chosen], bins).astype(float)),
    }


def by_alpha(counts: Columns) -> dict[str, Array]:
    """Each field, with alpha as the last axis."""
    tp = counts["HOTA_TP"]
    gt_dets, dets = counts["GT_Dets"][..., None], counts["Dets"][..., None]
    detection, recall = tp / np.maximum(1, gt_dets + dets - tp), tp / np.maximum(1, gt_dets)
    mean = {name: counts[f"{name}_sum"] / np.maximum(1, tp) for name in ("AssA", "AssRe", "AssPr")}
    return {
        "HOTA": np.sqrt(detection * mean["AssA"]),
        "DetA": detection,
        "AssA": mean["AssA"],
        "DetRe": recall,
        "DetPr": tp / np.maximum(1, dets),
        "AssRe": mean["AssRe"],
        "AssPr": mean["AssPr"],
        "LocA": np.maximum(1e-10, counts["LocA_sum"]) / np.maximum(1e-10, tp),
        "OWTA": np.sqrt(recall * mean["AssA"]),
        "HOTA_TP": tp,
        "HOTA_FN": gt_dets - tp,
        "HOTA_FP": dets - tp,
    }


def figures(counts: Columns) -> dict[str, Array]:
    fields = by_alpha(counts)
    hota, location = fields["HOTA"][..., 0], fields["LocA"][..., 0]
    means = {name: values.mean(axis=-1) for name, values in fields.items()}
    return means | {"HOTA(0)": hota, "LocA(0)": location, "HOTALocA(0)": hota * location}

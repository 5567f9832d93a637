"""Results that cover one sector around the vehicle, as a front camera's do."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from detbench.base.arrays import Array, Ints
from detbench.base.notes import Note
from detbench.data import ego
from detbench.data.paired import Paired

_STEP = 5  # degrees; a bin is centred on each multiple, clockwise from straight ahead
_BINS = 360 // _STEP
_SIDES = ("labels", "results")
_LEAST_BOXES, _STRAYS, _LEAST_OUTSIDE, _WIDEST = 20, 0.01, 0.2, 270
_RADIUS = 1000  # metres; with corners a right angle apart, the polygon still reaches 700


def sector_counters(paired: Paired, label_rows: Array, result_rows: Array) -> dict[str, int]:
    """How many of these labels and results lie at each bearing. They add up across shards."""
    pose = ego.poses(paired.gt) if paired.gt.is_class([ego.EGO]).any() else None
    counters: dict[str, int] = {}
    for side, boxes, rows in zip(
        _SIDES, (paired.gt, paired.results), (label_rows, result_rows), strict=True
    ):
        x, z = boxes["box3d"][:, 0], boxes["box3d"][:, 2]
        if pose is None:
            bearing = np.arctan2(x, z)
        else:
            # As `Paired.seen` would give, without a copy of every box.
            bearing = np.arctan2(x - pose[boxes.frame, 0], z - pose[boxes.frame, 2])
            bearing -= (pose[:, 6] + math.pi / 2)[boxes.frame] % math.tau
        bins = np.rint(bearing * (_BINS / math.tau)).astype(np.int16) % _BINS
        sizes = np.bincount(bins[rows], minlength=_BINS).tolist()
        counters |= {f"bearing/{side}/{at}": size for at, size in enumerate(sizes)}
    return counters


def _narrowest(sizes: Ints) -> tuple[int, int]:
    """The first bin and the number of bins of the narrowest sector that holds all but strays."""
    totals = np.cumsum([0, *sizes, *sizes])
    ends = np.searchsorted(totals, totals[:_BINS] + math.ceil((1 - _STRAYS) * sizes.sum()))
    widths = ends - np.arange(_BINS)
    return int(widths.argmin()), int(widths.min())


def _polygon(start: float, span: float) -> str:
    """A sector as WKT in the axes of slices, with x right and z ahead."""
    bearings = np.radians(np.linspace(start, start + span, math.ceil(span / 90) + 1))
    corners = [f"{round(_RADIUS * math.sin(b))} {round(_RADIUS * math.cos(b))}" for b in bearings]
    return f"POLYGON((0 0,{','.join(corners)},0 0))"


def _direction(bearing: float) -> str:
    signed = (bearing + 180) % 360 - 180
    return f"{abs(signed):g} degrees {'left' if signed < 0 else 'right'}"


def sector_notes(counters: Mapping[str, int]) -> list[Note]:
    gt, dt = (
        np.array([counters.get(f"bearing/{side}/{at}", 0) for at in range(_BINS)])
        for side in _SIDES
    )
    if dt.sum() < _LEAST_BOXES:
        return []
    first, width = _narrowest(dt)
    outside = np.roll(gt, -first)[width:].sum()
    start, span = (first - 0.5) * _STEP, width * _STEP
    if span > _WIDEST or outside < max(_LEAST_BOXES, _LEAST_OUTSIDE * gt.sum()):
        return []
    message = (
        f"The results cover only one sector around the vehicle, clockwise from {_direction(start)} "
        f"to {_direction(start + span)} of its heading. The {outside / gt.sum():.0%} of the labels "
        f"that lie outside it count as misses; --slice 'region={_polygon(start, span)}' also "
        "scores the sector alone."
    )
    return [Note("one-sector", message)]

"""Identities over time: for each labelled object, the tracks that followed it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from detbench.analysis import identities
from detbench.base.arrays import Columns
from detbench.core.tracking import outcomes
from detbench.core.tracking.outcomes import NO_ID

MOST_ROWS = 12
_MOST_SEGMENTS = 150
Place = tuple[str, str]  # a sequence and a class


class Segment(NamedTuple):
    """Frames `first` to `last` of an object, followed by one track or by none.

    replaces: the track that it took over from, if it begins with a switch.
    """

    first: int
    last: int
    track: int | None
    replaces: int | None


class Row(NamedTuple):
    item: int
    lost: int
    segments: list[Segment]
    undrawn: int


class Timeline(NamedTuple):
    title: str
    first: int
    last: int
    rows: list[Row]


def _row(objects: Columns, item: int, lost: int) -> Row:
    rows = np.flatnonzero(objects["gt_id"] == item)
    rows = rows[np.argsort(objects["frame"][rows], kind="stable")]
    frame, track, previous = (objects[n][rows] for n in ("frame", "track_id", "previous_track_id"))
    starts = np.flatnonzero(np.r_[True, (np.diff(frame) > 1) | (track[1:] != track[:-1])])
    ends = np.r_[starts[1:], len(frame)] - 1
    columns = frame[starts], frame[ends], track[starts], previous[starts]
    segments = [
        Segment(first, last, *(None if each == NO_ID else each for each in ids))
        for first, last, *ids in zip(*(column.tolist() for column in columns), strict=True)
    ]
    return Row(item, lost, segments[:_MOST_SEGMENTS], len(segments[_MOST_SEGMENTS:]))


def timelines(
    objects: Columns, wanted: Mapping[Place, Sequence[int]] | None = None
) -> dict[Place, Timeline]:
    """Of the `wanted` ids, or else of those that lost most, from the worst sequence to the best."""
    found, share_lost = {}, {}
    for sequence, name, own in outcomes.by_class(objects):
        if wanted is not None and (sequence, name) not in wanted:
            continue
        table = identities.losses(own)
        lost = dict(zip(table["id"].tolist(), table["idfn"].tolist(), strict=True))
        items = wanted[sequence, name] if wanted else sorted(lost, key=lambda item: -lost[item])
        if rows := [_row(own, item, lost[item]) for item in items[:MOST_ROWS] if item in lost]:
            share = share_lost[sequence, name] = table["idfn"].sum() / table["frames"].sum()
            title = (
                f"{sequence}, {name}: {share:.0%} of the labels are lost; "
                f"{len(rows)} of {len(lost)} ids"
            )
            frames = own["frame"][own["gt_id"] != NO_ID]
            found[sequence, name] = Timeline(title, int(frames.min()), int(frames.max()), rows)
    return {place: found[place] for place in sorted(found, key=lambda each: -share_lost[each])}

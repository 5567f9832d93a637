"""The timelines of identities: which track followed each labelled object, and when."""

from collections.abc import Mapping, Sequence
from itertools import count, pairwise
from typing import NamedTuple

import numpy as np

from detbench.analysis import identities
from detbench.base.arrays import Columns
from detbench.core.tracking import outcomes
from detbench.core.tracking.outcomes import NO_ID

MOST_ROWS = 12
_MOST_SEGMENTS, _SHADES = 150, 8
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
    sequence: str
    first: int
    last: int
    rows: list[Row]

    @property
    def shades(self) -> dict[int, int]:
        """A colour for each track, unlike those of the tracks before and after it in any row."""
        met: dict[int, set[int]] = {}
        for row in self.rows:
            tracks = [segment.track for segment in row.segments if segment.track is not None]
            for track in tracks:
                met.setdefault(track, set())
            for earlier, later in pairwise(tracks):
                met[earlier].add(later)
                met[later].add(earlier)
        shades: dict[int, int] = {}
        for start, track in enumerate(sorted(met, key=lambda track: -len(met[track]))):
            taken = {shades[other] for other in met[track] if other in shades}
            free = (
                n % _SHADES
                for n in count(start)
                if n % _SHADES not in taken or len(taken) == _SHADES
            )
            shades[track] = next(free)
        return shades


def _row(objects: Columns, gt_id: int, lost: int) -> Row:
    rows = np.flatnonzero(objects["gt_id"] == gt_id)
    rows = rows[np.argsort(objects["frame"][rows], kind="stable")]
    frame, track, previous = (objects[n][rows] for n in ("frame", "track_id", "previous_track_id"))
    starts = np.flatnonzero(np.r_[True, (np.diff(frame) > 1) | (track[1:] != track[:-1])])
    ends = np.r_[starts[1:], len(frame)] - 1
    columns = frame[starts], frame[ends], track[starts], previous[starts]
    segments = [
        Segment(first, last, *(None if track_id == NO_ID else track_id for track_id in ids))
        for first, last, *ids in zip(*(column.tolist() for column in columns), strict=True)
    ]
    return Row(gt_id, lost, segments[:_MOST_SEGMENTS], len(segments[_MOST_SEGMENTS:]))


def timelines(
    objects: Columns, wanted: Mapping[Place, Sequence[int]] | None = None
) -> dict[Place, Timeline]:
    """Timelines of the `wanted` ids, or of those that lost most, the worst sequence first."""
    lines, share_lost = {}, {}
    for sequence, name, of_class in outcomes.by_class(objects):
        if wanted is not None and (sequence, name) not in wanted:
            continue
        table = identities.losses(of_class)
        lost = dict(zip(table["id"].tolist(), table["idfn"].tolist(), strict=True))
        ids = wanted[sequence, name] if wanted else sorted(lost, key=lambda gt_id: -lost[gt_id])
        if rows := [_row(of_class, i, lost[i]) for i in ids[:MOST_ROWS] if i in lost]:
            share = share_lost[sequence, name] = table["idfn"].sum() / table["frames"].sum()
            drawn = f"{len(rows)} of {len(lost)} ids"
            title = f"{sequence}, {name}: {share:.0%} of the labels are lost; {drawn}"
            frames = of_class["frame"][of_class["gt_id"] != NO_ID]
            lines[sequence, name] = Timeline(
                title, sequence, int(frames.min()), int(frames.max()), rows
            )
    return {place: lines[place] for place in sorted(lines, key=lambda place: -share_lost[place])}

"""The course of each labelled identity: which tracks covered it, and where it changed hands."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from detbench.base.arrays import Columns, Ints, dense_codes
from detbench.core.tracking import identity, outcomes
from detbench.core.tracking.outcomes import IDENTITY, NO_ID

EVENTS = ("split", "merge", "swap")
SWITCH_KINDS = ("after_gap", "between_neighbours", "in_place")
_MOST_LISTED = 50


@dataclass
class TrackSegment:
    """A time in which one track follows one object, with or without gaps.

    gap: whether the object had no match in the frame before it.
    event: the split, merge or swap that it begins with, if any.
    """

    gt_id: int
    track: int
    first: int
    last: int
    gap: bool
    before: TrackSegment | None = None  # the object's previous one
    came_from: int | None = None  # the other object that its track followed last
    went_to: int | None = None  # and the one that it followed next

    @property
    def event(self) -> str | None:
        if self.came_from is None:
            return "split" if self.before else None
        return "swap" if self.before and self.before.went_to == self.came_from else "merge"

    @property
    def switch(self) -> str | None:
        if not self.before or self.gap:
            return SWITCH_KINDS[0] if self.before else None
        return SWITCH_KINDS[2 if self.came_from is None and self.before.went_to is None else 1]


def _segments(objects: Columns) -> list[TrackSegment]:
    """The segments of one sequence and class, by object and time."""
    step = dense_codes(objects["frame"])[1]
    rows = np.flatnonzero((objects["gt_id"] != NO_ID) & (objects["track_id"] != NO_ID))
    rows = rows[np.lexsort((step[rows], objects["gt_id"][rows]))]
    gt_id, track, frame = (objects[name][rows] for name in ("gt_id", "track_id", "frame"))
    starts = np.flatnonzero(np.append(True, (gt_id[1:] != gt_id[:-1]) | (track[1:] != track[:-1])))
    starts, gap = starts[: len(rows)], np.diff(step[rows], prepend=0) > 1
    ends = np.append(starts[1:], len(rows))[: len(rows)] - 1
    columns = gt_id[starts], track[starts], frame[starts], frame[ends], gap[starts]
    segments = list(map(TrackSegment, *(column.tolist() for column in columns)))
    for earlier, later in pairwise(segments):
        later.before = earlier if earlier.gt_id == later.gt_id else None
    for earlier, later in pairwise(sorted(segments, key=lambda s: (s.track, s.first))):
        if earlier.track == later.track and earlier.gt_id != later.gt_id:
            earlier.went_to, later.came_from = later.gt_id, earlier.gt_id
    return segments


def _assigned_tracks(objects: Columns) -> tuple[Ints, Ints]:
    """Each label's id, and the id of its object's own track where that covers it."""
    if IDENTITY in objects:
        labelled = objects["gt_id"] != NO_ID
        return objects["gt_id"][labelled], objects[IDENTITY][labelled]
    tracks = outcomes.as_tracks(objects)
    return tracks.gt.boxes["id"], outcomes.ids_of(tracks, identity.match(tracks, -np.inf)[1])


def losses(objects: Columns) -> Columns:
    """Each labelled id's frames in one sequence and class, and those that its track covers.

    missed: the others, its lost frames, in which no track at all matches it.
    """
    ids, assigned = _assigned_tracks(objects)
    (names, index), covered = dense_codes(ids), assigned != NO_ID
    frames, kept = (np.bincount(rows, minlength=len(names)) for rows in (index, index[covered]))
    track = np.full(len(names), NO_ID)
    track[index[covered]] = assigned[covered]
    is_missed = ~covered & (objects["track_id"][objects["gt_id"] != NO_ID] == NO_ID)
    table = {"id": names, "frames": frames, "idtp": kept, "idfn": frames - kept, "track_id": track}
    return table | {"missed": np.bincount(index[is_missed], minlength=len(names))}


def _listed(words: list[str]) -> str:
    more = len(words) - _MOST_LISTED
    return ", ".join(words[:_MOST_LISTED]) + (f" and {more} more" if more > 0 else "")


def _rows(objects: Columns) -> Iterator[dict[str, Any]]:
    for sequence, name, of_class in outcomes.by_class(objects):
        by_id: dict[int, list[TrackSegment]] = {}
        for segment in _segments(of_class):
            by_id.setdefault(segment.gt_id, []).append(segment)
        table = losses(of_class)
        for values in zip(*(column.tolist() for column in table.values()), strict=True):
            row: dict[str, Any] = {"class": name, "sequence": sequence}
            row |= dict(zip(table, values, strict=True))
            segments = by_id.get(row["id"], [])
            row["tracks"] = _listed([f"{s.track} ({s.first}-{s.last})" for s in segments])
            for event in EVENTS:
                row[f"{event}s"] = _listed([str(s.first) for s in segments if s.event == event])
            kinds = Counter(s.switch for s in segments)
            yield row | {f"switches_{kind}": kinds[kind] for kind in SWITCH_KINDS}


def identity_table(objects: Columns) -> Columns:
    """A row for each labelled id, from the greatest loss."""
    rows = sorted(_rows(objects), key=lambda row: -row["idfn"])
    counts = ("id", "frames", "idtp", "idfn", "track_id")
    types = dict.fromkeys(("class", "sequence"), object) | dict.fromkeys(counts, np.int64)
    types |= dict.fromkeys(("tracks", *(f"{event}s" for event in EVENTS)), object)
    types |= {f"switches_{kind}": np.int64 for kind in SWITCH_KINDS} | {"missed": np.int64}
    return {name: np.array([row[name] for row in rows], kind) for name, kind in types.items()}


def as_records(table: Columns, most: int | None = None) -> list[dict[str, Any]]:
    rows = zip(*(column[:most].tolist() for column in table.values()), strict=True)
    return [{n: None if v == NO_ID else v for n, v in zip(table, row, strict=True)} for row in rows]


def story(record: dict[str, Any]) -> str:
    """What cost one row of the identity table its lost frames, the larger part first."""
    if not record["tracks"] and not record["idtp"]:
        return "never tracked"
    events = [
        f"{event} at {frames[0]}" + (f" and {len(frames) - 1} more" if frames[1:] else "")
        for event in EVENTS
        if (frames := record[f"{event}s"].split(", ")) != [""]
    ]
    missed, misnamed = record["missed"], record["idfn"] - record["missed"]
    how = ", ".join(events) or "its track is assigned to another object"
    parts = [(missed, f"{missed:,} missed"), (misnamed, f"{misnamed:,} under another id: {how}")]
    return "; ".join(words for size, words in sorted(parts, reverse=True) if size)


def switch_kinds(objects: Columns) -> dict[tuple[int, int], str]:
    """The kind of each change of track in one sequence and class, by the object and the frame."""
    return {(s.gt_id, s.first): kind for s in _segments(objects) if (kind := s.switch)}

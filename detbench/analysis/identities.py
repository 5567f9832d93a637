"""What became of each labelled identity: which tracks covered it, and where it changed hands."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from detbench.base.arrays import Columns, dense_codes
from detbench.core.tracking import identity, outcomes
from detbench.core.tracking.outcomes import IDENTITY, NO_ID

EVENTS = ("split", "merge", "swap")
SWITCH_KINDS = ("after_gap", "between_neighbours", "in_place")
_MOST_LISTED = 50


@dataclass
class TrackSegment:
    """A time in which one track follows one object, with or without gaps.

    gap: whether the object had no match in the frame before it.
    event: what it begins with, if it is not simply the object's first.
    """

    item: int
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


def spells(objects: Columns) -> list[TrackSegment]:
    """Of one sequence and class, by object and time."""
    step = dense_codes(objects["frame"])[1]
    rows = np.flatnonzero((objects["gt_id"] != NO_ID) & (objects["track_id"] != NO_ID))
    rows = rows[np.lexsort((step[rows], objects["gt_id"][rows]))]
    item, track, frame = (objects[name][rows] for name in ("gt_id", "track_id", "frame"))
    starts = np.flatnonzero(np.append(True, (item[1:] != item[:-1]) | (track[1:] != track[:-1])))
    starts, gap = starts[: len(rows)], np.diff(step[rows], prepend=0) > 1
    ends = np.append(starts[1:], len(rows))[: len(rows)] - 1
    columns = item[starts], track[starts], frame[starts], frame[ends], gap[starts]
    found = list(map(TrackSegment, *(each.tolist() for each in columns)))
    for earlier, later in pairwise(found):
        later.before = earlier if earlier.item == later.item else None
    for earlier, later in pairwise(sorted(found, key=lambda each: (each.track, each.first))):
        if earlier.track == later.track and earlier.item != later.item:
            earlier.went_to, later.came_from = later.item, earlier.item
    return found


def _own_tracks(objects: Columns) -> tuple[Any, Any]:
    """Each label's id, and the id of its object's own track where that covers it."""
    if IDENTITY in objects:
        labelled = objects["gt_id"] != NO_ID
        return objects["gt_id"][labelled], objects[IDENTITY][labelled]
    tracks = outcomes.as_tracks(objects)
    return tracks.gt.boxes["id"], outcomes.ids_of(tracks, identity.match(tracks, -np.inf)[1])


def losses(objects: Columns) -> Columns:
    """For one sequence and class: each labelled id's frames, and those that its track covers."""
    ids, own = _own_tracks(objects)
    (names, index), covered = dense_codes(ids), own != NO_ID
    frames, kept = (np.bincount(rows, minlength=len(names)) for rows in (index, index[covered]))
    track = np.full(len(names), NO_ID)
    track[index[covered]] = own[covered]
    return {"id": names, "frames": frames, "idtp": kept, "idfn": frames - kept, "track_id": track}


def _listed(words: list[str]) -> str:
    more = len(words) - _MOST_LISTED
    return ", ".join(words[:_MOST_LISTED]) + f" and {more} more" * (more > 0)


def _rows(objects: Columns) -> Iterator[dict[str, Any]]:
    for sequence, name, own in outcomes.by_class(objects):
        by_item: dict[int, list[TrackSegment]] = {}
        for spell in spells(own):
            by_item.setdefault(spell.item, []).append(spell)
        table = losses(own)
        for values in zip(*(column.tolist() for column in table.values()), strict=True):
            row: dict[str, Any] = {"class": name, "sequence": sequence}
            row |= dict(zip(table, values, strict=True))
            found = by_item.get(row["id"], [])
            row["tracks"] = _listed([f"{each.track} ({each.first}-{each.last})" for each in found])
            for event in EVENTS:
                row[f"{event}s"] = _listed([str(s.first) for s in found if s.event == event])
            kinds = Counter(each.switch for each in found)
            yield row | {f"switches_{kind}": kinds[kind] for kind in SWITCH_KINDS}


def identity_table(objects: Columns) -> Columns:
    """A row for each labelled id, from the greatest loss."""
    rows = sorted(_rows(objects), key=lambda row: -row["idfn"])
    counts = ("id", "frames", "idtp", "idfn", "track_id")
    types = dict.fromkeys(("class", "sequence"), object) | dict.fromkeys(counts, np.int64)
    types |= dict.fromkeys(("tracks", *(f"{event}s" for event in EVENTS)), object)
    types |= {f"switches_{kind}": np.int64 for kind in SWITCH_KINDS}
    return {name: np.array([row[name] for row in rows], kind) for name, kind in types.items()}


def as_records(table: Columns, most: int | None = None) -> list[dict[str, Any]]:
    rows = zip(*(column[:most].tolist() for column in table.values()), strict=True)
    return [{n: None if v == NO_ID else v for n, v in zip(table, row, strict=True)} for row in rows]


def story(record: dict[str, Any]) -> str:
    """What happened to the identity of one row, in a few words."""
    told = [
        f"{event} at {frames[0]}" + f" and {len(frames) - 1} more" * bool(frames[1:])
        for event in EVENTS
        if (frames := record[f"{event}s"].split(", ")) != [""]
    ]
    return "; ".join(told) or ("missed in part" if record["tracks"] else "never tracked")
